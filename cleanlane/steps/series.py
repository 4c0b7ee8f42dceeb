"""What steps work on: a matrix of readings, sorted by key and time.

The matrix has one *line* for each column of the table, and one position in each line for each *row*.
A *cell* is given by its index in the flattened matrix: `column * rows + row`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.steps.spans import spread_out
from cleanlane.steps.ties import rows_on_their_own
from cleanlane.steps.track import Track, track_of

DAY = 86400  # seconds
_HARMONICS = 3  # of the daily cycle: periods of 24, 12 and 8 hours
_LONGEST_BLOCK = 500  # consecutive times in a subsample
_SHORTEST_BLOCK = 50  # a block must hold the longest lag and the longest short fault
_PEERS_KEPT = 4  # a subsample keeps at least this many keys, so that sensors can still be compared
_INTERVALS_TO_BREAK = 48  # after a silence this long, a key's earlier readings say nothing about the next


@dataclass(frozen=True)
class Timeline:
    """The time and the key of each row.

    A *stretch* is one key's run of rows with no long silence in it. No step looks from one stretch into another.
    Rows of one key with equal times follow each other in the order given, since a clock may be stuck.
    """

    times: Floats  # seconds since 1970, or row positions where the stream has no time
    starts: Mask  # the first row of each stretch
    key_of_row: Ints
    keys: list[str]
    interval: float | None  # the usual seconds between rows; None if `times` are positions

    @classmethod
    def of_sorted(cls, times: Floats | None, key_of_row: Ints, keys: list[str], interval: float | None) -> Self:
        """The timeline of rows that are already in order of key, then time."""
        starts = np.ones(len(key_of_row), dtype=bool)
        starts[1:] = key_of_row[1:] != key_of_row[:-1]
        if times is None or interval is None:
            return cls(np.arange(len(starts), dtype=np.float64), starts, key_of_row, keys, None)
        starts[1:] |= np.diff(times) > _INTERVALS_TO_BREAK * interval
        return cls(times, starts, key_of_row, keys, interval)

    @cached_property
    def first(self) -> Ints:
        """For each row, the first row of its stretch."""
        return np.maximum.accumulate(np.where(self.starts, np.arange(len(self.starts)), 0))

    @cached_property
    def last(self) -> Ints:
        """For each row, the last row of its stretch."""
        first, lengths = runs(self.starts)
        return np.repeat(first + lengths - 1, lengths)

    @cached_property
    def shortest_step(self) -> float:
        """The least time from one row to the next of its stretch."""
        return float((self.times[1:] - self.times[:-1]).min(where=~self.starts[1:], initial=np.inf))

    @cached_property
    def daily_waves(self) -> Floats:
        """The `daily_waves` of its rows."""
        return daily_waves(self.times)

    @cached_property
    def by_tick(self) -> tuple[Floats, Ints]:
        """Each row's tick, which is its time rounded to the interval, and the rows in order of tick and key."""
        ticks = np.rint(self.times / (self.interval or 1))
        return ticks, np.lexsort((self.key_of_row, ticks))

    def neighbourhood(self, rows: Ints, reach: tuple[int, int]) -> Ints:
        """Return `rows` together with the rows of the same stretch that lie within `reach` before and after them."""
        before, after = reach
        first = np.maximum(rows - before, self.first[rows])
        last = np.minimum(rows + after, self.last[rows])
        chosen = np.zeros(len(self.starts), dtype=bool)
        chosen[spread_out(first, last - first + 1)] = True
        return np.flatnonzero(chosen)

    def take(self, rows: Ints) -> Self:
        """The given rows, with a new stretch wherever they skip or go back."""
        starts = self.starts[rows] | (np.diff(rows, prepend=-2) != 1)
        return replace(self, times=self.times[rows], starts=starts, key_of_row=self.key_of_row[rows])


@dataclass(frozen=True, eq=False)
class Series:
    """A matrix with one line for each column and NaN for what is missing, on a timeline."""

    values: Floats
    timeline: Timeline

    def __len__(self) -> int:
        return self.values.shape[1]

    def with_values(self, values: Floats) -> "Series":
        """Other values on the same timeline."""
        return self if values is self.values else Series(values, self.timeline)

    def take(self, rows: Ints) -> "Series":
        """The given rows."""
        return Series(self.values.take(rows, axis=1), self.timeline.take(rows))

    def without_key(self) -> "Series":
        """For rows that have lost their key: the series, with each row that may be another sensor's on its own."""
        is_on_its_own = rows_on_their_own(self.timeline.times, self.values)
        if is_on_its_own is None:
            return self
        return Series(self.values, replace(self.timeline, starts=self.timeline.starts | is_on_its_own))

    def thinned(self, rows: int) -> "Series":
        """The subsample that `some_rows` chooses."""
        return self if len(self) <= rows else self.take(self.some_rows(rows))

    def some_rows(self, rows: int) -> Ints:
        """The indexes of a subsample of about `rows` rows.

        It takes every n-th key, and of those keys evenly spaced blocks of time. All keys get the same blocks.
        """
        reduction = math.ceil(len(self) / rows)
        if reduction == 1:
            return np.arange(len(self))
        key = self.timeline.key_of_row
        keys = len(np.unique(key))
        key_stride = min(reduction, max(keys // _PEERS_KEPT, 1))
        is_chosen_key = key % key_stride == key[0] % key_stride

        time_rank = np.unique(self.timeline.times, return_inverse=True)[1]
        quarter_of_a_key = rows * key_stride // (4 * keys)
        block_length = min(_LONGEST_BLOCK, max(quarter_of_a_key, _SHORTEST_BLOCK))
        share_of_blocks = min(rows * key_stride / len(self), 1)
        is_chosen_block = (time_rank // block_length * share_of_blocks) % 1 < share_of_blocks

        chosen = is_chosen_block & is_chosen_key
        return np.flatnonzero(chosen) if chosen.any() else np.arange(rows)

    @cached_property
    def track(self) -> Track:
        """The cells that hold a value, as one sequence."""
        return track_of(self.values, self.timeline.starts)

    def edited_by(self, loop: Callable[..., bool], *settings: object) -> Floats:
        """Return the matrix after a compiled loop has walked the track. It is a copy only if the loop changed a cell.

        The loop gets the track, the `settings`, and the flat copy to write into. It returns whether it wrote anything.
        """
        copy = np.array(self.values, dtype=np.float64, order="C")
        return copy if loop(self.track, *settings, copy.ravel()) else self.values

    def changed(self, cells: Ints, values: Floats | float = np.nan) -> Floats:
        """A copy of the matrix with `values` in `cells`; by default, with those cells blanked.

        With no cells it is the matrix itself, so that `with_values` keeps this series and its cached `track`.
        """
        if not len(cells):
            return self.values
        copy = self.values.copy()
        copy.put(cells, values)
        return copy


def daily_waves(times: Floats) -> Floats:
    """The sines, then the cosines, of the daily harmonics at these times: [wave, time]."""
    angles = np.arange(1, _HARMONICS + 1)[:, None] * (times % DAY) * (2 * np.pi / DAY)
    return np.concatenate([np.sin(angles), np.cos(angles)])


def runs(starts: Mask) -> tuple[Ints, Ints]:
    """The first position and the length of each run, given where runs start."""
    bounds = np.concatenate([starts, [True]]).nonzero()[0]
    return bounds[:-1], bounds[1:] - bounds[:-1]
