"""Boosted trees, kept in LightGBM's own text format."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cleanlane.arrays import Floats, Mask
from cleanlane.errors import CleanlaneError

_FEWEST_CASES = 200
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
class Trees:
    """A fitted model. Its first feature is the number of a column. Without cases to learn from, it answers 0."""

    text: NDArray[np.uint8]

    @classmethod
    def none(cls) -> Self:
        """The model that always answers 0."""
        return cls(np.empty(0, dtype=np.uint8))

    @classmethod
    def classifier(cls, features: Floats, verdicts: Mask, weights: Floats, rising: int, rounds: int) -> Self:
        """Trees that give a chance. It never falls with any of the `rising` features after the first."""
        constraints = [int(0 < place <= rising) for place in range(features.shape[1])]
        settings = {"objective": "binary", "monotone_constraints": constraints, "min_data_in_leaf": 15}
        return cls._fit(features, verdicts.astype(np.float64), weights, settings, rounds)

    @classmethod
    def median(cls, features: Floats, target: Floats, rounds: int) -> Self:
        """Trees that give a number, with the least absolute error."""
        return cls._fit(features, target, None, {"objective": "l1", "min_data_in_leaf": 30}, rounds)

    @classmethod
    def _fit(cls, features: Floats, target: Floats, weights: Floats | None, own: dict[str, Any], rounds: int) -> Self:
        if len(target) < _FEWEST_CASES or np.ptp(target) == 0:
            return cls.none()
        lightgbm, settings = _library(), _SETTINGS | own | {"learning_rate": min(12 / rounds, 0.25)}
        cases = lightgbm.Dataset(features, target, weight=weights, categorical_feature=[0], params=settings)
        return cls(np.frombuffer(lightgbm.train(settings, cases, rounds).model_to_string().encode(), dtype=np.uint8))

    def predict(self, features: Floats) -> Floats:
        """The answer for each row of features."""
        if not (len(self.text) and len(features)):
            return np.zeros(len(features))
        return self._booster.predict(features, num_threads=1)

    @cached_property
    def _booster(self) -> Any:
        return _library().Booster(model_str=self.text.tobytes().decode())


def _library() -> Any:
    try:
        import lightgbm
    except OSError as error:
        raise CleanlaneError(f"LightGBM cannot be loaded ({error}). Install OpenMP: apt-get install libgomp1") from None
    return lightgbm
