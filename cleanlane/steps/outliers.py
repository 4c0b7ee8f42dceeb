"""The gross range test and the spike test."""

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
    """What `OutOfRange` learns of each column."""

    low: Floats  # the sample's least and greatest value
    high: Floats
    below: Floats  # the unit of the margin under `low`
    above: Floats  # the unit of the margin over `high`


@dataclass(frozen=True)
class OutOfRange(Step[Bounds]):
    """Blank values that jump far outside the sample's range.

    A sample seldom covers every season, so a value that leaves the range gradually is kept, as a real change.
    A run beyond the margin is blanked if it begins with a jump larger than the margin, or has many such jumps.
    A value over 20 ranges outside is always blanked.

    Parameters:
        margin: how far outside a value may be, in ranges (the sample's maximum less its minimum). A column that is
            mostly at rest gets ten times the margin above, and none below a minimum of zero.
    """

    name = "out_of_range"
    reason = "out of range"
    uses = Uses.KEY | Uses.TIME
    for_tables = False

    margin: PerColumn = tunable(1.0, low=0.5, high=8)

    def fit(self, series: Series) -> Bounds:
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
    """Return whether a run got outside the range by jumps of over `limit`, and not by drift."""
    begins_with_a_jump = abs(track.values[first] - level_before) > limit and track.steps[first] > limit
    jumps_inside = 0
    for position in range(first, stop):
        jumps_inside += track.steps[position] > limit
    return begins_with_a_jump or jumps_inside > 0.2 * (stop - first) + 2  # one step in five, beside a spike's two


@dataclass(frozen=True)
class Jumps:
    """What `Spike` learns: each column's usual jump. It is infinite for a column that is mostly at rest."""

    inside: Floats  # for a reading with neighbours on both sides
    at_end: Floats  # for the first or the last reading of a stretch


@dataclass(frozen=True)
class Spike(Step[Jumps]):
    """Blank a value if |value − five-point median| > k × usual jump + turbulence × disagreement of its neighbours.

    A usual jump is the 99.5th percentile of that distance in the sample. The first and the last reading of a stretch
    have neighbours on one side only, so for them it is the 99.5th percentile of the steps, which is larger.

    Parameters:
        k: the limit, in usual jumps.
        turbulence: the weight, without unit, of the distance between the middle two of the four neighbours.
    """

    name = "spike"
    reason = "spike"
    uses = Uses.KEY | Uses.TIME
    for_tables = False

    k: PerColumn = tunable(2.5, low=1, high=30)
    turbulence: PerColumn = tunable(0.5, low=0, high=3)

    def fit(self, series: Series) -> Jumps:
        resting = mostly_at_rest(series.values)
        inside, at_end = usual_jumps(series, 0.995)
        return Jumps(inside=np.where(resting, np.inf, inside), at_end=np.where(resting, np.inf, at_end))

    def apply(self, series: Series, state: Jumps) -> Floats:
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
