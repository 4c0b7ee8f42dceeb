"""Spans: runs of readings that may be one fault. Most begin and end with a jump."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.steps.scans import (
    list_positions,
    list_runs,
    pair_bounds,
    read_median_neighbours,
    read_neighbours,
    read_surroundings,
)
from cleanlane.steps.series import Track

LONGEST = 48  # readings; what lasts longer is taken for a real change
FACTORS = np.array([10, 100, 1000, 0.1, 0.01, 0.001])  # by which a slip of unit can multiply a reading
_LEAST_CHANGE_OF_SCALE = 3  # about the square root of ten, so nearer to a factor of ten than to none
_GRID_TOLERANCE = 1e-4  # of the last digit, for the rounding of floats


@dataclass(frozen=True)
class Spans:
    """Runs of positions on a track, each within one stretch of one column.

    A span's *neighbours* are the reading just before it and the reading just after it.
    """

    track: Track
    first: Ints
    stop: Ints  # one past the last position

    @classmethod
    def between(cls, track: Track, jumps: Ints, reach: int) -> Self:
        """The short spans from each jump to each of the next `reach` jumps.

        A jump is given by the position that it arrives at. The edge of a stretch can replace one of the two jumps.
        """
        is_bound = np.concatenate([track.starts, [True]])
        is_bound[jumps] = True
        bounds = is_bound.nonzero()[0]
        first, stop = np.empty((2, reach * len(bounds)), np.int64)
        count = pair_bounds(track.starts, track.cells, bounds, reach, LONGEST, first, stop)
        return cls(track, first[:count], stop[:count])

    @classmethod
    def of_runs(cls, track: Track, chosen: Mask) -> Self:
        """The runs of chosen positions."""
        first, stop = np.empty((2, np.count_nonzero(chosen)), np.int64)
        count = list_runs(track.starts, chosen, first, stop)
        return cls(track, first[:count], stop[:count])

    def __len__(self) -> int:
        return len(self.first)

    def where(self, chosen: Mask | Ints) -> Self:
        """The chosen spans."""
        return type(self)(self.track, self.first[chosen], self.stop[chosen])

    def short(self) -> Self:
        """The spans that cover at most `LONGEST` rows."""
        return self.where(self.widths <= LONGEST)

    @cached_property
    def column(self) -> Ints:
        """Each span's column."""
        return self.track.column[self.first]

    @cached_property
    def lengths(self) -> Ints:
        """How many readings each span has."""
        return self.stop - self.first

    @cached_property
    def positions(self) -> Ints:
        """The positions of all spans, one span after another."""
        return spread_out(self.first, self.lengths)

    @cached_property
    def widths(self) -> Ints:
        """How many rows each span covers, counting any missing cells in it."""
        return self.track.cells[self.stop - 1] - self.track.cells[self.first] + 1

    def each(self, combine: np.ufunc, figures: Floats | Mask) -> Floats:
        """Reduce `figures`, one for each of `positions`, to one for each span. With `np.add`, each span's sum."""
        return combine.reduceat(figures, self.lengths.cumsum() - self.lengths, dtype=np.float64)

    def banks(self, values: Floats) -> Floats:
        """[side, span]: the reading before each span, and the one after it. Each is NaN at the edge of a stretch."""
        neighbours = np.empty((2, len(self.first)))
        read_neighbours(self.track.starts, values, self.first, self.stop, neighbours)
        return neighbours

    def median_neighbours(self, values: Floats) -> Floats:
        """The same for the median of five readings, since one neighbour may be a spike.

        Near the edge of a stretch, its outermost reading is repeated.
        """
        medians = np.empty((2, len(self.first)))
        read_median_neighbours(self.track.starts, values, self.first, self.stop, medians)
        return medians

    def surroundings(self, values: Floats, reach: int) -> Floats:
        """[span, reading]: so many readings before each span, and then as many after it. NaN beyond its stretch."""
        around = np.full((len(self.first), 2 * reach), np.nan)
        read_surroundings(self.track.starts, values, self.first, self.stop, around)
        return around

    def ends(self, values: Floats) -> Floats:
        """[side, span]: each span's first reading, and its last."""
        return values[self._end_positions]

    @cached_property
    def _end_positions(self) -> Ints:
        return np.array([self.first, self.stop - 1])

    def jumps(self, values: Floats, factor: Floats | None = None) -> Floats:
        """[side, span]: how far each span's ends, divided by `factor`, lie above the neighbour on their side."""
        ends = self.ends(values)
        return (ends if factor is None else ends / factor) - self.banks(values)

    def best_factor(self, values: Floats) -> Floats:
        """For each span, the one of `FACTORS` that leaves the smallest jumps when the span is divided by it."""
        misses = np.abs(self.jumps(values, FACTORS[:, None, None]))
        at_start, at_end = np.fmax(misses, 0).swapaxes(0, 1)
        return FACTORS[(at_start + at_end).argmin(axis=0)]

    def apart(self) -> Mask:
        """Choose spans from the left, skipping any that overlaps or touches a chosen one in its stretch.

        The good readings between two faults also begin and end with a jump. This leaves them out.
        """
        is_chosen = np.zeros(len(self), dtype=bool)
        last_stop = -1
        spans = zip(self.first.tolist(), self.stop.tolist(), self.track.starts[self.first].tolist(), strict=True)
        for index, (first, stop, starts_stretch) in enumerate(spans):
            if first > last_stop or (starts_stretch and first == last_stop):
                is_chosen[index] = True
                last_stop = stop
        return is_chosen


def spread_out(first: Ints, lengths: Ints) -> Ints:
    """All positions of the runs that begin at `first` and have these `lengths`.

    >>> spread_out(np.array([2, 7]), np.array([3, 1])).tolist()
    [2, 3, 4, 7]
    """
    positions = np.empty(np.add.reduce(lengths), np.int64)
    list_positions(first, lengths, positions)
    return positions


def steps_of(track: Track, values: Floats) -> Floats:
    """The absolute difference of each reading from the one before it; 0 at the start of a stretch."""
    steps = np.empty(len(values))
    np.subtract(values[1:], values[:-1], out=steps[1:])
    steps[track.starts] = 0
    return np.abs(steps, out=steps)


def changes_scale(values: Floats, jumps: Ints) -> Mask:
    """Which jumps could be a change of unit: the larger side is several times the smaller."""
    before, after = np.abs(values[jumps - 1]), np.abs(values[jumps])
    return np.maximum(before, after) > _LEAST_CHANGE_OF_SCALE * np.minimum(before, after)


def on_grid(values: Floats, decimals: Ints) -> Mask:
    """Which values have at most `decimals` decimals.

    A slipped reading has that many once the slip is undone. A true reading, divided by ten, usually has more.
    """
    scaled = values * 10.0**decimals
    return np.abs(scaled - np.rint(scaled)) < _GRID_TOLERANCE
