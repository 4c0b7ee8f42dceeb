"""What the search minimises. It sees only `Objective`, so another goal is another class."""

import time
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.steps import Step
from cleanlane.steps.series import Series, runs
from cleanlane.tuning.faults import loss, plant
from cleanlane.tuning.sample import Sample

Pipeline: TypeAlias = tuple[Step[Any], ...]

_FOLDS = 3
_ROWS_FITTED_IN_A_FOLD = 15_000
_HISTORY_ROWS = 24
_CACHED_PREFIXES = 48
# F alone hardly notices a real event being shaved, so the search also pays this for each good cell that it changes.
_HARM = 0.15


@dataclass(frozen=True)
class Score:
    """How a pipeline did."""

    loss: float  # what the search minimises
    failure: float  # F, as users are told it
    seconds: float  # processor time for the whole evaluation, comparable between pipelines
    loss_by_column: tuple[float, ...] = ()  # given where the loss is a sum over columns


class Objective(Protocol):
    """Scores pipelines. It is sent once to each process of the search."""

    def score(self, pipeline: Pipeline) -> Score:
        """Fit the pipeline and score it on data that it did not fit."""
        ...


class PlantedFaults:
    """F with faults planted in the sample, in batches shaped like the live ones.

    Each third of the sample's time is scored with steps that were fitted on the other two, so that a
    setting must hold up in a season, or on a weekday, that it has not seen.
    """

    def __init__(self, sample: Sample, batch_rows: int, cells: int, seed: int) -> None:
        """About `cells` cells are scored: more are slower, and less open to luck."""
        rng = np.random.default_rng(seed)
        third = sample.arrival * _FOLDS // len(sample.arrival)
        self._folds = [_Fold(sample, third == fold, batch_rows, cells // _FOLDS, rng) for fold in range(_FOLDS)]
        self._error = max(sum(fold.error for fold in self._folds), 1e-9)

    def score(self, pipeline: Pipeline) -> Score:
        """Score a pipeline. Fitted states and the results of shared prefixes are reused."""
        left, harmed, seconds = (
            np.sum(parts, axis=0) for parts in zip(*(f.score(pipeline) for f in self._folds), strict=True)
        )
        by_column = (left + _HARM * harmed) / self._error
        return Score(float(by_column.sum()), float(left.sum() / self._error), float(seconds), tuple(by_column.tolist()))


class _Fold:
    def __init__(self, sample: Sample, held_out: Mask, batch_rows: int, cells: int, rng: np.random.Generator) -> None:
        series, self._sigma, self._scale = sample.series, sample.sigma, 10.0 ** sample.decimals[:, None]
        self._training = fitting_part(series.take(np.flatnonzero(~held_out)), _ROWS_FITTED_IN_A_FOLD)
        rows, scored = _in_batches(sample, held_out, batch_rows, cells // len(self._sigma), rng)
        # A short sample is scored several times over, with other faults each time.
        copies = int(np.clip(cells // (len(rows) * len(self._sigma)), 1, 40))
        used, places = np.unique(rows, return_inverse=True)
        dirty = [plant(series.take(used), self._sigma, sample.decimals, rng)[:, places] for _ in range(copies)]
        truth = series.take(np.tile(rows, copies))
        self._dirty = truth.with_values(np.concatenate(dirty, axis=1))
        self._truth = np.where(np.tile(scored, copies), truth.values, np.nan)
        self._good = self._dirty.values == self._truth
        self.error = float(loss(self._dirty.values, self._truth, self._sigma).sum())
        self._states: dict[type, Any] = {}
        self._prefixes: OrderedDict[Pipeline, tuple[Floats, float]] = OrderedDict()

    def score(self, pipeline: Pipeline) -> tuple[Floats, Ints, float]:
        """For each column the error left and the good cells changed; and the time taken."""
        values, seconds = self._run(pipeline)
        values = np.where(values == self._dirty.values, values, np.round(values * self._scale) / self._scale)
        harmed = np.count_nonzero(self._good & (values != self._truth), axis=1)
        return loss(values, self._truth, self._sigma).sum(axis=1), harmed, seconds

    def _run(self, pipeline: Pipeline) -> tuple[Floats, float]:
        if not pipeline:
            return self._dirty.values, 0.0
        if pipeline not in self._prefixes:
            values, seconds = self._run(pipeline[:-1])
            step = pipeline[-1]
            if type(step) not in self._states:
                # Each step learns from the screened sample, which is as clean as earlier steps could make it.
                self._states[type(step)] = step.fit(self._training)
            started = time.thread_time()
            values = step.apply(self._dirty.with_values(values), self._states[type(step)])
            self._prefixes[pipeline] = values, seconds + time.thread_time() - started
            if len(self._prefixes) > _CACHED_PREFIXES:
                self._prefixes.popitem(last=False)
        self._prefixes.move_to_end(pipeline)
        return self._prefixes[pipeline]


def fitting_part(sample: Series, rows: int) -> Series:
    """About this many rows, in blocks from all over a long sample, so that fitting takes bounded time."""
    blocks = np.arange(len(sample)) // 500
    return sample.take(np.flatnonzero(blocks % -(-len(sample) // rows) == 0))


def _in_batches(
    sample: Sample, held_out: Mask, batch_rows: int, wanted: int, rng: np.random.Generator
) -> tuple[Ints, Mask]:
    """About `wanted` held-out rows as batches, each key's after its history; and which rows are not history."""
    timeline, rows = sample.series.timeline, np.flatnonzero(held_out)
    new_batch = np.diff(sample.arrival[rows] // batch_rows, prepend=-1) != 0
    starts, counts = runs(timeline.starts[rows] | (np.diff(rows, prepend=-2) != 1) | new_batch)
    first, stop = rows[starts], rows[starts] + counts
    earliest = np.maximum(first - _HISTORY_ROWS, timeline.first[first])
    chosen = rng.permutation(len(first))
    lengths = (stop - earliest)[chosen]
    # Where history makes up most of the rows, more rows are needed for the same number of scored cells.
    allowance = wanted * min(lengths.sum() / len(rows), 3)
    # Latest first: a piece then never continues the one before it, and starts a stretch of its own.
    chosen = np.sort(chosen[: max(1, np.searchsorted(np.cumsum(lengths), allowance))])[::-1]
    pieces = [np.arange(earliest[piece], stop[piece]) for piece in chosen]
    return np.concatenate(pieces), np.concatenate([rows >= first[i] for rows, i in zip(pieces, chosen, strict=True)])
