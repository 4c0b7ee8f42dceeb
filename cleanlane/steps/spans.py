"""Runs of readings that begin and end with a jump, which is how slips of unit and offsets show."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.steps.series import Track, runs

LONGEST = 48  # readings; what lasts longer is taken for a real change
FACTORS = np.array([10, 100, 1000, 0.1, 0.01, 0.001])


@dataclass(frozen=True)
class Spans:
    """Runs of positions on a track, each within one stretch of one column."""

    track: Track
    first: Ints
    stop: Ints

    @classmethod
    def between(cls, track: Track, jumps: Ints, reach: int) -> Self:
        """From each jump to each of the next `reach`. The end of a stretch can stand in for one of the two.

        A jump is given by the position that it arrives at.
        """
        is_edge = np.concatenate([track.starts, [True]])
        is_bound = is_edge.copy()
        is_bound[jumps] = True
        bounds = is_bound.nonzero()[0]
        edges = is_edge[bounds]
        passed = edges.cumsum()
        one = np.arange(len(bounds)).repeat(reach)
        other = np.minimum(one + np.tile(np.arange(1, reach + 1), len(bounds)), len(bounds) - 1)
        fit = (other > one) & (passed[other - 1] == passed[one]) & ~(edges[one] & edges[other])
        return cls(track, bounds[one[fit]], bounds[other[fit]]).short()

    @classmethod
    def of_runs(cls, track: Track, chosen: Mask) -> Self:
        """The runs of chosen positions."""
        starts = track.starts.copy()
        starts[1:] |= chosen[1:] != chosen[:-1]
        first, lengths = runs(starts)
        return cls(track, first, first + lengths).where(chosen[first])

    def __len__(self) -> int:
        return len(self.first)

    def where(self, chosen: Mask | Ints) -> Self:
        """Some of the spans."""
        return type(self)(self.track, self.first[chosen], self.stop[chosen])

    def short(self) -> Self:
        """Those that are not too long for a fault."""
        return self.where(self.widths <= LONGEST)

    @cached_property
    def column(self) -> Ints:
        """Each span's column."""
        return self.track.column[self.first]

    @cached_property
    def lengths(self) -> Ints:
        """How many readings each has."""
        return self.stop - self.first

    @cached_property
    def positions(self) -> Ints:
        """The positions of all spans, one after another."""
        return spread_out(self.first, self.lengths)

    @cached_property
    def widths(self) -> Ints:
        """How many rows each covers, with any missing cells in it."""
        return self.track.cells[self.stop - 1] - self.track.cells[self.first] + 1

    def each(self, combine: np.ufunc, figures: Floats | Mask) -> Floats:
        """One figure for each span, from one for each of `positions`."""
        return combine.reduceat(figures, self.lengths.cumsum() - self.lengths, dtype=np.float64)

    def banks(self, values: Floats) -> tuple[Floats, Floats]:
        """The reading before each span and the one after it; NaN at the end of a stretch."""
        following = self.stop % max(len(values), 1)  # past the last position is the first, which starts a stretch
        starts = self.track.starts
        return (
            np.where(starts[self.first], np.nan, values[self.first - 1]),
            np.where(starts[following], np.nan, values[following]),
        )

    def firm_banks(self, values: Floats) -> tuple[Floats, Floats]:
        """The same from the median of five readings, where there are as many: a bank may be a spike itself."""
        bounds, reach = np.append(self.track.starts, True).nonzero()[0], np.arange(5)[:, None]
        stretch = bounds.searchsorted(self.first, side="right")
        before = np.maximum(self.first - 1 - reach, bounds[stretch - 1])
        after = np.minimum(self.stop + reach, bounds[stretch] - 1)
        medians = np.sort(values[[before, after]], axis=1)[:, 2]
        return tuple(np.where(np.isnan(self.banks(values)), np.nan, medians))

    def jumps(self, values: Floats, factor: Floats | float = 1.0) -> tuple[Floats, Floats]:
        """How far each span, divided by its factor, stands above its two banks."""
        before, after = self.banks(values)
        return values[self.first] / factor - before, values[self.stop - 1] / factor - after

    def best_factor(self, values: Floats) -> Floats:
        """For each span, the power of ten whose undoing brings its ends nearest to its banks."""
        misses = np.abs(self.jumps(values, FACTORS[:, None]))
        return FACTORS[np.nansum(misses, axis=0).argmin(axis=0)]

    def apart(self) -> Mask:
        """Which spans neither overlap nor touch an earlier one. Between two faults lie good readings."""
        kept, reached = np.zeros(len(self), dtype=bool), -1
        edges = self.track.starts[self.first].tolist()
        for index, (first, stop) in enumerate(zip(self.first.tolist(), self.stop.tolist(), strict=True)):
            if first + edges[index] > reached:
                kept[index], reached = True, stop
        return kept


def spread_out(first: Ints, lengths: Ints) -> Ints:
    """Each first position and those that follow it, as many as its length."""
    return np.arange(lengths.sum()) + np.repeat(first - (lengths.cumsum() - lengths), lengths)


def steps_of(track: Track, values: Floats) -> Floats:
    """How far each reading is from the one before it; 0 at the start of a stretch."""
    steps = np.empty(len(values))
    np.subtract(values[1:], values[:-1], out=steps[1:])
    steps[track.starts] = 0
    return np.abs(steps, out=steps)


def changes_scale(values: Floats, jumps: Ints) -> Mask:
    """Which of these jumps could be one of unit: the larger side is several times the smaller."""
    one, other = np.abs(values[jumps - 1]), np.abs(values[jumps])
    return np.maximum(one, other) > 3 * np.minimum(one, other)


def on_grid(values: Floats, decimals: Ints) -> Mask:
    """Which values have no more decimals than these. A reading times ten, divided by ten again, has not."""
    scaled = values * 10.0**decimals
    return np.abs(scaled - np.round(scaled)) < 1e-4
