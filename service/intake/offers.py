"""What an input hands to its owner, and what the owner makes of it."""

import hashlib
import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias

from cleanlane.io.formats import Format
from cleanlane.io.table import Record, Table
from service.intake.state import InputState
from service.jobs.records import Destination, Job, Message
from service.sinks.delivery import OpenJob


class Body(NamedTuple):
    """A batch as bytes."""

    data: bytes
    format: Format | None  # as declared; None leaves it to the content


Content: TypeAlias = Body | list[Record] | Table  # a list is of single readings. A replay or a piece has a table


@dataclass(frozen=True)
class Offer:
    """A batch as it came."""

    id: str
    stream: str  # its input's, until it has been sorted by kind of device
    content: Content  # decoded only if there is room, so that a refusal is cheap
    received: float
    destination: Destination = Destination.STORE
    digest: str | None = None  # of its body, if it has an idempotency key
    rows_as: Format | None = None  # as a ticket has it
    messages: tuple[Message, ...] = ()
    partitions: Sequence[int] = (0,)  # of each of its rows, or one for them all. A journal is one partition
    tuning: str = ""  # that it was first taken in under, if it is read again and that is known
    places: tuple[int, ...] = ()  # this and the next: as a ticket has them, if it is a piece of a mixed batch
    whole_rows: int = 0
    is_from_topic: bool = False
    is_gathered: bool = False  # from single readings
    is_replay: bool = False  # then its readings may have been seen before, and yet have never come out
    is_finished: bool = False  # then it is read again only to bring the sensors' state up to date


class Admitted(NamedTuple):
    """A batch that health has seen, and that has its worker."""

    offer: Offer
    tuning: str  # the version of its stream's tuning
    job: Job
    open_job: OpenJob  # the input adds where its result goes
    probes: list[OpenJob]


class Input(Protocol):
    """A log of raw batches: a stream's journal, or some partitions of its topic.

    It restores `state` from a snapshot, offers the batches since that snapshot again, and then offers the new ones.
    """

    @property
    def state(self) -> InputState: ...

    def groups(self) -> Iterator[Iterable[Offer]]:
        """Yield the next offers that are to be recorded together. Each is dealt with before the next is asked for."""
        ...

    def refuse(self, offer: Offer, error: Exception) -> None:
        """Deal with the last offer, which cannot be taken in."""
        ...

    def record(self, batches: Sequence[Admitted]) -> Iterable[Admitted]:
        """Make a group durable, if it is not yet. Returns the batches that now have a record, and are to be sent."""
        ...


def batch_id(stream: str, idempotency_key: str | None) -> str:
    """Return a new id, or the one that follows from a key, so that a retry has the same one on any server."""
    if idempotency_key is None:
        return secrets.token_hex(16)
    return hashlib.sha256(f"{stream}\n{idempotency_key}".encode()).hexdigest()[:32]
