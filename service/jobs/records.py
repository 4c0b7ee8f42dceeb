"""The records that make up a job: its ticket, its data, and the Kafka messages that the data came in."""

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

# A batch with several kinds of device is split into pieces. Each piece but the first has the id "<batch id>+<number>".
PIECE_MARK = "+"
_LONGEST_ATTEMPT = 200  # characters; `Ticket.attempt` must fit into a worker's shared memory


class JobKind(StrEnum):
    """The purpose of a job: to clean a new batch, to measure a lane, to redo a batch, or to keep dropped rows."""

    BATCH = "batch"  # a user's batch
    PROBE = "probe"  # a copy with planted faults, which measures a lane's F
    REDO = "redo"  # cleans a finished batch again; the ticket has the `Reason`
    DROPPED_ROWS = "dropped_rows"  # the rows of a batch that a check dropped. No worker gets such a job


class Reason(StrEnum):
    """The reason for a redo, which is a job that cleans a finished batch again."""

    SECOND_PASS = "second_pass"  # the batch took a faster lane, and `thorough` now has time for it
    LABELS = "labels"  # a user's verdicts on its readings have changed
    HINDSIGHT = "hindsight"  # a fault that was found later had begun within the batch
    TUNING = "tuning"  # the stream has got its first tuning, or a tuning that has learned from the batch


class Republishing(StrEnum):
    """The choice of Kafka topics that get the new result when a finished batch is cleaned again.

    The result goes to both the output topic (cleaned readings) and the changes topic (the change log), to the changes
    topic only, or to neither.
    """

    BOTH = "both"  # the output topic and the changes topic
    CHANGES = "changes"
    NEITHER = "neither"


class Destination(StrEnum):
    """The place where a job's result goes: the store that HTTP clients fetch from, a Kafka topic, or nowhere."""

    STORE = "store"  # the result is kept for a client to fetch over HTTP
    TOPIC = "topic"  # the stream's output topic
    NOWHERE = "nowhere"


# Never mutated, but not frozen: one is made for each single reading, and a frozen one takes five times as long to make.
@dataclass
class Message:
    """A Kafka input message that went into a job, with all that is needed to publish its result in the same shape.

    The key, the header values and the original value are bytes decoded as Latin-1, so that JSON can carry them.
    """

    source: str  # the message's identity, as topic:partition:offset
    key: str | None
    headers: list[tuple[str, str]]
    format: Format | None  # the value's format if it holds a whole batch; None for a single reading
    partition: int | None = None
    timestamp: int | None = None  # in milliseconds since 1970
    sensor: str | None = None  # the decoded key, if the key is in a schema registry's format
    original: str | None = None  # the value as it arrived, which a dead letter would hold
    unpacked_to: Format | None = None  # the format that was inside, if it came in gzip or as a workbook


@dataclass(frozen=True)
class Ticket:
    """A job's metadata, such as its id, its worker and lane, and where its result goes: all of the job but its data.

    Times are in seconds since 1970.
    """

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
    is_gathered: bool = False  # True if the batch was gathered from single readings, one message for each row
    downgrades: Downgrades = ()
    digest: str | None = None  # the hash of the HTTP body, if the id comes from an idempotency key
    probe_seed: int = 0  # the random seed for the faults that a probe plants
    revises: str = ""  # the id of the batch whose result a redo replaces; "" for any other job
    reason: Reason | None = None
    republishing: Republishing = Republishing.BOTH  # applies only to a redo whose destination is a topic
    revision: int = 1  # the revision number that the job's result gets
    labels: str = ""  # the digest of the stream's labels at the time when the job was queued
    first_time: float | None = None  # with `last_time`, the period that the readings and their history cover
    last_time: float | None = None
    origin: str = ""  # the id of the `serve` that accepted the batch
    stream_version: str = ""  # the version of the lanes: a tuning, or a refit for the batch's schema version
    schema_version: int = 1
    aliases: tuple[tuple[str, ...], ...] = ()  # pairs of a column's name and the name that it is now sent under
    # For a piece of an HTTP batch with several kinds of device, the indexes of the piece's rows in the whole batch.
    places: Sequence[int] = ()
    whole_rows: int = 0  # the number of rows in the whole batch that `places` refers to
    rows_as: Format | None = None  # the format in which a client will probably fetch its rows

    @property
    def is_batch(self) -> bool:
        """True if the job is the first cleaning of a batch that a user sent.

        The other jobs, such as those that measure a lane or clean a finished batch again, also occupy a worker, but no
        user waits for them.
        """
        return self.kind is JobKind.BATCH

    @property
    def is_partial(self) -> bool:
        """True if the job cleans a finished batch again for the sake of only some of its rows.

        That happens when a user's verdicts on those rows have changed, or when a fault that was found later turns out
        to have begun in them. If those rows come out unchanged, the batch gets no new revision of its result.
        """
        return self.reason in (Reason.LABELS, Reason.HINDSIGHT)

    @property
    def attempt(self) -> str:
        """A string that identifies this job, and tells it apart from a replay of the same batch.

        The string is made of the time of enqueueing and the job's id.
        """
        return f"{self.enqueued!r} {self.id}"[:_LONGEST_ATTEMPT]

    def for_another_job(self, kind: JobKind, route: Route) -> "Ticket":
        """Return a ticket for another job on the same batch, with a new id and `route`'s worker, lane and priority.

        `kind` says whether that job is a probe, which measures a lane's quality, or a redo, which cleans the finished
        batch again. No client waits for the result of such a job.
        """
        own = replace(self, id=secrets.token_hex(16), kind=kind, downgrades=(), digest=None, rows_as=None)
        return replace(own, worker=route.worker, lane=route.lane, priority=route.priority)


@dataclass(frozen=True)
class Job:
    """A batch on its way to a worker, with the ticket, the schema and the sensor history needed to clean it."""

    ticket: Ticket
    table: Table
    readings: Readings | None = None  # parsed, as is `context`, for the lanes of `ticket.stream_version`
    context: Context | None = None
    messages: tuple[Message, ...] = ()  # the Kafka messages that the batch came in, if its destination is a topic
    schema: Schema | None = None  # used to clean and write the batch, whatever is set or tuned later
    earlier: Earlier | None = None  # the previous result, for a redo that publishes only what it changes

    def readings_under(self, schema: Schema) -> Readings | None:
        """Return the job's parsed readings if `schema` is the very object that parsed them, and otherwise None."""
        return self.readings if schema is self.schema else None

    @property
    def revises_some_rows(self) -> bool:
        """True if the job cleans only some sensors of a finished batch again, and keeps the others' earlier result."""
        return self.earlier is not None and self.earlier.sensors is not None

    def again(self, reason: Reason, route: Route, revision: int, labels: str) -> "Job":
        """Return a job that cleans this finished batch again, and whose result gets the revision number `revision`.

        `route` gives the new job's worker, lane and priority. `labels` is a hash of the users' verdicts that are now in
        force for the stream.
        """
        ticket = replace(
            self.ticket.for_another_job(JobKind.REDO, route),
            reason=reason,
            labels=labels,
            revises=self.ticket.revises or self.ticket.id,
            revision=revision,
            enqueued=time.time(),
        )
        return replace(self, ticket=ticket)
