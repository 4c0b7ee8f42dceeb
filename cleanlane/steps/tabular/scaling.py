"""Steps that put a model's numeric features on one scale, or reduce them to fewer dimensions."""

from dataclasses import dataclass, replace

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.steps.base import EncodingStep, tunable
from cleanlane.steps.dataset import Dataset
from cleanlane.steps.scope import Category
from cleanlane.steps.statistics import mean, quantile, spread

_EM_ROUNDS = 3  # how many times the missing values and the components are estimated from each other


@dataclass(frozen=True)
class Affine:
    """The fitted state of `Scale` and `Normalize`: an origin and a unit for each numeric column.

    A value is scaled to (value − origin) / unit.
    """

    origin: Floats
    unit: Floats


@dataclass(frozen=True)
class Scale(EncodingStep[Affine]):
    """Shift and scale each numeric column so that the sample has a mean of 0 and a standard deviation of 1.

    A column that holds only 0 and 1 in the sample, with no missing value, is left as it is. Such a column often marks
    the rows that have one word, and scaling it would give the rarest word the most weight. The step has no settings.

    Examples
    --------
    >>> numbers = np.array([[10.0, 30.0, 10.0, 30.0], [0.0, 0.0, 0.0, 1.0]])
    >>> table = Dataset(["celsius", "site=roof"], numbers, measurements=1, texts={}, times=None)
    >>> step = Scale()
    >>> step.apply(table, step.fit(table)).numbers.tolist()
    [[-1.0, 1.0, -1.0, 1.0], [0.0, 0.0, 0.0, 1.0]]
    """

    name = "scale"

    def fit(self, table: Dataset) -> Affine:
        """Return the origin and the unit by which to scale each numeric column. A column of 0 and 1 is not scaled."""
        origin = np.zeros(len(table.numbers))
        unit = np.ones(len(table.numbers))
        scaled = ((table.numbers != 0) & (table.numbers != 1)).any(axis=1)
        origin[scaled], unit[scaled] = self._origin_and_unit(table.numbers[scaled])
        return Affine(origin, unit)

    def apply(self, table: Dataset, state: Affine) -> Dataset:
        """Return the table with each number replaced by (value − origin) / unit, using its column's learned figures.

        The scaled columns no longer count as measurements, so no later step repairs them.
        """
        return replace(table, numbers=(table.numbers - state.origin[:, None]) / state.unit[:, None], measurements=0)

    def _origin_and_unit(self, numbers: Floats) -> tuple[Floats, Floats]:
        return mean(numbers), spread(numbers)


@dataclass(frozen=True)
class Normalize(Scale):
    """Shift and scale each numeric column so that the sample's lowest value becomes 0 and its highest becomes 1.

    A later value outside the sample's range is not clipped. A column that is constant in the sample is only shifted,
    and one that holds only 0 and 1 is left as it is. The step has no settings.

    Examples
    --------
    >>> table = Dataset(["celsius"], np.array([[10.0, 15.0, 30.0]]), measurements=1, texts={}, times=None)
    >>> step = Normalize()
    >>> step.apply(table, step.fit(table)).numbers.tolist()
    [[0.0, 0.25, 1.0]]
    """

    name = "normalize"

    def _origin_and_unit(self, numbers: Floats) -> tuple[Floats, Floats]:
        low, high = quantile(numbers, 0), quantile(numbers, 1)
        return low, np.where(high > low, high - low, 1.0)


@dataclass(frozen=True)
class Components:
    """The fitted state of `Pca` and `Ppca`: the principal components that are kept, and the columns' means.

    `centre` holds each column's mean. `axes` holds each component's direction as a vector of length 1, and `variances`
    the sample's variance along that direction.
    """

    centre: Floats
    axes: Floats  # [component, column]
    variances: Floats
    noise: float  # the mean variance along the directions that are not kept


@dataclass(frozen=True)
class Pca(EncodingStep[Components]):
    """Replace the numeric columns by their first principal components, the directions in which the rows vary most.

    A missing value counts as its column's mean. The columns are centred, but not scaled.

    Parameters
    ----------
    kept
        The share of the components to keep, from 0 to 1. At least one is kept, unless no column varies at all.

    Examples
    --------
    The rows lie on a straight line, 5 apart, so one component describes both columns.

    >>> numbers = np.array([[0.0, 3.0, 6.0], [0.0, 4.0, 8.0]])
    >>> table = Dataset(["east", "north"], numbers, measurements=2, texts={}, times=None)
    >>> step = Pca(kept=0.5)
    >>> reduced = step.apply(table, step.fit(table))
    >>> reduced.names, reduced.numbers.round(2).tolist()
    (['component 1'], [[-5.0, 0.0, 5.0]])
    """

    name = "pca"
    category = Category.MP

    kept: float = tunable(0.7, low=0.1, high=1)

    def fit(self, table: Dataset) -> Components:
        """Return the first principal components of the table's numeric columns. `kept` is the share to return."""
        return self._components(table.numbers)

    def apply(self, table: Dataset, state: Components) -> Dataset:
        """Return the table with its numeric columns replaced by one column for each learned principal component."""
        numbers = self._project(table.numbers, state)
        names = [f"component {number + 1}" for number in range(len(numbers))]
        return replace(table, names=names, numbers=numbers, measurements=0)

    def _components(self, numbers: Floats) -> Components:
        from sklearn.decomposition import PCA

        centre = mean(numbers)
        centred = np.nan_to_num(numbers - centre[:, None])
        if not centred.any():
            return Components(centre=centre, axes=np.empty((0, len(numbers))), variances=np.empty(0), noise=0.0)
        count = max(round(self.kept * min(numbers.shape)), 1)
        found = PCA(count, svd_solver="covariance_eigh").fit(centred.T)
        return Components(
            centre=centre,
            axes=found.components_,
            variances=found.explained_variance_,
            noise=float(found.noise_variance_),
        )

    def _project(self, numbers: Floats, state: Components) -> Floats:
        return state.axes @ np.nan_to_num(numbers - state.centre[:, None])


@dataclass(frozen=True)
class Ppca(Pca):
    """Replace the numeric columns by a few hidden factors that explain them, using probabilistic PCA.

    The method, from Tipping and Bishop, takes each row for a linear mix of hidden (latent) factors plus noise. The new
    columns hold each row's expected factors. A missing value is estimated from the rest of its row, whereas `Pca` takes
    it for the column's mean.

    Parameters
    ----------
    kept
        The share of the components to keep, from 0 to 1. At least one is kept, unless no column varies at all.

    Examples
    --------
    The rows lie on a straight line, so one factor explains both columns. It has a standard deviation of 1.

    >>> numbers = np.array([[0.0, 3.0, 6.0], [0.0, 4.0, 8.0]])
    >>> table = Dataset(["east", "north"], numbers, measurements=2, texts={}, times=None)
    >>> step = Ppca(kept=0.5)
    >>> state = step.fit(table)
    >>> step.apply(table, state).numbers.round(2).tolist()
    [[-1.0, 0.0, 1.0]]

    The last row gets nearly the same factor when one of its values is missing.

    >>> numbers[0, 2] = np.nan
    >>> step.apply(table, state).numbers.round(2).tolist()
    [[-1.0, 0.0, 0.98]]
    """

    name = "ppca"
    is_rule = False

    def fit(self, table: Dataset) -> Components:
        """Return the first principal components of the table's numeric columns, allowing for missing values.

        If values are missing, they and the components are estimated from each other in turn, three times over.
        """
        state = self._components(table.numbers)
        if np.isnan(table.numbers).any():
            for _ in range(_EM_ROUNDS):
                state = self._components(self._completed(table.numbers, state))
        return state

    def _project(self, numbers: Floats, state: Components) -> Floats:
        return _latent(self._completed(numbers, state), state)

    def _completed(self, numbers: Floats, state: Components) -> Floats:
        """Return `numbers` with each missing value estimated from the rest of its row, by way of the components.

        The row's hidden factors give an estimate of the missing value, and the estimate gives better factors. This is
        done three times.
        """
        missing = np.isnan(numbers)
        if not missing.any():
            return numbers
        loadings = state.axes.T * np.sqrt(np.maximum(state.variances - state.noise, 0))
        whole = numbers
        for _ in range(_EM_ROUNDS):
            whole = np.where(missing, loadings @ _latent(whole, state) + state.centre[:, None], numbers)
        return whole


def _latent(numbers: Floats, state: Components) -> Floats:
    """Return each row's expected hidden factors under probabilistic PCA, as an array [component, row].

    This is Tipping and Bishop's posterior mean: the row's position along each principal component, times
    √(variance − noise) / variance. A missing value counts as its column's mean.
    """
    variances = np.maximum(state.variances, 1e-9 * state.variances.max(initial=0))
    gain = np.sqrt(np.maximum(state.variances - state.noise, 0)) / variances
    return gain[:, None] * (state.axes @ np.nan_to_num(numbers - state.centre[:, None]))
