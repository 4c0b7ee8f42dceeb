"""Scoring many pipelines at once, each at most once, until the time or the number of evaluations is used up."""

import math
import time
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from dataclasses import dataclass
from typing import NamedTuple, Self

from cleanlane.errors import InputError
from cleanlane.tuning.objectives.base import Objective, Pipeline, Score, describe
from cleanlane.tuning.search.pools import PoolSettings
from cleanlane.tuning.search.pruning import Pruner

_POLL_SECONDS = 0.5  # between looks for a pipeline that is overdue
_TIMEOUT_OVER_REQUIRED = 3  # times as long as the required pipelines took


@dataclass(frozen=True)
class EvaluatorSettings:
    """Where an evaluator scores pipelines, and under which limits."""

    pool: PoolSettings = PoolSettings()
    on_score: Callable[[], None] = lambda: None
    timeout: float | None = None  # seconds for one pipeline
    counts_evaluations: bool = False  # in place of seconds, so that a search is the same on any machine
    prunes: bool = True


class _RunningPipeline(NamedTuple):
    pipeline: Pipeline
    due: float  # by `time.monotonic()`


class Evaluator:
    """Keeps every score. A pipeline that fails or runs too long is dropped, with the reason, and the rest go on."""

    def __init__(self, objective: Objective, settings: EvaluatorSettings) -> None:
        self.scores: dict[Pipeline, Score] = {}
        self.dropped: dict[Pipeline, str] = {}
        self.tried = 0
        self.pruned = 0
        self.counts_evaluations = settings.counts_evaluations
        self._turns: list[Pipeline] = []
        self._settings = settings
        self._timeout = settings.timeout
        self._pruner = Pruner()
        self._pool = settings.pool.open(objective)
        self._running: dict[Future[Score], _RunningPipeline] = {}
        self._started = self.now()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.close()

    def now(self) -> float:
        """The time that deadlines are set in: `time.monotonic()`, or the number of pipelines tried."""
        return self.tried if self.counts_evaluations else time.monotonic()

    def pace(self) -> float:
        """Pipelines tried so far for each unit of `now`."""
        return self.tried / max(self.now() - self._started, 1e-3)

    def part_way(self, deadline: float, share: float) -> float:
        """An earlier deadline, with this share of what is left."""
        now = self.now()
        return now + share * (deadline - now)

    def has_tried(self, pipeline: Pipeline) -> bool:
        """Whether it has been scored or dropped."""
        return pipeline in self.scores or pipeline in self.dropped

    def require(self, *pipelines: Pipeline) -> None:
        """Score the pipelines that the search needs, with no timeout. If they are slow, later ones get longer too."""
        timeout = self._timeout
        self._timeout = None
        started = time.monotonic()
        self.rank(pipelines, math.inf)
        if timeout:
            self._timeout = max(timeout, _TIMEOUT_OVER_REQUIRED * (time.monotonic() - started))
        for pipeline in pipelines:
            if pipeline in self.dropped:
                raise InputError(f"even {describe(pipeline)} cannot be scored: {self.dropped[pipeline]}")

    def rank(self, pipelines: Iterable[Pipeline], deadline: float) -> list[Pipeline]:
        """Those of the pipelines that could be scored by the deadline, best first."""
        wanted = list(dict.fromkeys(pipelines))
        waiting = [pipeline for pipeline in reversed(wanted) if not self.has_tried(pipeline)]
        while self._running or (waiting and self.now() < deadline):
            while waiting and len(self._running) < self._pool.slots and self.now() < deadline:
                self._start(waiting.pop())
            self._collect()
        if self.counts_evaluations:
            self._put_in_order()
        scored = (pipeline for pipeline in wanted if pipeline in self.scores)
        return sorted(scored, key=lambda pipeline: (self.scores[pipeline].loss, len(pipeline)))

    def _put_in_order(self) -> None:
        """The scores as their pipelines were started, so that a tie does not go to the quicker process."""
        self.scores = {pipeline: self.scores[pipeline] for pipeline in self._turns if pipeline in self.scores}

    def _start(self, pipeline: Pipeline) -> None:
        self.tried += 1
        self._turns.append(pipeline)
        if self._settings.prunes and (score := self._pruner.known(pipeline)):
            self.scores[pipeline] = score
            self.pruned += 1
        else:
            self._submit(pipeline)

    def _submit(self, pipeline: Pipeline) -> None:
        # It may wait for one other to finish before it starts.
        due = time.monotonic() + 2 * (self._timeout or math.inf)
        self._running[self._pool.submit(pipeline, self._timeout)] = _RunningPipeline(pipeline, due)

    def _collect(self) -> None:
        """Wait for some pipelines to end, and record them. Drop one that is overdue, and start the others again."""
        done = wait(self._running, _POLL_SECONDS, FIRST_COMPLETED).done
        if any(isinstance(future.exception(), BrokenExecutor) for future in done):
            self._find_the_crash()
            return
        for future in done:
            self._record(self._running.pop(future).pipeline, future)
        overdue = [future for future, running in self._running.items() if time.monotonic() > running.due]
        if overdue:
            hung = self._running.pop(overdue[0]).pipeline
            self.dropped[hung] = f"TimeoutError: it took over {self._timeout:.3g} s"
            for pipeline in self._restart():
                self._submit(pipeline)

    def _find_the_crash(self) -> None:
        """A process has ended, and with it all that were running. Each is tried again alone."""
        suspects = self._restart()
        if len(suspects) == 1:
            self.dropped[suspects[0]] = "it ended the process that scored it"
            return
        for pipeline in suspects:
            self._submit(pipeline)
            while self._running:
                self._collect()

    def _restart(self) -> list[Pipeline]:
        """Restart the pool. Returns the pipelines that were running in it."""
        unfinished = [pipeline for pipeline, _ in self._running.values()]
        self._running.clear()
        self._pool.restart()
        return unfinished

    def _record(self, pipeline: Pipeline, future: Future[Score]) -> None:
        if error := future.exception():
            self.dropped[pipeline] = f"{type(error).__name__}: {error}"
        elif not math.isfinite((score := future.result()).loss):
            self.dropped[pipeline] = "its score is not a number"
        else:
            self.scores[pipeline] = score
            self._pruner.note(pipeline, score)
        self._settings.on_score()
