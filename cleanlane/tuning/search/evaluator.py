"""Scores many pipelines in parallel, each at most once, until the time or the evaluations are used up."""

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

_POLL_SECONDS = 0.5  # the time between two checks for an overdue pipeline
_TIMEOUT_OVER_REQUIRED = 3  # The timeout is at least so many times as long as the required pipelines took.


@dataclass(frozen=True)
class EvaluatorSettings:
    """The settings of an `Evaluator`: where it scores pipelines, and under which limits."""

    pool: PoolSettings = PoolSettings()
    on_score: Callable[[], None] = lambda: None
    timeout: float | None = None  # seconds for one pipeline
    # Whether deadlines count evaluations in place of seconds, so that a search is the same on any machine.
    counts_evaluations: bool = False
    prunes: bool = True


class _RunningPipeline(NamedTuple):
    """A pipeline that is being scored in the pool, and the time after which it counts as hung."""

    pipeline: Pipeline
    due: float  # by `time.monotonic()`


class Evaluator:
    """Scores pipelines for the search on a pool of processes, and remembers every score in `scores`.

    A pipeline that fails or runs too long is recorded in `dropped` with the reason, and the other pipelines go on. Use
    the evaluator as a context manager, which closes the pool.
    """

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
        """Return the current time in the unit of the search's deadlines.

        That is `time.monotonic()`, or the number of pipelines tried so far if the evaluator counts evaluations.
        """
        return self.tried if self.counts_evaluations else time.monotonic()

    def pace(self) -> float:
        """Return the number of pipelines tried so far for each unit of the search's deadlines.

        The unit is normally a second. If the deadlines are numbers of evaluations, it is one evaluation, and the pace
        is 1 once any pipeline has been tried.
        """
        return self.tried / max(self.now() - self._started, 1e-3)

    def part_way(self, deadline: float, share: float) -> float:
        """Return an earlier deadline, which lies the given `share` of the way from now to `deadline`."""
        now = self.now()
        return now + share * (deadline - now)

    def has_tried(self, pipeline: Pipeline) -> bool:
        """Return whether the pipeline has already been scored, or has been dropped because it failed."""
        return pipeline in self.scores or pipeline in self.dropped

    def require(self, *pipelines: Pipeline) -> None:
        """Score pipelines that the search cannot do without, with no deadline and no timeout.

        If these pipelines are slow, the timeout for later pipelines is raised. Raises `InputError` if one of them
        cannot be scored.
        """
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
        """Score the pipelines that have not been tried yet, and return all that have a score, lowest loss first.

        No evaluation starts after the deadline. A pipeline that failed, or was not reached in time, is left out. Of two
        pipelines with equal losses, the shorter comes first.
        """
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
        """Reorder `scores` by when each pipeline was started, so that a tie does not go to the quicker process."""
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
        """Wait briefly for running pipelines to finish, and record their scores or errors.

        If a pipeline is overdue, drop it, restart the pool, and submit the other running pipelines again.
        """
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
        """Find and drop the pipeline that crashed a process of the pool.

        A crash aborts all the running pipelines. So the pool is restarted, and if several were running, each is tried
        again alone.
        """
        suspects = self._restart()
        if len(suspects) == 1:
            self.dropped[suspects[0]] = "it ended the process that scored it"
            return
        for pipeline in suspects:
            self._submit(pipeline)
            while self._running:
                self._collect()

    def _restart(self) -> list[Pipeline]:
        """Restart the pool, and return the pipelines that were still running in it."""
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
