"""The objective for lanes: F on readings that the steps have not fitted, with faults planted or with their truth."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.steps import Primitive, Step
from cleanlane.steps.faults import FAULTS, loss, plant
from cleanlane.steps.series import Series, runs
from cleanlane.steps.spans import spread_out
from cleanlane.tuning.objective import HARM, Pipeline, Prefixes, Score
from cleanlane.tuning.sample import Sample

_ROWS_FITTED_IN_A_FOLD = 20_000
_HISTORY_ROWS = 32
REAL = len(FAULTS)  # the kind of a fault that was not planted
_CACHED_BYTES = 100 * 2**20


class Fold:
    """One third of the sample's time, and steps fitted on the other two.

    A setting must then hold up in a season, or on a weekday, that it has not seen.
    """

    def __init__(self, sample: Sample, third: int) -> None:
        self.sample, self.held_out = sample, sample.arrival * 3 // len(sample.arrival) == third
        # Each step learns from the screened sample, which is as clean as earlier steps could make it.
        self._training = sample.series.take(np.flatnonzero(~self.held_out)).thinned(_ROWS_FITTED_IN_A_FOLD)
        self._states: dict[type, Any] = {}

    def state(self, step: Primitive[Any]) -> Any:
        """What the step learns from the other two thirds."""
        if type(step) not in self._states:
            self._states[type(step)] = step.fit(self._training)
        return self._states[type(step)]


@dataclass(frozen=True)
class Exam:
    """A fold's held-out rows with their faults, in batches shaped like the live ones."""

    fold: Fold
    rows: Ints  # of the sample
    dirty: Series
    kinds: Ints  # of fault
    truth: Floats  # NaN in the rows that are only a batch's history

    @classmethod
    def of(cls, fold: Fold, batch_rows: int, cells: int, rng: np.random.Generator, rate: float = 1.0) -> "Exam":
        """About `cells` cells are scored: more are slower, and less open to luck. `rate` is times the usual one."""
        sample = fold.sample
        rows, scored = _in_batches(sample, fold.held_out, batch_rows, cells // len(sample.sigma), rng)
        if sample.as_sent is not None:
            truth, values = sample.series.take(rows), sample.as_sent[:, rows]
            kinds = np.where(values == truth.values, -1, REAL)
            return cls(fold, rows, truth.with_values(values), kinds, np.where(scored, truth.values, np.nan))
        # A short sample is scored several times over, with other faults each time.
        copies = int(np.clip(cells // (len(rows) * len(sample.sigma)), 1, 40))
        used, places = np.unique(rows, return_inverse=True)
        planted = [plant(sample.series.take(used), sample.sigma, sample.decimals, rng, rate) for _ in range(copies)]
        truth = sample.series.take(rows := np.tile(rows, copies))
        dirty = truth.with_values(np.concatenate([one.values[:, places] for one in planted], axis=1))
        kinds = np.concatenate([one.kinds[:, places] for one in planted], axis=1)
        return cls(fold, rows, dirty, kinds, np.where(np.tile(scored, copies), truth.values, np.nan))

    def rounded(self, values: Floats) -> Floats:
        """The values with their repairs at the columns' precision, as a lane gives them."""
        scale = 10.0 ** self.fold.sample.decimals[:, None]
        return np.where(values == self.dirty.values, values, np.round(values * scale) / scale)

    def loss(self, values: Floats) -> Floats:
        """Each cell's error."""
        return loss(values, self.truth, self.fold.sample.sigma)


class Exams:
    """F on some exams, with a price on harm. Fitted states and the results of shared prefixes are reused."""

    def __init__(self, exams: Sequence[Exam]) -> None:
        self._exams = exams
        self._error = max(sum(float(exam.loss(exam.dirty.values).sum()) for exam in exams), 1e-9)
        self._prefixes = Prefixes(([exam.dirty.values for exam in exams], 0.0), _CACHED_BYTES)

    def score(self, pipeline: Pipeline) -> Score:
        """Score a pipeline."""
        (results, seconds), left, harmed = self._prefixes.run(pipeline, self._advance), 0.0, 0
        for exam, values in zip(self._exams, map(Exam.rounded, self._exams, results), strict=True):
            left += exam.loss(values).sum(axis=1)
            harmed += ((exam.dirty.values == exam.truth) & (exam.kinds < 0) & (values != exam.truth)).sum(axis=1)
        by_column = np.asarray(left + HARM * harmed) / self._error
        return Score(float(by_column.sum()), float(np.sum(left) / self._error), seconds, tuple(by_column.tolist()))

    def _advance(self, before: tuple[list[Floats], float], step: Step[Any]) -> tuple[tuple[list[Floats], float], int]:
        states, started = [exam.fold.state(step) for exam in self._exams], time.thread_time()
        given = zip(self._exams, before[0], states, strict=True)
        results = [step.apply(exam.dirty.with_values(values), state) for exam, values, state in given]
        return (results, before[1] + time.thread_time() - started), sum(values.nbytes for values in results)


def _in_batches(
    sample: Sample, held_out: Mask, batch_rows: int, wanted: int, rng: np.random.Generator
) -> tuple[Ints, Mask]:
    """About `wanted` held-out rows as batches, each key's after its history; and which rows are not history."""
    timeline, rows = sample.series.timeline, np.flatnonzero(held_out)
    batch = sample.arrival[rows] // batch_rows
    starts, counts = runs(timeline.starts[rows] | (np.diff(rows, prepend=-2) != 1) | (np.diff(batch, prepend=-1) != 0))
    first, stop = rows[starts], rows[starts] + counts
    earliest = np.maximum(first - _HISTORY_ROWS, timeline.first[first])
    chosen = np.argsort(rng.permutation(batch.max() + 1)[batch[starts]], kind="stable")  # whole batches, for the peers
    lengths = (stop - earliest)[chosen]
    # Where history makes up most of the rows, more rows are needed for the same number of scored cells.
    allowance = wanted * min(lengths.sum() / len(rows), 2)
    # Latest first: a piece then never continues the one before it, and starts a stretch of its own.
    chosen = np.sort(chosen[: max(1, np.searchsorted(np.cumsum(lengths), allowance))])[::-1]
    pieces = spread_out(earliest[chosen], (stop - earliest)[chosen])
    return pieces, pieces >= first[chosen].repeat((stop - earliest)[chosen])
