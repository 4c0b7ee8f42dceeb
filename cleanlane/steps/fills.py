"""Steps that fill the gaps in a column from that column's own readings, without a model."""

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

_QUARTERS = 96  # the number of quarters of an hour in a day


@dataclass(frozen=True)
class Levels:
    """The usual value of each column for each sensor in the sample, which is the fill of last resort for a gap.

    `levels` is a matrix [column, sensor], with the sensors in the order of `keys`. It has one more entry at the end,
    which serves sensors that were not in the sample.
    """

    keys: list[str]
    levels: Floats

    @cached_property
    def positions(self) -> dict[str, int]:
        """A dictionary from each sensor's key to the index of that sensor in `levels`."""
        return {key: position for position, key in enumerate(self.keys)}

    @classmethod
    def of(cls, series: Series) -> "Levels":
        """Return the usual values of a sample, which are each sensor's mean in each column.

        A column that holds one value most of the time, as rain does, gets its median, which is that value.
        """
        resting = mostly_at_rest(series.values)
        median = quantile(series.values, 0.5)
        return cls(series.timeline.keys, np.where(resting[:, None], median[:, None], key_levels(series)))

    def at(self, series: Series, column: Ints, row: Ints) -> Floats:
        """Return the usual value of the cell's sensor and column, for each cell that `column` and `row` give."""
        return self.levels[column, level_of_row(series, self.positions)[row]]


@dataclass(frozen=True)
class InterpolateState:
    """The state that `Interpolate` learns: each column's usual values, daily cycle, range and size of a switch.

    The size of a switch is the least change that counts as going from one state to another, as when a lamp is turned
    on. It is infinite for a column that does not move in that way.
    """

    levels: Levels
    daily: Floats  # [column, quarter of an hour]: the daily cycle, as a difference from the level
    low: Floats  # `low` and `high` are the sample's least and greatest value
    high: Floats
    switch: Floats  # the least change that counts as a switch, as of a lamp; infinite if the column never switches


@dataclass(frozen=True)
class Interpolate(Step[InterpolateState]):
    """Fill a gap along the straight line in time between the readings on either side, plus the column's daily cycle.

    A fill stays within the sample's range, or within its neighbours if they are outside that range. A gap with only one
    neighbour starts from that reading, and a gap with none gets the sensor's usual value. In a column that switches
    between states, as a lamp does, a gap across a switch gets the values of its neighbours.

    Parameters
    ----------
    season
        The weight of the daily cycle, from 0 to 1. It has no effect if the stream has no time.
    reversion
        The share, from 0 to 1, by which the fill moves toward the sensor's mean with each further row from a known
        value.

    Examples
    --------
    >>> from cleanlane.steps.series import Timeline
    >>> def series(values):
    ...     timeline = Timeline.of_sorted(None, np.zeros(len(values), dtype=int), ["a"], None)
    ...     return Series(np.array([values], dtype=float), timeline)
    >>> state = Interpolate().fit(series([10, 20, 30]))
    >>> Interpolate().apply(series([10, np.nan, np.nan, 16, np.nan]), state).round(1).tolist()
    [[10.0, 12.0, 14.0, 16.0, 16.0]]
    """

    name = "interpolate"
    reason = "interpolated"
    uses = Uses.KEY | Uses.TIME
    for_tables = False
    fills = True

    season: PerColumn = tunable(1.0, low=0, high=1)
    reversion: PerColumn = tunable(0.0, low=0, high=0.15)

    def fit(self, series: Series) -> InterpolateState:
        """Learn each column's usual values, daily cycle and range from a sample, and return them as the step's state.

        A column gets no daily cycle if it holds one value most of the time, or if it switches as a lamp does.
        """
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
        """Return the series' values with every gap filled along a straight line in time, plus the daily cycle."""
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
    """Compute the interpolated value of each missing cell in `gaps`, and write it into `fills`.

    On entry, `fills` must hold the usual value of each cell's sensor, toward which a fill reverts in a long gap.
    """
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
    """Return which quarter of an hour of the day, from 0 to 95, holds a time that is given in seconds since 1970."""
    return int(time % DAY * (_QUARTERS / DAY)) % _QUARTERS


@dataclass(frozen=True)
class FillForward(Step[Levels]):
    """Fill a gap with the last value before it, or else with the first value after it, or else with the sensor's mean.

    The mean is learned from the sample. A column that holds one value most of the time gets that value in its place.
    The step has no settings.

    Examples
    --------
    >>> from cleanlane.steps.series import Timeline
    >>> def series(values):
    ...     timeline = Timeline.of_sorted(None, np.zeros(len(values), dtype=int), ["a"], None)
    ...     return Series(np.array([values], dtype=float), timeline)
    >>> state = FillForward().fit(series([10, 20, 30]))
    >>> FillForward().apply(series([np.nan, 12, np.nan, np.nan, 15]), state).tolist()
    [[12.0, 12.0, 12.0, 12.0, 15.0]]
    """

    name = "fill_forward"
    reason = "carried forward"
    uses = Uses.KEY | Uses.TIME
    fills = True

    def fit(self, series: Series) -> Levels:
        """Return each sensor's usual value in each column of the sample, for gaps with no reading on either side."""
        return Levels.of(series)

    def apply(self, series: Series, state: Levels) -> Floats:
        """Return the series' values with each gap filled by the reading before it, or else the one after it.

        A gap with neither gets the sensor's usual value.
        """
        gaps = gaps_of(series)
        fill = np.where(np.isnan(gaps.before), gaps.after, gaps.before)
        return series.changed(gaps.cells, np.where(np.isnan(fill), state.at(series, gaps.column, gaps.row), fill))


@dataclass(frozen=True)
class FillLevel(Step[Levels]):
    """Fill a gap with the sensor's mean in the sample, which suits columns whose order in time says nothing.

    A sensor that was not in the sample gets the mean of all sensors. A column that holds one value most of the time
    gets that value. The step has no settings.

    Examples
    --------
    >>> from cleanlane.steps.series import Timeline
    >>> def series(values):
    ...     timeline = Timeline.of_sorted(None, np.zeros(len(values), dtype=int), ["a"], None)
    ...     return Series(np.array([values], dtype=float), timeline)
    >>> state = FillLevel().fit(series([10, 20, 30]))
    >>> FillLevel().apply(series([11, np.nan, 12]), state).round(1).tolist()
    [[11.0, 20.0, 12.0]]
    """

    name = "fill_level"
    reason = "set to the usual level"
    uses = Uses.KEY
    for_tables = False
    fills = True

    def fit(self, series: Series) -> Levels:
        """Return each sensor's usual value in each column of the sample, which is normally its mean."""
        return Levels.of(series)

    def apply(self, series: Series, state: Levels) -> Floats:
        """Return the series' values with each missing cell set to its sensor's usual value in that column."""
        column, row = true_cells(np.isnan(series.values))
        return series.changed(column * len(series) + row, state.at(series, column, row))
