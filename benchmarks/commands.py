"""Runs a command in a subprocess, and measures its time and its peak memory."""

import os
import subprocess
import sys
import time
from typing import NamedTuple


class CommandCost(NamedTuple):
    """The wall-clock time and the peak memory that one run of a command took."""

    seconds: float
    megabytes: float  # the peak resident memory of the command's largest process


def cost(*arguments: object, module: str = "service") -> CommandCost:
    """Run `cleanlane`, or another Python module, with these arguments, and return its time and peak memory."""
    started = time.monotonic()
    command = [sys.executable, "-m", module, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return CommandCost(seconds=time.monotonic() - started, megabytes=usage.ru_maxrss / 1000)
