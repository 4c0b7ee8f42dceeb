"""Test keeping, comparing and rolling back tunings, and that a tuning comes out the same on any machine."""

import io
import json
import os
import subprocess
from importlib.metadata import version

import pandas as pd
import pytest

from cleanlane import load, tune
from tests.support import CLEANLANE, cleanlane, edit_stream, serving, until


def tunings(workspace):
    listed = json.loads(cleanlane("tunings", "list", "--using", workspace, "--json").stdout)["tunings"]
    return {tuning["version"]: tuning["status"] for tuning in listed}


@pytest.mark.slow
def test_a_candidate_is_compared_on_a_file_and_on_live_batches_then_used_and_rolled_back(
    own_workspace, frame, batches, tmp_path
):
    using = "--using", own_workspace
    frame[:1500].to_csv(tmp_path / "sample.csv", index=False)
    (tmp_path / "batch.csv").write_bytes(batches[0].body)
    with serving(own_workspace, own_workspace / "data", "--workers", 1, "--lane", "thorough") as server:
        cleanlane("tune", tmp_path / "sample.csv", "--out", own_workspace, "--budget", 0.01, "--candidate")
        (old, was), (new, status) = tunings(own_workspace).items()
        assert (was, status) == ("in force", "candidate")
        first = server.clean(batches[0].body)
        assert first["model"] == old

        out = tmp_path / "differences.csv"
        assert (
            "cells differ: "
            in cleanlane("tunings", "compare", new, *using, "--file", tmp_path / "batch.csv", "--out", out).stdout
        )
        live = json.loads(cleanlane("tunings", "compare", new, *using, "--live", "--json").stdout)
        differences = pd.read_csv(out)
        assert live["differing"] == differences.column.value_counts().to_dict()
        assert (live["present"]["repaired"], live["other"]["model"]) == (first["changed"] - live["present"]["bad"], new)
        assert server.finished(first["id"])["revision"] == 1

        cleanlane("tunings", "use", new, *using)
        until(lambda: server.clean(batches[1].body)["model"] == new)
        now = load(own_workspace).clean(pd.read_csv(tmp_path / "batch.csv")).rows
        for cell in differences.dropna(subset="other").itertuples():
            assert now.loc[cell.row, cell.column] == cell.other

        cleanlane("tunings", "rollback", *using)
        until(lambda: server.clean(batches[1].body)["model"] == old)
    assert tunings(own_workspace) == {old: "in force", new: "earlier"}
    assert "no tuning before" in cleanlane("tunings", "rollback", *using, status=2).stderr
    assert f'Did you mean "{new}"' in cleanlane("tunings", "use", new[:-1], *using, status=2).stderr


def test_only_so_many_tunings_are_kept(own_workspace, frame):
    edit_stream(own_workspace, keep_tunings=1)
    versions = []
    for rows in (500, 600):
        tune(frame[:rows], budget=0.001).save(own_workspace)
        versions.append(load(own_workspace).clean(frame[:9]).model)
    assert list(tunings(own_workspace)) == versions
    assert {folder.name for folder in own_workspace.glob("streams/*/")} == set(versions)


@pytest.mark.slow
def test_a_seed_and_a_number_of_evaluations_give_the_same_lanes_on_one_core_as_on_all(batches, tmp_path):
    rows = pd.concat(pd.read_csv(io.BytesIO(batch.body)) for batch in batches[:6])
    rows.to_csv(tmp_path / "sample.csv", index=False)

    def lanes(name, cores, seed=0):
        command = (
            CLEANLANE,
            "tune",
            "sample.csv",
            "--out",
            name,
            "--evaluations",
            "30",
            "--budget",
            "10",
            f"--seed={seed}",
        )
        subprocess.run(
            command,
            cwd=tmp_path,
            env=os.environ | {"PYTHONHASHSEED": str(len(name))},
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
            capture_output=True,
            check=True,
        )
        cleaner = load(tmp_path / name)
        return {
            lane.name: (lane.steps, lane.failure, cleaner.clean(rows, lane.name).changes.drop(columns="model").to_csv())
            for lane in cleaner.lanes
        }

    cores = os.sched_getaffinity(0)
    assert lanes("one", {min(cores)}) == lanes("every", cores) != lanes("other seed", cores, seed=1)


def test_the_version_is_shown():
    assert cleanlane("--version").stdout.split() == ["cleanlane", version("cleanlane")]


def test_the_lanes_are_compared_on_the_users_own_readings(workspace, batches, tmp_path):
    (file := tmp_path / "batch.csv").write_bytes(batches[0].body)
    compared = json.loads(cleanlane("tunings", "compare", "--using", workspace, "--file", file, "--json").stdout)
    assert (compared["present"]["lane"], compared["other"]["lane"]) == ("thorough", "fast")

    thorough, fast = (load(workspace).clean(pd.read_csv(file), lane, flags=True).rows for lane in ("thorough", "fast"))
    differs = (thorough != fast) & (thorough.notna() | fast.notna())
    assert compared["differing"]["pm25"] == (differs.pm25 | differs.pm25_flag).sum() > 0


def test_the_report_counts_the_cells_in_which_the_lanes_differ(frame, tmp_path):
    sample = frame[:3000].assign(pm25=lambda rows: rows.pm25.mask(rows.index % 101 == 50))
    sample.to_csv(tmp_path / "sample.csv", index=False)
    tuned = json.loads(cleanlane("tune", tmp_path / "sample.csv", "--out", tmp_path, "--budget", 0.01, "--json").stdout)
    thorough, fast = (load(tmp_path).clean(sample, lane).rows.pm25 for lane in ("thorough", "fast"))
    assert tuned["lane_differences"]["pm25"]["estimated_differently"] == (thorough != fast).sum() > 20
    assert "Cells in which the lanes differ" in (tmp_path / "report-readings.html").read_text()
    assert [lane["name"] for lane in tuned["lanes"]] == ["fast", "thorough"], "without trees there is no cascade"


def test_a_stream_with_one_lane_is_not_routed_between_copies_and_still_takes_every_name(tmp_path):
    totals = pd.DataFrame({"time": range(600), "total": range(0, 1800, 3)})
    cleaner = tune(totals, time="time", budget=0.01)
    assert [lane.name for lane in cleaner.lanes] == ["thorough"]
    for name in ("fast", "cascade"):
        assert cleaner.clean(totals, name).rows.equals(totals)

    cleaner.save(tmp_path)
    with serving(tmp_path, tmp_path / "data", "--workers", 2) as server:
        assert {server.clean(totals[n : n + 50].to_csv(index=False))["lane"] for n in range(0, 600, 50)} == {"thorough"}
    with serving(tmp_path, tmp_path / "pinned", "--workers", 1, "--lane", "fast") as server:
        assert server.clean(totals.to_csv(index=False))["lane"] == "fast"
