"""The data that lanes are scored on: readings that the steps have not fitted, with planted or real faults."""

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
MOST_COPIES = 40  # of a short sample, each with other faults

# A cell's kind of fault is a place in `FAULTS`, or one of these.
NO_FAULT = -1
REAL_FAULT = len(FAULTS)

_ROWS_FITTED_IN_A_FOLD = 20_000
_HISTORY_ROWS = 32  # before each key's rows of a batch
_MOST_ROWS_FOR_A_SCORED_ONE = 2


class PlantedBatch(NamedTuple):
    """A batch with faults planted in it, and its values before that."""

    dirty: Series
    truth: Floats

    @classmethod
    def of(
        cls, batch: Series, sigma: Floats, decimals: Ints, rng: np.random.Generator, rate: Floats | float
    ) -> "PlantedBatch":
        """Plant faults at `rate` times the usual one. An array gives a rate for each of `FAULTS`."""
        return cls(dirty=batch.with_values(plant(batch, sigma, decimals, rng, rate).values), truth=batch.values)


class SampleFold:
    """One third of the sample's time, and steps fitted on the other two.

    A setting must then hold up in a season, or on a weekday, that it has not seen.
    """

    def __init__(self, sample: Sample, third: int) -> None:
        self.sample = sample
        self.held_out = sample.arrival * THIRDS // len(sample.arrival) == third
        # Each step learns from the screened sample, which is as clean as earlier steps could make it.
        self._training = sample.series.take(np.flatnonzero(~self.held_out)).thinned(_ROWS_FITTED_IN_A_FOLD)
        self._states: dict[type, Any] = {}

    def state(self, step: Primitive[Any]) -> Any:
        """What the step learns from the other two thirds. It is fitted once, whatever its settings."""
        if type(step) not in self._states:
            self._states[type(step)] = step.fit(self._training)
        return self._states[type(step)]


@dataclass(frozen=True)
class ValidationSet:
    """A fold's held-out rows with their faults, in batches shaped like the live ones."""

    fold: SampleFold
    rows: Ints  # of the sample
    dirty: Series
    kinds: Ints  # each cell's kind of fault
    truth: Floats  # NaN in the rows that are only a batch's history

    @classmethod
    def of(cls, fold: SampleFold, batch_rows: int, cells: int, rng: np.random.Generator, rate: float) -> Self:
        """Draw batches with about `cells` scored cells, and plant faults in them at `rate` times the usual one.

        Nothing is planted in a sample that has its truth.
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
        """The scored cells that have no fault."""
        return (self.dirty.values == self.truth) & (self.kinds == NO_FAULT)

    def rounded(self, values: Floats) -> Floats:
        """The values with their repairs at the columns' precision, as a lane gives them."""
        scale = 10.0 ** self.fold.sample.decimals[:, None]
        return np.where(values == self.dirty.values, values, np.round(values * scale) / scale)

    def loss(self, values: Floats) -> Floats:
        """Each cell's error."""
        return loss(values, self.truth, self.fold.sample.sigma)


def _draw_batches(
    sample: Sample, held_out: Mask, batch_rows: int, wanted: int, rng: np.random.Generator
) -> tuple[Ints, Mask]:
    """About `wanted` held-out rows, in random batches and with their history; and which of them are not history."""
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
