"""Simulates one worker and its priority queue in SimPy."""

import heapq
import itertools
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import NamedTuple

import simpy

from routing.prediction import Downgrades


@dataclass(slots=True)
class Visit:
    """A record of one simulated job: its stream, its route, and when it arrived and finished.

    Times are in simulated seconds, and `finished` is NaN until the job is done.
    """

    stream: str
    arrived: float
    worker: str
    lane: str
    priority: int = 0
    downgrades: Downgrades = ()
    service: float | None = None  # The service time, which is drawn when the job starts unless it was recorded.
    finished: float = float("nan")


class _QueuedJob(NamedTuple):
    """An entry in a simulated worker's queue. Entries sort in the order of service: by priority, then by arrival."""

    priority: int
    turn: int
    work_left: float | None  # The seconds of service that a preempted job has left. None until the job has started.
    visit: Visit


class Station:
    """A simulated worker that serves its queue one job at a time, the most urgent first and then the oldest.

    `service_time` is called when a job first starts, and returns the job's seconds of work. `on_finish` is called when
    a job ends. If the station is `preemptive`, a more urgent job interrupts the job in service, which resumes later.
    """

    def __init__(
        self,
        env: simpy.Environment,
        service_time: Callable[[Visit], float],
        on_finish: Callable[[Visit], None] = lambda _: None,
        preemptive: bool = False,
    ) -> None:
        self._env = env
        self._service_time = service_time
        self._on_finish = on_finish
        self._preemptive = preemptive
        self._waiting: list[_QueuedJob] = []  # a heap
        self._turns = itertools.count()
        self._serving: Visit | None = None
        self._wake = env.event()
        self._process = env.process(self._serve())

    def arrive(self, visit: Visit) -> None:
        """Add a job to the worker's queue, and interrupt a less urgent job in service if the station is preemptive."""
        heapq.heappush(self._waiting, _QueuedJob(visit.priority, next(self._turns), work_left=None, visit=visit))
        if not self._wake.triggered:
            self._wake.succeed()
        elif self._preemptive and self._serving is not None and visit.priority < self._serving.priority:
            self._serving = None
            self._process.interrupt()

    def _serve(self) -> Generator[simpy.Event, None, None]:
        while True:
            if not self._waiting:
                self._wake = self._env.event()
                yield self._wake
            job = heapq.heappop(self._waiting)
            visit = job.visit
            work_left = job.work_left
            if work_left is None:
                work_left = visit.service = self._service_time(visit)
            self._serving = visit
            started = self._env.now
            try:
                yield self._env.timeout(work_left)
            except simpy.Interrupt:
                # The interrupted job resumes later where it stopped, and keeps its turn.
                work_left = max(work_left - (self._env.now - started), 0)
                heapq.heappush(self._waiting, job._replace(work_left=work_left))
            else:
                self._serving = None
                visit.finished = self._env.now
                self._on_finish(visit)
