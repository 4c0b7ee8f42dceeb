"""Rules that fill gaps from a column's own readings."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.steps.base import PerColumn, Step, by_column, tunable
from cleanlane.steps.series import Series, Track, gaps
from cleanlane.steps.statistics import key_levels, level_of_row, mostly_at_rest, quantile


@dataclass(frozen=True)
class Levels:
    """Each key's usual value in each column; the last entry serves keys that were not in the sample."""

    keys: list[str]
    levels: Floats

    @cached_property
    def positions(self) -> dict[str, int]:
        """Each key's entry."""
        return {key: position for position, key in enumerate(self.keys)}

    @classmethod
    def of(cls, series: Series) -> "Levels":
        """Learn the levels."""
        resting, median = mostly_at_rest(series.values), quantile(series.values, 0.5)
        return cls(series.timeline.keys, np.where(resting[:, None], median[:, None], key_levels(series)))

    def at(self, series: Series, track: Track) -> Floats:
        """The level of each cell on the track."""
        return self.levels[track.column, level_of_row(series, self.positions)[track.row]]


@dataclass(frozen=True)
class Banks:
    """For each missing cell, the rows on either side of its gap and their values; NaN where there is none."""

    track: Track
    row_before: Ints
    row_after: Ints
    before: Floats
    after: Floats

    @classmethod
    def of(cls, series: Series) -> "Banks":
        """Find the banks of every gap."""
        track, first, lengths = gaps(np.isnan(series.values), series.timeline)
        start = np.repeat(track.row[first], lengths)
        end = start + np.repeat(lengths, lengths)
        starts = np.append(series.timeline.starts, True)
        row_before, row_after = np.maximum(start - 1, 0), np.minimum(end, len(series) - 1)
        before = np.where(starts[start], np.nan, series.values[track.column, row_before])
        after = np.where(starts[end], np.nan, series.values[track.column, row_after])
        return cls(track, row_before, row_after, before, after)

    def straight_line(self, times: Floats) -> Floats:
        """Each cell on the line between its banks; level with the one bank, if it has only one."""
        elapsed = times[self.track.row] - times[self.row_before]
        span = times[self.row_after] - times[self.row_before]
        share = np.divide(elapsed, span, out=np.full(len(span), 0.5), where=span > 0)
        line = self.before + (self.after - self.before) * share
        return np.where(np.isnan(line), np.fmax(self.before, self.after), line)


@dataclass(frozen=True)
class Interpolate(Step[Levels]):
    """Fill a gap along the straight line in time between its ends.

    `reversion` is how far the fill turns toward the key's usual level for each row away from a known value.
    """

    name = "interpolate"
    reason = "interpolated"
    fills = True

    reversion: PerColumn = tunable(0.0, low=0, high=0.15)

    def fit(self, series: Series) -> Levels:
        return Levels.of(series)

    def apply(self, series: Series, state: Levels) -> Floats:
        banks = Banks.of(series)
        track, line = banks.track, banks.straight_line(series.timeline.times)
        level = state.at(series, track)
        since = np.where(np.isnan(banks.before), len(series), track.row - banks.row_before)
        until = np.where(np.isnan(banks.after), len(series), banks.row_after - track.row)
        kept = (1 - by_column(self.reversion, series)[track.column]) ** (np.minimum(since, until) - 1)
        fill = np.where(np.isnan(level), line, line + (1 - kept) * (level - line))
        return series.changed(track.cells, np.where(np.isnan(line), level, fill))


@dataclass(frozen=True)
class FillForward(Step[Levels]):
    """Fill a gap with the last value before it, or else the first after it."""

    name = "fill_forward"
    reason = "carried forward"
    fills = True

    def fit(self, series: Series) -> Levels:
        return Levels.of(series)

    def apply(self, series: Series, state: Levels) -> Floats:
        banks = Banks.of(series)
        fill = np.where(np.isnan(banks.before), banks.after, banks.before)
        return series.changed(banks.track.cells, np.where(np.isnan(fill), state.at(series, banks.track), fill))


@dataclass(frozen=True)
class FillLevel(Step[Levels]):
    """Fill a gap with the key's usual level, for columns whose order in time says nothing."""

    name = "fill_level"
    reason = "set to the usual level"
    fills = True

    def fit(self, series: Series) -> Levels:
        return Levels.of(series)

    def apply(self, series: Series, state: Levels) -> Floats:
        track = Track.of(np.isnan(series.values), series.timeline)
        return series.changed(track.cells, state.at(series, track))
