"""How the time and memory of `tune` and `clean` grow with the rows and the keys, on the synthetic fleet."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from cleanlane.tables.delimited import write_delimited
from cleanlane.tables.profile import Hints, find_schema
from service.demo.fleet import synthetic_fleet
from service.loadtest.traffic import spoil

SHAPES = {"usual": (10_000, 4), "ten times the rows": (100_000, 4), "ten times, in 5,000 keys": (80, 5000)}
BUDGET = 20


def cost(*arguments: object) -> tuple[float, float]:
    """A command's seconds, and the peak megabytes of its largest process."""
    started = time.monotonic()
    command = [sys.executable, "-m", "service", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.monotonic() - started, usage.ru_maxrss / 1000


def main() -> None:
    """Each shape, as a ratio to the first."""
    usual: dict[str, tuple[float, float]] = {}
    for name, (hours, sensors) in SHAPES.items():
        with tempfile.TemporaryDirectory() as scratch:
            file, workspace, fleet = (
                Path(scratch, "in.csv"),
                Path(scratch, "workspace"),
                synthetic_fleet(hours, sensors),
            )
            file.write_bytes(write_delimited(spoil(fleet, find_schema(fleet, Hints()), np.random.default_rng(0))[0]))
            costs = {"tune": cost("tune", file, "--out", workspace, "--budget", BUDGET)}
            costs |= {lane: cost("clean", file, "--using", workspace, "--lane", lane) for lane in ("fast", "thorough")}
        usual = usual or costs
        print(f"{name}, {len(fleet):,} rows:")
        for command, (seconds, megabytes) in costs.items():
            times, memory = seconds / usual[command][0], megabytes / usual[command][1]
            print(
                f"  {command:9} {seconds:5.1f} s ({times:.1f} times), {megabytes:5.0f} MB ({memory:.1f} times)",
                flush=True,
            )


if __name__ == "__main__":
    main()
