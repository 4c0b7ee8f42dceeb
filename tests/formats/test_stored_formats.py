"""What earlier releases stored still opens. A folder here is never rewritten; a new format gets a new one.

Each holds a workspace tuned on synthetic readings, and a data folder with one finished and one queued job. Jobs in
Kafka are the same frames as those in the data folder. The first has every step that a lane can have, and the second a
cascade, schema versions and a refit. The third has jobs of plain lines, for the workspace of the second.
The fourth has health in its workspace, and judgements and flags in its jobs.
The fifth has kinds of job, and sensor state as a snapshot and a journal, for the workspace of the fourth.
The sixth has the files of the fleet and of the dashboard, and one of each internal Kafka message, for the same.
The seventh has labels and a record of tunings in its workspace, and a revised result in its data folder.
The eighth has quantities in its workspace, a Kafka job with its message as it came, and a snapshot with column names.
The ninth has only a workspace, whose trees are arrays with named features.
The tenth has a journal of raw bytes with its snapshot, the dashboard's place in the log of results, and what servers
and remote workers send each other, for the workspace of the ninth.
The eleventh has a result that was corrected in hindsight, the tables of a user's database, and their workspace.
The twelfth has a workspace that `--learn` has made for two kinds of device, and batches that mix them.
"""

import gzip
import json
import shutil
from base64 import b64decode
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zstandard

import cleanlane
from cleanlane.faults import Flag
from cleanlane.io.pandas_table import FrameTable
from cleanlane.labels.label import NO_LABELS
from cleanlane.steps.series import Series, Timeline
from cleanlane.workspace.folder import kept_tunings, open_workspace
from cleanlane.workspace.learned import Learned
from service.audit.explanation import Auditor
from service.audit.folders import stores_of
from service.fleet.sightings import Sightings
from service.fleet.states import StateChange
from service.intake.offers import batch_id
from service.intake.state import InputState
from service.jobs import wire
from service.jobs.replies import decode_reply
from service.remote.announcements import decode_announcement
from service.settings.live import LiveConfig
from service.sources.checkpoints import Checkpoint
from tests.databases import UsersDatabase, until_settled
from tests.support import metric, serving

VERSIONS = sorted(Path(__file__).parent.glob("[0-9]*"), key=lambda folder: int(folder.name))


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_a_stored_workspace_and_data_folder_open_whole(folder, tmp_path):
    so_far = VERSIONS[VERSIONS.index(folder) :: -1]
    workspace = next(other / "workspace" for other in so_far if (other / "workspace").exists())
    batch = pd.DataFrame({"pm25": [20, -999, 22], "pm10": [37, 38, 39]})
    for lane in ("fast", "cascade", "thorough"):
        assert cleanlane.load(workspace).clean(batch, lane).rows.pm25[1] == pytest.approx(21, abs=1.5)

    data = next(other for other in so_far if (other / "batches.sqlite.gz").exists())
    (tmp_path / "batches.sqlite").write_bytes(gzip.decompress((data / "batches.sqlite.gz").read_bytes()))
    with serving(workspace, tmp_path, "--workers", 1, service_retention_seconds=1e10) as server:
        finished, queued = (server.finished(batch_id("readings", key))["id"] for key in ("finished", "queued"))
        assert [row["pm25"] for row in server.get(f"/v1/batches/{finished}/rows").json()] == pytest.approx(
            [20, 21, 22], abs=1
        )
        (change,) = server.get(f"/v1/batches/{queued}/changes").json()
        assert (change["old"], change["new"]) == ("ERR", pytest.approx(22, abs=1))


def test_stored_sensor_state_goes_on(tmp_path):
    shutil.copytree(VERSIONS[4] / "state", tmp_path / "state")
    (tmp_path / "batches.sqlite").write_bytes(gzip.decompress((VERSIONS[4] / "batches.sqlite.gz").read_bytes()))
    with serving(VERSIONS[3] / "workspace", tmp_path, "--workers", 1, "--lane", "fast") as server:
        assert server.clean([{"pm25": None, "pm10": 40}])["rows"][0]["pm25"] == 23
    assert [file.name for file in (tmp_path / "state/readings").iterdir()] == ["0.snapshot"]


def test_the_stored_fleet_and_the_dashboards_history_open_whole(tmp_path):
    for name in ("fleet", "dashboard"):
        (tmp_path / f"{name}.sqlite").write_bytes(gzip.decompress((VERSIONS[5] / f"{name}.sqlite.gz").read_bytes()))
    settings = {"service_sensor_retention_seconds": 1e10, "service_silent_intervals": 0}
    with serving(VERSIONS[3] / "workspace", tmp_path, "--workers", 1, **settings) as server:
        assert [sensor["column"] for sensor in server.get("/v1/sensors?state=good").json()] == ["pm10", "pm25"]
        view = server.get("/dashboard/sensor?stream=readings&column=pm25").json()
    assert [episode["fault"] for episode in view["episodes"]] == ["frozen"]
    assert "bad" in {mark["flag"] for mark in view["trace"]["marks"]}


def test_the_stored_messages_of_an_input_topics_owner_are_read():
    stored = json.loads(gzip.decompress((VERSIONS[5] / "kafka.json.gz").read_bytes()))
    assert Checkpoint.from_text(stored["checkpoint"]).snapshot.count == 1
    assert wire.decode_job(b64decode(stored["job"])).messages[0].partition == 0
    assert Sightings.from_frame(b64decode(stored["sightings"])).keys == ["a"]
    assert StateChange.from_json(stored["change"].encode()).fault == "frozen"

    config = LiveConfig(VERSIONS[3] / "workspace")
    stream = config.workspace.stream()
    state = InputState(config)
    state.restore(0, zstandard.decompress(b64decode(stored["snapshot"])))
    readings = stream.schema.read(FrameTable(pd.DataFrame({"pm25": [21.7], "pm10": [38]})))
    context = state.advance(stream, replace(readings, keys=["a"]), stream.schema, [0], NO_LABELS)
    assert context.judgements.flag[:, 0].tolist() == [Flag.BAD, Flag.GOOD]


def test_a_stored_job_keeps_its_input_and_a_stored_fault_is_taken_over_by_another_tuning():
    stored = json.loads(gzip.decompress((VERSIONS[7] / "kafka.json.gz").read_bytes()))
    assert wire.decode_job(b64decode(stored["job"])).messages[0].original == '{"pm25":  21.70}'

    config = LiveConfig(VERSIONS[3] / "workspace")
    stream = config.workspace.stream()
    state = InputState(config)
    state.restore(0, zstandard.decompress(b64decode(stored["snapshot"])))
    readings = stream.schema.read(FrameTable(pd.DataFrame({"pm25": [21.7], "pm10": [38]})))
    assert state.advance(stream, readings, stream.schema, [0], NO_LABELS).judgements.flag[0, 0] == Flag.BAD


@pytest.mark.parametrize("folder", [VERSIONS[0], VERSIONS[8]], ids=["by place", "by name"])
def test_stored_trees_still_find_a_slip_and_correct_a_fill(folder):
    stages = dict(open_workspace(folder / "workspace").stream().lane("thorough").stages)
    detector, filler = (
        next(step for step in stages if step.name == name) for name in ("fault_by_trees", "fill_by_trees")
    )
    true = np.round([21, 39] + (np.sin(np.arange(60) / 2) + np.cos(np.arange(60) * 1.3) / 2)[:, None] * [1, 2], 1).T
    dirty = Series(true.copy(), Timeline.of_sorted(None, np.zeros(60, dtype=int), [""], None))
    dirty.values[0, 30:34] *= 10
    dirty.values[1, 10:13] = np.nan
    np.testing.assert_allclose(detector.apply(dirty, stages[detector])[0, 30:34], true[0, 30:34])

    corrected, plain = (replace(filler, trust=trust).apply(dirty, stages[filler])[1, 10:13] for trust in (1, 0))
    assert (corrected != plain).all()
    np.testing.assert_allclose(corrected, true[1, 10:13], atol=3)


def test_stored_steps_for_text_open_whole():
    batch = pd.DataFrame({"pm25": [20], "site": "harbor"})
    assert cleanlane.load(VERSIONS[0] / "workspace").clean(batch).rows.site[0] == "harbour"


def test_stored_schema_versions_and_refits_open_whole():
    batch = pd.DataFrame({"time": None, "pm_25": [20, None, 22], "pm10": 38, "no2": [25, None, 27], "site": "harbour"})
    result = cleanlane.load(VERSIONS[1] / "workspace").clean(batch)
    assert result.schema_changes == ['RENAME "pm25" to "pm_25"', 'ADD "no2"']
    assert result.rows.loc[1, ["pm_25", "no2"]].tolist() == pytest.approx([21, 26], abs=2)


def test_stored_labels_tunings_and_revisions_open_whole(tmp_path):
    workspace = VERSIONS[6] / "workspace"
    (tmp_path / "batches.sqlite").write_bytes(gzip.decompress((VERSIONS[6] / "batches.sqlite.gz").read_bytes()))
    explained = Auditor(open_workspace(workspace), stores_of(workspace, tmp_path)).explain(
        batch_id("readings", "revised")
    )
    assert [(check.revision, check.is_same) for check in explained.revisions] == [(1, True), (2, True)]
    assert [change["reason"] for change in explained.changes] == ["marked faulty; a loose tube"]
    assert (
        cleanlane.load(workspace).clean(pd.DataFrame({"time": ["2026-01-01T01:00"], "pm25": 20, "pm10": 38})).unrepaired
        == 1
    )
    [kept] = kept_tunings(open_workspace(workspace), "readings").tunings
    assert 1.7e9 < kept.saved <= kept.in_force_from[0] < 1.8e9


def test_a_stored_snapshot_and_the_dashboards_place_in_the_log_open_whole(tmp_path):
    shutil.copytree(VERSIONS[9] / "state", tmp_path / "state")
    for name in ("batches", "dashboard"):
        (tmp_path / f"{name}.sqlite").write_bytes(gzip.decompress((VERSIONS[9] / f"{name}.sqlite.gz").read_bytes()))
    settings = {"service_retention_seconds": 1e10, "service_sensor_retention_seconds": 1e10}
    with (
        (tmp_path / "log").open("w") as log,
        serving(VERSIONS[8] / "workspace", tmp_path, "--workers", 1, log=log, **settings) as server,
    ):
        server.finished(batch_id("readings", "queued"))
        assert metric(server, "values_total") == 6, "only the batch that was queued is new to the charts"
    assert "starts anew" not in (tmp_path / "log").read_text()


def test_the_stored_messages_between_machines_are_read():
    stored = json.loads(gzip.decompress((VERSIONS[9] / "kafka.json.gz").read_bytes()))
    job, reply, worker, server = (b64decode(stored[name]) for name in ("job", "reply", "worker", "server"))
    assert wire.decode_job(job).messages[0].original == '{"pm25":  21.70}'
    assert decode_reply(reply).done.ticket.attempt == wire.ticket_of(job).attempt
    assert decode_reply(reply).records[0].topic == "cleanlane.out.readings"
    assert decode_announcement(worker).held[0].jobs == 1
    assert decode_announcement(server).demand == {"readings": 2.5}


def test_a_stored_correction_is_explained_and_a_users_tables_are_written_on(tmp_path):
    workspace = VERSIONS[10] / "workspace"
    for name in ("batches.sqlite", "readings.db"):
        (tmp_path / name).write_bytes(gzip.decompress((VERSIONS[10] / f"{name}.gz").read_bytes()))
    auditor = Auditor(open_workspace(workspace), stores_of(workspace, tmp_path))
    revisions = auditor.explain(batch_id("readings", "frozen 0")).revisions
    assert len(revisions) > 1 and all(check.is_same for check in revisions)
    database = UsersDatabase(f"sqlite:///{tmp_path}/readings.db")
    before = database.readings()
    with serving(workspace, tmp_path, "--workers", 1, *database.into, service_retention_seconds=1e10) as server:
        until_settled(server)
    assert database.readings()[:-6].to_csv() == before.to_csv(), "only the queued batch is new"
    assert database.episodes().fault.tolist() == ["frozen"]


def test_a_learned_workspace_and_batches_of_several_kinds_open_whole(tmp_path):
    workspace = VERSIONS[11] / "learned"
    assert [Learned.read(stream.folder).rows for stream in open_workspace(workspace).streams.values()] == [320, 320]
    (tmp_path / "batches.sqlite").write_bytes(gzip.decompress((VERSIONS[11] / "mixed.sqlite.gz").read_bytes()))
    with serving(workspace, tmp_path, "--workers", 1, service_retention_seconds=1e10) as server:
        finished, queued = (
            server.get(f"/v1/batches/{batch_id('readings', key)}/rows?wait=60").json() for key in ("finished", "queued")
        )
    assert [row["device"] for row in finished + queued] == ["r1", "main", "roof"] * 2 + ["r1", "main"] * 2
    assert (finished[0]["temp_flag"], finished[2]["bar_flag"], queued[3]["power_flag"]) == ("good", "unchecked", "good")
