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

_QUARTERS = 96  # of an hour, in a day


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
        """Learn each key's mean. A column that is mostly at rest gets its median, which is its resting value."""
        resting = mostly_at_rest(series.values)
        median = quantile(series.values, 0.5)
        return cls(series.timeline.keys, np.where(resting[:, None], median[:, None], key_levels(series)))

    def at(self, series: Series, track: Track) -> Floats:
        """The level of each cell on the track."""
        return self.levels[track.column, level_of_row(series, self.positions)[track.row]]


@dataclass(frozen=True)
class Banks:
    """For each missing cell, its neighbours: the known readings on either side of its gap."""

    track: Track  # the missing cells
    row_before: Ints
    row_after: Ints
    before: Floats  # NaN if the gap begins its stretch
    after: Floats  # NaN if the gap ends its stretch

    @classmethod
    def of(cls, series: Series) -> "Banks":
        """Find the neighbours of every gap."""
        track, first, lengths = gaps(np.isnan(series.values), series.timeline)
        start = np.repeat(track.row[first], lengths)
        stop = start + np.repeat(lengths, lengths)
        starts = np.append(series.timeline.starts, True)
        row_before, row_after = np.maximum(start - 1, 0), np.minimum(stop, len(series) - 1)
        return cls(
            track=track,
            row_before=row_before,
            row_after=row_after,
            before=np.where(starts[start], np.nan, series.values[track.column, row_before]),
            after=np.where(starts[stop], np.nan, series.values[track.column, row_after]),
        )

    def share(self, times: Floats) -> Floats:
        """How far across its gap each cell is, from 0 to 1: in time, or in rows if its neighbours have one time."""
        start = times[self.row_before]
        elapsed = times[self.track.row] - start
        span = times[self.row_after] - start
        if not span.all():
            is_tied = span == 0
            elapsed = np.where(is_tied, self.track.row - self.row_before, elapsed)
            span = np.where(is_tied, np.maximum(self.row_after - self.row_before, 1), span)
        return elapsed / span

    def straight_line(self, times: Floats) -> Floats:
        """Each cell's value on the line between its neighbours. With one neighbour, its value; with none, NaN."""
        return _between(self.before, self.after, self.share(times))

    def spans_switch(self, switch: Floats) -> Mask:
        """The cells whose neighbours differ by more than their column's `switch`."""
        return np.abs(self.after - self.before) > switch[self.track.column]

    def switched(self, fill: Floats, switch: Floats) -> Floats:
        """`fill`, moved to the nearer neighbour's value where a gap spans a switch. A lamp is never half on."""
        is_switch = self.spans_switch(switch)
        if not is_switch.any():
            return fill
        nearer = np.where(np.abs(fill - self.before) < np.abs(fill - self.after), self.before, self.after)
        return np.where(is_switch, nearer, fill)


def _between(before: Floats, after: Floats, share: Floats) -> Floats:
    """before + (after − before) × share. Where one of the two is NaN, the other."""
    line = before + (after - before) * share
    return np.where(np.isnan(line), np.fmax(before, after), line)


@dataclass(frozen=True)
class InterpolateState:
    """What `Interpolate` learns of each column."""

    levels: Levels
    daily: Floats  # [column, quarter of an hour]: the daily cycle, as a difference from the level
    low: Floats  # the sample's range
    high: Floats
    switch: Floats  # see `switch_size`


@dataclass(frozen=True)
class Interpolate(Step[InterpolateState]):
    """Fill a gap along the straight line in time between its neighbours, plus the daily cycle.

    A fill stays within the sample's range, or within its neighbours if they are outside that range.

    Parameters:
        season: the weight of the daily cycle, from 0 to 1.
        reversion: the share by which the fill moves toward the key's mean, for each further row from a known value.
    """

    name = "interpolate"
    reason = "interpolated"
    uses = Uses.KEY | Uses.TIME
    for_tables = False
    fills = True

    season: PerColumn = tunable(1.0, low=0, high=1)
    reversion: PerColumn = tunable(0.0, low=0, high=0.15)

    def fit(self, series: Series) -> InterpolateState:
        centred = series.with_values(series.values - key_levels(series)[:, series.timeline.key_of_row])
        daily = daily_cycle(centred) @ daily_waves((np.arange(_QUARTERS) + 0.5) * DAY / _QUARTERS)
        switch = switch_size(series)
        daily[mostly_at_rest(series.values) | np.isfinite(switch)] = 0
        return InterpolateState(
            levels=Levels.of(series),
            daily=daily,
            low=quantile(series.values, 0, np.nan),
            high=quantile(series.values, 1, np.nan),
            switch=switch,
        )

    def apply(self, series: Series, state: InterpolateState) -> Floats:
        neighbours = Banks.of(series)
        track = neighbours.track
        cycle_before, cycle, cycle_after = self._daily_cycle(series, neighbours, state)
        share = neighbours.share(series.timeline.times)
        line = _between(neighbours.before - cycle_before, neighbours.after - cycle_after, share)
        fill = cycle + _between(line, state.levels.at(series, track), self._weight_of_level(series, neighbours))

        # These bounds keep a concentration, say, from becoming negative.
        low = np.fmin(state.low[track.column], np.fmin(neighbours.before, neighbours.after))
        high = np.fmax(state.high[track.column], np.fmax(neighbours.before, neighbours.after))
        fill = np.minimum(np.maximum(fill, low), high)
        return series.changed(track.cells, neighbours.switched(fill, state.switch))

    def _daily_cycle(self, series: Series, neighbours: Banks, state: InterpolateState) -> Floats:
        """The weighted daily cycle before each cell's gap, at the cell, and after the gap. Zero if there is no time."""
        column = neighbours.track.column
        times = series.timeline.times[[neighbours.row_before, neighbours.track.row, neighbours.row_after]]
        quarter = (times % DAY * (_QUARTERS / DAY)).astype(np.int64)
        weight = 0.0 if series.timeline.interval is None else by_column(self.season, series)[column]
        return weight * state.daily[column, quarter % _QUARTERS]

    def _weight_of_level(self, series: Series, neighbours: Banks) -> Floats:
        """1 − (1 − reversion)^(d − 1), where d is the number of rows to the nearest known value."""
        track = neighbours.track
        since = np.where(np.isnan(neighbours.before), len(series), track.row - neighbours.row_before)
        until = np.where(np.isnan(neighbours.after), len(series), neighbours.row_after - track.row)
        return 1 - (1 - by_column(self.reversion, series)[track.column]) ** (np.minimum(since, until) - 1)


@dataclass(frozen=True)
class FillForward(Step[Levels]):
    """Fill a gap with the last value before it, or else the first after it, or else the key's mean."""

    name = "fill_forward"
    reason = "carried forward"
    uses = Uses.KEY | Uses.TIME
    fills = True

    def fit(self, series: Series) -> Levels:
        return Levels.of(series)

    def apply(self, series: Series, state: Levels) -> Floats:
        neighbours = Banks.of(series)
        fill = np.where(np.isnan(neighbours.before), neighbours.after, neighbours.before)
        return series.changed(
            neighbours.track.cells, np.where(np.isnan(fill), state.at(series, neighbours.track), fill)
        )


@dataclass(frozen=True)
class FillLevel(Step[Levels]):
    """Fill a gap with the key's mean in the sample. This suits columns whose order in time says nothing."""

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
