"""How the sensors' state outlasts its owner, for HTTP and Kafka alike.

The owner takes a snapshot of a partition's sensors now and then. The next owner restores the last snapshot that lies
before every unfinished batch, and reads the input again from there. The input says where the snapshots are kept.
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

_LEAST_INPUT_BYTES = 2**18  # this and the next: between two snapshots of a partition
_LEAST_SECONDS = 5
_INPUT_OVER_SNAPSHOT = 2  # so that snapshots add at most half to what the input takes


class Snapshots:
    """Restores a state, says when a partition's next snapshot is due, and gives its bytes."""

    def __init__(self, state: InputState) -> None:
        self._state = state
        self._input_bytes: Counter[int] = Counter()  # this and the next two: by partition, as of its last snapshot
        self._sizes: Counter[int] = Counter()
        self._not_before: dict[int, float] = {}

    def restore(
        self, partition: int, size: int, opened: Callable[[], AbstractContextManager[IO[bytes]]], name: str
    ) -> None:
        """Restore a snapshot of so many bytes. If it is gone or damaged, that is logged under its `name`."""
        self._sizes[partition] = size
        try:
            with opened() as file, zstandard.ZstdDecompressor().stream_reader(file) as content:
                for frame in frames_in(content):
                    self._state.restore(partition, frame)
        except (*DAMAGE, zstandard.ZstdError) as error:
            log.warning("%s: its sensors' stored state cannot be used, and starts anew: %s", name, error)

    def note_input(self, partition: int, size: int) -> None:
        """Count a batch or a message of so many bytes, which has advanced the state."""
        self._input_bytes[partition] += size

    def is_due(self, partition: int) -> bool:
        """Return whether reading the partition again from its last snapshot would take long."""
        enough = max(_LEAST_INPUT_BYTES, _INPUT_OVER_SNAPSHOT * self._sizes[partition])
        return self._input_bytes[partition] >= enough and time.monotonic() >= self._not_before.get(partition, 0)

    def take(self, partition: int) -> Iterator[bytes]:
        """Yield a partition's snapshot, in compressed pieces."""
        self._input_bytes[partition] = self._sizes[partition] = 0
        self._not_before[partition] = time.monotonic() + _LEAST_SECONDS
        for piece in compressed(self._state.snapshot(partition)):
            self._sizes[partition] += len(piece)
            yield piece


def compressed(frames: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the bytes of a snapshot that holds these frames."""
    compressor = zstandard.ZstdCompressor(level=1, write_checksum=True).compressobj()
    yield from map(compressor.compress, frames)
    yield compressor.flush()
