"""A few bytes of shared memory in which a worker says what it is doing, for its parent to read if it dies or hangs."""

import mmap
import os
import struct
import tempfile
import time
from dataclasses import dataclass

_LAYOUT = struct.Struct("d?256p")


@dataclass(frozen=True)
class Doing:
    """What the worker last wrote."""

    deadline: float  # a `time.monotonic`; a worker that has written nothing more by then is hung
    is_cleaning: bool  # and not waiting for its queue, which is no fault of the job's
    attempt: str  # of the job in hand, if any


class Watch:
    """Either side's view. The worker opens it by the parent's descriptor."""

    def __init__(self, descriptor: int | None = None) -> None:
        if descriptor is None:
            descriptor = os.memfd_create("watch") if hasattr(os, "memfd_create") else _unnamed_file()
            os.ftruncate(descriptor, _LAYOUT.size)
        self.descriptor, self._memory = descriptor, mmap.mmap(descriptor, _LAYOUT.size)

    def say(self, seconds: float, attempt: str = "", *, is_cleaning: bool = False) -> None:
        """Promise to say more within this time."""
        # One copy: `pack_into` would zero the memory first, and show the parent a deadline long past.
        self._memory[:] = _LAYOUT.pack(time.monotonic() + seconds, is_cleaning, attempt.encode())

    def read(self) -> Doing:
        """What was last said."""
        deadline, is_cleaning, attempt = _LAYOUT.unpack(self._memory[:])
        return Doing(deadline, is_cleaning, attempt.decode(errors="replace"))


def _unnamed_file() -> int:
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
