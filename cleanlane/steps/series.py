"""Defines `Series`, the matrix of readings that steps for measurements work on, and its `Timeline`.

The matrix has one *line* for each column of the table, and one position in each line for each *row*. The rows are
sorted by key, which tells one sensor from another, and then by time. A *cell* is given by its index in the flattened
matrix: `column * rows + row`.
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
_LONGEST_BLOCK = 500  # a subsample is made of blocks of at most this many consecutive times
_SHORTEST_BLOCK = 50  # a block must hold the longest lag and the longest short fault
_PEERS_KEPT = 4  # a subsample keeps at least this many keys, so that sensors can still be compared
_INTERVALS_TO_BREAK = 48  # after a silence this long, a key's earlier readings say nothing about the next


@dataclass(frozen=True)
class Timeline:
    """The time and the sensor of each row of a series, and the rows at which its stretches begin.

    A *stretch* is one sensor's run of rows with no long silence in it. No step looks from one stretch into another.
    Rows of one sensor that have equal times follow each other in the order given, since a clock may be stuck.
    """

    times: Floats  # seconds since 1970, or row positions where the stream has no time
    starts: Mask  # true for the first row of each stretch
    key_of_row: Ints
    keys: list[str]
    interval: float | None  # the usual seconds between rows; None if `times` are positions

    @classmethod
    def of_sorted(cls, times: Floats | None, key_of_row: Ints, keys: list[str], interval: float | None) -> Self:
        """Return the timeline of rows that are already sorted by key and then by time.

        A new stretch begins with each new key, and after a silence of over 48 intervals. If `times` or `interval` is
        None, the rows' positions serve as their times.

        Parameters
        ----------
        times
            Each row's time, in seconds since 1970.
        key_of_row
            Each row's sensor, as an index into `keys`.
        keys
            The names of the sensors.
        interval
            The usual time from one of a sensor's rows to the next, in seconds.
        """
        starts = np.ones(len(key_of_row), dtype=bool)
        starts[1:] = key_of_row[1:] != key_of_row[:-1]
        if times is None or interval is None:
            return cls(np.arange(len(starts), dtype=np.float64), starts, key_of_row, keys, None)
        starts[1:] |= np.diff(times) > _INTERVALS_TO_BREAK * interval
        return cls(times, starts, key_of_row, keys, interval)

    @cached_property
    def first(self) -> Ints:
        """The index of the first row of each row's stretch, which is its sensor's unbroken run of rows."""
        return np.maximum.accumulate(np.where(self.starts, np.arange(len(self.starts)), 0))

    @cached_property
    def last(self) -> Ints:
        """The index of the last row of each row's stretch, which is its sensor's unbroken run of rows."""
        first, lengths = runs(self.starts)
        return np.repeat(first + lengths - 1, lengths)

    @cached_property
    def shortest_step(self) -> float:
        """The shortest time between two consecutive rows of a stretch, which is one sensor's unbroken run of rows.

        It is in seconds, or in rows if the stream has no time. It is infinite if no stretch has two rows.
        """
        return float((self.times[1:] - self.times[:-1]).min(where=~self.starts[1:], initial=np.inf))

    @cached_property
    def daily_waves(self) -> Floats:
        """The sines and cosines with periods of 24, 12 and 8 hours at each row's time, as a matrix [wave, row]."""
        return daily_waves(self.times)

    @cached_property
    def by_tick(self) -> tuple[Floats, Ints]:
        """A pair of arrays: each row's tick, and the rows' indexes sorted by tick and then by sensor.

        A *tick* is a row's time, rounded to a whole number of the stream's usual intervals. So rows that different
        sensors took at about the same time have the same tick.
        """
        ticks = np.rint(self.times / (self.interval or 1))
        return ticks, np.lexsort((self.key_of_row, ticks))

    def neighbourhood(self, rows: Ints, reach: tuple[int, int]) -> Ints:
        """Return the sorted indexes of `rows` and of the rows near them.

        `reach` says how many rows to add before each one, and how many after it. Only rows of the same stretch, which
        is one sensor's unbroken run, are added.
        """
        before, after = reach
        first = np.maximum(rows - before, self.first[rows])
        last = np.minimum(rows + after, self.last[rows])
        chosen = np.zeros(len(self.starts), dtype=bool)
        chosen[spread_out(first, last - first + 1)] = True
        return np.flatnonzero(chosen)

    def take(self, rows: Ints) -> Self:
        """Return the timeline of the rows with the given indexes.

        A new stretch begins wherever the indexes skip a row or go back, so that steps do not take such rows for
        neighbours.
        """
        starts = self.starts[rows] | (np.diff(rows, prepend=-2) != 1)
        return replace(self, times=self.times[rows], starts=starts, key_of_row=self.key_of_row[rows])


@dataclass(frozen=True, eq=False)
class Series:
    """The numeric readings that a step cleans, as a matrix together with the time and the sensor of each row.

    Parameters
    ----------
    values
        The readings as a matrix [column, row], each column in its own unit, with NaN for a missing cell. The rows are
        sorted by sensor and then by time.
    timeline
        The time and the sensor of each row. `Timeline.of_sorted` makes one.

    Examples
    --------
    Two sensors have each sent two readings of one column, a minute apart. Blanking a cell gives a new matrix.

    >>> timeline = Timeline.of_sorted(np.array([0.0, 60, 0, 60]), np.array([0, 0, 1, 1]), ["a", "b"], interval=60)
    >>> series = Series(np.array([[20.0, 20.1, 7.0, 99.0]]), timeline)
    >>> len(series), series.timeline.starts.tolist()
    (4, [True, False, True, False])
    >>> series.changed(np.array([3])).tolist()
    [[20.0, 20.1, 7.0, nan]]
    >>> series.values.tolist()
    [[20.0, 20.1, 7.0, 99.0]]
    """

    values: Floats
    timeline: Timeline

    def __len__(self) -> int:
        return self.values.shape[1]

    def with_values(self, values: Floats) -> "Series":
        """Return a series that has the matrix `values` on this series' timeline.

        If `values` is this series' own matrix, the result is this series itself.
        """
        return self if values is self.values else Series(values, self.timeline)

    def take(self, rows: Ints) -> "Series":
        """Return a series that holds only the rows with the given indexes, in the order given."""
        return Series(self.values.take(rows, axis=1), self.timeline.take(rows))

    def without_key(self) -> "Series":
        """Return the series with rows kept apart if they may come from different sensors, for a batch with no key.

        Without the key column, many rows with one time suggest several sensors. Each row that may not belong to the
        same sensor as the row before it then begins a stretch of its own, so that no step compares the two.
        """
        is_on_its_own = rows_on_their_own(self.timeline.times, self.values)
        if is_on_its_own is None:
            return self
        return Series(self.values, replace(self.timeline, starts=self.timeline.starts | is_on_its_own))

    def thinned(self, rows: int) -> "Series":
        """Return the subsample of about `rows` rows that `some_rows` chooses, or the whole series if it has no more."""
        return self if len(self) <= rows else self.take(self.some_rows(rows))

    def some_rows(self, rows: int) -> Ints:
        """Return the indexes of a subsample of about `rows` rows.

        The subsample has every n-th sensor, and evenly spaced blocks of consecutive times from those sensors. All
        sensors get the same blocks, so that they can still be compared.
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
        """The series' readings without the missing cells, in one flat sequence for compiled loops to walk along."""
        return track_of(self.values, self.timeline.starts)

    def edited_by(self, loop: Callable[..., bool], *settings: object) -> Floats:
        """Run a compiled loop over the series' known readings, and return the matrix of values with the loop's edits.

        The result is a copy only if the loop changed a cell. Otherwise it is the series' own matrix.

        Parameters
        ----------
        loop
            A function that gets the series' `track`, the `settings`, and a flat copy of the matrix to write into. It
            returns whether it wrote anything.
        *settings
            Further arguments for `loop`, such as each column's limit.
        """
        copy = np.array(self.values, dtype=np.float64, order="C")
        return copy if loop(self.track, *settings, copy.ravel()) else self.values

    def changed(self, cells: Ints, values: Floats | float = np.nan) -> Floats:
        """Return a copy of the matrix of readings with `values` written into `cells`. By default the cells become NaN.

        If `cells` is empty, the result is the matrix itself, so that `with_values` keeps this series and its cached
        `track`.

        Parameters
        ----------
        cells
            The indexes of the cells in the flattened matrix: `column * rows + row`.
        values
            The new value of each cell, or one value for all, in the column's unit.
        """
        if not len(cells):
            return self.values
        copy = self.values.copy()
        copy.put(cells, values)
        return copy


def daily_waves(times: Floats) -> Floats:
    """Return the sines and then the cosines with periods of 24, 12 and 8 hours, as a matrix [wave, time].

    `times` is in seconds since 1970. A weighted sum of these six waves describes a column's daily cycle.
    """
    angles = np.arange(1, _HARMONICS + 1)[:, None] * (times % DAY) * (2 * np.pi / DAY)
    return np.concatenate([np.sin(angles), np.cos(angles)])


def runs(starts: Mask) -> tuple[Ints, Ints]:
    """Return the first position and the length of each run, given a mask that is true wherever a run starts."""
    bounds = np.concatenate([starts, [True]]).nonzero()[0]
    return bounds[:-1], bounds[1:] - bounds[:-1]
