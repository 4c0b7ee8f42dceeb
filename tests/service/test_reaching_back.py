"""Test that results which the service has already delivered are corrected when it later learns of a fault in them."""

import json

import pandas as pd
import pytest

from cleanlane import load
from tests.databases import LOGIN, until_settled
from tests.support import cleanlane, edit_stream, metric, serving, until
from tests.topics import header

FAST = "--workers", 1, "--lane", "fast"
FROZEN = "sensor = 'station-2' AND name = 'temperature' AND raw = 21.7"


@pytest.fixture
def readings(frame, own_workspace):
    """Return 900 readings in which station-2's temperature is frozen for 100 readings, and then recovers.

    Also turn flags on in the test's workspace.
    """
    edit_stream(own_workspace, flags=True)
    readings = frame[6000:6900].reset_index(drop=True)
    readings.loc[readings.temperature == 21.7, "temperature"] = 21.8
    readings.loc[readings.index[readings.sensor == "station-2"][60:160], "temperature"] = 21.7
    return readings


def post_all(server, readings, rows=30):
    return [server.clean(readings[at : at + rows].to_csv(index=False))["id"] for at in range(0, len(readings), rows)]


def frozen_flags(server, ids, readings):
    rows = pd.DataFrame(row for id in ids for row in server.get(f"/v1/batches/{id}/rows").json())
    return rows.temperature_flag[readings.temperature == 21.7].tolist()


def test_retained_results_get_the_flags_of_the_whole_file_and_can_be_explained(own_workspace, readings, tmp_path):
    expected = load(own_workspace).clean(readings, "fast", flags=True).rows.temperature_flag
    expected = expected[readings.temperature == 21.7].tolist()
    assert "good" not in expected
    with serving(own_workspace, tmp_path, *FAST) as server:
        ids = post_all(server, readings)
        until_settled(server)
        assert frozen_flags(server, ids, readings) == expected
        revised = [id for id in ids if server.finished(id)["revision"] > 1]
    assert 0 < len(revised) <= 6, "only the batches of the first 49 frozen readings are revised"
    cleanlane("explain", revised[0], "--using", own_workspace, "--data", tmp_path)


def test_reaching_back_can_be_turned_off(own_workspace, readings, tmp_path):
    with serving(own_workspace, tmp_path, *FAST, service_reach_back="false") as server:
        ids = post_all(server, readings)
        until_settled(server)
        assert frozen_flags(server, ids, readings)[0] == "good"


def test_a_correction_that_is_due_at_a_kill_is_made_after_it(own_workspace, readings, in_sqlite, tmp_path):
    start = readings.index[readings.temperature == 21.7][5]
    with serving(own_workspace, tmp_path / "data", *FAST, *in_sqlite.into) as server:
        post_all(server, readings[:start])
        until_settled(server)
        assert set(in_sqlite.readings(FROZEN).flag[1:]) == {"good"}
        with server.frozen_workers():
            assert server.post(readings[start:].to_csv(index=False)).status == 202
            server.kill()
    with serving(own_workspace, tmp_path / "data", *FAST, *in_sqlite.into) as server:
        until_settled(server)
    assert in_sqlite.readings(FROZEN).flag.tolist() == ["suspect", *["bad"] * 99]


def test_a_table_follows_an_alarm_its_withdrawal_and_its_return(own_workspace, readings, database, tmp_path):
    with serving(own_workspace, tmp_path / "data", *FAST, *database.into, env=LOGIN) as server:
        post_all(server, readings[:400])
        until_settled(server)
        server.kill()
    with serving(own_workspace, tmp_path / "data", *FAST, *database.into, env=LOGIN) as server:
        post_all(server, readings[400:])
        post_all(server, readings[150:300])  # these are late, and must not undo what is known of them
        until_settled(server)
        frozen = database.readings(FROZEN)
        assert frozen.flag.tolist() == ["suspect", *["bad"] * 99]
        assert set(frozen.fault[:10]) == {"frozen"}
        assert frozen.value[1:].isna().all()
        assert frozen.revision[1] > frozen.revision[99] == 1
        [expected] = load(own_workspace).clean(readings).health.to_dict("records")
        [episode] = database.episodes().to_dict("records")
        assert episode == expected | {name: pd.Timestamp(expected[name]) for name in ("start", "found", "end")}

        period = {"start": expected["start"], "end": expected["end"]}
        [verdict] = server.label({"key": "station-2", "column": "temperature", "verdict": "sound", **period}).json()
        assert "warning" not in verdict
        until(lambda: set(database.readings(FROZEN).flag) == {"good"})
        assert set(database.readings(FROZEN).value) == {21.7}
        assert database.episodes().empty

        assert server.http.request("DELETE", f"{server.url}/v1/labels/{verdict['id']}").status == 204
        until(lambda: database.readings(FROZEN).flag.tolist() == frozen.flag.tolist())
        assert database.episodes().to_dict("records") == [episode]


def test_a_verdict_that_is_older_than_the_retained_results_gets_a_warning(own_workspace, readings, tmp_path):
    verdict = {"key": "station-2", "column": "wind", "verdict": "faulty", "start": "2001-01-01", "end": "2001-01-02"}
    with (tmp_path / "log").open("w") as log, serving(own_workspace, tmp_path / "data", *FAST, log=log) as server:
        post_all(server, readings[:60])
        answer = server.label(verdict)
        assert answer.status == 201, answer.data
        [added] = answer.json()
        assert f"begin at {pd.Timestamp(readings.time[0]).isoformat()}" in added["warning"]
        until(lambda: "older readings are not revised" in (tmp_path / "log").read_text())
    options = "--using", own_workspace, "--data", tmp_path / "data", "--key", "station-1"
    assert "--into URL" in cleanlane("label", "add", "faulty", *options, "--end", "2001-01-01").stderr
    assert "Warning" not in cleanlane("label", "add", "sound", *options, "--start", readings.time[30]).stderr


def test_with_a_database_a_fast_batch_gets_its_second_pass(workspace, batches, in_sqlite, tmp_path):
    with serving(workspace, tmp_path / "data", *FAST, *in_sqlite.into) as server:
        first = server.clean(batches[0].body)
        until(lambda: server.finished(first["id"])["lane"] == "thorough")
        until_settled(server)
        log = server.get(f"/v1/batches/{first['id']}/changes").json()
    repairs = sorted(entry["new"] for entry in log if entry["flag"] == "repaired")
    assert sorted(in_sqlite.readings("flag = 'repaired'").value) == repairs
    assert set(in_sqlite.readings().revision) == {1, 2}


@pytest.mark.parametrize(
    ("setting", "revised_topics"),
    [({}, {"changes"}), ({"kafka_republish": "true"}, {"changes", "out"}), ({"kafka_delivery": "exactly_once"}, set())],
    ids=["by default", "republish", "exactly once"],
)
def test_a_correction_reaches_the_table_and_only_the_topics_that_are_to_get_it(
    own_workspace, readings, topics, in_sqlite, tmp_path, setting, revised_topics
):
    messages = [(row.sensor, row.to_json(date_format="iso")) for _, row in readings.iterrows()]
    options = "--kafka", topics.broker, *FAST, *in_sqlite.into
    with serving(own_workspace, tmp_path / "data", *options, **topics.settings, **setting) as server:
        sources = []
        for start in range(0, len(messages), 60):
            sources.extend(topics.produce(messages[start : start + 60]))
            until(lambda: metric(server, "rows_total") == len(sources))
        until(lambda: metric(server, "second_passes_total") == metric(server, "batches_total"))
        until_settled(server)
    assert in_sqlite.readings(FROZEN).flag.tolist() == ["suspect", *["bad"] * 99]
    second = sources[readings.index[readings.temperature == 21.7][1]]
    assert in_sqlite.readings(FROZEN).source[1] == second
    revisions = {
        name: [record for record in topics.consume(f"{name}.readings") if header(record, "revision") != "1"]
        for name in ("out", "changes")
    }
    assert {name for name, records in revisions.items() if records} == revised_topics
    if revised_topics:
        *_, last = (record for record in revisions["changes"] if header(record, "source") == second)
        assert ("temperature", "bad") in [(entry["column"], entry["flag"]) for entry in json.loads(last.value)]
