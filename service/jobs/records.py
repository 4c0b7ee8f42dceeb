"""A batch as a job: who it is, where its result goes, and its data."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from cleanlane.io.formats import Format
from cleanlane.io.table import Table
from cleanlane.pipeline.history.last_readings import Context
from cleanlane.pipeline.revision.revising import Earlier
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings
from routing.prediction import Downgrades
from routing.router import Route

PIECE_MARK = "+"  # between the id of a mixed batch and the number of each piece after its first
_LONGEST_ATTEMPT = 200  # characters; it must fit a worker's shared memory


class JobKind(StrEnum):
    """Why a job exists."""

    BATCH = "batch"  # a user's batch
    PROBE = "probe"  # a copy with planted faults, which measures a lane's F
    REDO = "redo"  # a finished batch again. Its ticket has the `Reason`
    DROPPED_ROWS = "dropped_rows"  # the rows of a batch that a check dropped. No worker gets such a job


class Reason(StrEnum):
    """Why a finished batch is cleaned again."""

    SECOND_PASS = "second_pass"  # it took a faster lane, and `thorough` now has time for it
    LABELS = "labels"  # a user's verdicts on its readings have changed
    HINDSIGHT = "hindsight"  # a fault that was found later had begun within it
    TUNING = "tuning"  # its stream has got its first tuning, or one that has learned from it


class Republishing(StrEnum):
    """Which topics get the result of a redo."""

    BOTH = "both"  # the output and the changes
    CHANGES = "changes"
    NEITHER = "neither"


class Destination(StrEnum):
    """Where a job's result goes."""

    STORE = "store"  # it is kept for a client to fetch over HTTP
    TOPIC = "topic"  # the stream's output topic
    NOWHERE = "nowhere"


@dataclass  # it is never changed, but a frozen one takes five times as long to make, for each single reading
class Message:
    """A Kafka message that went into a job, with what is needed to send it on in the same shape.

    Bytes are kept as Latin-1 text, which JSON can carry.
    """

    source: str  # its identity: topic:partition:offset
    key: str | None
    headers: list[tuple[str, str]]
    format: Format | None  # of a whole batch; None for a single reading
    partition: int | None = None
    timestamp: int | None = None  # in milliseconds since 1970
    sensor: str | None = None  # what its key names, if the key is in a schema registry's format
    original: str | None = None  # its value as it came, which is what its dead letter would hold
    unpacked_to: Format | None = None  # the format that was inside, if it came in gzip or as a workbook


@dataclass(frozen=True)
class Ticket:
    """Who a job is and where it goes: everything but its data. Times are seconds since 1970."""

    id: str
    stream: str
    rows: int
    worker: str
    lane: str
    priority: int
    received: float
    enqueued: float
    kind: JobKind = JobKind.BATCH
    destination: Destination = Destination.STORE
    is_gathered: bool = False  # from single readings, one message for each row
    downgrades: Downgrades = ()
    digest: str | None = None  # of the body, where the id comes from an idempotency key
    probe_seed: int = 0  # of a probe: for the faults that it plants
    revises: str = ""  # this and the next: of a redo. This is the id of the batch whose result it replaces
    reason: Reason | None = None
    republishing: Republishing = Republishing.BOTH  # of a redo, if its destination is a topic
    revision: int = 1  # of its result
    labels: str = ""  # the digest of its stream's labels when it was queued
    first_time: float | None = None  # this and the next: of its readings and their history
    last_time: float | None = None
    origin: str = ""  # the `serve` that took it in
    stream_version: str = ""  # the fitted lanes: as tuned, or refitted for its schema
    schema_version: int = 1
    aliases: tuple[tuple[str, ...], ...] = ()  # as `Schema` has them
    places: Sequence[
        int
    ] = ()  # of its rows in the HTTP batch that it is a piece of, if that had several kinds of device
    whole_rows: int = 0  # of that batch
    rows_as: Format | None = None  # the format in which a client will probably fetch its rows

    @property
    def is_batch(self) -> bool:
        """Whether a user sent it. The other kinds are work for a worker, but nobody waits for them."""
        return self.kind is JobKind.BATCH

    @property
    def is_partial(self) -> bool:
        """Whether it is a redo that is done for some rows' sake. If these come out the same, it is no revision."""
        return self.reason in (Reason.LABELS, Reason.HINDSIGHT)

    @property
    def attempt(self) -> str:
        """What tells this job from a replay of the same batch."""
        return f"{self.enqueued!r} {self.id}"[:_LONGEST_ATTEMPT]

    def for_another_job(self, kind: JobKind, route: Route) -> "Ticket":
        """Return a ticket for a probe or a redo of the same batch. No client waits for its result."""
        own = replace(self, id=secrets.token_hex(16), kind=kind, downgrades=(), digest=None, rows_as=None)
        return replace(own, worker=route.worker, lane=route.lane, priority=route.priority)


@dataclass(frozen=True)
class Job:
    """A batch on its way to a worker."""

    ticket: Ticket
    table: Table
    readings: Readings | None = None  # this and the context are as `ticket.stream_version` read them
    context: Context | None = None
    messages: tuple[Message, ...] = ()  # those that it came in, if its destination is a topic
    schema: Schema | None = None  # that it is cleaned and written with, whatever is set or tuned later
    earlier: Earlier | None = None  # of a redo that publishes only what it changes

    def readings_under(self, schema: Schema) -> Readings | None:
        """Return its readings, if they are what this schema has read."""
        return self.readings if schema is self.schema else None

    @property
    def revises_some_rows(self) -> bool:
        """Whether it is a redo that keeps the earlier result of all but the affected rows."""
        return self.earlier is not None and self.earlier.sensors is not None

    def again(self, reason: Reason, route: Route, revision: int, labels: str) -> "Job":
        """Return a job that gives the finished batch a higher revision."""
        ticket = replace(
            self.ticket.for_another_job(JobKind.REDO, route),
            reason=reason,
            labels=labels,
            revises=self.ticket.revises or self.ticket.id,
            revision=revision,
            enqueued=time.time(),
        )
        return replace(self, ticket=ticket)
