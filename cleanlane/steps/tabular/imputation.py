"""Filling gaps without regard to the order of rows."""

from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.steps.base import PerColumn, Step, by_column, tunable
from cleanlane.steps.scope import Uses
from cleanlane.steps.series import Series
from cleanlane.steps.statistics import mean, quantile, spread

_FITTING_ROUNDS = 3
_FARTHEST = 10  # standard deviations; a wild value must not drag the estimates in its row with it


@dataclass(frozen=True)
class Fills:
    """One fill for each column."""

    values: Floats

    def into(self, series: Series) -> Floats:
        """The values with their gaps filled."""
        return np.where(np.isnan(series.values), self.values[:, None], series.values)


@dataclass(frozen=True)
class FillDefault(Step[None]):
    """Fill each gap with a constant.

    Parameters:
        value: the constant, in the column's units.
    """

    name = "fill_default"
    reason = "set to the default"
    fills = True
    for_streams = False

    value: PerColumn = 0.0

    def fit(self, series: Series) -> None:
        return None

    def apply(self, series: Series, state: None) -> Floats:
        return Fills(by_column(self.value, series)).into(series)


@dataclass(frozen=True)
class FillMean(Step[Fills]):
    """Fill each gap with its column's mean."""

    name = "fill_mean"
    reason = "set to the mean"
    fills = True
    for_streams = False

    def fit(self, series: Series) -> Fills:
        return Fills(mean(series.values))

    def apply(self, series: Series, state: Fills) -> Floats:
        return state.into(series)


@dataclass(frozen=True)
class FillMedian(FillMean):
    """Fill each gap with its column's median."""

    name = "fill_median"
    reason = "set to the median"

    def fit(self, series: Series) -> Fills:
        return Fills(quantile(series.values, 0.5))


@dataclass(frozen=True)
class MiceEquations:
    """What `FillByMice` learns."""

    centre: Floats
    sigma: Floats
    weights: Floats  # [column, other column]: the regression of each standardised column on the others

    def chained(self, values: Floats, rounds: int) -> Floats:
        """Standard values, with each column's gaps estimated in turn from the latest estimates of the others."""
        missing = np.isnan(values)
        standard = np.nan_to_num((values - self.centre[:, None]) / self.sigma[:, None]).clip(-_FARTHEST, _FARTHEST)
        for line in np.tile(np.flatnonzero(missing.any(axis=1)), rounds):
            standard[line, missing[line]] = self.weights[line] @ standard[:, missing[line]]
        return standard


@dataclass(frozen=True)
class FillByMice(Step[MiceEquations]):
    """Fill gaps by chained equations (MICE): estimate each column in turn by a ridge regression on the others.

    Parameters:
        rounds: how many times to go through the columns. It is rounded, and the highest of any column counts.
    """

    name = "fill_by_mice"
    reason = "estimated from the other columns"
    uses = Uses.MEASUREMENTS
    is_rule = False
    fills = True
    for_streams = False

    rounds: PerColumn = tunable(2, low=1, high=3)

    def fit(self, series: Series) -> MiceEquations:
        values = series.values
        columns = len(values)
        equations = MiceEquations(centre=mean(values), sigma=spread(values), weights=np.zeros((columns, columns)))
        ridge = (1 + 0.001 * len(series)) * np.eye(columns)
        for _ in range(_FITTING_ROUNDS if np.isnan(values).any() else 1):
            standard = equations.chained(values, rounds=1)
            gram = standard @ standard.T
            for line in range(columns):
                # Each column learns only from the rows in which it is known.
                unseen = standard[:, np.isnan(values[line])]
                seen = gram - unseen @ unseen.T + ridge
                others = np.arange(columns) != line
                equations.weights[line, others] = np.linalg.solve(seen[others][:, others], seen[others, line])
        return equations

    def apply(self, series: Series, state: MiceEquations) -> Floats:
        standard = state.chained(series.values, round(float(np.max(self.rounds))))
        return np.where(np.isnan(series.values), standard * state.sigma[:, None] + state.centre[:, None], series.values)
