"""Undoing slips of unit and offsets. Unlike a refill, this recovers the readings that were taken."""

from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.steps.base import PerColumn, Step, by_column, tunable
from cleanlane.steps.scope import Uses
from cleanlane.steps.series import Series
from cleanlane.steps.spans import Spans, changes_scale, on_grid, steps_of
from cleanlane.steps.statistics import distance_outside, mostly_at_rest, precision, quantile, switch_size, usual_step
from cleanlane.steps.stuck import resting_values

LOOKBACK = 32  # a run that began before this many readings is out of a job's sight


@dataclass(frozen=True)
class Scale:
    step: Floats
    low: Floats
    high: Floats
    decimals: Ints


@dataclass(frozen=True)
class UnitSlip(Step[Scale]):
    """Rescale a reading or a run by a power of ten, if it jumps by over `k` usual steps and then fits its banks.

    It fits within `tolerance` usual steps; more loosely if the result has the column's usual digits.
    """

    name = "unit_slip"
    reason = "slip of unit"
    uses = Uses.KEY | Uses.TIME
    for_tables = False

    k: PerColumn = tunable(1.5, low=0.5, high=12)
    tolerance: PerColumn = tunable(0.5, low=0.1, high=3)

    def fit(self, series: Series) -> Scale:
        step = np.where(mostly_at_rest(series.values), np.inf, usual_step(series, 0.99))
        low, high = quantile(series.values, 0.001), quantile(series.values, 0.999)
        return Scale(step, low, high, precision(series.values))

    def apply(self, series: Series, state: Scale) -> Floats:
        track, values = series.known()
        jumps = (steps_of(track, values) > (by_column(self.k, series) * state.step)[track.column]).nonzero()[0]
        if not len(jumps := jumps[changes_scale(values, jumps)]):
            return series.values
        spans = Spans.between(track, jumps, 1)
        factor, column = spans.best_factor(values), spans.column
        ends, banks = values[[spans.first, spans.stop - 1]], np.array(spans.banks(values))
        undone = ends / factor
        miss = np.abs(undone - banks)
        is_on_the_way = (spans.lengths == 1) & ((undone - banks).prod(axis=0) < 0)  # from one bank to the other
        has_digits = (factor > 1) & on_grid(undone, state.decimals[column]).all(axis=0)
        allowed = (by_column(self.tolerance, series) * state.step)[column] * np.where(has_digits, 3, 1)
        # Beside readings near zero, any spike divided by 1000 would fit, so it must fit in proportion too.
        allowed = np.where(has_digits, allowed, np.minimum(allowed, 0.5 * np.fmax(*np.abs(banks))))
        fits = ~(miss > allowed).any(axis=0) | is_on_the_way
        fits &= ~(miss > 0.4 * np.abs(ends - banks)).any(axis=0) & (undone != 0).all(axis=0)
        # A run with one bank must fit the readings beyond it too: that bank may be a lone slip.
        firm = np.array(spans.firm_banks(values))
        fits &= ~(np.isnan(banks).any(axis=0) & (np.abs(undone - firm) > np.abs(ends - firm)).any(axis=0))
        # With one bank, or for a run, it could as well be the banks that slipped. The sample's range settles it.
        low, high = state.low[column], state.high[column]
        is_odd = ((ends < low) | (ends > high)).any(axis=0)
        # An open run has only one jump to show for itself, so most of it must be out of range, and not only an end.
        is_outside = (values < state.low[track.column]) | (values > state.high[track.column])
        outside = np.append(0, is_outside.cumsum())
        is_mostly_odd = 2 * (outside[spans.stop] - outside[spans.first]) >= spans.lengths
        is_odd &= is_mostly_odd | ~np.isnan(banks).any(axis=0)
        is_further_out = distance_outside(undone, low, high) > distance_outside(ends, low, high) + (high - low)
        fits &= (spans.lengths <= 2) | ~is_further_out.all(axis=0)
        is_clear = (spans.lengths <= 2) & ~np.isnan(banks).any(axis=0) | has_digits & (factor > 10)
        fits &= is_odd | is_clear | (has_digits & ~np.isnan(banks).any(axis=0))
        fits &= is_odd | ~((banks < 2 * low - high) | (banks > 2 * high - low)).any(axis=0)
        spans, factor = spans.where(fits), factor[fits]
        return series.changed(track.cells[spans.positions], values[spans.positions] / factor.repeat(spans.lengths))

    def lookback(self, state: Scale) -> int:
        return LOOKBACK


@dataclass(frozen=True)
class Steps:
    usual: Floats
    rests: Floats

    @classmethod
    def of(cls, series: Series) -> "Steps":
        """Learn each column's usual step, and what it rests on."""
        return cls(np.where(mostly_at_rest(series.values), np.inf, usual_step(series, 0.99)), resting_values(series))


@dataclass(frozen=True)
class Offset(Step[Steps]):
    """Shift a run back, if it jumps away by over `k` usual steps and later returns by as much.

    The two jumps may differ by `tolerance` of their size. A real event is told by being restless, by touching
    a value that the column rests on, or by happening in a column that is switched, as a lamp is.
    """

    name = "offset"
    reason = "offset"
    uses = Uses.KEY | Uses.TIME
    for_tables = False

    k: PerColumn = tunable(2, low=1.2, high=30)
    tolerance: PerColumn = tunable(0.3, low=0.05, high=0.8)

    def fit(self, series: Series) -> Steps:
        steps = Steps.of(series)
        return Steps(np.where(np.isfinite(switch_size(series)), np.inf, steps.usual), steps.rests)

    def apply(self, series: Series, state: Steps) -> Floats:
        track, values = series.known()
        steps = steps_of(track, values)
        jumps = (steps > (by_column(self.k, series) * state.usual)[track.column]).nonzero()[0]
        if len(jumps := jumps[track.cells[jumps] - track.cells[jumps - 1] <= 3]) < 2:  # a gap can hide a slow change
            return series.values
        spans = Spans.between(track, jumps, 1)
        up, down = spans.jumps(values)
        shift = (up + down) / 2
        fits = (spans.lengths > 2) & (np.abs(up - down) < by_column(self.tolerance, series)[spans.column] * abs(shift))
        if not fits.any():
            return series.values
        spans, shift, travelled = spans.where(fits), shift[fits], steps.cumsum()
        banks = np.array(spans.banks(values))
        fits = travelled[spans.stop - 1] - travelled[spans.first] < 0.2 * np.abs(shift) * spans.lengths
        fits &= (np.abs(spans.firm_banks(values) - banks) < 0.5 * np.abs(shift)).all(axis=0)
        around = np.array([*banks, values[spans.first], values[spans.stop - 1]])
        fits &= ~(around[:, :, None] == state.rests[spans.column]).any(axis=(0, 2))
        spans, shift = spans.where(fits), shift[fits]
        spans, shift = spans.where(apart := spans.apart()), shift[apart]
        return series.changed(track.cells[spans.positions], values[spans.positions] - shift.repeat(spans.lengths))

    def lookback(self, state: Steps) -> int:
        return LOOKBACK
