"""Putting numeric features on one scale, and in fewer dimensions."""

from dataclasses import dataclass, replace

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.steps.base import EncodingStep, tunable
from cleanlane.steps.dataset import Dataset
from cleanlane.steps.scope import Category
from cleanlane.steps.statistics import mean, quantile, spread

_EM_ROUNDS = 3  # of estimating the gaps and the components from each other


@dataclass(frozen=True)
class Affine:
    """For each column: scaled = (value − origin) / unit."""

    origin: Floats
    unit: Floats


@dataclass(frozen=True)
class Scale(EncodingStep[Affine]):
    """Bring each column to mean 0 and deviation 1. Columns of 0 and 1 stay, or a rare word would weigh the most."""

    name = "scale"

    def fit(self, table: Dataset) -> Affine:
        origin = np.zeros(len(table.numbers))
        unit = np.ones(len(table.numbers))
        scaled = ((table.numbers != 0) & (table.numbers != 1)).any(axis=1)
        origin[scaled], unit[scaled] = self._origin_and_unit(table.numbers[scaled])
        return Affine(origin, unit)

    def apply(self, table: Dataset, state: Affine) -> Dataset:
        return replace(table, numbers=(table.numbers - state.origin[:, None]) / state.unit[:, None], measurements=0)

    def _origin_and_unit(self, numbers: Floats) -> tuple[Floats, Floats]:
        return mean(numbers), spread(numbers)


@dataclass(frozen=True)
class Normalize(Scale):
    """Bring each column's range to between 0 and 1."""

    name = "normalize"

    def _origin_and_unit(self, numbers: Floats) -> tuple[Floats, Floats]:
        low, high = quantile(numbers, 0), quantile(numbers, 1)
        return low, np.where(high > low, high - low, 1.0)


@dataclass(frozen=True)
class Components:
    """The principal components that are kept."""

    centre: Floats
    axes: Floats  # [component, column]
    variances: Floats
    noise: float  # the variance that is left in each other direction


@dataclass(frozen=True)
class Pca(EncodingStep[Components]):
    """Replace the numeric columns by their first principal components. A gap counts as its column's mean.

    Parameters:
        kept: the share of the components to keep, from 0 to 1. At least one is kept.
    """

    name = "pca"
    category = Category.MP

    kept: float = tunable(0.7, low=0.1, high=1)

    def fit(self, table: Dataset) -> Components:
        return self._components(table.numbers)

    def apply(self, table: Dataset, state: Components) -> Dataset:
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
    """Probabilistic PCA: replace the numeric columns by each row's expected latent values. Gaps are estimated.

    Parameters:
        kept: the share of the components to keep, from 0 to 1. At least one is kept.
    """

    name = "ppca"
    is_rule = False

    def fit(self, table: Dataset) -> Components:
        state = self._components(table.numbers)
        if np.isnan(table.numbers).any():
            for _ in range(_EM_ROUNDS):
                state = self._components(self._completed(table.numbers, state))
        return state

    def _project(self, numbers: Floats, state: Components) -> Floats:
        return _latent(self._completed(numbers, state), state)

    def _completed(self, numbers: Floats, state: Components) -> Floats:
        """The numbers, with each gap estimated from its row's latent values."""
        missing = np.isnan(numbers)
        if not missing.any():
            return numbers
        loadings = state.axes.T * np.sqrt(np.maximum(state.variances - state.noise, 0))
        whole = numbers
        for _ in range(_EM_ROUNDS):
            whole = np.where(missing, loadings @ _latent(whole, state) + state.centre[:, None], numbers)
        return whole


def _latent(numbers: Floats, state: Components) -> Floats:
    """Tipping and Bishop's posterior mean: each principal component, times √(variance − noise) / variance."""
    variances = np.maximum(state.variances, 1e-9 * state.variances.max(initial=0))
    gain = np.sqrt(np.maximum(state.variances - state.noise, 0)) / variances
    return gain[:, None] * (state.axes @ np.nan_to_num(numbers - state.centre[:, None]))
