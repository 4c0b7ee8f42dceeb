"""Takes and restores snapshots of the sensors' state, so that the state survives a restart or a rebalance.

The thread that owns an input takes a snapshot of each partition's sensors now and then. The next owner restores the
last snapshot that precedes every unfinished batch, and reads the input again from there. HTTP and Kafka inputs both
work this way, and each decides where its snapshots are stored.
"""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import IO

import zstandard

from service.intake.state import DAMAGE, InputState
from service.jobs.frames import frames_in

log = logging.getLogger(__name__)

_LEAST_INPUT_BYTES = 2**18  # At least this much input, and this much time, lie between two snapshots of a partition.
_LEAST_SECONDS = 5
_INPUT_OVER_SNAPSHOT = 2  # so that snapshots add at most half to what the input takes


class Snapshots:
    """Takes and restores compressed snapshots of an input's sensor state, and decides when the next one is due.

    Each partition has its own snapshots. The caller stores their bytes.
    """

    def __init__(self, state: InputState) -> None:
        self._state = state
        # By partition: the input since its last snapshot, that snapshot's size, and the earliest time for the next one.
        self._input_bytes: Counter[int] = Counter()
        self._sizes: Counter[int] = Counter()
        self._not_before: dict[int, float] = {}

    def restore(
        self, partition: int, size: int, opened: Callable[[], AbstractContextManager[IO[bytes]]], name: str
    ) -> None:
        """Load a partition's compressed snapshot into the sensors' state.

        `opened` opens the snapshot as a binary file, and `size` is its length in bytes. A missing or damaged snapshot
        raises nothing, and is logged as a warning that starts with `name`.
        """
        self._sizes[partition] = size
        try:
            with opened() as file, zstandard.ZstdDecompressor().stream_reader(file) as content:
                for frame in frames_in(content):
                    self._state.restore(partition, frame)
        except (*DAMAGE, zstandard.ZstdError) as error:
            log.warning("%s: its sensors' stored state cannot be used, and starts anew: %s", name, error)

    def note_input(self, partition: int, size: int) -> None:
        """Add `size` to the bytes that a partition has delivered, which decide when its next snapshot is due.

        Call this method for each batch or message that advances the sensors' state.
        """
        self._input_bytes[partition] += size

    def is_due(self, partition: int) -> bool:
        """Return True if a partition has brought enough input since its last snapshot to justify a new snapshot.

        All that input would have to be read again after a restart. Enough is 256 KiB or twice the last snapshot's size,
        whichever is more. Snapshots are also at least 5 seconds apart.
        """
        enough = max(_LEAST_INPUT_BYTES, _INPUT_OVER_SNAPSHOT * self._sizes[partition])
        return self._input_bytes[partition] >= enough and time.monotonic() >= self._not_before.get(partition, 0)

    def take(self, partition: int) -> Iterator[bytes]:
        """Yield a snapshot of the state of a partition's sensors, as compressed chunks.

        The bytes of input and the time that make the partition's next snapshot due are then counted afresh.
        """
        self._input_bytes[partition] = self._sizes[partition] = 0
        self._not_before[partition] = time.monotonic() + _LEAST_SECONDS
        for piece in compressed(self._state.snapshot(partition)):
            self._sizes[partition] += len(piece)
            yield piece


def compressed(frames: Iterable[bytes]) -> Iterator[bytes]:
    """Compress a snapshot's frames into one Zstandard stream, and yield the stream in chunks."""
    compressor = zstandard.ZstdCompressor(level=1, write_checksum=True).compressobj()
    yield from map(compressor.compress, frames)
    yield compressor.flush()
