"""The records that say how a job ended, and how long it took."""

import time
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from cleanlane.pipeline.changelog.changes import Changes, Remark
from cleanlane.pipeline.user_rules.checks import CHECK
from service.jobs.records import Ticket


class Status(StrEnum):
    """The state of a batch: queued, cleaned, discarded (passed on uncleaned) or failed (a dead letter)."""

    QUEUED = "queued"
    CLEANED = "cleaned"
    DISCARDED = "discarded"  # passed on raw
    FAILED = "failed"  # a dead letter


@dataclass(frozen=True)
class Outcome:
    """The result of running a job: its status, the lane that ran, and the change log or the error."""

    status: Status
    lane: str | None  # the lane that ran
    changes: Changes
    cleaning_seconds: float = 0.0
    error: str | None = None
    planted: float = 0.0  # the error that a probe planted; `left` is the error that remains after cleaning
    left: float = 0.0

    @classmethod
    def failure(cls, lane: str | None, reason: str) -> Self:
        """Return the outcome of a job that could not be done, with `reason` as its error and an empty change log."""
        return cls(Status.FAILED, lane, Changes.none(), error=reason)


def dropped_by_checks(changes: Changes) -> list[Remark]:
    """Return the change log's notes on the rows that were dropped because they failed a check that the user set up."""
    return [remark for remark in changes.remarks if remark.is_dropped and remark.step == CHECK]


@dataclass(frozen=True)
class Completion:
    """The report of a finished job: its ticket, its outcome, the worker that did it, and its timings.

    Points in time are in seconds since 1970, and durations are in seconds.
    """

    ticket: Ticket
    worker: str | None  # None if no worker has done it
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
    found_idle: bool = False  # True if the worker had nothing else to do when the job was enqueued
    gap: float | None = None  # the seconds from the end of that worker's last job to the start of this one
    sent: float = 0.0  # when `serve` handed the job to the worker
    way_back: float = 0.0  # the seconds from the job's end until `serve` had the result

    @classmethod
    def of(cls, ticket: Ticket, outcome: Outcome) -> Self:
        """Return the completion of a job that has just ended, with no worker and with both times set to now.

        A worker afterwards fills in its own name and its measured times.
        """
        now = time.time()
        return cls(ticket=ticket, worker=None, started=now, finished=now, processor_seconds=0.0, **vars(outcome))

    @property
    def returned(self) -> float:
        """The time at which `serve` received the job's result, in seconds since 1970."""
        return self.finished + self.way_back

    @property
    def response_time(self) -> float:
        """The seconds from enqueueing the job until `serve` received its result.

        This is the time that the queueing models predict.
        """
        return max(self.returned - self.ticket.enqueued, 0.0)


@dataclass(frozen=True)
class DeadLetter:
    """A record of a batch or a Kafka message that could not be cleaned, with the reason."""

    time: float
    stream: str
    source: str  # what failed: a batch's id, or a message's topic:partition:offset
    reason: str
