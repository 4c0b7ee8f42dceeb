"""Undoing slips of unit."""

from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.steps.base import PerColumn, Step, by_column, tunable
from cleanlane.steps.series import Series
from cleanlane.steps.statistics import distance_outside, mostly_at_rest, neighbour_band, usual_jumps

_FACTORS = np.array([10, 100, 1000, 0.1, 0.01, 0.001])


@dataclass(frozen=True)
class Jump:
    usual: Floats


@dataclass(frozen=True)
class UnitSlip(Step[Jump]):
    """Rescale a value by a power of ten, if it is over `k` usual jumps from its neighbours and then fits them.

    It fits within `tolerance` usual jumps. Unlike a refill, this recovers the reading that was taken.
    """

    name = "unit_slip"
    reason = "slip of unit"

    k: PerColumn = tunable(3, low=1, high=30)
    tolerance: PerColumn = tunable(0.5, low=0.05, high=3)

    def fit(self, series: Series) -> Jump:
        return Jump(np.where(mostly_at_rest(series.values), np.inf, usual_jumps(series, 0.99)[0]))

    def apply(self, series: Series, state: Jump) -> Floats:
        track, values = series.known()
        low, high, _ = neighbour_band(track, values)
        distance = distance_outside(values, low, high)
        odd = np.flatnonzero(distance > (by_column(self.k, series) * state.usual)[track.column])
        middle = (low[odd] + high[odd]) / 2
        candidates = values[odd, None] / _FACTORS
        best = candidates[np.arange(len(odd)), np.abs(candidates - middle[:, None]).argmin(axis=1)]
        miss = distance_outside(best, low[odd], high[odd])
        allowed = (by_column(self.tolerance, series) * state.usual)[track.column[odd]]
        # Beside readings near zero, any spike divided by 1000 would fit, so it must fit in proportion too.
        fits = (miss <= allowed) & (miss <= 0.75 * np.abs(middle)) & (best != 0)
        return series.changed(track.cells[odd[fits]], best[fits])
