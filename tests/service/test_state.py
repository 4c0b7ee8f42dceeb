"""Test that a running service keeps the sensors' history and health through restarts, and within a limit in bytes."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from cleanlane.io.pandas_table import FrameTable
from cleanlane.sequencer import Sequencer
from tests.support import NO_HINDSIGHT, edit_stream, metric, serving, until

PINNED = "--workers", 1, "--lane", "thorough"
PATIENT = {"service_max_queue_seconds": 1000} | NO_HINDSIGHT


@pytest.fixture(scope="module")
def flagging(cleaner, tmp_path_factory):
    folder = tmp_path_factory.mktemp("flagging")
    cleaner.save(folder)
    edit_stream(folder, flags=True)
    return folder


@pytest.fixture(scope="module")
def bodies(frame):
    """Return twelve CSV batches of 40 rows each.

    One sensor is frozen through most of them, and another has a gap at the start of each.
    """
    readings = frame[8000:8480].reset_index(drop=True)
    readings.loc[(readings.sensor == "station-1") & (readings.index > 60), "temperature"] = 3.3
    readings.loc[readings.index % 40 == 1, "pressure"] = np.nan
    return [readings[start : start + 40].to_csv(index=False) for start in range(0, 480, 40)]


@pytest.fixture(scope="module")
def undisturbed(flagging, bodies, tmp_path_factory):
    with serving(flagging, tmp_path_factory.mktemp("data"), *PINNED, **PATIENT) as server:
        return [server.clean(body)["rows"] for body in bodies]


def rows_of(server, id):
    server.finished(id)
    return server.get(f"/v1/batches/{id}/rows").json()


def test_after_kill_9_a_stream_is_cleaned_exactly_as_if_nothing_had_happened(flagging, bodies, undisturbed, tmp_path):
    def post(server, numbers):
        return [server.post(bodies[number], Idempotency_Key=str(number)).json()["id"] for number in numbers]

    with serving(flagging, tmp_path, *PINNED, **PATIENT) as server:
        ids = post(server, range(5))
        server.finished(ids[-1])
        with server.frozen_workers():
            ids += post(server, range(5, 8))
            server.kill()
    with serving(flagging, tmp_path, *PINNED, **PATIENT) as server:
        assert post(server, [7]) == ids[-1:], "a client that missed its answer sends the batch again"
        ids += post(server, range(8, 12))
        assert [rows_of(server, id) for id in ids] == undisturbed
    assert undisturbed[8][0]["temperature_flag"] == "bad", "without the state, this batch would look sound"


def test_the_same_holds_on_kafka(flagging, bodies, undisturbed, topics, tmp_path):
    options = "--kafka", topics.broker, *PINNED
    messages = [pd.read_csv(io.StringIO(body)).to_json(orient="records").encode() for body in bodies]
    with serving(flagging, tmp_path, *options, **topics.settings, **PATIENT) as server:
        sources = topics.send(*messages[:8])
        topics.read("out.readings", 6)
        server.kill()
    sources += topics.send(*messages[8:])
    with serving(flagging, tmp_path, *options, **topics.settings, **PATIENT):
        out = topics.read("out.readings", 12)
    assert [json.loads(out[source].value) for source in sources] == undisturbed


def test_the_state_survives_in_a_snapshot_when_the_journal_has_been_cut(flagging, frame, bodies, undisturbed, tmp_path):
    others = frame.assign(sensor="other " + frame.sensor).to_csv(index=False)
    with serving(flagging, tmp_path, *PINNED, **PATIENT) as server:
        for body in bodies[:8]:
            server.clean(body)
        with server.frozen_workers():
            until(lambda: server.post(others).status == 202 and any(tmp_path.glob("state/readings/*.snapshot")))
            server.kill()
    with serving(flagging, tmp_path, "--workers", 1, "--lane", "fast", **PATIENT) as server:
        first = server.clean(bodies[8])["rows"][0]
        assert metric(server, "cold_starts_total") == 0
    assert first == undisturbed[8][0]


def test_a_damaged_snapshot_is_reported_and_the_stream_goes_on(flagging, bodies, tmp_path):
    snapshot = tmp_path / "state" / "readings" / "0.snapshot"
    snapshot.parent.mkdir(parents=True)
    snapshot.write_bytes(b"PK\x03\x04 cut short")
    with (tmp_path / "log").open("w") as log, serving(flagging, tmp_path, *PINNED, log=log) as server:
        assert server.clean(bodies[0])["status"] == "cleaned"
    assert "stored state cannot be used, and starts anew" in (tmp_path / "log").read_text()


def fleet_round(frame, sensors, hour):
    """Return a DataFrame with one reading for each of `sensors` sensors, copied from station-1's at `hour`."""
    reading = frame[frame.sensor == "station-1"].iloc[[hour] * sensors]
    return reading.assign(sensor=[f"sensor-{number}" for number in range(sensors)])


def test_of_a_fleet_that_is_just_too_large_nearly_all_sensors_keep_their_history(stream, frame):
    def advance(sequencer, rows):
        return sequencer.advance(stream, stream.schema.read(FrameTable(rows)), stream.schema)

    roomy = Sequencer()
    advance(roomy, fleet_round(frame, 2000, 0))
    max_bytes = roomy.state(stream).nbytes
    sequencer = Sequencer(max_bytes)
    for hour in range(4):
        fleet = fleet_round(frame, 2100, hour)
        cold_starts = sum(advance(sequencer, fleet[n : n + 100]).cold_starts for n in range(0, 2100, 100))
    assert cold_starts == 100
    assert sequencer.state(stream).nbytes <= max_bytes


def test_a_fleet_that_does_not_fit_is_cleaned_and_the_log_and_a_metric_say_so(workspace, frame, tmp_path):
    options = "--workers", 1, "--lane", "fast"
    with (
        (tmp_path / "log").open("w") as log,
        serving(workspace, tmp_path, *options, log=log, limits_max_state_bytes=10**6) as server,
    ):
        assert len(server.clean(fleet_round(frame, 1000, 0).to_csv(index=False))["rows"]) == 1000
        assert 500 < metric(server, "forgotten_keys_total") < 1000
    assert "Raise limits.max_state_bytes" in (tmp_path / "log").read_text()


def test_a_refused_batch_leaves_no_trace_in_the_state(flagging, bodies, undisturbed, tmp_path):
    with serving(flagging, tmp_path, *PINNED, **PATIENT) as server:
        for body, expected in zip(bodies, undisturbed, strict=True):
            assert server.post(body.replace("2025-", "month ", 1)).status == 400
            assert server.clean(body)["rows"] == expected
