"""A few bytes of shared memory through which a worker shows its parent that it is alive, and what it is doing."""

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
    """A worker's latest announcement: which job it is on, whether it is cleaning, and its deadline.

    The deadline is the `time.monotonic` by which the worker must announce again, or be killed as hung.
    """

    deadline: float  # a `time.monotonic`; a worker that has announced nothing more by then is hung
    is_cleaning: bool  # False while it waits for Kafka or the schema registry, which is not the job's fault
    attempt: str  # the `Ticket.attempt` of the current job; empty if there is none


class Heartbeat:
    """The shared memory in which a worker writes its heartbeat and its current activity, for its parent to read.

    The parent creates the memory by passing no `descriptor`. The worker opens the same memory with the parent's file
    descriptor.
    """

    def __init__(self, descriptor: int | None = None) -> None:
        if descriptor is None:
            descriptor = os.memfd_create("heartbeat") if hasattr(os, "memfd_create") else _unnamed_file()
            os.ftruncate(descriptor, _SIZE)
        self.descriptor = descriptor
        self._memory = mmap.mmap(descriptor, _SIZE)

    def keep_beating(self) -> None:
        """Start a thread that writes the time into the shared memory four times a second, until the process exits."""

        def beat() -> None:
            while True:
                self._memory[: _BEAT.size] = _BEAT.pack(time.monotonic())
                time.sleep(_BEAT_SECONDS)

        threading.Thread(target=beat, name="heartbeat", daemon=True).start()

    def silence(self) -> float:
        """Return the seconds since the worker's last heartbeat."""
        return time.monotonic() - _BEAT.unpack(self._memory[: _BEAT.size])[0]

    def announce(self, seconds: float, attempt: str = "", *, is_cleaning: bool = False) -> None:
        """Record the worker's next activity, and a deadline `seconds` from now for its next announcement.

        The parent kills a worker that misses the deadline. `attempt` identifies the current job, and is empty if there
        is none.
        """
        # One copy: `pack_into` would zero the memory first, and show the parent a deadline long past.
        self._memory[_BEAT.size :] = _ACTIVITY.pack(time.monotonic() + seconds, is_cleaning, attempt.encode())

    def activity(self) -> Activity:
        """Return the worker's latest announcement: its deadline, whether it is cleaning, and its current job."""
        deadline, is_cleaning, attempt = _ACTIVITY.unpack(self._memory[_BEAT.size :])
        return Activity(deadline, is_cleaning, attempt.decode(errors="replace"))


def _unnamed_file() -> int:
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
