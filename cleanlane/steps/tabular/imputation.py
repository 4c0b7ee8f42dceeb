"""Steps that fill missing measurements without regard to the order of the rows.

They fill with a constant, with the column's mean or median, or with an estimate from the row's other columns.
"""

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
    """The numbers with which missing values are filled: one for each column, in that column's unit."""

    values: Floats

    def into(self, series: Series) -> Floats:
        """Return a copy of the series' values in which each missing value is replaced by its column's fill value."""
        return np.where(np.isnan(series.values), self.values[:, None], series.values)


@dataclass(frozen=True)
class FillDefault(Step[None]):
    """Fill each missing value with a constant.

    Parameters
    ----------
    value
        The constant, in the column's unit. Give one number for all columns, or a tuple with one for each.

    Examples
    --------
    >>> from cleanlane.steps import Dataset
    >>> numbers = np.array([[20.0, np.nan, 22.0]])
    >>> series = Dataset(["celsius"], numbers, measurements=1, texts={}, times=None).series
    >>> FillDefault(value=15).apply(series, None).tolist()
    [[20.0, 15.0, 22.0]]
    """

    name = "fill_default"
    reason = "set to the default"
    fills = True
    for_streams = False

    value: PerColumn = 0.0

    def fit(self, series: Series) -> None:
        return None

    def apply(self, series: Series, state: None) -> Floats:
        """Return the series' values with each missing one replaced by the constant `value`."""
        return Fills(by_column(self.value, series)).into(series)


@dataclass(frozen=True)
class FillMean(Step[Fills]):
    """Fill each missing value with the mean that its column had in the sample.

    A column that had no values in the sample is filled with 0. The step has no settings.

    Examples
    --------
    >>> from cleanlane.steps import Dataset
    >>> numbers = np.array([[20.0, 21.0, np.nan, 28.0]])
    >>> series = Dataset(["celsius"], numbers, measurements=1, texts={}, times=None).series
    >>> step = FillMean()
    >>> step.apply(series, step.fit(series)).tolist()
    [[20.0, 21.0, 23.0, 28.0]]
    """

    name = "fill_mean"
    reason = "set to the mean"
    fills = True
    for_streams = False

    def fit(self, series: Series) -> Fills:
        """Return each column's mean as its fill value, or 0 for a column that has no values."""
        return Fills(mean(series.values))

    def apply(self, series: Series, state: Fills) -> Floats:
        """Return the series' values with each missing one replaced by the value that `fit` learned for its column."""
        return state.into(series)


@dataclass(frozen=True)
class FillMedian(FillMean):
    """Fill each missing value with the median that its column had in the sample.

    A column that had no values in the sample is filled with 0. The step has no settings.

    Examples
    --------
    >>> from cleanlane.steps import Dataset
    >>> numbers = np.array([[20.0, 21.0, np.nan, 28.0]])
    >>> series = Dataset(["celsius"], numbers, measurements=1, texts={}, times=None).series
    >>> step = FillMedian()
    >>> step.apply(series, step.fit(series)).tolist()
    [[20.0, 21.0, 21.0, 28.0]]
    """

    name = "fill_median"
    reason = "set to the median"

    def fit(self, series: Series) -> Fills:
        """Return each column's median as its fill value, or 0 for a column that has no values."""
        return Fills(quantile(series.values, 0.5))


@dataclass(frozen=True)
class MiceEquations:
    """The fitted state of `FillByMice`: a linear regression of each column on all the other columns.

    The regressions work on standardised values, which are (value − `centre`) / `sigma`. `centre` holds each column's
    mean and `sigma` its standard deviation, both in the column's unit.
    """

    centre: Floats
    sigma: Floats
    weights: Floats  # [column, other column]: the other column's coefficient in the column's regression

    def chained(self, values: Floats, rounds: int) -> Floats:
        """Return `values` in standard deviations from each column's mean, with the missing ones estimated.

        A missing value starts at its column's mean. Each column's missing values are then estimated in turn from the
        latest values of the other columns, and this is done `rounds` times. Known values are first clipped to 10
        standard deviations, so that a wild one does not drag its row's estimates with it.
        """
        missing = np.isnan(values)
        standard = np.nan_to_num((values - self.centre[:, None]) / self.sigma[:, None]).clip(-_FARTHEST, _FARTHEST)
        for line in np.tile(np.flatnonzero(missing.any(axis=1)), rounds):
            standard[line, missing[line]] = self.weights[line] @ standard[:, missing[line]]
        return standard


@dataclass(frozen=True)
class FillByMice(Step[MiceEquations]):
    """Fill each missing value with an estimate from the other measurements in its row.

    The method is that of chained equations (MICE). Each column in turn is estimated by a ridge regression on the other
    columns, using the latest estimates where those have missing values too.

    Parameters
    ----------
    rounds
        The number of passes through the columns. It is rounded to a whole number. If it is a tuple with one number for
        each column, the highest is used for all.

    Examples
    --------
    The second column is twice the first, so its missing value should be about 160.

    >>> from cleanlane.steps import Dataset
    >>> numbers = np.array([np.arange(100.0), 2 * np.arange(100.0)])
    >>> numbers[1, 80] = np.nan
    >>> series = Dataset(["amperes", "watts"], numbers, measurements=2, texts={}, times=None).series
    >>> step = FillByMice()
    >>> round(step.apply(series, step.fit(series))[1, 80])
    159
    """

    name = "fill_by_mice"
    reason = "estimated from the other columns"
    uses = Uses.MEASUREMENTS
    is_rule = False
    fills = True
    for_streams = False

    rounds: PerColumn = tunable(2, low=1, high=3)

    def fit(self, series: Series) -> MiceEquations:
        """Return a ridge regression of each standardised column on all the others.

        If the series has missing values, they are estimated and the regressions are fitted in turn, three times over.
        """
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
        """Return the series' values with each missing one estimated from the other columns of its row."""
        standard = state.chained(series.values, round(float(np.max(self.rounds))))
        return np.where(np.isnan(series.values), standard * state.sigma[:, None] + state.centre[:, None], series.values)
