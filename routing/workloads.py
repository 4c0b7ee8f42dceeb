"""The seconds of work that each worker has left, as far as one router can tell from the jobs that it has sent."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

from routing.assignment import lane_after_wait
from routing.prediction import Downgrades

_LEAST_LEFT = 0.1  # of its service time, for a job that is overdue
_FOLLOWED = 16  # jobs in a queue. Those behind are taken to be like the last of them
_REPORT_SECONDS = 1.0  # within which the queue itself has heard of a job


class Sent(NamedTuple):
    """An unfinished job."""

    priority: int
    time: float
    stream: str
    lane: str
    downgrades: Downgrades = ()
    runs: int = 1  # how often it cleans its batch


class Workloads:
    """A queue is played forward, so that each job counts with the lane that its wait will give it."""

    def __init__(self) -> None:
        self._jobs: defaultdict[str, list[Sent]] = defaultdict(list)  # by worker, in the order of service
        self._last_finish: dict[str, float] = {}

    def add(self, worker: str, job: Sent) -> None:
        """It has been sent to this worker."""
        jobs = self._jobs[worker]
        jobs.append(job)
        if len(jobs) > 1 and job.priority < jobs[-2].priority:
            jobs.sort(key=lambda one: one.priority)

    def finish(self, worker: str, priority: int, now: float) -> None:
        """The worker's oldest job of this priority is done."""
        jobs = self._jobs.get(worker, [])
        position = next((position for position, job in enumerate(jobs) if job.priority == priority), None)
        if position is not None:
            del jobs[position]
            self._last_finish[worker] = now

    def keep_to(self, counts: Mapping[str, int], now: float) -> None:
        """Forget the jobs whose ends went unheard. `counts` are the queue's own, by worker."""
        for worker, jobs in list(self._jobs.items()):
            old = [job for job in jobs if job.time < now - _REPORT_SECONDS]
            for job in old[: max(len(old) - counts.get(worker, 0), 0)]:
                jobs.remove(job)
            if not jobs:
                del self._jobs[worker]
                self._last_finish.pop(worker, None)

    def count(self, worker: str, priority: int) -> int:
        """How many jobs a new one of this priority would wait behind."""
        return sum(job.priority <= priority for job in self._jobs.get(worker, ()))

    def seconds(self, worker: str, priority: int, now: float, mean_of: Callable[[str, str], float]) -> float:
        """For how long. `mean_of` gives the service time of a stream on a lane."""
        jobs = [job for job in self._jobs.get(worker, ()) if job.priority <= priority]
        if not jobs:
            return 0.0
        free = max(self._last_finish.get(worker, 0.0), jobs[0].time)
        for job in jobs[:_FOLLOWED]:
            service = job.runs * mean_of(job.stream, lane_after_wait(job.lane, job.downgrades, free - job.time))
            free = max(free + service, now + _LEAST_LEFT * service)
        return free - now + service * max(len(jobs) - _FOLLOWED, 0)
