"""Rules that fill gaps from a column's own readings."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.steps.base import PerColumn, Step, by_column, tunable
from cleanlane.steps.scope import Uses
from cleanlane.steps.series import Series, Track, gaps
from cleanlane.steps.statistics import (
    DAY,
    daily_cycle,
    daily_waves,
    key_levels,
    level_of_row,
    mostly_at_rest,
    quantile,
    switch_size,
)

_QUARTERS = 96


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

    def share(self, times: Floats) -> Floats:
        """How far across its gap each cell is, in time."""
        elapsed = times[self.track.row] - times[self.row_before]
        span = times[self.row_after] - times[self.row_before]
        return np.divide(elapsed, span, out=np.full(len(span), 0.5), where=span > 0)

    def straight_line(self, times: Floats) -> Floats:
        """Each cell on the line between its banks; level with the one bank, if it has only one."""
        return _between(self.before, self.after, self.share(times))

    def spans_switch(self, switch: Floats) -> Mask:
        """The cells whose banks differ by more than their column's `switch`."""
        return np.abs(self.after - self.before) > switch[self.track.column]

    def switched(self, fill: Floats, switch: Floats) -> Floats:
        """The fill, or the bank nearer to it across a switch: no lamp is half on."""
        if not (is_switch := self.spans_switch(switch)).any():
            return fill
        nearer = np.where(np.abs(fill - self.before) < np.abs(fill - self.after), self.before, self.after)
        return np.where(is_switch, nearer, fill)


def _between(before: Floats, after: Floats, share: Floats) -> Floats:
    line = before + (after - before) * share
    return np.where(np.isnan(line), np.fmax(before, after), line)


@dataclass(frozen=True)
class Course:
    """What each column usually does."""

    levels: Levels
    daily: Floats  # how far it is from its level at each quarter of an hour
    low: Floats
    high: Floats
    switch: Floats


@dataclass(frozen=True)
class Interpolate(Step[Course]):
    """Fill a gap along the straight line in time between its ends, bent by `season` times the daily cycle.

    `reversion` is how far the fill turns toward the key's usual level for each row away from a known value.
    """

    name = "interpolate"
    reason = "interpolated"
    uses = Uses.KEY | Uses.TIME
    for_tables = False
    fills = True

    season: PerColumn = tunable(1.0, low=0, high=1)
    reversion: PerColumn = tunable(0.0, low=0, high=0.15)

    def fit(self, series: Series) -> Course:
        centred = series.with_values(series.values - key_levels(series)[:, series.timeline.key_of_row])
        daily = daily_cycle(centred) @ daily_waves((np.arange(_QUARTERS) + 0.5) * DAY / _QUARTERS)
        daily[mostly_at_rest(series.values) | np.isfinite(switch := switch_size(series))] = 0
        low, high = (quantile(series.values, end, np.nan) for end in (0, 1))
        return Course(Levels.of(series), daily, low, high, switch)

    def apply(self, series: Series, state: Course) -> Floats:
        banks, times = Banks.of(series), series.timeline.times
        track, column, share = banks.track, banks.track.column, banks.share(times)
        quarter = (times[[banks.row_before, track.row, banks.row_after]] % DAY * (_QUARTERS / DAY)).astype(np.int64)
        season = by_column(self.season, series)[column] * (series.timeline.interval is not None)
        at_start, now, at_end = season * state.daily[column, quarter % _QUARTERS]
        line = _between(banks.before - at_start, banks.after - at_end, share)
        level = state.levels.at(series, track)
        since = np.where(np.isnan(banks.before), len(series), track.row - banks.row_before)
        until = np.where(np.isnan(banks.after), len(series), banks.row_after - track.row)
        kept = (1 - by_column(self.reversion, series)[column]) ** (np.minimum(since, until) - 1)
        fill = now + _between(line, level, 1 - kept)
        # Never beyond both the sample's range and the gap's own ends: no negative concentrations.
        low = np.fmin(state.low[column], np.fmin(banks.before, banks.after))
        high = np.fmax(state.high[column], np.fmax(banks.before, banks.after))
        return series.changed(track.cells, banks.switched(np.minimum(np.maximum(fill, low), high), state.switch))


@dataclass(frozen=True)
class FillForward(Step[Levels]):
    """Fill a gap with the last value before it, or else the first after it."""

    name = "fill_forward"
    reason = "carried forward"
    uses = Uses.KEY | Uses.TIME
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
    uses = Uses.KEY
    for_tables = False
    fills = True

    def fit(self, series: Series) -> Levels:
        return Levels.of(series)

    def apply(self, series: Series, state: Levels) -> Floats:
        track = Track.of(np.isnan(series.values), series.timeline)
        return series.changed(track.cells, state.at(series, track))
