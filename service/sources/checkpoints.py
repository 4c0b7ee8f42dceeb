"""How the sensors' state follows an input partition to its next owner.

The owner writes a snapshot of the partition's sensors now and then, and commits a checkpoint with every offset.
The checkpoint says where the last snapshot lies, and at which input offset it was taken.
The next owner restores that snapshot, and reads the input again from there, only to advance the state.
"""

import logging
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import orjson

from cleanlane.errors import WorkspaceError
from service.broker.cluster import Cluster
from service.broker.needs import STATE_RETENTION_SECONDS
from service.broker.pieces import Pieces, compress, fetch_pieces, send_pieces
from service.intake.partitions import PartitionState
from service.storage.state import DAMAGE

log = logging.getLogger(__name__)

_FORMAT = 1
_LEAST_INPUT_BYTES = 2**18  # between two snapshots of a partition
_INPUT_OVER_SNAPSHOT = 2  # so that snapshots add at most half to what the input takes at the broker
_LONGEST_AGE_SECONDS = STATE_RETENTION_SECONDS / 6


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


class Snapshots:
    """Restores the state of an owner's partitions, and then saves each when it is due."""

    def __init__(
        self, cluster: Cluster, producer: Any, state: PartitionState, checkpoints: Mapping[int, Checkpoint]
    ) -> None:
        self._cluster = cluster
        self._producer = producer
        self._state = state
        self._checkpoints = dict(checkpoints)
        self._input_bytes = dict.fromkeys(checkpoints, 0)  # since the last snapshot

    def restore(self) -> None:
        """A snapshot that is gone or damaged is logged, and its sensors start anew."""
        for partition, checkpoint in sorted(self._checkpoints.items(), key=lambda item: item[1].time):
            if checkpoint.snapshot is None:
                continue
            try:
                self._state.restore(partition, fetch_pieces(self._cluster.broker, checkpoint.snapshot))
            except (WorkspaceError, *DAMAGE) as error:
                log.warning("the sensors of input partition %d start anew: %s", partition, error)

    def note_input(self, partition: int, size: int) -> None:
        """The state has been advanced by a message of so many bytes."""
        self._input_bytes[partition] += size

    def is_due(self, partition: int) -> bool:
        """Whether reading the input again would take long, or the last snapshot will expire."""
        checkpoint = self._checkpoints[partition]
        size = checkpoint.snapshot.size if checkpoint.snapshot else 0
        is_far_behind = self._input_bytes[partition] >= max(_LEAST_INPUT_BYTES, _INPUT_OVER_SNAPSHOT * size)
        return is_far_behind or time.time() - checkpoint.time > _LONGEST_AGE_SECONDS

    def save(self, partition: int, next_offset: int) -> Checkpoint:
        """Write a snapshot of the state, which has taken in all before this offset."""
        data = compress(self._state.snapshot(partition))
        snapshot = send_pieces(self._cluster, self._producer, self._cluster.names.own("state"), data)
        checkpoint = Checkpoint(self._checkpoints[partition].topic_id, next_offset, time.time(), snapshot)
        self._checkpoints[partition] = checkpoint
        self._input_bytes[partition] = 0
        return checkpoint
