"""Outliers by each column's own distribution, and by the density of rows."""

from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.steps.base import PerColumn, Step, TrainingStep, by_column, tunable
from cleanlane.steps.dataset import Dataset
from cleanlane.steps.series import Series
from cleanlane.steps.statistics import mean, quantile, spread

_SHARES = np.linspace(0, 1, 1001)


@dataclass(frozen=True)
class Fences:
    low: Floats
    high: Floats
    unit: Floats

    def blank_beyond(self, series: Series, k: PerColumn) -> Floats:
        """The values, without those that are over `k` units outside."""
        margin, values = by_column(k, series) * self.unit, series.values
        return np.where(
            (values < (self.low - margin)[:, None]) | (values > (self.high + margin)[:, None]), np.nan, values
        )


@dataclass(frozen=True)
class OutlierByIqr(Step[Fences]):
    """Blank the values more than `k` interquartile ranges outside the quartiles, in columns that have such a range."""

    name = "outlier_by_iqr"
    reason = "far outside the quartiles"
    for_streams = False

    k: PerColumn = tunable(3, low=1, high=7, milder=1)

    def fit(self, series: Series) -> Fences:
        low, high = quantile(series.values, 0.25), quantile(series.values, 0.75)
        return Fences(low, high, np.where(high > low, high - low, np.inf))

    def apply(self, series: Series, state: Fences) -> Floats:
        return state.blank_beyond(series, self.k)


@dataclass(frozen=True)
class OutlierBySd(Step[Fences]):
    """Blank the values more than `k` standard deviations from the mean."""

    name = "outlier_by_sd"
    reason = "far from the mean"
    for_streams = False

    k: PerColumn = tunable(4, low=1, high=7, milder=1)

    def fit(self, series: Series) -> Fences:
        centre = mean(series.values)
        return Fences(centre, centre, spread(series.values))

    def apply(self, series: Series, state: Fences) -> Floats:
        return state.blank_beyond(series, self.k)


@dataclass(frozen=True)
class Quantiles:
    at: Floats  # [column, thousandth]


@dataclass(frozen=True)
class Winsorize(Step[Quantiles]):
    """Pull the lowest share `lower` and the highest share `upper` of each column in to the rest."""

    name = "winsorize"
    reason = "pulled in from the tail"
    for_streams = False

    lower: PerColumn = tunable(0.01, low=0.001, high=0.2, milder=-1)
    upper: PerColumn = tunable(0.01, low=0.001, high=0.2, milder=-1)

    def fit(self, series: Series) -> Quantiles:
        known = (np.sort(line[~np.isnan(line)]) for line in series.values)
        places = ((line, (_SHARES * (len(line) - 1)).round().astype(np.int64)) for line in known)
        return Quantiles(np.array([line[at] if len(line) else _SHARES * np.nan for line, at in places]))

    def apply(self, series: Series, state: Quantiles) -> Floats:
        shares = np.array([by_column(self.lower, series), 1 - by_column(self.upper, series)])
        low, high = state.at[np.arange(len(state.at)), (1000 * shares).round().astype(np.int64)][:, :, None]
        return np.where(series.values < low, low, np.where(series.values > high, high, series.values))


@dataclass(frozen=True)
class Dbscan(TrainingStep):
    """Leave out the rows that DBSCAN puts in no cluster. `radius` is in usual distances to `neighbours` others."""

    name = "dbscan"
    is_rule = False

    neighbours: float = tunable(5, low=3, high=20)
    radius: float = tunable(2, low=1, high=4, milder=1)

    def train(self, table: Dataset, state: None) -> Dataset:
        from sklearn.neighbors import NearestNeighbors

        cases, count = table.standardised(), round(self.neighbours)
        if len(cases) <= count or not cases.size:
            return table
        # A row is in a cluster if it is a core, with enough others in reach, or has a core in reach. One that is no
        # core has all those in reach among its nearest, so this needs no list of every row's neighbourhood.
        distances, nearest = NearestNeighbors(n_neighbors=count).fit(cases).kneighbors(cases)
        in_reach = distances <= self.radius * np.median(distances[:, -1])
        return table.take(np.flatnonzero((in_reach & in_reach[nearest, -1]).any(axis=1) | in_reach[:, -1]))

    @classmethod
    def suits(cls, table: Dataset) -> bool:
        return len(table.numbers) > 0
