"""The status messages that remote workers and `serve` processes send to Kafka's control topic, twice a second."""

import zlib
from dataclasses import dataclass
from typing import NamedTuple

from service.jobs import frames

ANNOUNCING_SECONDS = 0.5
SILENT_SECONDS = 4  # a worker or a server that is silent for this long is taken to be gone


class Held(NamedTuple):
    """A summary of the unfinished jobs that a remote worker has from one `serve` process at one priority.

    The summary has the number of those jobs, and the time at which the oldest was enqueued.
    """

    origin: str
    priority: int
    jobs: int
    oldest: float  # when the first of them was enqueued, by that server's clock


@dataclass(frozen=True)
class WorkerAnnouncement:
    """A remote worker's status message, which says where the worker reads its jobs and which jobs it holds."""

    name: str
    # The Kafka key of the worker's jobs. It is new after each restart, and None while the worker can take no job.
    life: str | None
    partition: int  # the partition of the jobs topic that the worker reads
    held: list[Held]


@dataclass(frozen=True)
class ServerAnnouncement:
    """A `serve` process's status message, which says how many batches a second each of its streams receives."""

    origin: str
    demand: dict[str, float]


def encode_announcement(announcement: WorkerAnnouncement | ServerAnnouncement) -> bytes:
    """Serialize the status message of a worker or a `serve` process to bytes, for Kafka's control topic."""
    if isinstance(announcement, ServerAnnouncement):
        return frames.pack({"server": announcement})
    return frames.pack({"worker": vars(announcement) | {"held": list(map(tuple, announcement.held))}})


def decode_announcement(frame: bytes) -> WorkerAnnouncement | ServerAnnouncement:
    """Return the status message of a worker or a `serve` process, given its bytes from Kafka's control topic.

    Bytes that hold anything else raise one of the exceptions in `frames.DAMAGE`.
    """
    header = frames.header_of(frame)
    if "server" in header:
        return ServerAnnouncement(**header["server"])
    fields = header["worker"]
    return WorkerAnnouncement(**fields | {"held": list(map(Held._make, fields["held"]))})


def partition_for(name: str, partitions: int) -> int:
    """Return the Kafka partition from which a named worker reads its jobs, or a named `serve` process its replies.

    The partition is a hash of the name. Readers that share a partition recognize their own messages by the message key.
    """
    return zlib.crc32(name.encode()) % partitions
