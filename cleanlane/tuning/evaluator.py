"""Scoring many pipelines at once, each at most once, until the time or the number of evaluations is used up."""

import math
import time
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from dataclasses import dataclass
from typing import Self

from cleanlane.errors import InputError
from cleanlane.tuning.objective import Objective, Pipeline, Score, describe
from cleanlane.tuning.pools import Workforce
from cleanlane.tuning.pruning import Pruner


@dataclass(frozen=True)
class Terms:
    """How an evaluator works."""

    workforce: Workforce = Workforce()
    on_score: Callable[[], None] = lambda: None
    timeout: float | None = None  # seconds for one pipeline
    counts: bool = False  # whether its clock counts evaluations, so that a search is the same on any machine
    prunes: bool = True


class Evaluator:
    """Keeps every score. A pipeline that fails or runs too long is dropped, with the reason, and the rest go on."""

    def __init__(self, objective: Objective, terms: Terms) -> None:
        self.scores: dict[Pipeline, Score] = {}
        self.dropped: dict[Pipeline, str] = {}
        self.tried = self.pruned = 0
        self._terms, self._pruner, self._pool = terms, Pruner(), terms.workforce.pool(objective)
        self._running: dict[Future[Score], tuple[Pipeline, float]] = {}
        self._started, self._timeout = self.now(), terms.timeout

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.close()

    def now(self) -> float:
        """The clock that deadlines are on."""
        return self.tried if self._terms.counts else time.monotonic()

    def pace(self) -> float:
        """Pipelines so far for each tick of the clock."""
        return self.tried / max(self.now() - self._started, 1e-3)

    def part_way(self, deadline: float, share: float) -> float:
        """An earlier deadline, with this share of what is left."""
        now = self.now()
        return now + share * (deadline - now)

    def has_tried(self, pipeline: Pipeline) -> bool:
        """Whether it has been scored or dropped."""
        return pipeline in self.scores or pipeline in self.dropped

    def require(self, *pipelines: Pipeline) -> None:
        """Score the pipelines that the search needs, however long they take. Later ones may take thrice that."""
        timeout, self._timeout, started = self._timeout, None, time.monotonic()
        self.rank(pipelines, math.inf)
        self._timeout = timeout and max(timeout, 3 * (time.monotonic() - started))
        for pipeline in (pipeline for pipeline in pipelines if pipeline in self.dropped):
            raise InputError(f"even {describe(pipeline)} cannot be scored: {self.dropped[pipeline]}")

    def rank(self, pipelines: Iterable[Pipeline], deadline: float) -> list[Pipeline]:
        """Those of the pipelines that could be scored by the deadline, best first."""
        wanted = list(dict.fromkeys(pipelines))
        waiting = [pipeline for pipeline in reversed(wanted) if not self.has_tried(pipeline)]
        while self._running or (waiting and self.now() < deadline):
            while waiting and len(self._running) < self._pool.slots and self.now() < deadline:
                self._start(waiting.pop())
            self._collect()
        scored = (pipeline for pipeline in wanted if pipeline in self.scores)
        return sorted(scored, key=lambda pipeline: (self.scores[pipeline].loss, len(pipeline)))

    def _start(self, pipeline: Pipeline) -> None:
        self.tried += 1
        if self._terms.prunes and (score := self._pruner.known(pipeline)):
            self.scores[pipeline], self.pruned = score, self.pruned + 1
        else:
            self._submit(pipeline)

    def _submit(self, pipeline: Pipeline) -> None:
        # It may wait for one other to finish before it starts.
        due = time.monotonic() + 2 * (self._timeout or math.inf)
        self._running[self._pool.submit(pipeline, self._timeout)] = pipeline, due

    def _collect(self) -> None:
        done = wait(self._running, 0.5, FIRST_COMPLETED).done
        if any(isinstance(future.exception(), BrokenExecutor) for future in done):
            self._find_the_crash()
            return
        for future in done:
            self._record(self._running.pop(future)[0], future)
        if late := [future for future, (_, due) in self._running.items() if time.monotonic() > due]:
            self.dropped[self._running.pop(late[0])[0]] = f"TimeoutError: it took over {self._timeout:.3g} s"
            for pipeline in self._restart():
                self._submit(pipeline)

    def _find_the_crash(self) -> None:
        """A process has ended, and with it all that were running. Each is tried again alone."""
        if len(suspects := self._restart()) == 1:
            self.dropped[suspects[0]] = "it ended the process that scored it"
            return
        for pipeline in suspects:
            self._submit(pipeline)
            while self._running:
                self._collect()

    def _restart(self) -> list[Pipeline]:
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
        self._terms.on_score()
