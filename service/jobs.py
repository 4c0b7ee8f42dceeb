"""The records that pass between intake, workers and the result store."""

import hashlib
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from cleanlane.lane.changes import Changes
from cleanlane.lane.checking import CHECK
from cleanlane.lane.history import Context
from cleanlane.tables.formats import Format
from cleanlane.tables.schema import Readings
from cleanlane.tables.table import Table
from routing.assignment import Downgrades


class Status(StrEnum):
    """Where a batch stands."""

    QUEUED = "queued"
    CLEANED = "cleaned"
    DISCARDED = "discarded"  # passed on raw
    FAILED = "failed"  # a dead letter


@dataclass(frozen=True)
class Message:
    """A Kafka message that went into a job, with what is needed to send it on in the same shape.

    Bytes are kept as Latin-1 text, which JSON can carry.
    """

    source: str  # topic:partition:offset
    key: str | None
    headers: list[tuple[str, str]]
    format: Format | None  # None for a single reading


@dataclass(frozen=True)
class DeadLetter:
    """Something that could not be cleaned."""

    time: float
    stream: str
    source: str  # its identity: a batch's id, or topic:partition:offset
    reason: str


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
    downgrades: Downgrades = ()
    digest: str | None = None  # of the body, where the id comes from an idempotency key
    probe_seed: int | None = None  # set if this is a probe, which has no result
    origin: str = ""  # the `serve` that took it in
    stream_version: str = ""  # the fitted lanes: as tuned, or refitted for its schema
    schema_version: int = 1
    aliases: tuple[tuple[str, ...], ...] = ()  # as `Schema` has them
    revises: str | None = None  # set if this is a second pass: the id of the batch whose result it replaces

    @property
    def is_extra(self) -> bool:
        """Whether it is a probe or a second pass: work for a worker, but no batch that anyone waits for."""
        return self.probe_seed is not None or self.revises is not None

    @property
    def attempt(self) -> str:
        """What tells this job from a replay of the same batch."""
        return f"{self.enqueued!r} {self.id}"[:200]


@dataclass(frozen=True)
class Job:
    """A batch on its way to a worker."""

    ticket: Ticket
    table: Table
    readings: Readings | None = None  # this and the history are as `ticket.stream_version` read them
    context: Context | None = None
    messages: tuple[Message, ...] = ()  # none if it came over HTTP

    @property
    def is_fetched(self) -> bool:
        """Whether its result is kept for a client to fetch."""
        return not self.messages and not self.ticket.is_extra

    def set_aside(self, changes: Changes) -> "tuple[Job, Outcome] | None":
        """The rows that a check has dropped, as they came: a failed batch of their own."""
        remarks = [remark for remark in changes.remarks if remark.is_dropped and remark.step == CHECK]
        if not (rows := sorted({remark.row for remark in remarks})):
            return None
        whole = self.ticket.revises or self.ticket.id
        if self.messages and self.messages[0].format is None:
            messages = tuple(self.messages[row] for row in rows)
        else:
            messages = tuple(replace(message, source=f"{message.source}:dropped") for message in self.messages)
        id = hashlib.sha256(f"dropped from {whole}".encode()).hexdigest()[:32]
        ticket = replace(self.ticket, id=id, rows=len(rows), digest=None, revises=None)
        reason = f"dropped from {whole}: {'; '.join(dict.fromkeys(remark.reason for remark in remarks))}."
        remedy = "Mend the cause or the check; then: cleanlane dead replay"
        part = Job(ticket, self.table.take(np.array(rows)), messages=messages)
        return part, Outcome.failure(self.ticket.lane, f"{reason} {remedy}")


@dataclass(frozen=True)
class Outcome:
    """What became of a job."""

    status: Status
    lane: str | None  # the one that ran
    changes: Changes
    cleaning_seconds: float = 0.0
    error: str | None = None
    planted: float = 0.0  # this and the next: a probe's error before and after
    left: float = 0.0

    @classmethod
    def failure(cls, lane: str | None, reason: str) -> "Outcome":
        """The outcome of a job that cannot be done."""
        return cls(Status.FAILED, lane, Changes.none(), error=reason)


@dataclass(frozen=True)
class Completion:
    """The report of a finished job, which every router hears."""

    ticket: Ticket
    worker: str | None
    status: Status
    lane: str | None
    started: float
    finished: float
    cleaning_seconds: float
    processor_seconds: float
    changes: Changes
    error: str | None
    planted: float
    left: float

    @classmethod
    def of(cls, job: Job, outcome: Outcome, worker: str | None, times: tuple[float, float, float]) -> "Completion":
        """The report of an outcome. `times` are when the work started and finished, and its processor time."""
        started, finished, processor = times
        what = job.ticket, worker, outcome.status, outcome.lane
        when = started, finished, outcome.cleaning_seconds, processor
        return cls(*what, *when, outcome.changes, error=outcome.error, planted=outcome.planted, left=outcome.left)

    @property
    def response_time(self) -> float:
        """From enqueue to the durable result: what the models predict."""
        return max(self.finished - self.ticket.enqueued, 0.0)
