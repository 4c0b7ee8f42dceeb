"""Estimates the seconds of work that each worker has left, from the jobs that one router has sent."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

from routing.assignment import lane_after_wait
from routing.prediction import Downgrades

_LEAST_LEFT = 0.1  # An overdue job is assumed to have this share of its service time left.
_FOLLOWED = 16  # Only this many jobs of a queue are simulated. Later jobs are assumed to be like the last of these.
_REPORT_SECONDS = 1.0  # A worker's reported backlog is assumed to include a job this long after it was sent.


class Sent(NamedTuple):
    """A record of a job that the router has sent to a worker, and that has not finished yet.

    `time` is when the job was sent, in seconds.
    """

    priority: int
    time: float
    stream: str
    lane: str
    downgrades: Downgrades = ()
    runs: int = 1  # How many times the job cleans its batch.


class Workloads:
    """Records the unfinished jobs that a router has sent to each worker, and estimates the seconds of work left.

    The estimate simulates a worker's queue job by job, so that each job counts with the lane that its wait will
    downgrade it to.
    """

    def __init__(self) -> None:
        self._jobs: defaultdict[str, list[Sent]] = defaultdict(list)  # by worker, in the order of service
        self._last_finish: dict[str, float] = {}

    def add(self, worker: str, job: Sent) -> None:
        """Record that a job has been sent to a worker, and place the job in that worker's queue by priority."""
        jobs = self._jobs[worker]
        jobs.append(job)
        if len(jobs) > 1 and job.priority < jobs[-2].priority:
            jobs.sort(key=lambda one: one.priority)

    def finish(self, worker: str, priority: int, now: float) -> None:
        """Remove the worker's oldest recorded job of this priority, which finished at the time `now`."""
        jobs = self._jobs.get(worker, [])
        position = next((position for position, job in enumerate(jobs) if job.priority == priority), None)
        if position is not None:
            del jobs[position]
            self._last_finish[worker] = now

    def keep_to(self, counts: Mapping[str, int], now: float) -> None:
        """Forget the recorded jobs that must have finished without the router being told.

        `counts` is the number of unfinished jobs that each worker is reported to have. Recorded jobs beyond that number
        are dropped from the front of the queue. Jobs that were sent within the last second are left alone, because the
        report may not include them yet.
        """
        for worker, jobs in list(self._jobs.items()):
            old = [job for job in jobs if job.time < now - _REPORT_SECONDS]
            for job in old[: max(len(old) - counts.get(worker, 0), 0)]:
                jobs.remove(job)
            if not jobs:
                del self._jobs[worker]
                self._last_finish.pop(worker, None)

    def count(self, worker: str, priority: int) -> int:
        """Return the number of unfinished jobs sent to a worker that would run before a new job of this priority."""
        return sum(job.priority <= priority for job in self._jobs.get(worker, ()))

    def seconds(self, worker: str, priority: int, now: float, mean_of: Callable[[str, str], float]) -> float:
        """Return the estimated seconds that a new job of this priority would wait at a worker.

        `mean_of(stream, lane)` gives the mean service time of a stream's batch on a lane, in seconds.
        """
        jobs = [job for job in self._jobs.get(worker, ()) if job.priority <= priority]
        if not jobs:
            return 0.0
        free = max(self._last_finish.get(worker, 0.0), jobs[0].time)
        for job in jobs[:_FOLLOWED]:
            service = job.runs * mean_of(job.stream, lane_after_wait(job.lane, job.downgrades, free - job.time))
            free = max(free + service, now + _LEAST_LEFT * service)
        return free - now + service * max(len(jobs) - _FOLLOWED, 0)
