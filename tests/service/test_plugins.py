"""Build and install the manual's example plugin, and test that its step and its handler act in every command."""

import io
import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from tests.support import ROOT, blocks, cleanlane, edit_stream, serving

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "examples/particles"


def test_the_manual_shows_the_example():
    assert blocks("extending.md", "python") == [(EXAMPLE / "particles.py").read_text()]
    assert blocks("extending.md", "toml")[0] in (EXAMPLE / "pyproject.toml").read_text()


def test_a_step_and_a_handler_of_an_installed_package_act_in_tune_clean_and_a_live_service(frame, tmp_path):
    source = shutil.copytree(EXAMPLE, tmp_path / "source")
    options = "--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", tmp_path / "site"
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)
    installed = {"PYTHONPATH": str(tmp_path / "site")}
    workspace = tmp_path / "workspace"
    frame[:3000].to_csv(tmp_path / "sample.csv", index=False)
    tune = "tune", tmp_path / "sample.csv", "--out", workspace, "--budget", 1

    report = cleanlane(*tune, env=installed).stdout
    assert "negative" in report.partition("Your own steps")[2]
    assert "kept, as you asked" in cleanlane(*tune, "--step", "negative", env=installed).stdout
    assert "pip install cleanlane-particles" in cleanlane("clean", "-", "--using", workspace, stdin="", status=2).stderr
    edit_stream(workspace, handlers=["cleanlane-particles:swapped"])

    true = frame[6000:6400].reset_index(drop=True)
    rows = true.copy()
    calm = rows.wind[20:-20].idxmin()
    rows.loc[calm, "wind"] = -0.5
    rows.loc[100:180:4, ["pm25", "pm10"]] = true.loc[100:180:4, ["pm10", "pm25"]].to_numpy()
    with serving(workspace, workspace / "data", "--workers", 1, "--lane", "fast", env=installed) as server:
        record = server.clean(rows.to_csv(index=False))
        log = pd.DataFrame(server.get(f"/v1/batches/{record['id']}/changes").json())
    live = pd.DataFrame(record["rows"])
    assert live.wind[calm] > 0
    assert log.reason[(log.row == calm) & (log.column == "wind")].item().startswith("below zero")
    swapped = log.row[log.step == "swapped"].unique()
    assert len(swapped) > 10
    assert live.loc[swapped, ["pm25", "pm10"]].equals(true.loc[swapped, ["pm25", "pm10"]])

    on_file = cleanlane(
        "clean", "-", "--using", workspace, "--lane", "fast", stdin=rows.to_csv(index=False), env=installed
    )
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(on_file.stdout)), live, check_dtype=False)
    explained = json.loads(cleanlane("explain", record["id"], "--using", workspace, "--json", env=installed).stdout)
    assert any(change["rule"].startswith("negative (tolerance") for change in explained["changes"])


def test_a_workspace_that_needs_a_missing_handler_says_what_to_install(own_workspace):
    edit_stream(own_workspace, handlers=["cleanlane-particles:swapped"])
    assert "pip install cleanlane-particles" in cleanlane("serve", own_workspace, "--port", 0, status=2).stderr
