"""Steps that blank outliers in readings over time: the gross range test `OutOfRange`, and the spike test `Spike`."""

import math
from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.compiled import compiled, shared
from cleanlane.steps.base import PerColumn, Step, by_column, tunable
from cleanlane.steps.scope import Uses
from cleanlane.steps.series import Series
from cleanlane.steps.spans import beyond, median_neighbours
from cleanlane.steps.statistics import mostly_at_rest, neighbour_band, quantile, usual_jumps
from cleanlane.steps.track import Track, end_of_run_outside

_RANGES_BEYOND_DOUBT = 20  # a value this many ranges outside the sample's is blanked, however it got there
_RANGES_FOR_A_BURST = 10  # a column at rest, such as rain, may far exceed the largest burst of its sample


@dataclass(frozen=True)
class Bounds:
    """The state that `OutOfRange` learns: each column's range in the sample, and the size of the margins around it.

    `below` and `above` say how far the accepted values reach beyond that range when the step's setting `margin` is 1.
    """

    low: Floats  # `low` and `high` are the sample's least and greatest value
    high: Floats
    below: Floats  # how far a margin of 1 reaches under `low`, in the column's unit
    above: Floats  # how far a margin of 1 reaches over `high`, in the column's unit


@dataclass(frozen=True)
class OutOfRange(Step[Bounds]):
    """Blank values that jump outside the sample's range by more than `margin` times the width of that range.

    A sample seldom covers every season, so a value that leaves the range gradually is kept, as a real change. A run
    beyond the margin is blanked if it begins with a jump larger than the margin, or has many such jumps. A value that
    is over 20 widths outside the range is blanked however it got there.

    Parameters
    ----------
    margin
        How far outside the range a value may be, in widths of the range (the sample's maximum less its minimum). A
        column that holds one value most of the time, as rain does, gets ten times the margin and ten times the 20
        widths above its maximum. It gets no margin below a minimum of zero.

    Examples
    --------
    The sample ranges from 10 to 20, so the limits are 0 and 30. A jump to 45 is blanked, but a climb to 45 is kept.

    >>> from cleanlane.steps.series import Timeline
    >>> def series(values):
    ...     timeline = Timeline.of_sorted(None, np.zeros(len(values), dtype=int), ["a"], None)
    ...     return Series(np.array([values], dtype=float), timeline)
    >>> step = OutOfRange(margin=1)
    >>> state = step.fit(series([10, 15, 20]))
    >>> step.apply(series([15, 16, 45, 17]), state).tolist()
    [[15.0, 16.0, nan, 17.0]]
    >>> step.apply(series([15, 22, 29, 37, 45]), state).tolist()
    [[15.0, 22.0, 29.0, 37.0, 45.0]]
    """

    name = "out_of_range"
    reason = "out of range"
    uses = Uses.KEY | Uses.TIME
    for_tables = False

    margin: PerColumn = tunable(1.0, low=0.5, high=8)

    def fit(self, series: Series) -> Bounds:
        """Return each column's range in the sample, and how far outside it a value may lie when `margin` is 1."""
        low, high = quantile(series.values, 0, -np.inf), quantile(series.values, 1, np.inf)
        width = np.where(high > low, high - low, np.inf)
        resting = mostly_at_rest(series.values)
        return Bounds(
            low=low,
            high=high,
            below=np.where(resting & (low == 0), 0.0, width),
            above=np.where(resting, _RANGES_FOR_A_BURST * width, width),
        )

    def apply(self, series: Series, state: Bounds) -> Floats:
        """Return the series' values, with NaN in place of those that jump far outside the sample's range."""
        bounds = state.low, state.high, state.below, state.above
        return series.edited_by(_blank_runs_outside, *bounds, by_column(self.margin, series))


@compiled
def _blank_runs_outside(
    track: Track, low: Floats, high: Floats, below: Floats, above: Floats, margin: Floats, edited: Floats
) -> bool:
    has_edited = False
    first = 0
    while first < len(track.values):
        column = track.column[first]
        lowest = low[column] - margin[column] * below[column]
        stop = end_of_run_outside(track, first, lowest, high[column] + margin[column] * above[column])
        if stop > first:
            unit = below[column] if track.values[first] < lowest else above[column]
            limit = margin[column] * unit
            level_before, _ = median_neighbours(track, first, stop)
            has_jumped = _has_jumped(track, first, stop, level_before, limit)
            for position in range(first, stop):
                value = track.values[position]
                # A spike may start a run that then drifts on, so a reading that is near the earlier level is kept.
                is_near = abs(value - level_before) <= limit
                if (has_jumped and not is_near) or beyond(
                    value, low[column], high[column]
                ) > _RANGES_BEYOND_DOUBT * unit:
                    edited[track.cells[position]] = math.nan
                    has_edited = True
        first = max(stop, first + 1)
    return has_edited


@shared
def _has_jumped(track: Track, first: int, stop: int, level_before: float, limit: float) -> bool:
    """Return whether a run of readings got outside the sample's range by jumps of over `limit`, and not by drift.

    The run is the positions from `first` up to `stop`. It has jumped if its first reading is over `limit` away from
    both the previous reading and `level_before`, or if many of its readings are that far from the one before them.
    """
    begins_with_a_jump = abs(track.values[first] - level_before) > limit and track.steps[first] > limit
    jumps_inside = 0
    for position in range(first, stop):
        jumps_inside += track.steps[position] > limit
    return begins_with_a_jump or jumps_inside > 0.2 * (stop - first) + 2  # one in five, plus the two of a spike


@dataclass(frozen=True)
class Jumps:
    """The state that `Spike` learns: how far a good reading of each column may stand out from its neighbours.

    These *usual jumps* are in the column's unit. They are infinite for a column that holds one value most of the time,
    as rain does, so its bursts are never taken for spikes.
    """

    inside: Floats  # for a reading with neighbours on both sides
    at_end: Floats  # for the first or the last reading of a stretch


@dataclass(frozen=True)
class Spike(Step[Jumps]):
    """Blank a value that is over `k` usual jumps from its five-point median, allowing more where its neighbours differ.

    The five-point median is the median of the value and of the two readings on each side. A value is blanked if

        |value − five-point median| > k × usual jump + turbulence × disagreement of the neighbours

    A usual jump is the 99.5th percentile of that distance from the median in the sample. The first and the last reading
    of a stretch, which is a sensor's unbroken run of rows, have neighbours on one side only. Their usual jump is the
    99.5th percentile of the changes from one reading to the next, which is larger. A column that holds one value most
    of the time, as rain does, is left alone.

    Parameters
    ----------
    k
        The limit, in usual jumps.
    turbulence
        The weight, without unit, of the neighbours' disagreement, which is the distance between the middle two of the
        four neighbours.

    Examples
    --------
    A lone high value is blanked, but a lasting change of level is kept.

    >>> from cleanlane.steps.series import Timeline
    >>> def series(values):
    ...     timeline = Timeline.of_sorted(None, np.zeros(len(values), dtype=int), ["a"], None)
    ...     return Series(np.array([values], dtype=float), timeline)
    >>> state = Spike().fit(series(20 + np.sin(np.arange(200) / 10)))
    >>> Spike().apply(series([20.0, 20.1, 25.0, 20.3, 20.4]), state).tolist()
    [[20.0, 20.1, nan, 20.3, 20.4]]
    >>> Spike().apply(series([20.0, 20.1, 20.2, 25.0, 25.1, 25.2]), state).tolist()
    [[20.0, 20.1, 20.2, 25.0, 25.1, 25.2]]
    """

    name = "spike"
    reason = "spike"
    uses = Uses.KEY | Uses.TIME
    for_tables = False

    k: PerColumn = tunable(2.5, low=1, high=30)
    turbulence: PerColumn = tunable(0.5, low=0, high=3)

    def fit(self, series: Series) -> Jumps:
        """Return each column's usual jump, which is how far the sample's readings stand out from their neighbours."""
        resting = mostly_at_rest(series.values)
        inside, at_end = usual_jumps(series, 0.995)
        return Jumps(inside=np.where(resting, np.inf, inside), at_end=np.where(resting, np.inf, at_end))

    def apply(self, series: Series, state: Jumps) -> Floats:
        """Return the series' values, with NaN in place of those that stand out too far from their neighbours."""
        k = by_column(self.k, series)
        return series.edited_by(_blank_spikes, k * state.inside, k * state.at_end, by_column(self.turbulence, series))


@compiled
def _blank_spikes(track: Track, inside: Floats, at_end: Floats, turbulence: Floats, edited: Floats) -> bool:
    has_edited = False
    for position in range(len(track.values)):
        column = track.column[position]
        low, high, is_at_an_end = neighbour_band(track, position)
        limit = (at_end[column] if is_at_an_end else inside[column]) + turbulence[column] * (high - low)
        if beyond(track.values[position], low, high) > limit:
            edited[track.cells[position]] = math.nan
            has_edited = True
    return has_edited
