"""A vector autoregression over all columns, read as one Gaussian distribution over a whole stretch.

Each cell has one equation: its value, less a linear function of the earlier columns in its row and of
some earlier rows, is noise of unit variance. Stacked, they are `A z = noise`. The most likely values of
the missing cells minimise `|A z|`, which uses the past, the future and the other columns at once; and
`A'A z` tells how far each known cell is from what all the others imply.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.steps.fills import Banks
from cleanlane.steps.series import Series
from cleanlane.steps.spans import LONGEST
from cleanlane.steps.statistics import (
    DAY,
    daily_cycle,
    daily_waves,
    key_levels,
    level_of_row,
    mostly_at_rest,
    quantile,
    spread,
)

_LONGEST_SEASON = 48  # in rows; a longer lag would need more history than a job can carry
_FARTHEST = 50  # in standard deviations; a wild value that no rule caught must not drag its neighbours with it
_FITTED: WeakKeyDictionary[Series, "Autoregression"] = WeakKeyDictionary()  # several steps learn it from one sample


@dataclass(frozen=True)
class Scaling:
    """The map from readings to values that are about Gaussian, with each key's level and daily cycle removed."""

    origin: Floats
    bend: Floats  # the scale of the arcsinh that pulls in a long upper tail
    keys: list[str]
    levels: Floats
    daily: Floats
    sigma: Floats

    @cached_property
    def positions(self) -> dict[str, int]:
        """Each key's entry in `levels`."""
        return {key: position for position, key in enumerate(self.keys)}

    @classmethod
    def fit(cls, series: Series) -> "Scaling":
        """Learn the map."""
        origin, sigma = quantile(series.values, 0.001), spread(series.values)
        bends = np.array([1000, 3, 1, 0.5])[:, None] * sigma
        skews = [np.abs(_skew(np.arcsinh((series.values - origin[:, None]) / bend[:, None]))) for bend in bends]
        bend = bends[np.argmin(np.array(skews) + 0.1 * np.arange(len(bends))[:, None], axis=0), np.arange(len(sigma))]
        bent = series.with_values(np.arcsinh((series.values - origin[:, None]) / bend[:, None]))
        levels = np.nan_to_num(key_levels(bent))
        centred = bent.values - levels[:, series.timeline.key_of_row]
        daily = daily_cycle(series.with_values(centred))
        sigma = spread(centred - daily @ daily_waves(series.timeline.times))
        return cls(origin, bend, series.timeline.keys, levels, daily, sigma)

    def expected(self, series: Series) -> Floats:
        """The bent value that each cell would have from its key and the time of day alone."""
        levels = self.levels[:, level_of_row(series, self.positions)]
        return levels + self.daily @ daily_waves(series.timeline.times) if series.timeline.interval else levels

    def forward(self, values: Floats, expected: Floats, column: Ints | None = None) -> Floats:
        """Readings to standard values: a whole matrix, or some of the given columns."""
        column = np.arange(len(values))[:, None] if column is None else column
        bent = np.arcsinh((values - self.origin[column]) / self.bend[column])
        return np.clip((bent - expected) / self.sigma[column], -_FARTHEST, _FARTHEST)

    def backward(self, standard: Floats, expected: Floats, column: Ints) -> Floats:
        """Some standard values back to readings."""
        bent = np.clip(standard * self.sigma[column] + expected, -30, 30)
        return np.sinh(bent) * self.bend[column] + self.origin[column]


@dataclass(frozen=True)
class Autoregression:
    """The fitted equations. A row with few rows before it uses a shorter model: `weights[k]` has `k` lags."""

    scaling: Scaling
    lags: Ints  # from 0, ascending
    weights: Floats  # [model, lag, equation, column]

    @classmethod
    def fit(cls, series: Series) -> "Autoregression":
        """Fit by ridge regression: first with gaps interpolated, then with gaps filled by that first fit."""
        if series not in _FITTED:
            _FITTED[series] = cls._fit(series)
        return _FITTED[series]

    @classmethod
    def _fit(cls, series: Series) -> "Autoregression":
        scaling = Scaling.fit(series)
        standard = series.with_values(scaling.forward(series.values, scaling.expected(series)))
        known = ~np.isnan(standard.values)
        # A column that is seldom known, or that bursts, is predicted by the others but predicts none of them.
        informs = (known.mean(axis=1) >= 0.5) & ~mostly_at_rest(series.values)
        banks = Banks.of(standard)
        filled = np.nan_to_num(standard.changed(banks.track.cells, banks.straight_line(series.timeline.times)))
        lags, depth = _choose_lags(series), _depth(series)
        model = cls(scaling, lags, _regress(filled, known, informs, lags, depth))
        return replace(model, weights=_regress(model.complete(standard), known, informs, lags, depth))

    @cached_property
    def coupling(self) -> Floats:
        """For each column, the block of `A'A` between `LONGEST` of its own cells in a row, inside a stretch."""
        weights, apart = self.weights[-1], np.abs(self.lags[:, None] - self.lags)
        products = np.einsum("iec,jec->cij", weights, weights)
        by_distance = np.array([np.bincount(apart.ravel(), one.ravel(), LONGEST) for one in products], dtype=np.float64)
        by_distance[:, 1:] /= 2
        return by_distance[:, np.abs(np.arange(LONGEST)[:, None] - np.arange(LONGEST))]

    def standard(self, series: Series) -> Series:
        """The series in standard values."""
        return series.with_values(self.scaling.forward(series.values, self.scaling.expected(series)))

    def complete(self, standard: Series) -> Floats:
        """Standard values with each missing cell at its most likely value."""
        from scipy import sparse
        from scipy.sparse.linalg import spsolve

        values = np.nan_to_num(standard.values)
        # In time order, the normal equations are banded, and solving them takes linear time.
        row, column = np.nonzero(np.isnan(standard.values.T))
        if not len(row):
            return values
        columns, rows = values.shape
        model = self._model_of_row(standard)
        later = np.minimum(row[:, None] + self.lags, rows - 1)
        entries = self.weights[model[later], np.arange(len(self.lags)), :, column[:, None]]
        entries[row[:, None] + self.lags >= rows] = 0
        equations = later[:, :, None] * columns + np.arange(columns)
        starts = np.arange(len(row) + 1) * entries[0].size
        effect = sparse.csr_array((entries.ravel(), equations.ravel(), starts), shape=(len(row), rows * columns))
        effect.eliminate_zeros()
        pull = effect @ self._noise(values, model).T.ravel()
        values[column, row] = -spsolve(sparse.csc_array(effect @ effect.T), pull, permc_spec="NATURAL")
        return values

    def pull(self, whole: Series) -> tuple[Floats, Floats]:
        """`A'A z` and `A z` of standard values without gaps: how hard each cell is pulled back, and its noise."""
        model = self._model_of_row(whole)
        noise, pull = self._noise(whole.values, model), np.zeros(whole.values.shape)
        for index in np.unique(model).tolist():
            rows, terms = np.flatnonzero(model == index), zip(self.lags[: index + 1], self.weights[index], strict=False)
            if 3 * len(rows) > len(whole):  # slices of all rows are then cheaper than picking these out
                own = noise * (model == index)
                for lag, weights in terms:
                    pull[:, : len(whole) - lag] += weights.T @ own[:, lag:]
            else:
                own = noise.take(rows, axis=1)
                for lag, weights in terms:
                    pull[:, rows - lag] += weights.T @ own
        return pull, noise

    def surprise(self, standard: Series) -> Floats:
        """How many standard deviations each known cell lies from what all other cells imply; 0 if missing."""
        pull = self.pull(standard.with_values(self.complete(standard)))[0]
        return np.where(np.isnan(standard.values), 0.0, np.abs(pull) / np.sqrt(self.precision(standard)))

    def precision(self, series: Series) -> Floats:
        """The diagonal of `A'A`: one over the variance of each cell, given all others."""
        model, precision = self._model_of_row(series), np.zeros(series.values.shape)
        # A shorter model has no weight at the lags that it lacks, so nothing reaches across the start of a stretch.
        for lag, squares in zip(self.lags.tolist(), (self.weights**2).sum(axis=2).transpose(1, 2, 0), strict=True):
            precision[:, : max(len(series) - lag, 0)] += squares.take(model[lag:], axis=1)
        return precision

    def _model_of_row(self, series: Series) -> Ints:
        return np.searchsorted(self.lags, _depth(series), side="right") - 1

    def _noise(self, values: Floats, model: Ints) -> Floats:
        noise = np.empty(values.shape)
        for index in np.unique(model).tolist():
            rows = np.flatnonzero(model == index)
            terms = zip(self.lags[: index + 1], self.weights[index], strict=False)
            noise[:, rows] = sum(weights @ values.take(rows - lag, axis=1) for lag, weights in terms)
        return noise


def _depth(series: Series) -> Ints:
    return np.arange(len(series)) - series.timeline.first


def _choose_lags(series: Series) -> Ints:
    interval, depth = series.timeline.interval, _depth(series)
    season = round(DAY / interval) if interval else 0
    wanted = sorted({1, 2, 3, 8, *([season - 1, season] if 3 < season <= _LONGEST_SEASON else [])})
    columns = len(series.values)
    affordable = [lag for n, lag in enumerate(wanted, 2) if np.count_nonzero(depth >= lag) >= 5 * n * columns]
    return np.array([0, *affordable])


def _regress(values: Floats, known: Mask, informs: Mask, lags: Ints, depth: Ints) -> Floats:
    """Each model's equations, scaled to unit noise. An equation learns only from rows where its cell is known."""
    columns = len(values)
    order = np.argsort(np.argsort(~informs, kind="stable"))
    weights = np.zeros((len(lags), len(lags), columns, columns))
    for model, longest in enumerate(lags):
        rows = np.flatnonzero(depth >= longest)
        terms = np.concatenate([values[:, rows - lag] for lag in lags[: model + 1]])
        gram = terms @ terms.T
        for column in range(columns):
            unseen = terms[:, ~known[column, rows]]
            seen, count = gram - unseen @ unseen.T, len(rows) - unseen.shape[1]
            usable = np.tile(informs | (np.arange(columns) == column), (model + 1, 1))
            usable[0] &= order < order[column]
            inputs = np.flatnonzero(usable)
            equation = np.zeros(len(terms))
            equation[column], variance = 1.0, 1.0
            if count > 2 * len(inputs) + 2:
                ridge = (0.01 * len(inputs) + 1e-6 * count) * np.eye(len(inputs))
                equation[inputs] = -np.linalg.solve(seen[np.ix_(inputs, inputs)] + ridge, seen[inputs, column])
                variance = max(equation @ seen @ equation / (count - len(inputs)), 1e-5)
            weights[model, : model + 1, column] = equation.reshape(model + 1, columns) / np.sqrt(variance)
    return weights


def _skew(values: Floats) -> Floats:
    known = (line[~np.isnan(line)] for line in values)
    return np.array([np.mean((x - x.mean()) ** 3) / x.std() ** 3 if len(x) and x.std() > 0 else 0.0 for x in known])
