"""Steps that deal with outliers without regard to the order of the rows.

Three of them judge a value by the distribution of its own column. `Dbscan` judges a whole row by how many other rows
lie near it.
"""

from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.steps.base import PerColumn, Step, TrainingStep, by_column, tunable
from cleanlane.steps.dataset import Dataset
from cleanlane.steps.series import Series
from cleanlane.steps.statistics import mean, quantile, spread

_QUANTILES = 1000  # this many are stored for each column, so that one fit serves any setting of `Winsorize`
_SHARES = np.linspace(0, 1, _QUANTILES + 1)


@dataclass(frozen=True)
class Fences:
    """The learned figures from which an outlier test works out each column's lowest and highest accepted value.

    A value is accepted from `low` − k × `unit` to `high` + k × `unit`, where k is the test's setting. `low` and `high`
    are the column's quartiles, or both its mean. `unit` is its interquartile range or its standard deviation.
    """

    low: Floats
    high: Floats
    unit: Floats

    def blank_beyond(self, series: Series, k: PerColumn) -> Floats:
        """Return the series' values, with NaN for each one below `low` − k × `unit` or above `high` + k × `unit`."""
        margin = by_column(k, series) * self.unit
        low, high = (self.low - margin)[:, None], (self.high + margin)[:, None]
        return np.where((series.values < low) | (series.values > high), np.nan, series.values)


@dataclass(frozen=True)
class OutlierByIqr(Step[Fences]):
    """Blank each value that lies more than k interquartile ranges below the lower quartile or above the upper one.

    These limits are Tukey's fences, Q1 − k × IQR and Q3 + k × IQR, with the quartiles that the column had in the
    sample. A column whose interquartile range (IQR) is 0 is left alone. A blanked value is NaN, for a later step to
    fill.

    Parameters
    ----------
    k
        The margin beyond the quartiles, in interquartile ranges. Give one number, or a tuple with one for each column.

    Examples
    --------
    >>> numbers = np.array([[20.0, 21.0, 85.0, 22.0, 23.0]])
    >>> series = Dataset(["celsius"], numbers, measurements=1, texts={}, times=None).series
    >>> step = OutlierByIqr(k=3)
    >>> step.apply(series, step.fit(series)).tolist()
    [[20.0, 21.0, nan, 22.0, 23.0]]
    """

    name = "outlier_by_iqr"
    reason = "far outside the quartiles"
    for_streams = False

    k: PerColumn = tunable(3, low=1, high=7, milder=1)

    def fit(self, series: Series) -> Fences:
        """Return each column's quartiles and interquartile range. A range of 0 is stored as infinite, to accept all."""
        low, high = quantile(series.values, 0.25), quantile(series.values, 0.75)
        return Fences(low=low, high=high, unit=np.where(high > low, high - low, np.inf))

    def apply(self, series: Series, state: Fences) -> Floats:
        """Return the series' values, with NaN for each one more than `k` interquartile ranges outside the quartiles."""
        return state.blank_beyond(series, self.k)


@dataclass(frozen=True)
class OutlierBySd(Step[Fences]):
    """Blank each value that lies more than k standard deviations from its column's mean.

    The criterion is |value − mean| > k × σ, with the mean and the standard deviation σ that the column had in the
    sample. A column that was constant there gets σ = 1. A blanked value is NaN, for a later step to fill.

    Parameters
    ----------
    k
        The greatest accepted distance from the mean, in standard deviations. Give one number, or a tuple with one for
        each column.

    Examples
    --------
    The sample has a mean of 20 and a standard deviation of 1.

    >>> numbers = np.array([[19.0, 21.0, 19.0, 21.0]])
    >>> series = Dataset(["celsius"], numbers, measurements=1, texts={}, times=None).series
    >>> step = OutlierBySd(k=4)
    >>> state = step.fit(series)
    >>> step.apply(series.with_values(np.array([[20.0, 23.5, 24.5, 15.0]])), state).tolist()
    [[20.0, 23.5, nan, nan]]
    """

    name = "outlier_by_sd"
    reason = "far from the mean"
    for_streams = False

    k: PerColumn = tunable(4, low=1, high=7, milder=1)

    def fit(self, series: Series) -> Fences:
        """Return each column's mean and standard deviation, from which the limits for outliers follow."""
        centre = mean(series.values)
        return Fences(low=centre, high=centre, unit=spread(series.values))

    def apply(self, series: Series, state: Fences) -> Floats:
        """Return the series' values, with NaN for each one more than `k` standard deviations from the learned mean."""
        return state.blank_beyond(series, self.k)


@dataclass(frozen=True)
class Quantiles:
    """The fitted state of `Winsorize`: each column's quantiles in the sample, at every thousandth from 0 to 1.

    A column that had no values has NaN for all of them, and is never clipped.
    """

    at: Floats  # [column, thousandth]


@dataclass(frozen=True)
class Winsorize(Step[Quantiles]):
    """Clip each column's extreme values to the quantiles `lower` and 1 − `upper` that it had in the sample.

    Parameters
    ----------
    lower
        The share of the sample's values that counts as the lower tail, from 0 to 1. It is rounded to the nearest
        thousandth. Give one number, or a tuple with one for each column.
    upper
        The share of the sample's values that counts as the upper tail, given in the same way.

    Examples
    --------
    >>> numbers = np.array([[-40.0, 20.0, 21.0, 22.0, 85.0]])
    >>> series = Dataset(["celsius"], numbers, measurements=1, texts={}, times=None).series
    >>> step = Winsorize(lower=0.2, upper=0.2)
    >>> step.apply(series, step.fit(series)).tolist()
    [[20.0, 20.0, 21.0, 22.0, 22.0]]
    """

    name = "winsorize"
    reason = "pulled in from the tail"
    for_streams = False

    lower: PerColumn = tunable(0.01, low=0.001, high=0.2, milder=-1)
    upper: PerColumn = tunable(0.01, low=0.001, high=0.2, milder=-1)

    def fit(self, series: Series) -> Quantiles:
        """Return each column's quantiles at every thousandth, so that one fit serves any `lower` and `upper`."""
        quantiles = np.full((len(series.values), len(_SHARES)), np.nan)
        for column, line in enumerate(series.values):
            known = np.sort(line[~np.isnan(line)])
            if len(known):
                quantiles[column] = known[(_SHARES * (len(known) - 1)).round().astype(np.int64)]
        return Quantiles(quantiles)

    def apply(self, series: Series, state: Quantiles) -> Floats:
        """Return the series' values, each clipped to its column's learned quantiles `lower` and 1 − `upper`."""
        shares = np.array([by_column(self.lower, series), 1 - by_column(self.upper, series)])
        places = (_QUANTILES * shares).round().astype(np.int64)
        low, high = state.at[np.arange(len(state.at)), places][:, :, None]
        return np.where(series.values < low, low, np.where(series.values > high, high, series.values))


@dataclass(frozen=True)
class Dbscan(TrainingStep):
    """Leave out of a model's training data the isolated rows, which the clustering method DBSCAN puts in no cluster.

    A row is a *core* if at least `neighbours` rows lie within the radius of it. A row is kept if it is a core, or lies
    within the radius of one. Distances are taken over the numeric columns, each at mean 0 and standard deviation 1.
    Rows that are to be predicted are never left out.

    Parameters
    ----------
    neighbours
        The number of rows that a core has within the radius, counting itself. It is rounded to a whole number.
    radius
        The radius, as a multiple of the usual distance. That is the median, over all rows, of the distance from a row
        to the farthest of its `neighbours` nearest rows.

    Examples
    --------
    >>> numbers = np.array([[20.0, 21.0, 22.0, 85.0, 23.0, 24.0]])
    >>> table = Dataset(["celsius"], numbers, measurements=1, texts={}, times=None)
    >>> Dbscan(neighbours=3, radius=2).train(table, None).numbers.tolist()
    [[20.0, 21.0, 22.0, 23.0, 24.0]]
    """

    name = "dbscan"
    is_rule = False

    neighbours: float = tunable(5, low=3, high=20)
    radius: float = tunable(2, low=1, high=4, milder=1)

    def train(self, table: Dataset, state: None) -> Dataset:
        """Return the training table without the rows that lie in no dense cluster of rows.

        A table with no numeric column, or with no more than `neighbours` rows, is returned whole.
        """
        from sklearn.neighbors import NearestNeighbors

        cases = table.standardised()
        count = round(self.neighbours)
        if len(cases) <= count or not cases.size:
            return table
        # A row is in a cluster if it is a core, or has a core within the radius. A row that is no core has fewer than
        # `count` rows within the radius, so its `count` nearest rows include them all. No full list is needed.
        distances, nearest = NearestNeighbors(n_neighbors=count).fit(cases).kneighbors(cases)
        in_reach = distances <= self.radius * np.median(distances[:, -1])
        is_core = in_reach[:, -1]
        return table.take(np.flatnonzero(is_core | (in_reach & is_core[nearest]).any(axis=1)))

    @classmethod
    def suits(cls, table: Dataset) -> bool:
        """Return True if the table has a numeric column, in which distances between rows can be measured."""
        return len(table.numbers) > 0
