"""Scoring many pipelines at once, on all cores, each pipeline at most once."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Self

from cleanlane.processes import ONE_THREAD, belong_to_parent
from cleanlane.tuning.objective import Objective, Pipeline, Score

_objective: Objective  # in a process of the pool


class Evaluator:
    """Scores pipelines until a deadline, and keeps every score for the choice of lanes."""

    def __init__(self, objective: Objective, processes: int, on_score: Callable[[], None] = lambda: None) -> None:
        self.scores: dict[Pipeline, Score] = {}
        self._objective, self._processes, self._on_score = objective, processes, on_score
        self._pool = None
        if processes > 1:
            # Unlike multiprocessing, loky does not import the caller's script again in each process.
            from loky import ProcessPoolExecutor

            self._pool = ProcessPoolExecutor(processes, initializer=_install, initargs=(objective,), env=ONE_THREAD)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown(wait=True, kill_workers=True)

    def rank(self, pipelines: Iterable[Pipeline], deadline: float) -> list[Pipeline]:
        """Those of the pipelines that could be scored by the deadline (a `time.monotonic`), best first."""
        wanted = list(dict.fromkeys(pipelines))
        waiting = [pipeline for pipeline in reversed(wanted) if pipeline not in self.scores]
        running: dict[Future[Score], Pipeline] = {}
        while running or (waiting and time.monotonic() < deadline):
            if self._pool is None:
                pipeline = waiting.pop()
                self._record(pipeline, self._objective.score(pipeline))
                continue
            while waiting and len(running) <= self._processes and time.monotonic() < deadline:
                pipeline = waiting.pop()
                running[self._pool.submit(_score, pipeline)] = pipeline
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                self._record(running.pop(future), future.result())
        scored = (pipeline for pipeline in wanted if pipeline in self.scores)
        return sorted(scored, key=lambda pipeline: (self.scores[pipeline].loss, len(pipeline)))

    def _record(self, pipeline: Pipeline, score: Score) -> None:
        self.scores[pipeline] = score
        self._on_score()


def _install(objective: Objective) -> None:
    global _objective
    _objective = objective
    belong_to_parent()


def _score(pipeline: Pipeline) -> Score:
    return _objective.score(pipeline)
