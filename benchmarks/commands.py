"""Runs one command, and measures its time and its peak memory."""

import os
import subprocess
import sys
import time
from typing import NamedTuple


class CommandCost(NamedTuple):
    """The time and the memory that a command took."""

    seconds: float
    megabytes: float  # the peak of its largest process


def cost(*arguments: object, module: str = "service") -> CommandCost:
    """Run `cleanlane`, or another module, with these arguments, and return what it took."""
    started = time.monotonic()
    command = [sys.executable, "-m", module, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return CommandCost(seconds=time.monotonic() - started, megabytes=usage.ru_maxrss / 1000)
