"""Runs the stages of a tuning within its budget.

The stages are the search for steps that repair text, the removal of the sample's own faults, the search among rules
(steps that are cheap enough for `fast`), the search among the slower learned models, and the final fit.
"""

import random
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from loky import cpu_count

from cleanlane.io.table import Table
from cleanlane.pipeline.text_repairs import read_texts
from cleanlane.schema.model import Schema
from cleanlane.steps import FaultByTrees, FillByModel, FillByTrees, Primitive, Step
from cleanlane.tuning.objectives.base import Pipeline
from cleanlane.tuning.objectives.folds import THIRDS, SampleFold, ValidationSet
from cleanlane.tuning.objectives.planted_faults import FaultObjective
from cleanlane.tuning.options import Options
from cleanlane.tuning.report.page import ReportSection
from cleanlane.tuning.sample.screened_sample import Sample
from cleanlane.tuning.search.clock import Allowance, Clock
from cleanlane.tuning.search.evaluator import Evaluator, EvaluatorSettings
from cleanlane.tuning.search.lanes import search_models, search_rules, steps_for_lanes
from cleanlane.tuning.search.own_steps import with_own_steps
from cleanlane.tuning.search.pools import PoolSettings
from cleanlane.tuning.text import TextTuning, tune_text

_USUAL_RATE = 1.0
_HIGH_RATE = 1.4  # a rate of planted faults, as a multiple of the usual rate
_LOW_RATE = 0.2
_RATES_OF_THIRDS = _HIGH_RATE, _LOW_RATE, _HIGH_RATE
_SCREENING_ROUNDS = 3
_TEXT_ROWS = 50_000  # The search for text steps uses so many rows from the end of the sample.

# For each second of the budget, so many cells are scored in a validation set, and learned from by trees.
_CELLS_PER_SECOND = 4_000
_FEWEST_CELLS = 30_000
_FEWEST_TEST_CELLS = 60_000  # fewer hold too few long faults to say how often their repairs are right
_MOST_FITTED_CELLS = 2_000_000
_MOST_SEARCHED_CELLS = _MOST_FITTED_CELLS / 3

_SECONDS_WORTH_A_POOL = 6  # starting the processes takes about one
_EVALUATIONS_WORTH_A_POOL = 20
_SECONDS_WORTH_TREES = 10
_SHORTEST_TIMEOUT = 30  # seconds for one pipeline


@dataclass(frozen=True)
class ChosenPipelines:
    """The pipeline that the search has chosen for each lane, with what is needed to fit and assess them."""

    by_lane: dict[str, Pipeline]
    test_set: ValidationSet  # The pipelines were not chosen on this set, so it does not flatter them.
    trial_fit_seconds: float  # the time that fitting the models on one fold took
    own_steps: list[ReportSection]  # the report's table of how the user's own steps fared


class Driver:
    """Runs each stage of a tuning with as much data, as many processes and as much time as the budget allows.

    The budget's clock starts when the driver is created.
    """

    def __init__(self, options: Options, on_score: Callable[[], None]) -> None:
        self.options = options
        self.cells = int(np.clip(_CELLS_PER_SECOND * options.budget, _FEWEST_CELLS, _MOST_SEARCHED_CELLS))
        self._clock = Allowance(options.evaluations) if options.evaluations else Clock(options.budget)
        self._can_afford_trees = options.budget >= _SECONDS_WORTH_TREES
        self._on_score = on_score

    def search_text(self, table: Table, truth: Table | None, schema: Schema) -> TextTuning | None:
        """Search for the steps that repair the table's text columns, and return them fitted and assessed.

        Only the table's last 50,000 rows are used. `truth` has the true values of the same rows, if the user gave them.
        The result is None if the table has no text that needs repair.
        """
        if all(column.name in schema.series_columns for column in schema.texts):
            return None
        rows = np.arange(len(table))[-_TEXT_ROWS:]
        given = read_texts(table.take(rows), schema)
        true = None if truth is None else read_texts(truth.take(rows), schema)
        deadline = self._clock.deadline_for_text(has_measurements=bool(schema.measurements))
        return tune_text(given, true, schema, self.options.seed, self._evaluator_settings(is_long=False), deadline)

    def screen(self, sample: Sample) -> Sample:
        """Return the sample with the subtle faults that boosted trees find in it blanked (set to NaN).

        Evident faults, such as wild values, were blanked earlier. Only columns in which they made up over 0.5% of the
        values are searched for subtle ones, and only if the budget allows trees. Up to three rounds run, as time
        permits. Each round finds more faults, because fewer are left for the trees to learn as normal.
        """
        if not (self._can_afford_trees and sample.is_dirty.any()):
            return sample
        deadline = self._clock.deadline_for_screening()
        for _ in range(_SCREENING_ROUNDS):
            started = time.monotonic()
            sample = sample.without_subtle_faults(self.cells)
            round_seconds = time.monotonic() - started
            if time.monotonic() + round_seconds > deadline:
                break
        return sample

    def search(self, sample: Sample) -> ChosenPipelines:
        """Search for each lane's pipeline, first among rules and then among models, and return the winners.

        Rules are the steps that are cheap enough for `fast`. They are scored on each third of the sample, after being
        fitted on the other two thirds. Models are the learned steps. They are too slow to fit three times, so they are
        scored only on the last third.
        """
        search_rng = random.Random(self.options.seed)
        fault_rng = np.random.default_rng(self.options.seed)
        folds = [SampleFold(sample, third) for third in range(THIRDS)]
        steps = steps_for_lanes(has_time=sample.series.timeline.interval is not None)

        def validation_set(fold: SampleFold, cells: int, rate: float) -> ValidationSet:
            return ValidationSet.of(fold, self.options.batch_rows, cells, fault_rng, rate)

        for_rules = [
            validation_set(fold, self.cells // THIRDS, rate) for fold, rate in zip(folds, _RATES_OF_THIRDS, strict=True)
        ]
        with Evaluator(FaultObjective(for_rules), self._evaluator_settings(is_long=True)) as evaluator:
            fast = search_rules(evaluator, steps, search_rng, self._clock.deadline_for_rules())

        models = [step for step in steps if not (step.is_rule or has_trees(step))]
        trees: list[Step[Any]] = []
        if self._can_afford_trees:
            trees = [FaultByTrees(effort=self.cells), FillByTrees(effort=self.cells)]

        # The fold keeps these states, so that the processes of the search need not each fit them.
        last_fold = folds[-1]
        started = time.monotonic()
        _fit_on_threads(last_fold.state, trees or [FillByModel()])
        trial_fit_seconds = time.monotonic() - started
        deadline = self._clock.deadline_for_models(trial_fit_seconds, has_trees=bool(trees))

        usual = validation_set(last_fold, self.cells // 2, _USUAL_RATE)
        test_set = validation_set(last_fold, max(self.cells // 2, _FEWEST_TEST_CELLS), _USUAL_RATE)
        sparse = validation_set(last_fold, self.cells // 8, _LOW_RATE)
        with Evaluator(FaultObjective([usual, sparse]), self._evaluator_settings(is_long=bool(trees))) as evaluator:
            by_lane = search_models(evaluator, fast, [*models, *trees], search_rng, deadline)
            by_lane, trials = with_own_steps(evaluator, by_lane, steps, self.options.steps)
        return ChosenPipelines(
            by_lane=by_lane, test_set=test_set, trial_fit_seconds=trial_fit_seconds, own_steps=trials
        )

    def fit(self, sample: Sample, pipelines: Iterable[Pipeline], trial_fit_seconds: float) -> dict[type, Any]:
        """Fit the pipelines' steps on the whole sample, and return the fitted state for each class of step.

        Steps with boosted trees learn from as many cells as the remaining time allows. That number is estimated from
        `trial_fit_seconds`, the time that fitting the models took during the search.
        """
        affordable_fits = self._clock.affordable_fits(trial_fit_seconds)
        effort = int(min(affordable_fits * self.cells, _MOST_FITTED_CELLS))
        steps = {
            type(step): replace(step, effort=effort) if isinstance(step, FaultByTrees | FillByTrees) else step
            for pipeline in pipelines
            for step in pipeline
        }
        states = _fit_on_threads(lambda step: step.fit(sample.series), list(steps.values()))
        return dict(zip(steps, states, strict=True))

    def _evaluator_settings(self, *, is_long: bool) -> EvaluatorSettings:
        """Return the settings with which one stage of the search scores its pipelines.

        The stage uses all cores only if it `is_long` and the budget is large enough. A short stage is not worth the
        cost of starting processes.
        """
        has_few_evaluations = 0 < (self.options.evaluations or 0) < _EVALUATIONS_WORTH_A_POOL
        is_worth_a_pool = is_long and self.options.budget >= _SECONDS_WORTH_A_POOL and not has_few_evaluations
        return EvaluatorSettings(
            pool=PoolSettings(processes=cpu_count() if is_worth_a_pool else 1, scheduler=self.options.scheduler),
            on_score=self._on_score,
            timeout=None if self.options.evaluations else max(self.options.budget, _SHORTEST_TIMEOUT),
            counts_evaluations=bool(self.options.evaluations),
        )


def has_trees(step: Primitive[Any]) -> bool:
    """Return whether the step fits boosted trees, as `FaultByTrees` and `FillByTrees` do."""
    return isinstance(step, FaultByTrees | FillByTrees)


def _fit_on_threads(fit: Callable[[Primitive[Any]], Any], steps: Sequence[Primitive[Any]]) -> list[Any]:
    """Call `fit` on each step in parallel threads, and return the fitted states in the steps' order.

    Threads are enough, since NumPy and LightGBM release the GIL.
    """
    pool = ThreadPoolExecutor(cpu_count())
    try:
        return list(pool.map(fit, steps))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
