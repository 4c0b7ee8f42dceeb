"""Undoing slips of unit and offsets. Unlike a fill, this recovers the readings that were taken."""

import math
from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.compiled import compiled, inlined, shared
from cleanlane.steps.base import PerColumn, Step, by_column, tunable
from cleanlane.steps.scope import Uses
from cleanlane.steps.series import Series
from cleanlane.steps.spans import (
    best_factor,
    beyond,
    is_among,
    is_on_grid,
    jumps,
    larger,
    may_be_one_fault,
    median_neighbours,
    neighbours,
    next_change_of_scale,
)
from cleanlane.steps.statistics import mostly_at_rest, precision, quantile, switch_size, usual_step
from cleanlane.steps.stuck import resting_values
from cleanlane.steps.track import Track, is_edge, next_jump

LOOKBACK = 32  # readings of history; a run that began earlier is not seen whole

_LONGEST_BLIP = 2  # readings; a span this short is rarely a real change, and is a spike rather than an offset
_SLACK_FOR_USUAL_DIGITS = 3  # times the tolerance, since the digits are evidence of their own
_MOST_RELATIVE_MISS = 0.5  # of the larger neighbour
_MOST_JUMP_LEFT = 0.4  # of each jump, once the slip is undone

_MOST_ROWS_IN_A_JUMP = 3  # a longer gap can hide a slow change
_MOST_MEAN_STEP = 0.2  # of the offset; a rougher run is a real event
_MOST_NEIGHBOUR_ERROR = 0.5  # of the offset; a neighbour further from the readings beyond it is a spike itself


def _usual_steps(series: Series) -> Floats:
    """Each column's 99th percentile of steps. It is infinite for a column mostly at rest, which is thus left alone."""
    return np.where(mostly_at_rest(series.values), np.inf, usual_step(series, 0.99))


@dataclass(frozen=True)
class UnitSlipState:
    """What `UnitSlip` learns of each column."""

    step: Floats  # the usual step
    low: Floats  # the sample's range, without the outermost thousandth at each end
    high: Floats
    decimals: Ints


@dataclass(frozen=True)
class UnitSlip(Step[UnitSlipState]):
    """Divide a reading or a run by a power of ten, if it jumps away from its neighbours and then fits them.

    A usual step is the 99th percentile of the sample's differences from one reading to the next.

    Parameters:
        k: the least jump, in usual steps.
        tolerance: how far the rescaled ends may be from their neighbours, in usual steps. It is tripled if the
            rescaled ends have the column's usual decimals.
    """

    name = "unit_slip"
    reason = "slip of unit"
    uses = Uses.KEY | Uses.TIME
    for_tables = False

    k: PerColumn = tunable(1.5, low=0.5, high=12)
    tolerance: PerColumn = tunable(0.5, low=0.1, high=3)

    def fit(self, series: Series) -> UnitSlipState:
        return UnitSlipState(
            step=_usual_steps(series),
            low=quantile(series.values, 0.001),
            high=quantile(series.values, 0.999),
            decimals=precision(series.values),
        )

    def apply(self, series: Series, state: UnitSlipState) -> Floats:
        least_jump = by_column(self.k, series) * state.step
        tolerance = by_column(self.tolerance, series) * state.step
        return series.edited_by(_undo_slips, least_jump, tolerance, state.low, state.high, state.decimals)

    def lookback(self, state: UnitSlipState) -> int:
        return LOOKBACK


@compiled
def _undo_slips(
    track: Track, least_jump: Floats, tolerance: Floats, low: Floats, high: Floats, decimals: Ints, edited: Floats
) -> bool:
    has_edited = False
    first = 0
    while first < len(track.values):
        column = track.column[first]
        stop = next_change_of_scale(track, first, least_jump[column])
        if may_be_one_fault(track, first, stop):
            factor = best_factor(track, first, stop)
            has_usual_digits = (
                factor > 1
                and is_on_grid(track.values[first] / factor, decimals[column])
                and is_on_grid(track.values[stop - 1] / factor, decimals[column])
            )
            fits = _fits_its_neighbours(track, first, stop, factor, has_usual_digits, tolerance[column])
            if fits and _is_the_wrong_side(track, first, stop, factor, has_usual_digits, low[column], high[column]):
                for position in range(first, stop):
                    edited[track.cells[position]] = track.values[position] / factor
                has_edited = True
        first = stop
    return has_edited


@shared
def _fits_its_neighbours(
    track: Track, first: int, stop: int, factor: float, has_usual_digits: bool, tolerance: float
) -> bool:
    """Return whether a span fits its neighbours once it is divided by `factor`. `tolerance` is in the column's unit."""
    before, after = neighbours(track, first, stop)
    # Beside readings near zero, any spike divided by 1000 would fit, so it must fit in proportion too.
    in_proportion = min(tolerance, _MOST_RELATIVE_MISS * larger(abs(before), abs(after)))
    allowed = tolerance * _SLACK_FOR_USUAL_DIGITS if has_usual_digits else in_proportion
    miss_before, miss_after = jumps(track, first, stop, factor)
    lies_between = stop - first == 1 and miss_before * miss_after < 0
    if larger(abs(miss_before), abs(miss_after)) > allowed and not lies_between:
        return False

    lacks_a_neighbour = math.isnan(before + after)
    median_before, median_after = median_neighbours(track, first, stop)
    sides = (track.values[first], before, median_before), (track.values[stop - 1], after, median_after)
    for end, neighbour, median in sides:
        rescaled = end / factor
        if rescaled == 0 or abs(rescaled - neighbour) > _MOST_JUMP_LEFT * abs(end - neighbour):
            return False
        # A span with one neighbour must fit the readings beyond it too, since that neighbour may be a lone slip.
        if lacks_a_neighbour and abs(rescaled - median) > abs(end - median):
            return False
    return True


@shared
def _is_the_wrong_side(
    track: Track, first: int, stop: int, factor: float, has_usual_digits: bool, low: float, high: float
) -> bool:
    """Return whether a span has slipped itself, rather than its neighbours. The sample's range settles most cases."""
    before, after = neighbours(track, first, stop)
    opening, closing = track.values[first], track.values[stop - 1]
    has_both_neighbours = not math.isnan(before + after)
    is_blip = stop - first <= _LONGEST_BLIP
    if _moves_out(opening, factor, low, high) and _moves_out(closing, factor, low, high) and not is_blip:
        return False

    # A span with one neighbour shows only one jump, so most of it must be out of range, and not only an end.
    outside = 0
    for position in range(first, stop):
        outside += beyond(track.values[position], low, high) > 0
    has_an_end_outside = beyond(opening, low, high) + beyond(closing, low, high) > 0
    if has_an_end_outside and (has_both_neighbours or 2 * outside >= stop - first):
        return True

    is_evident = has_both_neighbours and (is_blip or has_usual_digits)
    is_evident |= has_usual_digits and factor > 10  # two or three more zeros are no coincidence
    has_a_wild_neighbour = max(beyond(before, low, high), beyond(after, low, high)) > high - low
    return is_evident and not has_a_wild_neighbour


@inlined
def _moves_out(value: float, factor: float, low: float, high: float) -> bool:
    """Return whether dividing by `factor` takes a value further out of the range, by more than the range's width."""
    return beyond(value / factor, low, high) > beyond(value, low, high) + (high - low)


@dataclass(frozen=True)
class Steps:
    """What `Offset` learns of each column."""

    usual: Floats  # the usual step; infinite for a column that is left alone
    rests: Floats  # [column, n]: its resting values

    @classmethod
    def of(cls, series: Series) -> "Steps":
        """Learn each column's usual step and resting values."""
        return cls(usual=_usual_steps(series), rests=resting_values(series))


@dataclass(frozen=True)
class Offset(Step[Steps]):
    """Shift a run of 3 to 48 readings back, if it jumps away from its neighbours and later returns by as much.

    The shift is the mean of the two jumps. A run is kept as a real event if it is rough, if it touches a resting
    value, or if its column is switched, as a lamp is.

    Parameters:
        k: the least jump, in usual steps. A usual step is the 99th percentile of the sample's steps.
        tolerance: how much the two jumps may differ, as a share of the shift.
    """

    name = "offset"
    reason = "offset"
    uses = Uses.KEY | Uses.TIME
    for_tables = False

    k: PerColumn = tunable(2, low=1.2, high=30)
    tolerance: PerColumn = tunable(0.3, low=0.05, high=0.8)

    def fit(self, series: Series) -> Steps:
        state = Steps.of(series)
        is_switched = np.isfinite(switch_size(series))
        return Steps(usual=np.where(is_switched, np.inf, state.usual), rests=state.rests)

    def apply(self, series: Series, state: Steps) -> Floats:
        least_jump = by_column(self.k, series) * state.usual
        return series.edited_by(_undo_offsets, least_jump, by_column(self.tolerance, series), state.rests)

    def lookback(self, state: Steps) -> int:
        return LOOKBACK


@compiled
def _undo_offsets(track: Track, least_jump: Floats, tolerance: Floats, rests: Floats, edited: Floats) -> bool:
    """The good readings between two offsets also begin and end with a jump, so a span that follows one is skipped."""
    last_stop = -1
    first = 0
    while first < len(track.values):
        column = track.column[first]
        stop = next_jump(track, first, least_jump[column])
        while not is_edge(track.starts, stop) and track.cells[stop] - track.cells[stop - 1] > _MOST_ROWS_IN_A_JUMP:
            stop = next_jump(track, stop, least_jump[column])
        if first > last_stop and stop - first > _LONGEST_BLIP and may_be_one_fault(track, first, stop):
            away, back = jumps(track, first, stop, 1.0)
            shift = (away + back) / 2
            returns = abs(away - back) < tolerance[column] * abs(shift)
            if returns and _is_no_real_event(track, first, stop, abs(shift), rests[column]):
                for position in range(first, stop):
                    edited[track.cells[position]] = track.values[position] - shift
                last_stop = stop
        first = stop
    return last_stop >= 0


@shared
def _is_no_real_event(track: Track, first: int, stop: int, size: float, rests: Floats) -> bool:
    """Return whether a span that is offset by `size` is smooth, has sound neighbours, and touches no resting value."""
    travelled = 0.0
    for position in range(first + 1, stop):
        travelled += track.steps[position]
    before, after = neighbours(track, first, stop)
    median_before, median_after = median_neighbours(track, first, stop)
    for value in (before, after, track.values[first], track.values[stop - 1]):
        if is_among(value, rests):
            return False
    has_sound_neighbours = max(abs(median_before - before), abs(median_after - after)) < _MOST_NEIGHBOUR_ERROR * size
    return has_sound_neighbours and travelled < _MOST_MEAN_STEP * size * (stop - first)
