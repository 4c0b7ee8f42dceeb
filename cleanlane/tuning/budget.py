"""Spending the tuner's time: on screening the sample, on rules, on models, and on fitting the winners."""

import random
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
from loky import cpu_count

from cleanlane.steps import Primitive, Step
from cleanlane.steps.learned.judge import FaultByTrees
from cleanlane.steps.learned.model import FillByModel
from cleanlane.steps.learned.refill import FillByTrees
from cleanlane.tuning.evaluator import Evaluator, Terms
from cleanlane.tuning.exams import Exam, Exams, Fold
from cleanlane.tuning.objective import Pipeline
from cleanlane.tuning.options import Options
from cleanlane.tuning.pools import Workforce
from cleanlane.tuning.sample import Sample
from cleanlane.tuning.search import search_models, search_rules, steps_for_lanes

_SCREENING_SHARE, _RULES_SHARE, _FITTING_SHARE = 0.2, 0.22, 0.25
_RATES = 1.4, 0.2, 1.4  # of planted faults in each third, times the usual one
_SCREENING_ROUNDS = 3
_CELLS_PER_SECOND = 4_000  # of budget: scored in an exam, and learned from by trees
_LEAST_ASSESSED = 60_000  # cells; fewer hold too few long faults to say how often their repairs are right
_MOST_CELLS = 2_000_000
_WORTH_A_POOL, _WORTH_TREES = 6, 10  # seconds; starting the processes takes about one


class Budget:
    """The stages, to be called in their order. The clock starts when it is made."""

    def __init__(self, options: Options, on_score: Callable[[], None]) -> None:
        self.options, seconds = options, options.budget
        self._seconds, self._deadline = seconds, time.monotonic() + 0.92 * seconds
        self.cells = int(np.clip(_CELLS_PER_SECOND * seconds, 30_000, _MOST_CELLS / 3))
        self._fitting_took, self._on_score = seconds, on_score

    def screen(self, sample: Sample) -> Sample:
        """Search a dirty sample for its subtle faults. Each round sees more, as fewer are taught as real."""
        until = time.monotonic() + _SCREENING_SHARE * self._seconds
        for _ in range(_SCREENING_ROUNDS if self._seconds >= _WORTH_TREES and sample.is_dirty.any() else 0):
            started = time.monotonic()
            sample = sample.without_subtle_faults(self.cells)
            if 2 * time.monotonic() - started > until:
                break
        return sample

    def search(self, sample: Sample) -> tuple[dict[str, Pipeline], Exam]:
        """The lanes' pipelines, and an exam that they were not chosen by, since their own scores flatter them.

        Rules are scored on every third of the sample. Models are too slow to fit three times, and get the last.
        """
        seed, batch_rows = self.options.seed, self.options.batch_rows
        rng, faults, folds = random.Random(seed), np.random.default_rng(seed), [Fold(sample, n) for n in range(3)]
        steps = steps_for_lanes(has_time=sample.series.timeline.interval is not None)
        objective = Exams(
            [Exam.of(fold, batch_rows, self.cells // 3, faults, rate) for fold, rate in zip(folds, _RATES, strict=True)]
        )
        with Evaluator(objective, self.terms()) as evaluator:
            fast = search_rules(evaluator, steps, rng, time.monotonic() + _RULES_SHARE * self._seconds)

        trees: list[Step[Any]] = []
        if self._seconds >= _WORTH_TREES:
            trees = [FaultByTrees(effort=self.cells), FillByTrees(effort=self.cells)]
        models = [step for step in steps if not (step.is_rule or isinstance(step, FaultByTrees | FillByTrees))]
        started = time.monotonic()
        _side_by_side(folds[-1].state, trees or [FillByModel()])
        self._fitting_took = time.monotonic() - started
        until = self._deadline - max(1.3 * self._fitting_took, _FITTING_SHARE * self._seconds * bool(trees))
        exam = Exam.of(folds[-1], batch_rows, self.cells // 2, faults)
        fresh = Exam.of(folds[-1], batch_rows, max(self.cells // 2, _LEAST_ASSESSED), faults)
        sparse = Exam.of(folds[-1], batch_rows, self.cells // 8, faults, min(_RATES))
        with Evaluator(Exams([exam, sparse]), self.terms(is_long=bool(trees))) as evaluator:
            return search_models(evaluator, fast, [*models, *trees], rng, until), fresh

    def terms(self, *, is_long: bool = True) -> Terms:
        """For one stage of the search. A short one is not worth starting processes for."""
        processes = cpu_count() if is_long and self._seconds >= _WORTH_A_POOL else 1
        return Terms(Workforce(processes, self.options.scheduler), self._on_score, timeout=max(self._seconds, 30))

    def fit(self, sample: Sample, pipelines: Sequence[Pipeline]) -> dict[type, Any]:
        """Each kind of step's state, from the whole sample. Trees get the time that is left."""
        times = max((self._deadline - time.monotonic()) / self._fitting_took - 0.4, 1)
        effort = int(min(times * self.cells, _MOST_CELLS))
        steps = {
            type(step): replace(step, effort=effort) if isinstance(step, FaultByTrees | FillByTrees) else step
            for pipeline in pipelines
            for step in pipeline
        }
        return dict(zip(steps, _side_by_side(lambda step: step.fit(sample.series), [*steps.values()]), strict=True))


def _side_by_side(fit: Callable[[Primitive[Any]], Any], steps: Sequence[Primitive[Any]]) -> list[Any]:
    """Fit on threads: NumPy and LightGBM let go of the interpreter."""
    pool = ThreadPoolExecutor(cpu_count())
    try:
        return list(pool.map(fit, steps))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
