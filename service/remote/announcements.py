"""What workers and servers say of themselves on the control topic, twice a second."""

import zlib
from dataclasses import dataclass
from typing import NamedTuple

from service.jobs import frames

ANNOUNCING_SECONDS = 0.5
SILENT_SECONDS = 4  # after which a worker or a server is taken to be gone


class Held(NamedTuple):
    """The unfinished jobs that a worker has from one server, at one priority."""

    origin: str
    priority: int
    jobs: int
    oldest: float  # when the first of them was enqueued, by that server's clock


@dataclass(frozen=True)
class WorkerAnnouncement:
    """A worker says where it reads its jobs, and which it has."""

    name: str
    life: str | None  # the key of its jobs. It is new after each restart, and None while it can take no job
    partition: int  # of the topic of jobs
    held: list[Held]


@dataclass(frozen=True)
class ServerAnnouncement:
    """A `serve` says how many batches a second each of its streams brings."""

    origin: str
    demand: dict[str, float]


def encode_announcement(announcement: WorkerAnnouncement | ServerAnnouncement) -> bytes:
    """Return an announcement as a frame."""
    if isinstance(announcement, ServerAnnouncement):
        return frames.pack({"server": announcement})
    return frames.pack({"worker": vars(announcement) | {"held": list(map(tuple, announcement.held))}})


def decode_announcement(frame: bytes) -> WorkerAnnouncement | ServerAnnouncement:
    """Return the announcement in a frame. Anything else raises one of `frames.DAMAGE`."""
    header = frames.header_of(frame)
    if "server" in header:
        return ServerAnnouncement(**header["server"])
    fields = header["worker"]
    return WorkerAnnouncement(**fields | {"held": list(map(Held._make, fields["held"]))})


def partition_for(name: str, partitions: int) -> int:
    """Return the partition that a worker or a server reads. Two that share one tell their messages by the key."""
    return zlib.crc32(name.encode()) % partitions
