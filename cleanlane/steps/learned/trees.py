"""Boosted decision trees, which LightGBM trains, and the matrices of named features that they learn from."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.errors import CleanlaneError
from cleanlane.steps.learned.forest import Forest

FeatureRecords: TypeAlias = NDArray[np.void]  # one record for each case, of a type that `feature_type` gives

_DECIMALS = 6  # kept of a feature. Further digits are rounding noise, which differs between solvers and machines
_LARGEST = 1e30  # a cap on a feature's size, so that LightGBM's single precision can hold it
_FEWEST_CASES = 200  # with fewer, trees would learn only noise
_TOTAL_LEARNING_RATE = 12  # over all rounds, so that fewer rounds take larger steps
_HIGHEST_LEARNING_RATE = 0.25
_SETTINGS = {
    "num_leaves": 31,
    "max_bin": 63,
    "lambda_l2": 1,
    "feature_fraction": 0.5,
    "bin_construct_sample_cnt": 20_000,
    "min_data_per_group": 30,
    "force_col_wise": True,
    "deterministic": True,
    "num_threads": 1,  # tuning and serving both keep every core busy with processes
    "verbosity": -1,
}


def feature_type(*names: str) -> np.dtype[np.void]:
    """Return the NumPy type of a record that has one float for each of these feature names.

    The feature `column`, which holds the number of a column of readings, is put before them.
    """
    return np.dtype([(name, np.float64) for name in ("column", *names)])


@dataclass(frozen=True)
class FeatureMatrix:
    """A matrix of input for trees, with one row for each case to be predicted and a name for each feature.

    The first feature is always the number of the column of readings that the case is in. Trees treat it as a category.
    """

    names: tuple[str, ...]
    values: Floats  # [case, feature]

    @classmethod
    def of_records(cls, records: FeatureRecords) -> Self:
        """Return the feature matrix of these NumPy records, clipped to single precision's range and rounded.

        Rounding to six decimals removes the solvers' rounding noise, so that no tree can learn to split on it.
        """
        names = records.dtype.names or ()
        values = records.view(np.float64).reshape(len(records), len(names)).clip(-_LARGEST, _LARGEST)
        return cls(names, values.round(_DECIMALS, out=values))

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        """Return one matrix with the rows of all the given matrices, which must have the same features."""
        return cls(parts[0].names, np.concatenate([part.values for part in parts]))

    def __len__(self) -> int:
        return len(self.values)

    def rows(self, chosen: Mask | Ints) -> Self:
        """Return a feature matrix of only the rows that `chosen` selects, as a mask or as indexes."""
        return type(self)(self.names, self.values[chosen])

    def named(self, name: str) -> Floats:
        """Return a copy of the values of the feature with this name, one for each row of the matrix."""
        return self.values[:, self.names.index(name)].copy()


@dataclass(frozen=True)
class Trees:
    """A fitted model of boosted decision trees, which looks up each feature of its input by name."""

    features: tuple[str, ...]  # a split names its feature by the place in this list
    forest: Forest | None  # None if it had too few cases to learn from; it then always answers 0

    @classmethod
    def none(cls) -> Self:
        """Return a model with no trees, which always predicts 0, for when there is too little to learn from."""
        return cls((), None)

    @classmethod
    def classifier(
        cls, features: FeatureMatrix, labels: Mask, weights: Floats, rising: Collection[str], rounds: int
    ) -> Self:
        """Train and return trees that predict the probability that a case's label is true.

        The probability never falls as one of the features named in `rising` grows. `weights` gives each case's weight,
        and `rounds` the number of boosting rounds. With under 200 cases, or equal labels, the model always predicts 0.
        """
        constraints = [int(name in rising) for name in features.names]
        settings = {"objective": "binary", "monotone_constraints": constraints, "min_data_in_leaf": 15}
        return cls._fit(features, labels.astype(np.float64), weights, settings, rounds)

    @classmethod
    def median(cls, features: FeatureMatrix, target: Floats, rounds: int) -> Self:
        """Train and return trees that predict `target` with the least absolute error, in `rounds` rounds of boosting.

        With under 200 cases, or a constant target, the model always predicts 0.
        """
        return cls._fit(features, target, None, {"objective": "l1", "min_data_in_leaf": 30}, rounds)

    @classmethod
    def _fit(
        cls, features: FeatureMatrix, target: Floats, weights: Floats | None, settings: dict[str, Any], rounds: int
    ) -> Self:
        if len(target) < _FEWEST_CASES or np.ptp(target) == 0:
            return cls.none()
        lightgbm = _lightgbm()
        learning_rate = min(_TOTAL_LEARNING_RATE / rounds, _HIGHEST_LEARNING_RATE)
        settings = _SETTINGS | settings | {"learning_rate": learning_rate}
        cases = lightgbm.Dataset(
            features.values,
            target,
            weight=weights,
            feature_name=list(features.names),
            categorical_feature=[0],
            params=settings,
        )
        return cls(features.names, Forest.parse(lightgbm.train(settings, cases, rounds).model_to_string()))

    def predict(self, features: FeatureMatrix) -> Floats:
        """Return the model's prediction for each row of a feature matrix, or zeros if the model has no trees."""
        if self.forest is None or not len(features):
            return np.zeros(len(features))
        if features.names == self.features:
            return self.forest.predict(features.values)
        return self.forest.predict(features.values[:, [features.names.index(name) for name in self.features]])


def _lightgbm() -> Any:
    try:
        import lightgbm
    except OSError as error:
        raise CleanlaneError(f"LightGBM cannot be loaded ({error}). Install OpenMP: apt-get install libgomp1") from None
    return lightgbm
