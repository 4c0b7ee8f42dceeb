"""Test that `serve --learn` starts with no tuning sample, learns new devices, and follows the seasons."""

import json
import random
import time

import numpy as np
import pandas as pd
import psutil
import pytest

from cleanlane import tune
from cleanlane.workspace.folder import open_workspace
from tests.databases import LOGIN, until_settled
from tests.devices import device, in_time_order, plant, without_flags
from tests.shapes import long_table
from tests.support import cleanlane, edit_stream, metric, serving, until, write_labels

LEARN = "--learn", "--workers", 1


def post(server, records, rows=200):
    return [server.clean(records[start : start + rows]) for start in range(0, len(records), rows)]


def told(server):
    status = server.get("/dashboard/status").json()
    return " ".join(status["learning"] + status["problems"])


def until_learned(server):
    until(lambda: not (metric(server, "learning") or metric(server, "learning")))
    until_settled(server)


def version(workspace, stream="readings"):
    return open_workspace(workspace).streams[stream].version


def tuner_of(server):
    children = psutil.Process(server.process.pid).children()
    return next((child for child in children if "service.learning.process" in child.cmdline()), None)


def test_readings_flow_from_the_first_and_are_gone_over_once_there_is_a_tuning(database, tmp_path):
    records = plant(500, kinds=["room"])
    records[30]["hum"] = 450.0
    for record in [one for one in records if one["device"] == "r2"][330:430]:
        record["temp"] = 21.37
    workspace = tmp_path / "new"
    with serving(workspace, tmp_path / "data", *LEARN, *database.into, env=LOGIN) as server:
        assert "It has 0 rows" in told(server)
        first, second = server.clean(records[:1]), server.clean(records[1:60])
        assert list(map(without_flags, first["rows"] + second["rows"])) == records[:60]
        assert [row["hum_flag"] for row in second["rows"]] == ["unchecked"] * 29 + ["bad"] + ["unchecked"] * 29
        until_settled(server)
        assert database.readings().flag.value_counts().to_dict() == {"unchecked": 179, "bad": 1}
        assert "It has 60 rows" in told(server)

        post(server, records[60:])
        until_learned(server)
        assert told(server) == ""
        assert server.get(f"/v1/batches/{first['id']}/rows").json()[0]["temp_flag"] == "good"
        assert server.clean(plant(1, first=500, kinds=["room"]))["rows"][0]["temp_flag"] == "good"
        assert len(server.get("/v1/sensors").json()) == 9
        until_settled(server)
    table = database.readings()
    assert len(table) == 501 * 9
    assert table[table.raw == 450].value.tolist() == [pytest.approx(records[27]["hum"], abs=2)]
    assert (table.flag == "good").mean() > 0.97
    assert database.episodes()[["key", "column", "fault"]].values.tolist() == [["r2", "temp", "frozen"]]
    cleanlane("explain", first["id"], "--using", workspace, "--data", tmp_path / "data")


def test_the_order_of_day_and_month_is_asked_for_and_no_guessed_row_stays(database, tmp_path):
    records = device("r1", ("temp", "hum"), 400)
    times = pd.to_datetime([record["time"] for record in records])
    records = [one | {"time": text} for one, text in zip(records, times.strftime("%d/%m/%Y %H:%M"), strict=True)]
    with serving(tmp_path, tmp_path / "data", *LEARN, *database.into, env=LOGIN) as server:
        assert {row["temp_flag"] for batch in post(server, records) for row in batch["rows"]} == {"unchecked"}
        until(lambda: "date_order" in told(server))
        assert version(tmp_path) == "readings-0"
        edit_stream(tmp_path, date_order="dmy")
        until(lambda: version(tmp_path) != "readings-0")
        until_learned(server)
        assert told(server) == ""
    assert database.readings().time.tolist() == times.repeat(2).tolist()


def test_a_kind_that_joins_late_on_a_topic_is_learned_and_no_message_is_lost(topics, in_postgres, tmp_path):
    def send(records):
        return topics.produce([(record["device"], json.dumps(record)) for record in records])

    early, late = plant(400, kinds=["room", "weather"]), plant(400, first=400)
    options = "--learn", "--from", f"kafka://{topics.broker}/{topics.input}", *in_postgres.into
    with serving(tmp_path / "new", tmp_path / "data", *options, env=LOGIN, **topics.settings) as server:
        send(early)
        until(lambda: len(open_workspace(tmp_path / "new").tuned_streams_of("readings")) == 2)
        send(late)
        until(lambda: "readings~power" in open_workspace(tmp_path / "new").streams)
        until_learned(server)
        assert metric(server, "schema_changes_total") == 0
    out = [without_flags(json.loads(record.value)) for record in topics.consume("out.readings")]
    assert sorted(map(json.dumps, out)) == sorted(map(json.dumps, early + late))
    table = in_postgres.readings()
    assert len(table) == sum(len(record) - 2 for record in early + late)
    assert table.groupby("sensor").stream.agg(set).to_dict() == {
        **{room: {"readings"} for room in ("r1", "r2", "r3")},
        **{"roof": {"readings~bar"}, "main": {"readings~power"}},
    }
    assert (table.flag == "good").mean() > 0.99


def test_a_long_table_learns_a_new_quantity(tmp_path):
    table = long_table(pd.date_range("2024-03-01", periods=900, freq="h").strftime("%Y-%m-%dT%H:%M:%SZ"))
    tune(table[table.parameter != "co"][:1600], budget=0.001).save(tmp_path)
    with serving(tmp_path, tmp_path / "data", *LEARN) as server:
        rows = server.clean(table[2400:].to_dict("records"))["rows"]
        assert {row["value_flag"] for row in rows if row["parameter"] == "co"} == {"unchecked"}
        until(lambda: "co" in open_workspace(tmp_path).stream().schema.number_names)


def fleet(count, first=0, change=lambda name, steps, values: values):
    """Return `count` hourly records of each of three rooms, in time order, from reading number `first` on.

    `change(name, steps, values)` gets a room's name, reading numbers and temperatures, and returns the temperatures to
    use in their place.
    """
    devices = [device(name, ("temp", "hum"), count + first, minutes=60) for name in ("r1", "r2", "r3")]
    for records in devices:
        values = np.array([record["temp"] for record in records])
        for record, value in zip(records, change(records[0]["device"], np.arange(len(values)), values), strict=True):
            record["temp"] = round(float(value), 2)
    return in_time_order(*(records[first:] for records in devices))


def winter(name, steps, values):
    """Return a room's temperatures with a winter added, which begins at reading 1,000.

    The room gets 30 degrees colder, and its daily swings grow ninefold. After reading 1,900, the sensor r3 is stuck at
    one value for good.
    """
    depth = np.clip((steps - 1000) / 300, 0, 1)
    cold = 21 + (values - 21) * (1 + 8 * depth) - 30 * depth
    return np.where((name == "r3") & (steps > 1900), -8.13, cold)


@pytest.fixture
def summer(tmp_path):
    tune(pd.DataFrame(fleet(1000)), budget=2).save(tmp_path)
    return tmp_path


def test_a_new_season_is_named_and_without_learn_nothing_is_tuned(summer):
    before = version(summer)
    with serving(summer, summer / "data", "--workers", 1) as server:
        post(server, fleet(200, first=1000))
        assert told(server) == ""
        post(server, fleet(800, first=1200, change=winter))
        assert 'is stale: in "temp",' in told(server)
        assert (metric(server, "stale_columns"), metric(server, "learning")) == (1, 0)
    assert version(summer) == before


@pytest.mark.slow
def test_a_new_season_gets_a_new_tuning_that_keeps_open_faults_and_verdicts_and_can_be_undone(summer, in_sqlite):
    before = version(summer)
    write_labels(summer, "r1,hum,2024-05-01,2024-05-02,faulty")
    with serving(summer, summer / "data", "--workers", 1, *in_sqlite.into) as server:
        post(server, fleet(1000, first=1000, change=winter))
        until_settled(server)
    doubted = len(in_sqlite.readings("flag != 'good' AND sensor != 'r3' AND name = 'temp'"))
    with serving(summer, summer / "data", *LEARN, *in_sqlite.into) as server:
        post(server, fleet(200, first=2000, change=winter))
        until(lambda: version(summer) != before)
        until_learned(server)
        rows = server.clean(fleet(1, first=2200, change=winter))["rows"]
        assert [row["temp_flag"] for row in rows] == ["good", "good", "bad"]
        assert "stale" not in told(server)
        assert len(in_sqlite.readings("flag != 'good' AND sensor != 'r3' AND name = 'temp'")) < doubted
        assert set(in_sqlite.readings("raw = -8.13 AND sensor = 'r3'").flag[-250:]) == {"bad"}
        assert len(in_sqlite.readings("fault = 'labelled'")) >= 24

        cleanlane("tunings", "rollback", "--using", summer)
        until(lambda: server.clean(fleet(1, first=2201, change=winter))["model"] == before)
        until_learned(server)
    assert version(summer) == before


def test_a_whole_fleets_change_of_unit_is_not_taken_for_a_season(summer):
    before = version(summer)
    with serving(summer, summer / "data", *LEARN) as server:
        in_fahrenheit = fleet(700, 1000, lambda _, steps, values: np.where(steps > 1100, 1.8 * values + 32, values))
        last = post(server, in_fahrenheit)[-1]
        until_learned(server)
        assert "stale" not in told(server)
        assert {entry["fault"] for entry in server.get(f"/v1/batches/{last['id']}/changes").json()} == {"unit"}
    assert version(summer) == before


@pytest.mark.slow
def test_kills_during_a_background_tuning_lose_nothing_and_leave_a_workspace_that_opens(in_sqlite, tmp_path):
    records = plant(600, kinds=["room", "meter"])
    rng = random.Random(0)
    workspace = tmp_path / "new"
    options = workspace, tmp_path / "data", *LEARN, *in_sqlite.into
    with serving(*options) as server:
        post(server, records, rows=20)
        until(lambda: tuner_of(server)).kill()
        until(lambda: "has ended with -9" in told(server) or open_workspace(workspace).tuned_streams_of("readings"))
        server.kill()
    for _ in range(6):
        with serving(*options) as server:
            until(lambda: tuner_of(server) or not metric(server, "learning"))
            time.sleep(rng.uniform(0, 5))  # the moment of the kill
            server.kill()
        open_workspace(workspace)
    with serving(*options) as server:
        until_learned(server)
    table = in_sqlite.readings()
    assert len(table) == sum(len(record) - 2 for record in records)
    assert "unchecked" not in set(table.flag)
