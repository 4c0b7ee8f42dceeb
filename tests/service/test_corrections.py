"""Test second cleaning passes on the `thorough` lane, and users' checks, in a running service over HTTP and Kafka."""

import json
import re

from cleanlane.io.formats import read_body
from cleanlane.pipeline.changelog.records import log_records
from cleanlane.pipeline.cleaning import clean_batch
from cleanlane.sequencer import Sequencer
from cleanlane.workspace.folder import open_workspace
from tests.support import NO_HINDSIGHT, edit_stream, serving, until
from tests.topics import header


def metric(server, name):
    return sum(map(float, re.findall(rf"^cleanlane_{name}\S* (\S+)$", server.get("/metrics").data.decode(), re.M)))


def test_a_burst_is_cleaned_again_thoroughly_and_rows_that_break_a_check_are_dead_letters(
    transport, own_workspace, batches, frame, tmp_path
):
    topics, options, settings = transport
    burst = batches[:12]
    expected = []
    stream = open_workspace(own_workspace).stream()
    sequencer = Sequencer()
    for table in (read_body(batch.body) for batch in burst):
        readings = stream.schema.read(table)
        changes = clean_batch(
            stream.lane("thorough"),
            table,
            readings,
            stream.schema,
            sequencer.advance(stream, readings, stream.schema),
            stream.version,
        )
        expected.append(log_records(changes, table, stream.schema))
    settings |= {"service_second_passes": "true", "routing_discard": "true", "routing_p": "{fast=0.6,discard=0.4}"}
    settings |= NO_HINDSIGHT
    with serving(own_workspace, tmp_path / "data", *options, **settings) as server:
        first = [server.post(batch.body).json()["id"] for batch in burst]
        until(lambda: all(server.finished(id)["revision"] == 2 for id in first))
        assert {(record["status"], record["lane"]) for record in map(server.finished, first)} == {
            ("cleaned", "thorough")
        }
        assert [server.get(f"/v1/batches/{id}/changes").json() for id in first] == expected
        until(lambda: metric(server, "second_passes_total") == metric(server, "batches_total") == len(burst))
        if topics:
            (source,) = topics.send(batches[12].body)
            again = topics.read("out.readings", 1, revision="2")[source]
            assert (header(again, "lane"), again.value.count(b"\n")) == ("thorough", 501)

        edit_stream(own_workspace, checks=[{"rule": "temperature < 18", "otherwise": "drop"}, "humidity > 55"])
        rows = frame[9000:9200]
        hot = rows.query("temperature >= 18").to_dict("records")
        until(lambda: len(server.clean(rows.to_dict("records"))["rows"]) == len(rows) - len(hot) < len(rows))
        letter = until(lambda: server.get("/v1/dead").json())[-1]
        assert "breaks the check temperature < 18" in letter["reason"]
        if not topics:
            assert server.get(f"/v1/batches/{letter['source']}/rows").json() == hot
            return
        humid, dry = (rows.query(f"temperature < 18 and humidity {sign} 55").iloc[0].to_dict() for sign in "><")
        sources = topics.send(*(json.dumps(reading).encode() for reading in (hot[0], humid, dry)))
        out = topics.read("out.readings", 3, revision="2")
        assert [dict(out[source].headers).get("cleanlane-flagged") == b"1" for source in sources[1:]] == [False, True]
        assert sources[0] not in out
        assert json.loads(until(lambda: topics.read("dead", 1).get(sources[0])).value) == hot[0]


def test_the_backlog_of_second_passes_is_bounded_and_a_new_batch_waits_behind_one_at_most(workspace, batches, tmp_path):
    settings = {"service_second_passes": "true", "service_max_second_pass_bytes": 1_000_000} | NO_HINDSIGHT
    with serving(workspace, tmp_path / "data", "--workers", 1, "--lane", "fast", **settings) as server:
        with server.frozen_workers():
            ids = [server.post(batch.body).json()["id"] for batch in batches[:30]]
        for batch in batches[30:45]:
            ids.append(server.clean(batch.body)["id"])
        until(lambda: metric(server, "second_passes_total") == len(ids))
        revisions = [server.finished(id)["revision"] for id in ids]
        assert revisions[0] == 1 and revisions[-1] == 2
        jobs = server.get("/v1/timings").json()
        passes = [job for job in jobs if job["is_probe"] and job["lane"] == "thorough"]
        for job in (job for job in jobs[-30:] if not job["is_probe"]):
            ahead = [one for one in passes if one["finished"] > job["enqueued"] and one["started"] < job["started"]]
            assert len(ahead) <= 2  # a probe of thorough may come beside it
