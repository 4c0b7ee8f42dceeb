import re
import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.slow
def test_the_demo_runs_from_a_built_wheel_outside_the_checkout(tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", tmp_path / "site", *tmp_path.glob("*.whl")], check=True)
    for package in ("cleanlane", "queueing_models", "routing", "simulation", "service"):
        files = (file.relative_to(ROOT) for file in (ROOT / package).rglob("*.*"))
        sources = {file for file in files if file.parent.name != "__pycache__"}
        assert all((tmp_path / "site" / source).exists() for source in sources)
    command = [tmp_path / "site/bin/cleanlane", "demo", "--seconds", "14"]
    shown = subprocess.check_output(
        command, cwd=tmp_path, env={"PYTHONPATH": str(tmp_path / "site")}, text=True, timeout=240
    )
    assert "synthetic" in shown
    # A line of the table: the time, the batches, their rate, the lanes, the response time and the error left.
    assert re.search(r"\d s +[\d,]+ +\d+ +\w+ \d+%.* m?s +\d+%", shown)
    assert re.search(r"pm25 of station-3 is frozen.*pm25 of station-3 has recovered", shown, re.DOTALL)
