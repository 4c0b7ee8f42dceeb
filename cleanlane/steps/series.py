"""What steps work on: readings sorted by key and time, and the ways to look along them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask

_BLOCK, _PEERS_KEPT = 500, 4
_INTERVALS_TO_BREAK = 48  # after a silence this long, a key's earlier readings say nothing about the next


@dataclass(frozen=True)
class Timeline:
    """Where each row stands. A stretch is one key's unbroken run of rows; no step looks across two."""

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

    def take(self, rows: Ints) -> Self:
        """The given rows, with a new stretch wherever they skip or go back."""
        starts = self.starts[rows] | (np.diff(rows, prepend=-2) != 1)
        return replace(self, times=self.times[rows], starts=starts, key_of_row=self.key_of_row[rows])


@dataclass(frozen=True)
class Track:
    """Some cells of a matrix, laid end to end: column by column, and in time order within each stretch."""

    cells: Ints  # positions in the flattened matrix
    column: Ints
    starts: Mask  # where a new column or stretch begins
    rows_in_all: int

    @classmethod
    def of(cls, chosen: Mask, timeline: Timeline) -> Self:
        """The track through the chosen cells."""
        columns, rows = chosen.shape
        cells, offsets = chosen.ravel().nonzero()[0], np.arange(columns + 1) * rows
        bounds = cells.searchsorted(offsets)
        starts = np.zeros(len(cells) + 1, dtype=bool)
        starts[cells.searchsorted(offsets[:-1, None] + timeline.starts.nonzero()[0])] = True
        return cls(cells, np.arange(columns).repeat(bounds[1:] - bounds[:-1]), starts[:-1], rows)

    @cached_property
    def row(self) -> Ints:
        """Each cell's row."""
        return self.cells - self.column * self.rows_in_all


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
        """For a fleet's rows that have lost their key. Where they share times, no row is taken to follow another."""
        timeline = self.timeline
        if np.count_nonzero(np.diff(timeline.times) == 0) <= 0.2 * len(self):
            return self
        return Series(self.values, replace(timeline, starts=np.ones(len(self), dtype=bool)))

    def thinned(self, rows: int) -> "Series":
        """About this many of the rows."""
        return self if len(self) <= rows else self.take(self.some_rows(rows))

    def some_rows(self, rows: int) -> Ints:
        """About this many rows, in blocks from all over the time, with keys that were read together kept together."""
        key, every = self.timeline.key_of_row, -(-len(self) // rows)
        if every == 1:
            return np.arange(len(self))
        keys = len(np.unique(key))
        of_keys = min(every, max(keys // _PEERS_KEPT, 1))
        turn = np.unique(self.timeline.times, return_inverse=True)[1]
        length = min(_BLOCK, max(rows * of_keys // (4 * keys), _BLOCK // 10))
        share = min(rows * of_keys / len(self), 1)
        chosen = ((turn // length * share) % 1 < share) & (key % of_keys == key[0] % of_keys)
        return np.flatnonzero(chosen) if chosen.any() else np.arange(rows)

    def known(self) -> tuple[Track, Floats]:
        """The cells that hold a value, and those values."""
        return self._known

    @cached_property
    def _known(self) -> tuple[Track, Floats]:
        track = Track.of(~np.isnan(self.values), self.timeline)
        return track, self.values.take(track.cells)

    def changed(self, cells: Ints, values: Floats | float = np.nan) -> Floats:
        """The matrix with some cells replaced; by default, blanked. With none it is not copied, nor searched again."""
        if not len(cells):
            return self.values
        copy = self.values.copy()
        copy.put(cells, values)
        return copy


def runs(starts: Mask) -> tuple[Ints, Ints]:
    """The first position and the length of each run, given where runs start."""
    bounds = np.concatenate([starts, [True]]).nonzero()[0]
    return bounds[:-1], bounds[1:] - bounds[:-1]


def gaps(missing: Mask, timeline: Timeline) -> tuple[Track, Ints, Ints]:
    """The missing cells, and the first position and the length of each gap among them."""
    track = Track.of(missing, timeline)
    starts = track.starts.copy()
    starts[1:] |= track.cells[1:] != track.cells[:-1] + 1
    return track, *runs(starts)
