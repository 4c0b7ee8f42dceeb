"""The manual's way from a topic to a table."""

import sqlite3
import sys
from contextlib import closing

import pandas as pd

from tests.support import blocks, cleanlane, serving, started, until


def test_a_topic_ends_as_flagged_values_in_a_table(frame, topics, tmp_path):
    readings = frame[["sensor", "time", "temperature", "wind"]][:3000].copy()
    is_frozen = (readings.sensor == "station-2") & (readings.index >= 2600)
    readings.loc[is_frozen, "temperature"] = 21.7
    lines = readings.to_json(orient="records", lines=True, date_format="iso").splitlines()
    messages = list(zip(readings.sensor, lines, strict=True))
    topics.clients.create_topics({topics.input: (4, {})})
    topics.produce(messages[:2400])
    cleanlane("tune", f"kafka://{topics.broker}/{topics.input}", "--out", tmp_path, "--budget", 2)
    topics.produce([*messages[2400:], *messages[:10]])

    [script] = blocks("database.md", "python")
    script = script.replace("cleanlane.out", f"{topics.prefix}.out").replace("127.0.0.1:9092", topics.broker)
    with serving(tmp_path, tmp_path / "data", **topics.settings):
        topics.consume("out.readings", 3010)
    with (
        started([sys.executable, "-c", script], cwd=tmp_path),
        closing(sqlite3.connect(tmp_path / "readings.db")) as db,
    ):
        until(lambda: db.execute("SELECT * FROM sqlite_master").fetchall())
        until(lambda: db.execute("SELECT count(*) FROM readings").fetchall() == [(6000,)])
        table = pd.read_sql("SELECT * FROM readings ORDER BY time", db)
    flags = table[(table.sensor == "station-2") & (table.quantity == "temperature")].flag
    assert set(flags[-40:]) == {"bad"}
    assert (table.flag == "good").mean() > 0.95
    assert table[table.flag == "good"].value.notna().all()
