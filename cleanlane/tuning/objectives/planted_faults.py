"""Defines the search's objective for lanes that repair faults in measurements."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.steps import Step
from cleanlane.tuning.objectives.base import EPSILON, HARM, Pipeline, PrefixCache, Score
from cleanlane.tuning.objectives.folds import ValidationSet

_CACHED_BYTES = 100 * 2**20


@dataclass(frozen=True)
class _PartlyCleaned:
    """The values of each validation set after the first steps of a pipeline, and the time those steps took."""

    values: list[Floats]
    seconds: float  # the processor time that those steps took


class FaultObjective:
    """The search's objective for measurements: it scores a pipeline by how well it repairs the validation sets.

    A validation set is made of held-out rows of the sample, with planted or real faults and their true values. The loss
    is (error left + 0.15 × good cells changed) / error before cleaning, where 0.15 is `HARM`. Each term is summed over
    all the validation sets.
    """

    def __init__(self, validation_sets: Sequence[ValidationSet]) -> None:
        self._sets = validation_sets
        self._error_before = max(sum(float(one.loss(one.dirty.values).sum()) for one in validation_sets), EPSILON)
        untouched = _PartlyCleaned(values=[one.dirty.values for one in validation_sets], seconds=0.0)
        self._prefixes = PrefixCache(untouched, _CACHED_BYTES)

    def score(self, pipeline: Pipeline) -> Score:
        """Clean each validation set with the pipeline, and return the score, including each column's loss.

        A validation set is made of rows from one third of the sample, with planted or real faults. The steps use the
        states that were fitted on the other two thirds.
        """
        cleaned = self._prefixes.run(pipeline, self._apply)
        columns = len(cleaned.values[0])
        error_left = np.zeros(columns)
        harmed = np.zeros(columns)
        for validation, unrounded in zip(self._sets, cleaned.values, strict=True):
            values = validation.rounded(unrounded)
            error_left += validation.loss(values).sum(axis=1)
            harmed += (validation.is_good & (values != validation.truth)).sum(axis=1)
        by_column = (error_left + HARM * harmed) / self._error_before
        return Score(
            loss=float(by_column.sum()),
            failure=float(error_left.sum() / self._error_before),
            seconds=cleaned.seconds,
            loss_by_column=tuple(by_column.tolist()),
        )

    def _apply(self, before: _PartlyCleaned, step: Step[Any]) -> tuple[_PartlyCleaned, int]:
        """Apply one more step to each partly cleaned validation set, and return the result and its size in bytes."""
        states = [validation.fold.state(step) for validation in self._sets]
        started = time.thread_time()
        results = [
            step.apply(validation.dirty.with_values(values), state)
            for validation, values, state in zip(self._sets, before.values, states, strict=True)
        ]
        after = _PartlyCleaned(values=results, seconds=before.seconds + time.thread_time() - started)
        return after, sum(values.nbytes for values in results)
