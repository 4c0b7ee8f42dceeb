"""The interface between a source of raw batches, called an input, and the intake loop that turns them into jobs.

An input is a Kafka topic, or the journal on disk that holds a stream's HTTP batches. It yields each raw batch as an
`Offer`. The loop hands an accepted batch back as `Admitted`.
"""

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
    """The unparsed bytes of a batch, with the format that the sender declared, if any."""

    data: bytes
    format: Format | None  # as the sender declared it; None means that it is detected from the content


# A list holds single readings. A replayed dead letter, or a piece of a split batch, is already a table.
Content: TypeAlias = Body | list[Record] | Table


@dataclass(frozen=True)
class Offer:
    """A raw batch that an input has brought to the intake, and that has no job yet."""

    id: str
    stream: str  # the input's name, until the rows have been sorted by kind of device
    content: Content  # decoded only if there is room, so that a refusal is cheap
    received: float
    destination: Destination = Destination.STORE
    digest: str | None = None  # the hash of the body, if the request has an idempotency key
    rows_as: Format | None = None  # the format in which a client will probably fetch the cleaned rows
    messages: tuple[Message, ...] = ()
    partitions: Sequence[int] = (0,)  # one for each row, or one for all rows; a journal is a single partition
    tuning: str = ""  # for a batch that is read again, the tuning that first accepted it, if that is known
    # For a piece of a batch with several kinds of device: its rows' indexes in that batch, and the batch's length.
    places: tuple[int, ...] = ()
    whole_rows: int = 0
    is_from_topic: bool = False
    is_gathered: bool = False  # True if the batch was gathered from single readings
    is_replay: bool = False  # True if health may have seen the readings before, although they were never output
    is_finished: bool = False  # True if the batch is read again only to bring the sensors' state up to date


class Admitted(NamedTuple):
    """A batch that the intake has accepted, with its jobs, ready to be recorded and sent to workers.

    The sensor health tests have already run on the batch, and its worker has been chosen. `job` cleans the batch.
    `probes` are extra jobs, if any, that measure a lane's quality on a copy of the batch with planted faults.
    """

    offer: Offer
    tuning: str  # the version of its stream's tuning
    job: Job
    open_job: OpenJob  # `Input.record` fills in where the result goes
    probes: list[OpenJob]


class Input(Protocol):
    """The interface to a log of raw batches: a stream's HTTP journal, or some partitions of its Kafka topic.

    An input first restores `state`, the sensors' health and recent readings, from a saved snapshot. It then yields once
    more the batches that arrived after that snapshot was taken, and after those the new batches.
    """

    @property
    def state(self) -> InputState: ...

    def groups(self) -> Iterator[Iterable[Offer]]:
        """Yield groups of raw batches, where the batches of one group are to be made durable together.

        The caller must accept or refuse each batch before it asks for the next.
        """
        ...

    def refuse(self, offer: Offer, error: Exception) -> None:
        """Handle the most recently yielded batch, which the intake could not accept because of `error`.

        The input may answer the sender with the error, offer the batch again, or make a dead letter of it.
        """
        ...

    def record(self, batches: Sequence[Admitted]) -> Iterable[Admitted]:
        """Record a group of accepted batches in the log of results, and make them durable if they are not yet.

        Return the batches that now have a record, and whose jobs the caller must send to workers.
        """
        ...


def batch_id(stream: str, idempotency_key: str | None) -> str:
    """Return the id for an HTTP batch, which is derived from the stream and the idempotency key, or else random.

    A retry with the same key thus gets the same id from any `serve` process.
    """
    if idempotency_key is None:
        return secrets.token_hex(16)
    return hashlib.sha256(f"{stream}\n{idempotency_key}".encode()).hexdigest()[:32]
