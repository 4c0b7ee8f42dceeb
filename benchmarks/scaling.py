"""How the time and memory of `tune` and `clean` grow with the rows and the keys, on the synthetic fleet."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cleanlane.io.csv.delimited import write_delimited
from cleanlane.schema.inference.schema_search import Hints, find_schema
from service.demo.fleet import synthetic_fleet
from service.loadtest.traffic import spoil

# The hours and the sensors of each fleet.
SHAPES = {"usual": (10_000, 4), "ten times the rows": (100_000, 4), "ten times, in 5,000 keys": (80, 5000)}
BUDGET = 20  # seconds


class CommandCost(NamedTuple):
    """What a command took."""

    seconds: float
    megabytes: float  # the peak of its largest process


def cost(*arguments: object, module: str = "service") -> CommandCost:
    """Run `cleanlane`, or another module, with these arguments."""
    started = time.monotonic()
    command = [sys.executable, "-m", module, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return CommandCost(seconds=time.monotonic() - started, megabytes=usage.ru_maxrss / 1000)


def main() -> None:
    """Each shape, as a ratio to the first."""
    usual: dict[str, CommandCost] = {}
    for name, (hours, sensors) in SHAPES.items():
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "in.csv")
            workspace = Path(scratch, "workspace")
            fleet = synthetic_fleet(hours, sensors)
            spoiled = spoil(fleet, find_schema(fleet, Hints()), np.random.default_rng(0))
            file.write_bytes(write_delimited(spoiled.table))
            costs = {"tune": cost("tune", file, "--out", workspace, "--no-flags", "--budget", BUDGET)}
            costs |= {lane: cost("clean", file, "--using", workspace, "--lane", lane) for lane in ("fast", "thorough")}
        usual = usual or costs
        print(f"{name}, {len(fleet):,} rows:")
        for command, (seconds, megabytes) in costs.items():
            times = seconds / usual[command].seconds
            memory = megabytes / usual[command].megabytes
            print(
                f"  {command:9} {seconds:5.1f} s ({times:.1f} times), {megabytes:5.0f} MB ({memory:.1f} times)",
                flush=True,
            )


if __name__ == "__main__":
    main()
