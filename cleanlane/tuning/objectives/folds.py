"""Builds the data that lanes are scored on: held-out readings with planted or real faults."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.steps import Primitive
from cleanlane.steps.faults import FAULTS, loss, plant
from cleanlane.steps.series import Series, runs
from cleanlane.steps.spans import spread_out
from cleanlane.tuning.sample.screened_sample import Sample

THIRDS = 3
MOST_COPIES = 40  # A short sample is scored up to so many times, with other faults each time.

# A cell's kind of fault is a place in `FAULTS`, or one of these.
NO_FAULT = -1
REAL_FAULT = len(FAULTS)

_ROWS_FITTED_IN_A_FOLD = 20_000
_HISTORY_ROWS = 32  # the earlier readings that are put before each key's rows of a batch
_MOST_ROWS_FOR_A_SCORED_ONE = 2


class PlantedBatch(NamedTuple):
    """A batch with faults planted in it (`dirty`), and the values that it had before (`truth`)."""

    dirty: Series
    truth: Floats

    @classmethod
    def of(
        cls, batch: Series, sigma: Floats, decimals: Ints, rng: np.random.Generator, rate: Floats | float
    ) -> "PlantedBatch":
        """Plant faults in a copy of a batch, and return the copy together with the batch's original values.

        `rate` is a multiple of the usual rate of planted faults. An array gives one multiple for each kind in `FAULTS`.
        """
        return cls(dirty=batch.with_values(plant(batch, sigma, decimals, rng, rate).values), truth=batch.values)


class SampleFold:
    """A cross-validation fold that holds out one third of the sample's time, and fits steps on the rest.

    The split is by time, so that a setting must hold up in a season, or on a weekday, that it has not seen.
    """

    def __init__(self, sample: Sample, third: int) -> None:
        self.sample = sample
        self.held_out = sample.arrival * THIRDS // len(sample.arrival) == third
        # Each step learns from the screened sample, which is as clean as earlier steps could make it.
        self._training = sample.series.take(np.flatnonzero(~self.held_out)).thinned(_ROWS_FITTED_IN_A_FOLD)
        self._states: dict[type, Any] = {}

    def state(self, step: Primitive[Any]) -> Any:
        """Return the state that a step learns from the fold's training rows, which are two thirds of the sample.

        The state is cached by the step's class. So each class is fitted once, whatever its settings.
        """
        if type(step) not in self._states:
            self._states[type(step)] = step.fit(self._training)
        return self._states[type(step)]


@dataclass(frozen=True)
class ValidationSet:
    """A fold's held-out rows with planted or real faults, and their true values, for scoring pipelines.

    A fold holds out one third of the sample by time, and steps are fitted on the rest. The rows are arranged in batches
    like those of a live stream, with each sensor's earlier readings in front.
    """

    fold: SampleFold
    rows: Ints  # the index of each row in the sample
    dirty: Series
    kinds: Ints  # each cell's kind of fault
    truth: Floats  # NaN in the rows that are only a batch's history

    @classmethod
    def of(cls, fold: SampleFold, batch_rows: int, cells: int, rng: np.random.Generator, rate: float) -> Self:
        """Return a validation set of random held-out batches, with about `cells` scored cells in all.

        Faults are planted at `rate` times the usual rate. If the user has given the sample's true values, nothing is
        planted, and the real faults are used.
        """
        sample = fold.sample
        columns = len(sample.sigma)
        rows, is_scored = _draw_batches(sample, fold.held_out, batch_rows, cells // columns, rng)
        if sample.as_sent is not None:
            true = sample.series.take(rows)
            values = sample.as_sent[:, rows]
            kinds = np.where(values == true.values, NO_FAULT, REAL_FAULT)
        else:
            # A short sample is scored several times over, with other faults each time.
            copies = int(np.clip(cells // (len(rows) * columns), 1, MOST_COPIES))
            distinct_rows, places = np.unique(rows, return_inverse=True)
            distinct = sample.series.take(distinct_rows)
            planted = [plant(distinct, sample.sigma, sample.decimals, rng, rate) for _ in range(copies)]
            rows = np.tile(rows, copies)
            is_scored = np.tile(is_scored, copies)
            true = sample.series.take(rows)
            values = np.concatenate([copy.values[:, places] for copy in planted], axis=1)
            kinds = np.concatenate([copy.kinds[:, places] for copy in planted], axis=1)
        truth = np.where(is_scored, true.values, np.nan)
        return cls(fold=fold, rows=rows, dirty=true.with_values(values), kinds=kinds, truth=truth)

    @property
    def is_good(self) -> Mask:
        """A mask of the scored cells that have no planted or real fault."""
        return (self.dirty.values == self.truth) & (self.kinds == NO_FAULT)

    def rounded(self, values: Floats) -> Floats:
        """Return cleaned values with each repair rounded to its column's decimals, as a lane would give it.

        A cell that cleaning has not changed is not rounded.
        """
        scale = 10.0 ** self.fold.sample.decimals[:, None]
        return np.where(values == self.dirty.values, values, np.round(values * scale) / scale)

    def loss(self, values: Floats) -> Floats:
        """Return the error of each cell of `values` against the truth, in standard deviations and capped at 1."""
        return loss(values, self.truth, self.fold.sample.sigma)


def _draw_batches(
    sample: Sample, held_out: Mask, batch_rows: int, wanted: int, rng: np.random.Generator
) -> tuple[Ints, Mask]:
    """Draw random batches with about `wanted` held-out rows in all, each with its sensors' earlier readings.

    Return the indices of the drawn rows in the sample, and a mask of those that are to be scored. The earlier readings
    serve only as history, and are not scored.
    """
    # A piece is a run of one key's rows in one batch.
    timeline = sample.series.timeline
    rows = np.flatnonzero(held_out)
    batch = sample.arrival[rows] // batch_rows
    follows_a_jump = np.diff(rows, prepend=-2) != 1
    starts_a_batch = np.diff(batch, prepend=-1) != 0
    starts, counts = runs(timeline.starts[rows] | follows_a_jump | starts_a_batch)
    first = rows[starts]
    first_of_history = np.maximum(first - _HISTORY_ROWS, timeline.first[first])
    lengths = first + counts - first_of_history

    # Batches are drawn whole, so that steps can compare each sensor with its peers.
    turn_of_batch = rng.permutation(batch.max() + 1)
    in_turn = np.argsort(turn_of_batch[batch[starts]], kind="stable")
    # Where history makes up most of the rows, more rows are needed for the same number of scored cells.
    allowance = wanted * min(lengths.sum() / len(rows), _MOST_ROWS_FOR_A_SCORED_ONE)
    pieces = max(1, np.searchsorted(np.cumsum(lengths[in_turn]), allowance))
    # Latest first: a piece then never continues the one before it, and starts a stretch of its own.
    chosen = np.sort(in_turn[:pieces])[::-1]
    drawn = spread_out(first_of_history[chosen], lengths[chosen])
    return drawn, drawn >= first[chosen].repeat(lengths[chosen])
