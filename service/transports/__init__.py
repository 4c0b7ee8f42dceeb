"""The two ends of a job queue. One test suite holds SQLite and Kafka to them."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from cleanlane.workspace.state import Stream
from service.jobs import Completion, DeadLetter, Job, Outcome

Backlogs: TypeAlias = Mapping[str, Mapping[int, int]]  # unfinished jobs, by worker and then priority
Listener: TypeAlias = Callable[[Completion], None]


class JobQueue(Protocol):
    """The intake's end. Completions reach the listener that the queue was made with."""

    def put(self, jobs: Sequence[tuple[Job, bytes]]) -> None:
        """Queue each job, given with its frame, for the worker on its ticket. They are durable when this returns."""
        ...

    def pass_on(self, job: Job, frame: bytes, outcome: Outcome) -> None:
        """Deliver a job that no worker is to see. It is durable when this returns."""
        ...

    def share(self, tuned: Stream, version: str) -> None:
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


@dataclass(frozen=True)
class Replay:
    """What came of sending dead letters again."""

    replayed: int
    left: list[DeadLetter]  # each with the reason why it could not be sent


class DeadLetters(Protocol):
    """What could not be cleaned, and has not been sent again since."""

    def letters(self) -> list[DeadLetter]:
        """One for each identity, oldest first."""
        ...

    def replay(self) -> Replay:
        """Send each again, once, under its old identity. One that fails again is a new dead letter."""
        ...


@dataclass(frozen=True)
class Stopwatch:
    """When a worker turned to a job."""

    started: float
    processor: float

    @classmethod
    def start(cls) -> "Stopwatch":
        """A stopwatch that starts now."""
        return cls(time.time(), time.process_time())

    def read(self) -> tuple[float, float, float]:
        """The start, the present, and the processor time between them."""
        return self.started, time.time(), time.process_time() - self.processor


class JobSource(Protocol):
    """A worker's end. A job that is taken and never finished is taken again, by this worker or another."""

    longest_wait: float  # seconds for which a call may block without anything being wrong with the worker

    def take(self, timeout: float) -> tuple[Job, Stopwatch] | None:
        """The oldest job of the highest priority; None if there is none within the time."""
        ...

    def finish(self, job: Job, outcome: Outcome, stopwatch: Stopwatch) -> None:
        """Deliver the result of the job last taken, then remove the job from the queue, then report it."""
        ...

    def close(self) -> None:
        """Let go of connections."""
        ...
