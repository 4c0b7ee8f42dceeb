"""Rules that fill gaps from a column's own readings."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cleanlane.arrays import Floats, Ints, true_cells
from cleanlane.compiled import compiled, inlined
from cleanlane.steps.base import PerColumn, Step, by_column, tunable
from cleanlane.steps.gaps import Gaps, between, gaps_of, switched
from cleanlane.steps.scope import Uses
from cleanlane.steps.series import DAY, Series, daily_waves
from cleanlane.steps.spans import larger, smaller
from cleanlane.steps.statistics import daily_cycle, key_levels, level_of_row, mostly_at_rest, quantile, switch_size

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

    def at(self, series: Series, column: Ints, row: Ints) -> Floats:
        """The level of each of these cells."""
        return self.levels[column, level_of_row(series, self.positions)[row]]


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
        gaps = gaps_of(series)
        if not len(gaps.cells):
            return series.values
        season = by_column(0.0 if series.timeline.interval is None else self.season, series)
        fills = state.levels.at(series, gaps.column, gaps.row)
        limits = state.low, state.high, state.switch
        _interpolate(
            gaps, series.timeline.times, state.daily, season, by_column(self.reversion, series), *limits, fills
        )
        return series.changed(gaps.cells, fills)


@compiled
def _interpolate(
    gaps: Gaps,
    times: Floats,
    daily: Floats,
    season: Floats,
    reversion: Floats,
    low: Floats,
    high: Floats,
    switch: Floats,
    fills: Floats,
) -> None:
    """Overwrite each entry of `fills`, which is the level of the cell's key, with the cell's fill."""
    for cell in range(len(fills)):
        column, row = gaps.column[cell], gaps.row[cell]
        before, after = gaps.before[cell], gaps.after[cell]
        start = before - season[column] * daily[column, _quarter(times[gaps.row_before[cell]])]
        end = after - season[column] * daily[column, _quarter(times[gaps.row_after[cell]])]
        line = between(start, end, gaps.share[cell])

        since = len(times) if math.isnan(before) else row - gaps.row_before[cell]
        until = len(times) if math.isnan(after) else gaps.row_after[cell] - row
        weight_of_level = 1 - (1 - reversion[column]) ** (min(since, until) - 1)
        fill = season[column] * daily[column, _quarter(times[row])] + between(line, fills[cell], weight_of_level)

        # These bounds keep a concentration, say, from becoming negative.
        lowest, highest = smaller(low[column], smaller(before, after)), larger(high[column], larger(before, after))
        fills[cell] = switched(min(max(fill, lowest), highest), before, after, switch[column])


@inlined
def _quarter(time: float) -> int:
    """Return the quarter of an hour of the day that a time falls in."""
    return int(time % DAY * (_QUARTERS / DAY)) % _QUARTERS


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
        gaps = gaps_of(series)
        fill = np.where(np.isnan(gaps.before), gaps.after, gaps.before)
        return series.changed(gaps.cells, np.where(np.isnan(fill), state.at(series, gaps.column, gaps.row), fill))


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
        column, row = true_cells(np.isnan(series.values))
        return series.changed(column * len(series) + row, state.at(series, column, row))
