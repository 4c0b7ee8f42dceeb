"""What became of a job, and how long that took."""

import time
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Self

from cleanlane.pipeline.changelog.changes import Changes, Remark
from cleanlane.pipeline.user_rules.checks import CHECK
from service.jobs.records import Job, Ticket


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
    found_idle: bool = False  # whether its worker had nothing else to do when it was enqueued
    gap: float | None = None  # the seconds from the end of that worker's last job to the start of this one

    @classmethod
    def failure(cls, lane: str | None, reason: str) -> Self:
        """The outcome of a job that cannot be done."""
        return cls(Status.FAILED, lane, Changes.none(), error=reason)


def dropped_by_checks(changes: Changes) -> list[Remark]:
    """The entries of the rows that a check has dropped."""
    return [remark for remark in changes.remarks if remark.is_dropped and remark.step == CHECK]


class WorkTimes(NamedTuple):
    """When the work on a job started and finished, in seconds since 1970, and its processor time."""

    started: float
    finished: float
    processor_seconds: float


class Stopwatch:
    """Times the work on one job, from the moment that it is made."""

    def __init__(self) -> None:
        self.started = time.time()
        self._processor = time.process_time()
        self.ended = self.started  # when it was stopped, or else last read
        self._stopped: WorkTimes | None = None

    def stop(self) -> None:
        """From now on the result only waits for others. That counts as waiting, and not as service."""
        self._stopped = self.read()

    def leave_out(self, other: WorkTimes) -> None:
        """Other work has come between. That counts as waiting too."""
        self.started += other.finished - other.started
        self._processor += other.processor_seconds

    def read(self) -> WorkTimes:
        """The work so far, as ending now."""
        now = time.time()
        if self._stopped is None:
            self.ended = now
            return WorkTimes(self.started, now, time.process_time() - self._processor)
        seconds = self._stopped.finished - self._stopped.started
        return WorkTimes(now - seconds, now, self._stopped.processor_seconds)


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
    found_idle: bool = False
    gap: float | None = None

    @classmethod
    def of(cls, job: Job, outcome: Outcome, worker: str | None, times: WorkTimes) -> Self:
        """The report of an outcome."""
        started, finished, processor_seconds = times
        return cls(
            ticket=job.ticket,
            worker=worker,
            status=outcome.status,
            lane=outcome.lane,
            started=started,
            finished=finished,
            cleaning_seconds=outcome.cleaning_seconds,
            processor_seconds=processor_seconds,
            changes=outcome.changes,
            error=outcome.error,
            planted=outcome.planted,
            left=outcome.left,
            found_idle=outcome.found_idle,
            gap=outcome.gap,
        )

    @property
    def response_time(self) -> float:
        """From enqueue to the durable result: what the models predict."""
        return max(self.finished - self.ticket.enqueued, 0.0)


@dataclass(frozen=True)
class FinishedJob:
    """A job with its outcome, on its way to a sink."""

    job: Job
    frame: bytes  # the job as it was queued
    outcome: Outcome
    worker: str | None  # None if it was discarded
    stopwatch: Stopwatch

    def completion(self) -> Completion:
        """Its report, as of now."""
        return Completion.of(self.job, self.outcome, self.worker, self.stopwatch.read())


@dataclass(frozen=True)
class DamagedJob:
    """An entry of a queue that cannot be read as a job."""

    source: str  # its batch's id, or topic:partition:offset
    frame: bytes | None
    reason: str


@dataclass(frozen=True)
class DeadLetter:
    """Something that could not be cleaned."""

    time: float
    stream: str
    source: str  # its identity: a batch's id, or topic:partition:offset
    reason: str
