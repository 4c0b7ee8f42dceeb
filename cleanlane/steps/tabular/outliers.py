"""Outliers by each column's own distribution, and by the density of rows."""

from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.steps.base import PerColumn, Step, TrainingStep, by_column, tunable
from cleanlane.steps.dataset import Dataset
from cleanlane.steps.series import Series
from cleanlane.steps.statistics import mean, quantile, spread

_QUANTILES = 1000  # stored for each column, so that one fit serves any setting of `Winsorize`
_SHARES = np.linspace(0, 1, _QUANTILES + 1)


@dataclass(frozen=True)
class Fences:
    """Each column's inner range, and the unit of the margin around it."""

    low: Floats
    high: Floats
    unit: Floats

    def blank_beyond(self, series: Series, k: PerColumn) -> Floats:
        """The values, with those blanked that are over `k` units outside the inner range."""
        margin = by_column(k, series) * self.unit
        low, high = (self.low - margin)[:, None], (self.high + margin)[:, None]
        return np.where((series.values < low) | (series.values > high), np.nan, series.values)


@dataclass(frozen=True)
class OutlierByIqr(Step[Fences]):
    """Blank the values outside Tukey's fences, Q1 − k × IQR and Q3 + k × IQR. A column whose IQR is 0 is left alone.

    Parameters:
        k: the margin, in interquartile ranges (IQR) of the sample.
    """

    name = "outlier_by_iqr"
    reason = "far outside the quartiles"
    for_streams = False

    k: PerColumn = tunable(3, low=1, high=7, milder=1)

    def fit(self, series: Series) -> Fences:
        low, high = quantile(series.values, 0.25), quantile(series.values, 0.75)
        return Fences(low=low, high=high, unit=np.where(high > low, high - low, np.inf))

    def apply(self, series: Series, state: Fences) -> Floats:
        return state.blank_beyond(series, self.k)


@dataclass(frozen=True)
class OutlierBySd(Step[Fences]):
    """Blank a value if |value − mean| > k × σ.

    Parameters:
        k: the limit, in standard deviations of the sample.
    """

    name = "outlier_by_sd"
    reason = "far from the mean"
    for_streams = False

    k: PerColumn = tunable(4, low=1, high=7, milder=1)

    def fit(self, series: Series) -> Fences:
        centre = mean(series.values)
        return Fences(low=centre, high=centre, unit=spread(series.values))

    def apply(self, series: Series, state: Fences) -> Floats:
        return state.blank_beyond(series, self.k)


@dataclass(frozen=True)
class Quantiles:
    """What `Winsorize` learns."""

    at: Floats  # [column, thousandth]


@dataclass(frozen=True)
class Winsorize(Step[Quantiles]):
    """Clip each column to the sample's quantiles `lower` and 1 − `upper`.

    Parameters:
        lower: the share of the sample in the lower tail, to the nearest thousandth.
        upper: the same for the upper tail.
    """

    name = "winsorize"
    reason = "pulled in from the tail"
    for_streams = False

    lower: PerColumn = tunable(0.01, low=0.001, high=0.2, milder=-1)
    upper: PerColumn = tunable(0.01, low=0.001, high=0.2, milder=-1)

    def fit(self, series: Series) -> Quantiles:
        quantiles = np.full((len(series.values), len(_SHARES)), np.nan)
        for column, line in enumerate(series.values):
            known = np.sort(line[~np.isnan(line)])
            if len(known):
                quantiles[column] = known[(_SHARES * (len(known) - 1)).round().astype(np.int64)]
        return Quantiles(quantiles)

    def apply(self, series: Series, state: Quantiles) -> Floats:
        shares = np.array([by_column(self.lower, series), 1 - by_column(self.upper, series)])
        places = (_QUANTILES * shares).round().astype(np.int64)
        low, high = state.at[np.arange(len(state.at)), places][:, :, None]
        return np.where(series.values < low, low, np.where(series.values > high, high, series.values))


@dataclass(frozen=True)
class Dbscan(TrainingStep):
    """Leave out the rows that DBSCAN puts in no cluster, with each numeric column standardised.

    Parameters:
        neighbours: how many rows a core row has within the radius, counting itself. It is rounded.
        radius: in median distances from a row to the last of that many nearest rows.
    """

    name = "dbscan"
    is_rule = False

    neighbours: float = tunable(5, low=3, high=20)
    radius: float = tunable(2, low=1, high=4, milder=1)

    def train(self, table: Dataset, state: None) -> Dataset:
        from sklearn.neighbors import NearestNeighbors

        cases = table.standardised()
        count = round(self.neighbours)
        if len(cases) <= count or not cases.size:
            return table
        # A row is in a cluster if it is a core, with enough others in reach, or has a core in reach. One that is no
        # core has all those in reach among its nearest, so this needs no list of every row's neighbourhood.
        distances, nearest = NearestNeighbors(n_neighbors=count).fit(cases).kneighbors(cases)
        in_reach = distances <= self.radius * np.median(distances[:, -1])
        is_core = in_reach[:, -1]
        return table.take(np.flatnonzero(is_core | (in_reach & is_core[nearest]).any(axis=1)))

    @classmethod
    def suits(cls, table: Dataset) -> bool:
        return len(table.numbers) > 0
