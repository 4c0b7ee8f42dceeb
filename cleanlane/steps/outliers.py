"""Rules that blank values which the column could not have taken."""

from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.steps.base import PerColumn, Step, by_column, tunable
from cleanlane.steps.scope import Uses
from cleanlane.steps.series import Series
from cleanlane.steps.spans import Spans, steps_of
from cleanlane.steps.statistics import distance_outside, mostly_at_rest, neighbour_band, quantile, usual_jumps

_SPANS_BEYOND_DOUBT = 20


@dataclass(frozen=True)
class Bounds:
    low: Floats
    high: Floats
    below: Floats  # the unit of the margin under `low`
    above: Floats


@dataclass(frozen=True)
class OutOfRange(Step[Bounds]):
    """Blank values more than `margin` spans outside the sample's range.

    A sample seldom covers every season, so a column that drifts out of the range is believed. Only one that
    jumps out of it or about outside it, or is found very far outside it, is not.
    """

    name = "out_of_range"
    reason = "out of range"
    uses = Uses.KEY | Uses.TIME
    for_tables = False

    margin: PerColumn = tunable(1.0, low=0.5, high=8)

    def fit(self, series: Series) -> Bounds:
        low, high = quantile(series.values, 0, -np.inf), quantile(series.values, 1, np.inf)
        span = np.where(high > low, high - low, np.inf)
        resting = mostly_at_rest(series.values)
        rests_on_zero = resting & (low == 0)
        return Bounds(low, high, np.where(rests_on_zero, 0.0, span), np.where(resting, 10 * span, span))

    def apply(self, series: Series, state: Bounds) -> Floats:
        margin = by_column(self.margin, series)
        low, high = state.low - margin * state.below, state.high + margin * state.above
        if not ((series.values < low[:, None]) | (series.values > high[:, None])).any():
            return series.values
        track, values = series.known()
        spans = Spans.of_runs(track, (values < low[track.column]) | (values > high[track.column]))
        column, entry, bank = spans.column, values[spans.first], spans.firm_banks(values)[0]
        unit = np.where(entry < low[column], state.below[column], state.above[column])
        limit, inside = (margin[column] * unit).repeat(spans.lengths), spans.positions
        tosses = spans.each(np.add, steps_of(track, values)[inside] > limit)
        jump = np.minimum(np.abs(entry - bank), np.abs(spans.jumps(values)[0]))
        jumped = (jump > margin[column] * unit) | (tosses > 0.2 * spans.lengths + 2)
        beyond = distance_outside(values[inside], *(end[track.column[inside]] for end in (state.low, state.high)))
        is_far = beyond > _SPANS_BEYOND_DOUBT * unit.repeat(spans.lengths)
        # A spike may be what starts a run that then drifts on, so only what stays far from the bank is blanked.
        is_near = np.abs(values[inside] - bank.repeat(spans.lengths)) <= limit
        return series.changed(track.cells[inside[is_far | ~is_near & jumped.repeat(spans.lengths)]])


@dataclass(frozen=True)
class Jumps:
    inside: Floats
    at_end: Floats


@dataclass(frozen=True)
class Spike(Step[Jumps]):
    """Blank values that are over `k` usual jumps from the five-point median.

    `turbulence` widens the limit where the neighbours disagree among themselves. The newest reading has no
    later neighbours, so it is held to the larger limit of a usual step.
    """

    name = "spike"
    reason = "spike"
    uses = Uses.KEY | Uses.TIME
    for_tables = False

    k: PerColumn = tunable(2.5, low=1, high=30)
    turbulence: PerColumn = tunable(0.5, low=0, high=3)

    def fit(self, series: Series) -> Jumps:
        resting = mostly_at_rest(series.values)
        return Jumps(*(np.where(resting, np.inf, jump) for jump in usual_jumps(series, 0.995)))

    def apply(self, series: Series, state: Jumps) -> Floats:
        track, values = series.known()
        low, high, at_end = neighbour_band(track, values)
        k = by_column(self.k, series)
        distance = distance_outside(values, low, high)
        odd = np.flatnonzero(distance > (k * state.inside)[track.column])
        column = track.column[odd]
        limit = k[column] * np.where(at_end[odd], state.at_end[column], state.inside[column])
        limit += by_column(self.turbulence, series)[column] * (high[odd] - low[odd])
        return series.changed(track.cells[odd[distance[odd] > limit]])
