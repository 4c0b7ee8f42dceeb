"""Steps that undo slips of unit, where readings are off by a power of ten, and offsets, where they are shifted.

In contrast to a fill, which estimates a value, these steps recover the readings that were taken.
"""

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
_SLACK_FOR_USUAL_DIGITS = 3  # multiplies the tolerance, since having the usual decimals is evidence of its own
_MOST_RELATIVE_MISS = 0.5  # a rescaled end may miss its neighbour by this share of the larger neighbour
_MOST_JUMP_LEFT = 0.4  # at most this share of each jump may be left once the slip is undone

_MOST_ROWS_IN_A_JUMP = 3  # a longer gap can hide a slow change
_MOST_MEAN_STEP = 0.2  # as a share of the offset; a run with a larger mean step is a real event
_MOST_NEIGHBOUR_ERROR = 0.5  # as a share of the offset; a neighbour further from the readings beyond it is a spike


def _usual_steps(series: Series) -> Floats:
    """Return the 99th percentile of each column's absolute change from one reading to the next.

    The result is infinite for a column that holds one value most of the time, so that such a column is left alone.
    """
    return np.where(mostly_at_rest(series.values), np.inf, usual_step(series, 0.99))


@dataclass(frozen=True)
class UnitSlipState:
    """The state that `UnitSlip` learns: each column's usual change between readings, its range and its decimals."""

    step: Floats  # the 99th percentile of the changes between readings; infinite for a column that is left alone
    low: Floats  # the sample's range, without the outermost thousandth at each end
    high: Floats
    decimals: Ints


@dataclass(frozen=True)
class UnitSlip(Step[UnitSlipState]):
    """Rescale a reading or a run by a power of ten, if it jumps away from its neighbours and fits them once rescaled.

    This undoes a slip of unit, such as pascals sent in place of hectopascals. The factor lies between 0.001 and 1000,
    and the run may cover up to 48 rows. A *usual step* is the 99th percentile of the sample's differences from one
    reading to the next. A column that holds one value most of the time, as rain does, is left alone.

    Parameters
    ----------
    k
        The least jump, in usual steps.
    tolerance
        How far the rescaled ends of the run may be from their neighbours, in usual steps. It is tripled if the run
        was too large, and its rescaled ends have the column's usual decimals.

    Examples
    --------
    >>> from cleanlane.steps.series import Timeline
    >>> def series(values):
    ...     timeline = Timeline.of_sorted(None, np.zeros(len(values), dtype=int), ["a"], None)
    ...     return Series(np.array([values], dtype=float), timeline)
    >>> state = UnitSlip().fit(series((20 + np.sin(np.arange(200) / 10)).round(1)))
    >>> UnitSlip().apply(series([20.0, 20.1, 202.0, 203.0, 20.4, 20.5]), state).round(1).tolist()
    [[20.0, 20.1, 20.2, 20.3, 20.4, 20.5]]
    """

    name = "unit_slip"
    reason = "slip of unit"
    uses = Uses.KEY | Uses.TIME
    for_tables = False

    k: PerColumn = tunable(1.5, low=0.5, high=12)
    tolerance: PerColumn = tunable(0.5, low=0.1, high=3)

    def fit(self, series: Series) -> UnitSlipState:
        """Return each column's usual change between readings, its range and its number of decimals in the sample."""
        return UnitSlipState(
            step=_usual_steps(series),
            low=quantile(series.values, 0.001),
            high=quantile(series.values, 0.999),
            decimals=precision(series.values),
        )

    def apply(self, series: Series, state: UnitSlipState) -> Floats:
        """Return the series' values, with the readings that were off by a power of ten rescaled."""
        least_jump = by_column(self.k, series) * state.step
        tolerance = by_column(self.tolerance, series) * state.step
        return series.edited_by(_undo_slips, least_jump, tolerance, state.low, state.high, state.decimals)

    def lookback(self, state: UnitSlipState) -> int:
        """Return 32, the number of earlier readings in which the step looks for the start of a slip of unit."""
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
    """Return whether a run of readings fits the readings on either side of it once it is divided by `factor`.

    The run is the positions from `first` up to `stop`. `tolerance` is how far its ends may then miss their neighbours,
    in the column's unit. It is tripled if the rescaled ends have the column's usual decimals, which `has_usual_digits`
    says.
    """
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
    """Return whether a run of readings is itself in the wrong unit, and not the readings on either side of it.

    A jump by a power of ten does not show which side of it is wrong. In most cases, the wrong side is the one that lies
    outside the sample's range, from `low` to `high`. The run is the positions from `first` up to `stop`.
    """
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
    """Return whether dividing `value` by `factor` takes it much further outside the range from `low` to `high`.

    Its distance from the range must grow by more than the range's width.
    """
    return beyond(value / factor, low, high) > beyond(value, low, high) + (high - low)


@dataclass(frozen=True)
class Steps:
    """The state that `Offset` learns: each column's usual change between readings, and the values that it rests on."""

    usual: Floats  # the 99th percentile of the changes between readings; infinite for a column that is left alone
    rests: Floats  # [column, n]: the values on which each column really stays, such as 0, padded with NaN

    @classmethod
    def of(cls, series: Series) -> "Steps":
        """Return each column's usual change between readings in a sample, and the values on which it really stays."""
        return cls(usual=_usual_steps(series), rests=resting_values(series))


@dataclass(frozen=True)
class Offset(Step[Steps]):
    """Shift a run of 3 to 48 readings back, if it jumps away from its neighbours and later returns by as much.

    The shift is the mean of the two jumps. A run is kept as a real event if it is rough, or if a jump begins or ends on
    a value that the column really rests on, such as 0. A column is left alone if it switches as a lamp does, or holds
    one value most of the time.

    Parameters
    ----------
    k
        The least jump, in usual steps. A usual step is the 99th percentile of the sample's differences from one
        reading to the next.
    tolerance
        How much the two jumps may differ, as a share of the shift.

    Examples
    --------
    >>> from cleanlane.steps.series import Timeline
    >>> def series(values):
    ...     timeline = Timeline.of_sorted(None, np.zeros(len(values), dtype=int), ["a"], None)
    ...     return Series(np.array([values], dtype=float), timeline)
    >>> state = Offset().fit(series(20 + np.sin(np.arange(200) / 10)))
    >>> Offset().apply(series([20.0, 20.1, 25.2, 25.3, 25.4, 20.5, 20.6]), state).round(1).tolist()
    [[20.0, 20.1, 20.2, 20.3, 20.4, 20.5, 20.6]]
    """

    name = "offset"
    reason = "offset"
    uses = Uses.KEY | Uses.TIME
    for_tables = False

    k: PerColumn = tunable(2, low=1.2, high=30)
    tolerance: PerColumn = tunable(0.3, low=0.05, high=0.8)

    def fit(self, series: Series) -> Steps:
        """Return each column's usual change between readings in the sample, and the values on which it really stays.

        A column that switches as a lamp does gets an infinite usual change, so that it is left alone.
        """
        state = Steps.of(series)
        is_switched = np.isfinite(switch_size(series))
        return Steps(usual=np.where(is_switched, np.inf, state.usual), rests=state.rests)

    def apply(self, series: Series, state: Steps) -> Floats:
        """Return the series' values, with each run that jumps away and later returns by as much shifted back."""
        least_jump = by_column(self.k, series) * state.usual
        return series.edited_by(_undo_offsets, least_jump, by_column(self.tolerance, series), state.rests)

    def lookback(self, state: Steps) -> int:
        """Return 32, the number of earlier readings in which the step looks for the start of a shifted run."""
        return LOOKBACK


@compiled
def _undo_offsets(track: Track, least_jump: Floats, tolerance: Floats, rests: Floats, edited: Floats) -> bool:
    """Shift back each run of readings that jumps away and returns by as much, and return whether there was any.

    The corrected values are written into `edited`. The good readings between two offsets also begin and end with a
    jump, so the run that directly follows a corrected one is skipped.
    """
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
    """Return whether a run of readings that is shifted by `size` looks like a sensor's offset, and not a real event.

    The run must be smooth, and the readings on either side of it must not be spikes themselves. Neither they nor the
    run's ends may be among `rests`, the values on which the column really stays, such as 0.
    """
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
