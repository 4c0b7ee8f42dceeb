"""Boosted trees, kept in LightGBM's own text format, and the named features that they learn from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.errors import CleanlaneError
from cleanlane.steps.learned.forest import Forest

NamedFeatures: TypeAlias = dict[str, Floats | Ints | Mask]  # each with one entry for each case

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


@dataclass(frozen=True)
class FeatureMatrix:
    """Features with their names. The first is always the number of a column, which trees treat as a category."""

    names: tuple[str, ...]
    values: Floats  # [case, feature]

    @classmethod
    def of(cls, features: NamedFeatures) -> Self:
        """These features, in the order given."""
        return cls(tuple(features), np.column_stack(list(features.values())))

    @classmethod
    def empty(cls) -> Self:
        """No cases and no features."""
        return cls((), np.empty((0, 0)))

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        """The cases of all the parts, which have the same features."""
        return cls(parts[0].names, np.concatenate([part.values for part in parts]))

    def __len__(self) -> int:
        return len(self.values)

    def rows(self, chosen: Mask | Ints) -> Self:
        """The chosen cases."""
        return type(self)(self.names, self.values[chosen])

    def beside(self, other: Self) -> Self:
        """These features followed by the other's, for the same cases."""
        return type(self)(self.names + other.names, np.hstack([self.values, other.values]))


@dataclass(frozen=True)
class Trees:
    """A fitted model. Its text lists the names of its features, but it finds each feature by its place."""

    text: NDArray[np.uint8]  # empty if it had too few cases to learn from; it then always answers 0

    @classmethod
    def none(cls) -> Self:
        """The model that always answers 0."""
        return cls(np.empty(0, dtype=np.uint8))

    @classmethod
    def classifier(cls, features: FeatureMatrix, labels: Mask, weights: Floats, rising: int, rounds: int) -> Self:
        """Trees that give the chance of a true label. It never falls as one of features 1 to `rising` grows."""
        constraints = [1 if 1 <= place <= rising else 0 for place in range(len(features.names))]
        settings = {"objective": "binary", "monotone_constraints": constraints, "min_data_in_leaf": 15}
        return cls._fit(features, labels.astype(np.float64), weights, settings, rounds)

    @classmethod
    def median(cls, features: FeatureMatrix, target: Floats, rounds: int) -> Self:
        """Trees that predict `target` with the least absolute error."""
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
        text = lightgbm.train(settings, cases, rounds).model_to_string()
        return cls(np.frombuffer(text.encode(), dtype=np.uint8))

    def predict(self, features: FeatureMatrix) -> Floats:
        """The answer for each case."""
        if not (len(self.text) and len(features)):
            return np.zeros(len(features))
        return self._forest.predict(features.values)

    @cached_property
    def _forest(self) -> Forest:
        return Forest.parse(self.text.tobytes().decode())


def _lightgbm() -> Any:
    try:
        import lightgbm
    except OSError as error:
        raise CleanlaneError(f"LightGBM cannot be loaded ({error}). Install OpenMP: apt-get install libgomp1") from None
    return lightgbm
