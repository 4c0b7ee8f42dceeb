"""Test `cleanlane explain`, which gives the reasons for a result and reproduces it from what was stored."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from cleanlane import tune
from service.jobs import wire
from tests.support import cleanlane, edit_stream, serving, until
from tests.topics import header

BATCHES = 1000


@pytest.mark.slow
def test_each_change_is_shown_with_its_readings_and_its_rule_and_a_result_that_was_tampered_with_is_found(
    own_workspace, frame
):
    rows = frame[6000:6400].reset_index(drop=True)
    rows.loc[200, "pressure"] = 1400
    with serving(own_workspace, own_workspace / "data", "--workers", 1, "--lane", "fast") as server:
        record = server.clean(rows.to_csv(index=False))
        explain = "explain", record["id"], "--using", own_workspace
        [change] = json.loads(cleanlane(*explain, "--json").stdout)["changes"]
    assert (change["before"], change["after"]) == (list(rows.pressure[188:200:4]), list(rows.pressure[204:216:4]))
    assert (change["new"], change["model"]) == (record["rows"][200]["pressure"], record["model"])
    shown = cleanlane(*explain).stdout
    assert f"{rows.pressure[196]:g} [1400] {rows.pressure[204]:g}" in shown
    assert change["rule"][:40] in shown
    assert "no result of" in cleanlane("explain", "t:0:1", "--using", own_workspace, status=2).stderr

    with closing(sqlite3.connect(own_workspace / "data/batches.sqlite")) as database, database:
        log = wire.decode_changes(database.execute("SELECT frame FROM changes").fetchone()[0])
        database.execute("UPDATE changes SET frame = ?", (wire.encode_changes(replace(log, new=log.new + 0.1)),))
    assert "The first is row 200" in cleanlane(*explain, status=1).stdout

    tune(frame[:1000], budget=0.001).save(own_workspace)
    shutil.rmtree(own_workspace / "streams" / record["model"])
    assert "no longer kept" in cleanlane("explain", "--all", "--using", own_workspace, status=1).stdout


@pytest.mark.slow
def test_a_thousand_live_batches_are_reproduced_across_lanes_a_retune_and_a_restart(
    transport, frame, batches, tmp_path
):
    topics, options, settings = transport
    workspace = tmp_path / "workspace"
    tune(frame[:6000], missing=-999, budget=10).save(workspace)  # with trees, and so with a true cascade
    head = batches[0].body.splitlines(keepends=True)[0]
    lines = [line for batch in batches for line in batch.body.splitlines(keepends=True)[1:]]
    bodies = [head + b"".join(lines[first : first + 24]) for first in range(0, 24 * BATCHES, 24)]
    settings |= {"routing_p": "{fast=0.4,cascade=0.3,thorough=0.3}", "service_max_queue_seconds": 60}
    made_by = {}

    def send(server, first, stop):
        """Send the batches from `first` up to `stop`, and note in `made_by` which lane and tuning cleaned each one.

        In the Kafka variant of the test, every other batch goes through the topic. The rest go over HTTP.
        """
        own = bodies[first:stop]
        sources = topics.produce([("k", body) for body in own[::2]]) if topics else []
        for id in [server.post(body).json()["id"] for body in (own[1::2] if topics else own)]:
            record = server.finished(id)
            made_by[id] = record["lane"], record["model"]
        for source, record in topics.read("out.readings", stop // 2).items() if sources else ():
            made_by[source] = header(record, "lane"), header(record, "model")

    with serving(workspace, tmp_path / "data", "--workers", 3, *options, **settings) as server:
        send(server, 0, 300)
        edit_stream(workspace, checks=["pm25 <= pm10"], max_fill=5)
        server.label(
            {"key": "station-1", "column": "", "start": "2025-05-01", "end": "2025-06-01", "verdict": "faulty"}
        )
        send(server, 300, 400)
        tune(frame[:3000], missing=-999, budget=0.001).save(workspace)
        old = next(iter(made_by.values()))[1]
        until(lambda: server.clean(bodies[400])["model"] != old)
        send(server, 400, 700)
    with serving(workspace, tmp_path / "data", "--workers", 3, *options, **settings) as server:
        send(server, 700, BATCHES)
        where = "--using", workspace, "--data", tmp_path / "data", "--json"
        report = json.loads(cleanlane("explain", "--all", *where).stdout)

    assert report["batches"] == report["reproduced"] > len(made_by) == BATCHES
    assert len(set(made_by.values())) == 6
    for id in {made: id for id, made in made_by.items()}.values():
        first = json.loads(cleanlane("explain", id, *where).stdout)["revisions"][0]
        assert (first["lane"], first["model"]) == made_by[id]
