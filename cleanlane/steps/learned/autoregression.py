"""A vector autoregression over all columns, read as one Gaussian distribution over a whole stretch.

Each cell has one equation: its standard value, less a linear function of the earlier columns in its row and of
some earlier rows, is noise of unit variance. Stacked, they are `A z = noise`. The most likely values of
the missing cells minimise `|A z|`, which uses the past, the future and the other columns at once.
The *pull* `A'A z` is the gradient of `|A z|² / 2`. It tells how far each cell is from what all the others imply.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask, true_cells
from cleanlane.compiled import contiguous
from cleanlane.steps.gaps import gaps_of
from cleanlane.steps.learned.equations import Equations, noise_of, pull_of, solve
from cleanlane.steps.learned.scaling import Scaling
from cleanlane.steps.series import DAY, Series
from cleanlane.steps.spans import LONGEST
from cleanlane.steps.statistics import mostly_at_rest

_SHORT_LAGS = (1, 2, 3, 8)  # rows
_LONGEST_SEASON = 48  # rows; a longer lag would need more history than a job can carry
_ROWS_FOR_A_WEIGHT = 5  # a lag is used only if the sample has this many rows for each weight of an equation
_RIDGE_FOR_AN_INPUT = 0.01
_RIDGE_FOR_A_ROW = 1e-6  # keeps the equations solvable where two columns are equal
_LEAST_VARIANCE = 1e-5  # of the noise, so that an exact relation gets a finite weight
_FITTED: WeakKeyDictionary[Series, "Autoregression"] = WeakKeyDictionary()  # several steps learn it from one sample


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
        is_predictor = (known.mean(axis=1) >= 0.5) & ~mostly_at_rest(series.values)
        gaps = gaps_of(standard)
        interpolated = np.nan_to_num(standard.changed(gaps.cells, gaps.line))
        lags = _choose_lags(series)
        depth = _depth(series)
        first_fit = cls(scaling=scaling, lags=lags, weights=_regress(interpolated, known, is_predictor, lags, depth))
        return replace(first_fit, weights=_regress(first_fit.complete(standard), known, is_predictor, lags, depth))

    @cached_property
    def coupling(self) -> Floats:
        """[column, row, row]: the block of `A'A` between `LONGEST` consecutive cells of a column, inside a stretch."""
        weights = self.weights[-1]
        products = np.einsum("iec,jec->cij", weights, weights)  # [column, lag, lag]
        rows_apart = np.abs(self.lags[:, None] - self.lags).ravel()
        by_distance = np.array([np.bincount(rows_apart, own.ravel(), LONGEST) for own in products], dtype=np.float64)
        by_distance[:, 1:] /= 2  # each pair of different lags was counted in both orders
        return by_distance.take(np.abs(np.arange(LONGEST)[:, None] - np.arange(LONGEST)), axis=1)

    @cached_property
    def scale_of_totals(self) -> Floats:
        """[column, length − 1]: one over the standard deviation of the total pull on a run of cells."""
        variance = self.coupling.cumsum(axis=1).cumsum(axis=2).diagonal(axis1=1, axis2=2)
        return contiguous(1 / np.sqrt(np.maximum(variance, 1e-9)))

    @cached_property
    def _weights_by_column(self) -> Floats:
        return self.weights.swapaxes(2, 3).copy()

    def standard(self, series: Series) -> Series:
        """The series in standard values."""
        return series.with_values(self.scaling.forward(series.values, self.scaling.expected(series)))

    def complete(self, standard: Series) -> Floats:
        """Standard values with each missing cell at its most likely value."""
        is_missing = np.isnan(standard.values)
        values = contiguous(np.where(is_missing, 0.0, standard.values))
        row, column = true_cells(is_missing.T)
        if len(row):
            equations = self.equations(standard)
            values[column, row] = solve(equations, noise_of(equations, values).T.copy(), row, column)
        return values

    def pull(self, whole: Series) -> tuple[Floats, Floats]:
        """Each cell's pull `A'A z`, and its noise `A z`, given standard values without gaps."""
        equations = self.equations(whole)
        noise = noise_of(equations, contiguous(whole.values))
        return pull_of(equations, noise), noise

    def equations(self, series: Series) -> Equations:
        """The matrix A for the rows of a series."""
        return Equations(self.lags, self._weights_by_column, self._model_of_row(series), series.timeline.first)

    def surprise(self, standard: Series) -> Floats:
        """How many standard deviations each known cell lies from what all other cells imply; 0 if missing."""
        pull, _ = self.pull(standard.with_values(self.complete(standard)))
        return np.where(np.isnan(standard.values), 0.0, np.abs(pull) / np.sqrt(self.precision(standard)))

    def precision(self, series: Series) -> Floats:
        """The diagonal of `A'A`: one over the variance of each cell, given all others."""
        model = self._model_of_row(series)
        squares_by_lag = (self.weights**2).sum(axis=2).transpose(1, 2, 0)  # [lag, column, model]
        precision = np.zeros(series.values.shape)
        # A shorter model has no weight at the lags that it lacks, so nothing reaches across the start of a stretch.
        for lag, squares in zip(self.lags.tolist(), squares_by_lag, strict=True):
            precision[:, : max(len(series) - lag, 0)] += squares.take(model[lag:], axis=1)
        return precision

    def _model_of_row(self, series: Series) -> Ints:
        """For each row, the longest model whose lags stay inside its stretch."""
        return self.lags.searchsorted(_depth(series), "right") - 1


def _depth(series: Series) -> Ints:
    """How many rows come before each row in its stretch."""
    return np.arange(len(series)) - series.timeline.first


def _choose_lags(series: Series) -> Ints:
    """Lag 0, the short lags, a day, and a day less one row, as far as the sample has rows enough to fit them."""
    interval = series.timeline.interval
    rows_in_a_day = round(DAY / interval) if interval else 0
    wanted = set(_SHORT_LAGS)
    if 3 < rows_in_a_day <= _LONGEST_SEASON:
        wanted |= {rows_in_a_day - 1, rows_in_a_day}
    depth = _depth(series)
    lags = [0]
    for terms, lag in enumerate(sorted(wanted), start=2):
        if np.count_nonzero(depth >= lag) >= _ROWS_FOR_A_WEIGHT * terms * len(series.values):
            lags.append(lag)
    return np.array(lags)


def _regress(values: Floats, known: Mask, is_predictor: Mask, lags: Ints, depth: Ints) -> Floats:
    """The `weights` of every model. An equation learns only from the rows in which its own cell is known."""
    columns = len(values)
    place_in_row = np.argsort(np.argsort(~is_predictor, kind="stable"))  # predictors come first
    weights = np.zeros((len(lags), len(lags), columns, columns))
    for model, longest_lag in enumerate(lags):
        rows = np.flatnonzero(depth >= longest_lag)
        terms = np.concatenate([values[:, rows - lag] for lag in lags[: model + 1]])
        gram = terms @ terms.T
        for column in range(columns):
            is_input = np.tile(is_predictor | (np.arange(columns) == column), (model + 1, 1))  # [lag, column]
            is_input[0] &= place_in_row < place_in_row[column]
            unseen = terms[:, ~known[column, rows]]
            equation = _equation(
                gram - unseen @ unseen.T, len(rows) - unseen.shape[1], column, np.flatnonzero(is_input)
            )
            weights[model, : model + 1, column] = equation.reshape(model + 1, columns)
    return weights


def _equation(gram: Floats, rows: int, target: int, inputs: Ints) -> Floats:
    """The ridge regression of term `target` on the terms `inputs`, as weights that give noise of unit variance.

    `gram` holds the products of all terms, summed over `rows` rows. With too few rows, the inputs get no weight.
    """
    equation = np.zeros(len(gram))
    equation[target] = 1.0
    if rows <= 2 * len(inputs) + 2:
        return equation
    ridge = (_RIDGE_FOR_AN_INPUT * len(inputs) + _RIDGE_FOR_A_ROW * rows) * np.eye(len(inputs))
    equation[inputs] = -np.linalg.solve(gram[np.ix_(inputs, inputs)] + ridge, gram[inputs, target])
    variance = max(float(equation @ gram @ equation) / (rows - len(inputs)), _LEAST_VARIANCE)
    return equation / np.sqrt(variance)
