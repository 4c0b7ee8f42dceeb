"""A few bytes of shared memory in which a worker shows that it runs and what it is doing, for its parent to read."""

import mmap
import os
import struct
import tempfile
import threading
import time
from typing import NamedTuple

_BEAT = struct.Struct("d")
_ACTIVITY = struct.Struct("d?256p")
_SIZE = _BEAT.size + _ACTIVITY.size
_BEAT_SECONDS = 0.25


class Activity(NamedTuple):
    """What the worker last announced."""

    deadline: float  # a `time.monotonic`; a worker that has announced nothing more by then is hung
    is_cleaning: bool  # and not waiting for Kafka or the schema registry, which is no fault of the job's
    attempt: str  # of the job in hand; empty if there is none


class Heartbeat:
    """Either side's view. The worker opens it by the parent's descriptor."""

    def __init__(self, descriptor: int | None = None) -> None:
        if descriptor is None:
            descriptor = os.memfd_create("heartbeat") if hasattr(os, "memfd_create") else _unnamed_file()
            os.ftruncate(descriptor, _SIZE)
        self.descriptor = descriptor
        self._memory = mmap.mmap(descriptor, _SIZE)

    def keep_beating(self) -> None:
        """Beat on a thread, for as long as the process runs."""

        def beat() -> None:
            while True:
                self._memory[: _BEAT.size] = _BEAT.pack(time.monotonic())
                time.sleep(_BEAT_SECONDS)

        threading.Thread(target=beat, name="heartbeat", daemon=True).start()

    def silence(self) -> float:
        """The seconds since the last beat."""
        return time.monotonic() - _BEAT.unpack(self._memory[: _BEAT.size])[0]

    def announce(self, seconds: float, attempt: str = "", *, is_cleaning: bool = False) -> None:
        """Say what the worker turns to, and within how long it will announce the next thing."""
        # One copy: `pack_into` would zero the memory first, and show the parent a deadline long past.
        self._memory[_BEAT.size :] = _ACTIVITY.pack(time.monotonic() + seconds, is_cleaning, attempt.encode())

    def activity(self) -> Activity:
        """What was last announced."""
        deadline, is_cleaning, attempt = _ACTIVITY.unpack(self._memory[_BEAT.size :])
        return Activity(deadline, is_cleaning, attempt.decode(errors="replace"))


def _unnamed_file() -> int:
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
