"""Lets cleanlane run under a cap on address space (`ulimit -v`), such as batch schedulers set.

Native libraries reserve far more address space than they use. When a reservation fails, some libraries abort and some
retry for ever, and Python cannot catch either. So the libraries are told to reserve little, before any of them is
loaded.
"""

import ctypes
import os
import resource
import sys

from cleanlane.errors import InputError
from cleanlane.processes import ONE_THREAD

LEAST_BYTES = 1200 * 2**20  # for the libraries, the compiler and the threads of `serve`, with room for a batch
_M_ARENA_MAX = -8  # glibc reserves 64 MiB for each thread's arena
_M_MMAP_THRESHOLD = -3  # a block of this size or more gives its address space back when it is freed
_LARGE_BLOCK_BYTES = 2**20
_SMALL_RESERVATIONS = ONE_THREAD | {
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(_LARGE_BLOCK_BYTES),
}


def fit_into_cap() -> None:
    """Make this process and its children reserve little address space, if `ulimit -v` has set a cap.

    Raises `InputError` if the cap is below `LEAST_BYTES`, the least address space in which cleanlane agrees to run.
    """
    cap = _cap()
    if cap is None:
        return
    if cap < LEAST_BYTES:
        raise InputError(
            f"address space is capped at {cap >> 20:,} MiB, and cleanlane needs {LEAST_BYTES >> 20:,} MiB. "
            "Raise ulimit -v, or cap memory with a cgroup instead."
        )
    os.environ.update(_SMALL_RESERVATIONS)
    if sys.platform == "linux":  # glibc reads its variables only when a process starts
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK_BYTES)


def out_of_memory() -> str:
    """Return the message to show a user after a `MemoryError`, which names the address space cap if one is set."""
    cap = _cap()
    if cap is None:
        return "out of memory. Use a smaller file, or a machine with more memory."
    return f"out of memory, with address space capped at {cap >> 20:,} MiB. Raise ulimit -v, or use a smaller file."


def _cap() -> int | None:
    soft, _ = resource.getrlimit(resource.RLIMIT_AS)
    return None if soft == resource.RLIM_INFINITY else soft
