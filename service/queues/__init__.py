"""The two ends of a job queue. One test suite holds SQLite and Kafka to them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol, TypeAlias

from cleanlane.workspace.state import TunedStream
from service.jobs.outcomes import DamagedJob, FinishedJob, Stopwatch
from service.jobs.records import Job

Backlogs: TypeAlias = Mapping[str, Mapping[int, int]]  # unfinished jobs, by worker and then priority


class FramedJob(NamedTuple):
    """A job, and the bytes that are queued for it."""

    job: Job
    frame: bytes


class JobQueue(Protocol):
    """The intake's end."""

    def put(self, jobs: Sequence[FramedJob], along: Callable[[], None] | None = None) -> None:
        """Queue each job for the worker on its ticket. They are durable when this returns.

        What `along` writes to the data folder is committed with the jobs, or else before them.
        """
        ...

    def pass_on(self, finished: FinishedJob) -> None:
        """Deliver a job that no worker is to see. It is durable when this returns."""
        ...

    def share(self, tuned: TunedStream, version: str) -> None:
        """Make a stream's lanes, or those of one of its refits, available to every worker."""
        ...

    def backlogs(self) -> Backlogs:
        """The workers that there are, with their jobs."""
        ...

    def tidy(self) -> None:
        """Give back the room that finished jobs take."""
        ...

    def close(self) -> None:
        """Let go of connections. Queued jobs stay."""
        ...


class TakenJob(NamedTuple):
    """A job in a worker's hands."""

    job: Job
    frame: bytes
    stopwatch: Stopwatch  # started when the worker turned to it


class JobConsumer(Protocol):
    """A worker's end. A job that is taken and never acknowledged is taken again, by this worker or another."""

    longest_wait: float  # seconds for which a call may block without anything being wrong with the worker
    seconds_between_looks: float  # at which `take_urgent` costs little
    may_miss_urgent: bool  # whether there are priorities, and `take` knows only the jobs that an earlier call fetched

    def take(self, timeout: float) -> TakenJob | DamagedJob | None:
        """The oldest job of the highest priority that is not done; None if there is none within the time.

        Any job that was in hand is let go.
        """
        ...

    def take_urgent(self, priority: int) -> TakenJob | DamagedJob | None:
        """The same at once, of the jobs that are more urgent than this. The job in hand stays so, beneath it."""
        ...

    def mark_done(self) -> None:
        """The job last taken of those in hand has its result. It stays in the queue until it is acknowledged."""
        ...

    def acknowledging(self) -> AbstractContextManager[object]:
        """Remove the jobs that are marked as done, when the block ends well."""
        ...

    def is_idle(self) -> bool:
        """Whether no further job is known to wait."""
        ...

    def can_defer(self) -> bool:
        """Whether so many jobs are in hand that their results had better be delivered together."""
        ...

    def close(self) -> None:
        """Let go of connections."""
        ...
