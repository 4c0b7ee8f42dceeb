"""A vector autoregression over all columns, which is used to estimate missing cells and to rate known ones.

The model is read as one Gaussian distribution over a whole *stretch*, which is one sensor's run of rows with no long
silence. It works in *standard values* z, which are readings rescaled to mean 0 and deviation 1 (see `scaling.py`).

Each cell has one equation: its standard value, less a linear function of the earlier columns in its row and of some
earlier rows, is noise of unit variance. Stacked, the equations are `A z = noise`. The most likely values of the missing
cells minimise `|A z|`, which uses the past, the future and the other columns at once.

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
_LEAST_VARIANCE = 1e-5  # a floor on the variance of the noise, so that an exact relation gets a finite weight
# A cache of fitted models, since several steps learn the same model from one sample.
_FITTED: WeakKeyDictionary[Series, "Autoregression"] = WeakKeyDictionary()


@dataclass(frozen=True)
class Autoregression:
    """A fitted linear model that predicts each cell from earlier rows and from the other columns of its own row.

    A row near the start of a sensor's readings has too few rows before it for the longest lags, so it uses a shorter
    model. `weights[k]` holds the model that has `k` lags besides lag 0, which is the row itself.
    """

    scaling: Scaling
    lags: Ints  # how many rows back each term of an equation looks, ascending from 0
    weights: Floats  # [model, lag, equation, column]

    @classmethod
    def fit(cls, series: Series) -> "Autoregression":
        """Return the autoregression fitted to a series by ridge regression.

        The model is fitted twice: first with the gaps interpolated, and then with the gaps filled by that first fit.
        The result is cached for as long as the series exists.
        """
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
        """The inverse covariances between 48 (`LONGEST`) consecutive cells of each column, as [column, row, row].

        An entry says how strongly the model ties two cells of one column together. The result is a block of `A'A`,
        where A is the matrix of the model's equations. It holds for cells that are far from both ends of a sensor's run
        of rows.
        """
        weights = self.weights[-1]
        products = np.einsum("iec,jec->cij", weights, weights)  # [column, lag, lag]
        rows_apart = np.abs(self.lags[:, None] - self.lags).ravel()
        by_distance = np.array([np.bincount(rows_apart, own.ravel(), LONGEST) for own in products], dtype=np.float64)
        by_distance[:, 1:] /= 2  # each pair of different lags was counted in both orders
        return by_distance.take(np.abs(np.arange(LONGEST)[:, None] - np.arange(LONGEST)), axis=1)

    @cached_property
    def scale_of_totals(self) -> Floats:
        """The factors that turn the total pull on a run of cells into standard deviations, as [column, length − 1].

        A cell's pull measures how much it disagrees with all other cells under the model. Each factor is one over the
        standard deviation of the sum of the pulls on a run of that length.
        """
        variance = self.coupling.cumsum(axis=1).cumsum(axis=2).diagonal(axis1=1, axis2=2)
        return contiguous(1 / np.sqrt(np.maximum(variance, 1e-9)))

    @cached_property
    def _weights_by_column(self) -> Floats:
        return self.weights.swapaxes(2, 3).copy()

    def standard(self, series: Series) -> Series:
        """Return the series with its readings rescaled to the model's standard values, of mean 0 and deviation 1."""
        return series.with_values(self.scaling.forward(series.values, self.scaling.expected(series)))

    def complete(self, standard: Series) -> Floats:
        """Return the matrix of a standardised series, with each missing cell set to its most likely value."""
        is_missing = np.isnan(standard.values)
        values = contiguous(np.where(is_missing, 0.0, standard.values))
        row, column = true_cells(is_missing.T)
        if len(row):
            equations = self.equations(standard)
            values[column, row] = solve(equations, noise_of(equations, values).T.copy(), row, column)
        return values

    def pull(self, whole: Series) -> tuple[Floats, Floats]:
        """Return each cell's pull `A'A z` and its noise `A z`, given a series of standard values z that has no gaps.

        A is the matrix of the model's equations. The noise is the error of the cell's own prediction, in standard
        deviations. The pull measures how much the cell disagrees with all other cells, both earlier and later.
        """
        equations = self.equations(whole)
        noise = noise_of(equations, contiguous(whole.values))
        return pull_of(equations, noise), noise

    def equations(self, series: Series) -> Equations:
        """Return the model's equations for the rows of a series, which stand for the matrix A in `A z = noise`.

        z holds the series' readings, rescaled to mean 0 and deviation 1. Each cell has one equation, which gives the
        error (the noise) of predicting that cell from earlier rows and from other columns of its own row.
        """
        return Equations(self.lags, self._weights_by_column, self._model_of_row(series), series.timeline.first)

    def surprise(self, standard: Series) -> Floats:
        """Return how many standard deviations each cell lies from the value that all other cells imply for it.

        The series must be in standard values, which are readings rescaled to mean 0 and deviation 1. A missing cell
        gets 0.
        """
        pull, _ = self.pull(standard.with_values(self.complete(standard)))
        return np.where(np.isnan(standard.values), 0.0, np.abs(pull) / np.sqrt(self.precision(standard)))

    def precision(self, series: Series) -> Floats:
        """Return one over the variance of each cell's standard value, given all other cells.

        This is the diagonal of `A'A`, where A is the matrix of the model's equations.
        """
        model = self._model_of_row(series)
        squares_by_lag = (self.weights**2).sum(axis=2).transpose(1, 2, 0)  # [lag, column, model]
        precision = np.zeros(series.values.shape)
        # A shorter model has no weight at the lags that it lacks, so nothing reaches across the start of a stretch.
        for lag, squares in zip(self.lags.tolist(), squares_by_lag, strict=True):
            precision[:, : max(len(series) - lag, 0)] += squares.take(model[lag:], axis=1)
        return precision

    def _model_of_row(self, series: Series) -> Ints:
        """Return, for each row, the index in `weights` of the longest model that it has enough earlier rows for.

        Model k predicts a cell from its own row and from k earlier rows, which lie `lags[1]` to `lags[k]` rows back.
        """
        return self.lags.searchsorted(_depth(series), "right") - 1


def _depth(series: Series) -> Ints:
    """Return how many rows come before each row in its stretch, which is one sensor's run of rows without a break."""
    return np.arange(len(series)) - series.timeline.first


def _choose_lags(series: Series) -> Ints:
    """Return the autoregression's lags, which say how many rows back each of its inputs lies, in ascending order.

    The lags are 0, 1, 2, 3 and 8. If a day has 4 to 48 rows, a day and a day less one row are added. A lag is left out
    if the sample has too few rows to fit its weights.
    """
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
    """Fit the autoregression's equations by regression, and return their weights as [model, lag, equation, column].

    A lag is how many rows back an input lies. Model k uses only the first k + 1 of `lags`, so that rows with little
    history can be predicted too. Each model has one equation for each column, which predicts that column. An equation
    learns only from the rows in which its own column's cell is known.
    """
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
    """Return the weights of one equation, from a ridge regression of the term `target` on the terms `inputs`.

    A term is one column at one lag. The weights are scaled so that the weighted sum of the terms, which is the error of
    the prediction, has unit variance. `gram` holds the products of all pairs of terms, summed over `rows` rows. With
    too few rows, the inputs get no weight.
    """
    equation = np.zeros(len(gram))
    equation[target] = 1.0
    if rows <= 2 * len(inputs) + 2:
        return equation
    ridge = (_RIDGE_FOR_AN_INPUT * len(inputs) + _RIDGE_FOR_A_ROW * rows) * np.eye(len(inputs))
    equation[inputs] = -np.linalg.solve(gram[np.ix_(inputs, inputs)] + ridge, gram[inputs, target])
    variance = max(float(equation @ gram @ equation) / (rows - len(inputs)), _LEAST_VARIANCE)
    return equation / np.sqrt(variance)
