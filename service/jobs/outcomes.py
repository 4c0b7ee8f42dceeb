"""What became of a job, and how long that took."""

import time
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from cleanlane.pipeline.changelog.changes import Changes, Remark
from cleanlane.pipeline.user_rules.checks import CHECK
from service.jobs.records import Ticket


class Status(StrEnum):
    """Where a batch stands."""

    QUEUED = "queued"
    CLEANED = "cleaned"
    DISCARDED = "discarded"  # passed on raw
    FAILED = "failed"  # a dead letter


@dataclass(frozen=True)
class Outcome:
    """What a worker made of a job."""

    status: Status
    lane: str | None  # the one that ran
    changes: Changes
    cleaning_seconds: float = 0.0
    error: str | None = None
    planted: float = 0.0  # this and the next: a probe's error before and after
    left: float = 0.0

    @classmethod
    def failure(cls, lane: str | None, reason: str) -> Self:
        """The outcome of a job that cannot be done."""
        return cls(Status.FAILED, lane, Changes.none(), error=reason)


def dropped_by_checks(changes: Changes) -> list[Remark]:
    """The entries of the rows that a check has dropped."""
    return [remark for remark in changes.remarks if remark.is_dropped and remark.step == CHECK]


@dataclass(frozen=True)
class Completion:
    """The report of a finished job. Times are in seconds since 1970."""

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
    found_idle: bool = False  # whether its worker had nothing else to do when it was enqueued
    gap: float | None = None  # the seconds from the end of that worker's last job to the start of this one
    sent: float = 0.0  # when `serve` handed it to that worker
    way_back: float = 0.0  # the seconds from its end until `serve` had its result

    @classmethod
    def of(cls, ticket: Ticket, outcome: Outcome) -> Self:
        """Return the report of a job that has just ended. A worker adds its own name and its times."""
        now = time.time()
        return cls(ticket=ticket, worker=None, started=now, finished=now, processor_seconds=0.0, **vars(outcome))

    @property
    def returned(self) -> float:
        """The time at which `serve` had the result."""
        return self.finished + self.way_back

    @property
    def response_time(self) -> float:
        """The seconds from the enqueue until `serve` had the result. The models predict this time."""
        return max(self.returned - self.ticket.enqueued, 0.0)


@dataclass(frozen=True)
class DeadLetter:
    """Something that could not be cleaned."""

    time: float
    stream: str
    source: str  # its identity: a batch's id, or topic:partition:offset
    reason: str
