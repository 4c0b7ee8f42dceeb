"""Saves the sensors' state on Kafka, so that the state follows an input partition to its next owner.

Snapshots of the state are kept on a compacted topic, so that they outlast a stop of any length. A checkpoint is
committed as the metadata of every input offset. The checkpoint says where the last snapshot is stored, and at which
input offset it was taken.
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
    """A pointer to a partition's last snapshot of sensor state, which is committed as an offset's metadata.

    The next owner of the partition restores `snapshot`, and reads the input again from `offset`.
    """

    topic_id: str | None
    offset: int  # the state is that of the snapshot, advanced by the messages from this one on
    time: float
    snapshot: Pieces | None = None

    def to_text(self) -> str:
        """Return the checkpoint as the JSON text that is committed as a Kafka offset's metadata."""
        return orjson.dumps({"format": _FORMAT, **asdict(self)}).decode()

    @classmethod
    def from_text(cls, text: str | None) -> Self | None:
        """Parse a checkpoint from the metadata of a committed Kafka offset.

        Return None if the text is no checkpoint, as when an older release or another tool committed the offset.
        """
        try:
            fields = orjson.loads(text or "")
            if fields.pop("format") != _FORMAT:
                return None
            return cls(**fields | {"snapshot": fields["snapshot"] and Pieces(**fields["snapshot"])})
        except (ValueError, LookupError, TypeError, AttributeError):
            return None


class Checkpoints:
    """Restores the sensor state of a consumer's partitions from snapshots on Kafka, and saves new snapshots there."""

    def __init__(
        self, cluster: Cluster, producer: Any, stream: str, snapshots: Snapshots, checkpoints: Mapping[int, Checkpoint]
    ) -> None:
        self._cluster = cluster
        self._producer = producer
        self._stream = stream
        self._snapshots = snapshots
        self._checkpoints = dict(checkpoints)

    def restore(self) -> None:
        """Load each partition's snapshot from Kafka into the sensors' state, the oldest snapshot first."""
        for partition, checkpoint in sorted(self._checkpoints.items(), key=lambda item: item[1].time):
            if pieces := checkpoint.snapshot:
                name = f"partition {partition} of {self._cluster.names.input(self._stream)}"
                self._snapshots.restore(partition, pieces.size, partial(self._fetch, pieces), name)

    def is_due(self, partition: int, next_offset: int, in_force: str) -> bool:
        """Return True if a partition needs a new snapshot of its sensors' state.

        A snapshot is due once the input since the last one reaches both 256 KiB and twice that snapshot's size, but at
        most every 5 seconds. It is also due if any input has arrived and the last one is over an hour old. `in_force`
        is the text of the checkpoint (the pointer to a snapshot) that is currently being committed with the offsets. No
        snapshot is due until `in_force` points to the last snapshot.
        """
        last = self._checkpoints[partition]
        is_old = next_offset > last.offset and time.time() - last.time > _LONGEST_AGE
        return (is_old or self._snapshots.is_due(partition)) and in_force == last.to_text()

    def save(self, partition: int, next_offset: int) -> Checkpoint:
        """Write a snapshot of a partition's sensor state to Kafka, and return the checkpoint that points to it.

        The state must include every message before `next_offset`. Snapshots alternate between two keys, so that
        compaction never removes the snapshot that the committed checkpoint points to.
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
