"""Test what `serve` and `clean` write into a real SQLite file and a real PostgreSQL server."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import cleanlane as library
from tests.databases import LOGIN, until_settled
from tests.shapes import line_protocol, long_table, wave
from tests.support import blocks, cleanlane, edit_stream, serving, until, write_labels

FAST = "--workers", 1, "--lane", "fast"
PLACE = ["time", "sensor", "name"]


def as_values(flagged, keys=("time", "sensor")):
    """Reshape a cleaned table to one row per flagged value, with the columns in `keys`, `name`, `value` and `flag`.

    Only columns that have a companion column of flags are included.
    """
    names = [name.removesuffix("_flag") for name in flagged if name.endswith("_flag")]
    parts = (flagged[list(keys)].assign(name=name, value=flagged[name], flag=flagged[f"{name}_flag"]) for name in names)
    return pd.concat(parts).assign(time=lambda rows: pd.to_datetime(rows.time, utc=True).dt.tz_localize(None))


def back_fill(readings, workspace, database, folder, *options, status=0):
    readings.to_csv(folder / "past.csv", index=False)
    return cleanlane(
        "clean", folder / "past.csv", "--using", workspace, *database.into, *options, env=LOGIN, status=status
    )


def test_a_back_fill_gives_the_values_flags_and_episodes_of_the_files(own_workspace, frame, database, tmp_path):
    readings = frame[6000:7200].astype({"wind": object})
    readings.loc[(readings.sensor == "station-2") & (readings.index > 6600), "temperature"] = 5.7
    readings.loc[[6100, 6200, 6300], "wind"] = ["ERR", None, -999]
    files = "--flags", "--out", tmp_path / "out.csv", "--health", tmp_path / "health.csv"
    back_fill(readings, own_workspace, database, tmp_path, *files)
    table = database.readings()
    expected = as_values(pd.read_csv(tmp_path / "out.csv")).merge(table, on=PLACE, suffixes=("", "_stored"))
    assert len(table) == len(expected) == len(readings) * (readings.shape[1] - 2)
    assert expected.flag.tolist() == expected.flag_stored.tolist()
    np.testing.assert_array_equal(expected.value, expected.value_stored.astype(float))
    mended = table[(table.name == "wind") & (table.flag == "repaired")]
    assert mended.raw.fillna(0).tolist() == [0, 0, -999]
    assert mended.raw_text.fillna("").tolist() == ["ERR", "", ""]
    assert set(table.model) == {library.load(own_workspace).clean(readings[:5]).model}

    health = pd.read_csv(tmp_path / "health.csv", parse_dates=["start", "found", "end"])
    assert len(health)
    assert database.episodes().astype({"ongoing": bool}).values.tolist() == health.values.tolist()

    assert back_fill(readings, own_workspace, database, tmp_path).stdout == ""
    pd.testing.assert_frame_equal(database.readings(), table)
    assert len(database.episodes()) == len(health)


def test_a_back_fill_revises_only_its_own_readings_and_keeps_the_verdicts(own_workspace, frame, database, tmp_path):
    readings = frame[6000:6600]
    with serving(own_workspace, tmp_path / "data", *database.into, env=LOGIN) as server:
        server.clean(readings.to_csv(index=False))
        until_settled(server)
    before = database.readings()
    write_labels(own_workspace, "station-1,wind,,,faulty")
    stored = {file: file.read_bytes() for file in (tmp_path / "data").rglob("*") if file.is_file()}
    back_fill(readings[:300], own_workspace, database, tmp_path)
    after = database.readings()
    is_judged = (after.sensor == "station-1") & (after.name == "wind")
    is_in_file = after.time <= pd.to_datetime(readings.time.iloc[299])
    assert set(after.flag[is_judged & is_in_file]) == {"bad"}
    assert set(after.revision[is_judged & is_in_file]) == {2}
    assert after[~is_in_file].to_csv() == before[~is_in_file].to_csv()
    assert after.source.tolist() == before.source.tolist()
    assert stored == {file: file.read_bytes() for file in stored}


def test_a_reading_that_is_sent_again_is_one_row_and_two_with_one_time_are_two(workspace, frame, database, tmp_path):
    readings = frame[6000:6090].copy()
    readings.loc[6010, "wind"] = np.nan
    other = readings[-1:].assign(wind=readings.wind.iloc[-1] + 0.1)
    with serving(workspace, tmp_path / "data", *database.into, env=LOGIN) as server:
        first = server.clean(readings.to_csv(index=False))["id"]
        until_settled(server)
        server.clean(pd.concat([readings, readings[:5], other]).to_csv(index=False))
        until_settled(server)
    table = database.readings()
    assert len(table) == len(readings) * (readings.shape[1] - 2) + 1
    assert table[table.source != first].raw.tolist() == other.wind.tolist()


def test_names_and_texts_of_any_kind_are_only_values(database, tmp_path):
    sensors = ["x'); DROP TABLE cleanlane_readings; --", 'a "b", %s ?\n\\N', "é" * 3000, "nul\0"]
    column = '"; %(x)s'
    times = pd.date_range("2024-03-01", periods=300, freq="h").strftime("%Y-%m-%dT%H:%M:%S+02:00")
    readings = pd.concat(
        pd.DataFrame({"time": times, "id": sensor, column: wave(300, seed=seed), "state": ["ok", "\\.", "007"] * 100})
        for seed, sensor in enumerate(sensors)
    )
    library.tune(readings, key="id", budget=0.001).save(tmp_path)
    with serving(tmp_path, tmp_path / "data", *FAST, *database.into, env=LOGIN) as server:
        server.clean(readings.assign(note="a,b\0").to_dict("records"))
        until_settled(server)
    table = database.readings()
    assert table.groupby("name").size().to_dict() == {column: 1200, "state": 1200, "note": 1200}
    assert set(sensors[:2]) < set(table.sensor)
    assert table.sensor.nunique() == 4
    assert table.groupby("value_text").size().to_dict() == {"ok": 400, "\\.": 400, "007": 400, "a,b␀": 1200}
    assert table.time[0] == pd.Timestamp("2024-02-29T22:00")


def long_readings():
    table = long_table(pd.date_range("2024-03-01", periods=400, freq="h").strftime("%Y-%m-%dT%H:%M:%SZ"))
    return "csv", table.to_csv(index=False), {"pm25": 800, "o3": 800, "co": 800}, table.value.sum()


def nested_readings():
    values = wave(600).tolist()
    records = [
        {"device": {"id": f"d{n % 2}"}, "at": 1_709_251_200 + n // 2 * 60, "air": {"temp": value}}
        for n, value in enumerate(values)
    ]
    for record in records[::2]:
        record["air"]["wet"] = record["air"]["temp"]
    expected = {"air.temp": 600, "air.wet": 300}
    return "jsonl", "\n".join(map(json.dumps, records)), expected, sum(values) + sum(values[::2])


def lines_of_influx():
    values = wave(600).tolist()
    total = sum(values) + sum(600 + number // 9 % 50 for number in range(600))
    return "lp", "".join(line_protocol(values)), {"temp": 600, "co2": 600, "note": 600}, total


@pytest.mark.parametrize("shape", [long_readings, nested_readings, lines_of_influx])
def test_every_value_of_any_shape_gets_one_row_from_serve_and_from_clean(shape, in_sqlite, tmp_path):
    ending, text, counts, total = shape()
    (file := tmp_path / f"readings.{ending}").write_text(text)
    cleanlane("tune", file, "--out", tmp_path, "--budget", 0.001)
    with serving(tmp_path, tmp_path / "data", *FAST, *in_sqlite.into) as server:
        server.clean(text, type="text/plain")
        until_settled(server)
    table = in_sqlite.readings()
    assert table.groupby("name").size().to_dict().items() >= counts.items()
    assert table.raw.sum() == pytest.approx(total)
    assert table.sensor.nunique() == 2
    cleanlane("clean", file, "--using", tmp_path, *in_sqlite.into)
    assert in_sqlite.count() == len(table)


def test_inserted_rows_are_marked_and_dropped_rows_are_left_out(own_workspace, frame, in_sqlite, tmp_path):
    edit_stream(own_workspace, insert_missing=True, checks=[{"rule": "pressure > 5", "otherwise": "drop"}])
    readings = frame[6000:6300].copy()
    readings.loc[6200:6299, "pressure"] = readings.pressure.where(readings.sensor != readings.sensor[6200], 1)
    back_fill(readings.drop(6100), own_workspace, in_sqlite, tmp_path, "--out", tmp_path / "out.csv", "--flags")
    expected = as_values(pd.read_csv(tmp_path / "out.csv")).sort_values(PLACE)
    table = in_sqlite.readings()
    assert table[[*PLACE, "flag"]].values.tolist() == expected[[*PLACE, "flag"]].values.tolist()
    inserted = table[(table.time == readings.time[6100]) & (table.sensor == readings.sensor[6100])]
    assert inserted.raw.isna().all()
    assert set(inserted.flag) == {"repaired"}


def test_readings_without_a_time_are_all_kept_by_serve_and_refused_by_clean(in_sqlite, tmp_path):
    readings = pd.DataFrame({"level": wave(500, decimals=0)})
    library.tune(readings, budget=0.001).save(tmp_path)
    edit_stream(tmp_path, into="sqlite:///readings.db")
    with serving(tmp_path, tmp_path / "data", *FAST) as server:
        server.clean(readings.to_csv(index=False))
        until_settled(server)
        assert in_sqlite.readings().raw.tolist() == readings.level.tolist()
        with ThreadPoolExecutor() as pool:  # so that the times which the batches are given overlap
            list(pool.map(server.clean, ["level\n" + "50\n" * 20_000] * 4))
        until_settled(server)
    assert in_sqlite.count() == 80_500
    assert "no time" in back_fill(readings, tmp_path, in_sqlite, tmp_path, status=2).stderr


def test_a_topic_ends_as_a_flagged_table_by_tune_and_serve_alone(frame, topics, in_postgres, tmp_path):
    readings = frame[["sensor", "time", "temperature", "wind"]][:3000].copy()
    is_frozen = (readings.sensor == "station-2") & (readings.index >= 2600)
    readings.loc[is_frozen, "temperature"] = 21.7
    lines = readings.to_json(orient="records", lines=True, date_format="iso").splitlines()
    messages = list(zip(readings.sensor, lines, strict=True))
    topics.clients.create_topics({topics.input: (4, {})})
    topics.produce(messages[:2400])
    cleanlane("tune", f"kafka://{topics.broker}/{topics.input}", "--out", tmp_path, "--budget", 2)
    with serving(tmp_path, tmp_path / "data", *in_postgres.into, env=LOGIN, **topics.settings) as server:
        for start in range(2400, 3000, 30):
            topics.produce(messages[start : start + 30])
            until(lambda: in_postgres.count() == 2 * (start + 30))  # noqa: B023
        topics.produce(messages[2590:2700])
        topics.consume("out.readings", 3110)
        until_settled(server)
    table = in_postgres.readings()
    assert len(table) == 6000
    frozen = table[(table.sensor == "station-2") & (table.name == "temperature")][-is_frozen.sum() :]
    assert frozen.flag.tolist() == ["suspect", *["bad"] * (len(frozen) - 1)]
    assert (table.flag == "good").mean() > 0.95
    assert len(topics.consume("out.readings")) == 3110
    for query in blocks("database.md", "sql"):
        if "hypertable" not in query:
            assert len(in_postgres.query(query)), query
