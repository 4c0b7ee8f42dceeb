"""The gross range test and the spike test."""

from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats, Mask
from cleanlane.steps.base import PerColumn, Step, by_column, tunable
from cleanlane.steps.scope import Uses
from cleanlane.steps.series import Series
from cleanlane.steps.spans import Spans, steps_of
from cleanlane.steps.statistics import distance_outside, mostly_at_rest, neighbour_band, quantile, usual_jumps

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
        margin = by_column(self.margin, series)
        low, high = state.low - margin * state.below, state.high + margin * state.above
        if not ((series.values < low[:, None]) | (series.values > high[:, None])).any():
            return series.values
        track, values = series.known()
        spans = Spans.of_runs(track, (values < low[track.column]) | (values > high[track.column]))
        first_value = values[spans.first]
        unit = np.where(first_value < low[spans.column], state.below[spans.column], state.above[spans.column])
        limit = margin[spans.column] * unit

        # From here, one entry for each reading in a span.
        outside = values[spans.positions]
        column = track.column[spans.positions]
        distance = distance_outside(outside, state.low[column], state.high[column])
        is_far = distance > _RANGES_BEYOND_DOUBT * unit.repeat(spans.lengths)
        return series.changed(track.cells[spans.positions[is_far | _has_jumped(spans, values, limit)]])


def _has_jumped(spans: Spans, values: Floats, limit: Floats) -> Mask:
    """For each reading in the spans, whether it got there by jumps of over its span's `limit`, and not by drift."""
    level_before, _ = spans.median_neighbours(values)
    jump_in, _ = spans.jumps(values)
    begins_with_a_jump = np.minimum(np.abs(values[spans.first] - level_before), np.abs(jump_in)) > limit
    limit = limit.repeat(spans.lengths)
    jumps_inside = spans.each(np.add, steps_of(spans.track, values)[spans.positions] > limit)
    is_erratic = jumps_inside > 0.2 * spans.lengths + 2  # one step in five, beside the two that a spike makes
    # A spike may start a run that then drifts on, so a reading that is near the earlier level is kept.
    is_near = np.abs(values[spans.positions] - level_before.repeat(spans.lengths)) <= limit
    return (begins_with_a_jump | is_erratic).repeat(spans.lengths) & ~is_near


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
        track, values = series.known()
        low, high, at_end = neighbour_band(track, values)
        k = by_column(self.k, series)
        distance = distance_outside(values, low, high)
        candidates = np.flatnonzero(distance > (k * state.inside)[track.column])
        column = track.column[candidates]
        limit = k[column] * np.where(at_end[candidates], state.at_end[column], state.inside[column])
        limit += by_column(self.turbulence, series)[column] * (high[candidates] - low[candidates])
        return series.changed(track.cells[candidates[distance[candidates] > limit]])
