"""How the sensors' state follows an input partition to its next owner.

The owner keeps its snapshots on a compacted topic, so that they outlast a stop of any length. It commits a checkpoint
with every offset. The checkpoint says where the last snapshot lies, and at which input offset it was taken.
"""

import io
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, Self

import orjson

from service.broker.cluster import Cluster
from service.broker.pieces import Pieces, fetch_compressed, keep_pieces
from service.intake.snapshots import Snapshots

_FORMAT = 1
_LONGEST_AGE = 3600  # seconds. The input since a snapshot may expire during a stop, so it must not span a long time


@dataclass(frozen=True)
class Checkpoint:
    """The metadata of a committed offset."""

    topic_id: str | None
    offset: int  # the state is that of the snapshot, advanced by the messages from this one on
    time: float
    snapshot: Pieces | None = None

    def to_text(self) -> str:
        """As it is committed."""
        return orjson.dumps({"format": _FORMAT, **asdict(self)}).decode()

    @classmethod
    def from_text(cls, text: str | None) -> Self | None:
        """None for an offset that an older release or another tool has committed."""
        try:
            fields = orjson.loads(text or "")
            if fields.pop("format") != _FORMAT:
                return None
            return cls(**fields | {"snapshot": fields["snapshot"] and Pieces(**fields["snapshot"])})
        except (ValueError, LookupError, TypeError, AttributeError):
            return None


class Checkpoints:
    """Restores the state of an owner's partitions, and then saves each when it is due."""

    def __init__(
        self, cluster: Cluster, producer: Any, stream: str, snapshots: Snapshots, checkpoints: Mapping[int, Checkpoint]
    ) -> None:
        self._cluster = cluster
        self._producer = producer
        self._stream = stream
        self._snapshots = snapshots
        self._checkpoints = dict(checkpoints)

    def restore(self) -> None:
        """Restore the snapshot of each partition, the oldest first."""
        for partition, checkpoint in sorted(self._checkpoints.items(), key=lambda item: item[1].time):
            if pieces := checkpoint.snapshot:
                name = f"partition {partition} of {self._cluster.names.input(self._stream)}"
                self._snapshots.restore(partition, pieces.size, partial(self._fetch, pieces), name)

    def is_due(self, partition: int, next_offset: int, in_force: str) -> bool:
        """Return whether reading the input again would take long, or the last snapshot is growing old.

        `in_force` is the checkpoint that is being committed. No snapshot is due until that is the last one's.
        """
        last = self._checkpoints[partition]
        is_old = next_offset > last.offset and time.time() - last.time > _LONGEST_AGE
        return (is_old or self._snapshots.is_due(partition)) and in_force == last.to_text()

    def save(self, partition: int, next_offset: int) -> Checkpoint:
        """Write a snapshot of the state, which has taken in all before this offset.

        Snapshots take two names in turn, so that compaction never removes the one that is committed.
        """
        last = self._checkpoints[partition].snapshot
        turn = "B" if last and last.key.endswith("A") else "A"
        name = f"state of {self._stream} in partition {partition}, turn {turn}"
        pieces = keep_pieces(self._cluster, self._producer, b"".join(self._snapshots.take(partition)), name)
        checkpoint = Checkpoint(self._checkpoints[partition].topic_id, next_offset, time.time(), pieces)
        self._checkpoints[partition] = checkpoint
        return checkpoint

    def _fetch(self, pieces: Pieces) -> io.BytesIO:
        return io.BytesIO(fetch_compressed(self._cluster.broker, pieces))
