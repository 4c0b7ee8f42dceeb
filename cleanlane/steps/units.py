"""Undoing slips of unit and offsets. Unlike a fill, this recovers the readings that were taken."""

from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.steps.base import PerColumn, Step, by_column, tunable
from cleanlane.steps.scope import Uses
from cleanlane.steps.series import Series
from cleanlane.steps.spans import Spans, changes_scale, on_grid, steps_of
from cleanlane.steps.statistics import distance_outside, mostly_at_rest, precision, quantile, switch_size, usual_step
from cleanlane.steps.stuck import resting_values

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
        track, values = series.known()
        least_jump = by_column(self.k, series) * state.step
        jumps = (steps_of(track, values) > least_jump[track.column]).nonzero()[0]
        jumps = jumps[changes_scale(values, jumps)]
        if not len(jumps):
            return series.values
        slips = _PossibleSlips(Spans.between(track, jumps, reach=1), values, state)
        is_slip = slips.fit_neighbours(by_column(self.tolerance, series) * state.step) & slips.are_the_wrong_side()
        spans = slips.spans.where(is_slip)
        rescaled = values[spans.positions] / slips.factor[is_slip].repeat(spans.lengths)
        return series.changed(track.cells[spans.positions], rescaled)

    def lookback(self, state: UnitSlipState) -> int:
        return LOOKBACK


class _PossibleSlips:
    """Spans that may be slips of unit, and the two tests that each must pass."""

    def __init__(self, spans: Spans, values: Floats, state: UnitSlipState) -> None:
        self.spans = spans
        self.factor = spans.best_factor(values)
        self._values = values
        self._state = state
        # These three are [side, span]: the start of each span, then its end.
        self._ends = spans.ends(values)
        self._rescaled = self._ends / self.factor
        self._neighbours = spans.banks(values)
        self._lacks_a_neighbour = np.isnan(self._neighbours).any(axis=0)
        is_on_grid = on_grid(self._rescaled, state.decimals[spans.column]).all(axis=0)
        self._has_usual_digits = (self.factor > 1) & is_on_grid

    def fit_neighbours(self, tolerance: Floats) -> Mask:
        """Which spans fit their neighbours once they are rescaled. `tolerance` is in each column's units."""
        ends = self._ends
        rescaled = self._rescaled
        neighbours = self._neighbours
        difference = rescaled - neighbours
        miss = np.abs(difference)
        tolerance = tolerance[self.spans.column]
        # Beside readings near zero, any spike divided by 1000 would fit, so it must fit in proportion too.
        in_proportion = np.minimum(tolerance, _MOST_RELATIVE_MISS * np.fmax(*np.abs(neighbours)))
        allowed = np.where(self._has_usual_digits, tolerance * _SLACK_FOR_USUAL_DIGITS, in_proportion)
        is_near = ~(miss > allowed).any(axis=0)
        lies_between = (self.spans.lengths == 1) & (difference.prod(axis=0) < 0)
        removes_the_jumps = ~(miss > _MOST_JUMP_LEFT * np.abs(ends - neighbours)).any(axis=0)
        # A span with one neighbour must fit the readings beyond it too, since that neighbour may be a lone slip.
        medians = self.spans.median_neighbours(self._values)
        leaves_the_medians = (np.abs(rescaled - medians) > np.abs(ends - medians)).any(axis=0)
        return (
            (is_near | lies_between)
            & removes_the_jumps
            & (rescaled != 0).all(axis=0)
            & ~(self._lacks_a_neighbour & leaves_the_medians)
        )

    def are_the_wrong_side(self) -> Mask:
        """Which spans have slipped themselves, rather than their neighbours. The sample's range settles most."""
        ends = self._ends
        neighbours = self._neighbours
        low, high = self._state.low[self.spans.column], self._state.high[self.spans.column]
        has_both_neighbours = ~self._lacks_a_neighbour
        is_blip = self.spans.lengths <= _LONGEST_BLIP

        # A span with one neighbour shows only one jump, so most of it must be out of range, and not only an end.
        has_an_end_outside = ((ends < low) | (ends > high)).any(axis=0)
        is_out_of_range = has_an_end_outside & (has_both_neighbours | self._are_mostly_out_of_range())

        is_evident = has_both_neighbours & (is_blip | self._has_usual_digits)
        is_evident |= self._has_usual_digits & (self.factor > 10)  # two or three more zeros are no coincidence
        has_a_wild_neighbour = ((neighbours < 2 * low - high) | (neighbours > 2 * high - low)).any(axis=0)

        moves_out = distance_outside(self._rescaled, low, high) > distance_outside(ends, low, high) + (high - low)
        return (is_out_of_range | (is_evident & ~has_a_wild_neighbour)) & (is_blip | ~moves_out.all(axis=0))

    def _are_mostly_out_of_range(self) -> Mask:
        spans = self.spans
        column = spans.track.column
        is_outside = (self._values < self._state.low[column]) | (self._values > self._state.high[column])
        outside_so_far = np.append(0, is_outside.cumsum())
        return 2 * (outside_so_far[spans.stop] - outside_so_far[spans.first]) >= spans.lengths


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
        track, values = series.known()
        steps = steps_of(track, values)
        jumps = (steps > (by_column(self.k, series) * state.usual)[track.column]).nonzero()[0]
        jumps = jumps[track.cells[jumps] - track.cells[jumps - 1] <= _MOST_ROWS_IN_A_JUMP]
        if len(jumps) < 2:
            return series.values

        spans = Spans.between(track, jumps, reach=1)
        away, back = spans.jumps(values)
        shift = (away + back) / 2
        returns = np.abs(away - back) < by_column(self.tolerance, series)[spans.column] * abs(shift)
        chosen = np.flatnonzero(returns & (spans.lengths > _LONGEST_BLIP))
        if not len(chosen):
            return series.values
        chosen = chosen[_is_no_real_event(spans.where(chosen), np.abs(shift[chosen]), values, steps, state.rests)]
        chosen = chosen[spans.where(chosen).apart()]

        spans = spans.where(chosen)
        shifted = values[spans.positions] - shift[chosen].repeat(spans.lengths)
        return series.changed(track.cells[spans.positions], shifted)

    def lookback(self, state: Steps) -> int:
        return LOOKBACK


def _is_no_real_event(spans: Spans, size: Floats, values: Floats, steps: Floats, rests: Floats) -> Mask:
    """Which spans, each offset by `size`, are smooth, have sound neighbours, and touch no resting value."""
    travelled = steps.cumsum()
    is_smooth = travelled[spans.stop - 1] - travelled[spans.first] < _MOST_MEAN_STEP * size * spans.lengths
    neighbours = spans.banks(values)
    neighbour_error = np.abs(spans.median_neighbours(values) - neighbours)
    has_sound_neighbours = (neighbour_error < _MOST_NEIGHBOUR_ERROR * size).all(axis=0)
    around_jumps = np.array([*neighbours, values[spans.first], values[spans.stop - 1]])
    touches_a_rest = (around_jumps[:, :, None] == rests[spans.column]).any(axis=(0, 2))
    return is_smooth & has_sound_neighbours & ~touches_a_rest
