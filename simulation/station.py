"""A simulated worker with its own queue."""

import heapq
import itertools
from collections.abc import Callable, Generator
from dataclasses import dataclass

import simpy

from routing.assignment import Downgrades


@dataclass(slots=True)
class Visit:
    """A simulated job."""

    stream: str
    arrived: float
    worker: str
    lane: str
    priority: int = 0
    downgrades: Downgrades = ()
    service: float | None = None  # drawn when the job starts, unless it was recorded
    finished: float = float("nan")


class Station:
    """Serves the most urgent job first, and the oldest among equals."""

    def __init__(
        self,
        env: simpy.Environment,
        service_time: Callable[[Visit], float],
        on_finish: Callable[[Visit], None] = lambda _: None,
        preemptive: bool = False,
    ) -> None:
        self._env, self._service_time, self._on_finish, self._preemptive = env, service_time, on_finish, preemptive
        self._waiting: list[tuple[int, int, float | None, Visit]] = []  # priority, turn, work left
        self._turns = itertools.count()
        self._serving: Visit | None = None
        self._wake = env.event()
        self._process = env.process(self._serve())

    def arrive(self, visit: Visit) -> None:
        """Queue a job, interrupting a less urgent one where that is the discipline."""
        heapq.heappush(self._waiting, (visit.priority, next(self._turns), None, visit))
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
            priority, turn, left, visit = heapq.heappop(self._waiting)
            if left is None:
                left = visit.service = self._service_time(visit)
            self._serving, started = visit, self._env.now
            try:
                yield self._env.timeout(left)
            except simpy.Interrupt:
                # It resumes later where it stopped, and keeps its turn.
                heapq.heappush(self._waiting, (priority, turn, max(left - (self._env.now - started), 0), visit))
            else:
                self._serving, visit.finished = None, self._env.now
                self._on_finish(visit)
