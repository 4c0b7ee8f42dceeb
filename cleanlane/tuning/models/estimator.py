"""`CleaningSearchCV`: the search, its best pipeline and a model, as one scikit-learn estimator."""

from collections.abc import Callable
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier
from sklearn.metrics import check_scoring
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from cleanlane.arrays import Floats
from cleanlane.errors import InputError
from cleanlane.io.pandas_table import FrameTable
from cleanlane.tuning.models.api import Chain, CleaningPipeline, TopK
from cleanlane.tuning.models.search import Effort, search_for_model
from cleanlane.tuning.models.task import Constraints, Features, Target, labels_of, matrix
from cleanlane.tuning.models.validation import Model, quietly

Method = TypeVar("Method")


def _model_has(method: str) -> Callable[[Method], Method]:
    return available_if(lambda search: hasattr(getattr(search, "estimator_", search.estimator), method))


class CleaningSearchCV(BaseEstimator):  # type: ignore[misc]
    """Search for the best cleaning pipeline by cross-validation, then fit it and the estimator on all the data.

    With no `estimator`, a numeric target of over 20 distinct values means ridge regression, and any other logistic
    regression. The other parameters are those of `topk_cleaning`. After `fit` it has `pipelines_` (the top `k`),
    `best_pipeline_`, `best_score_` and `estimator_`.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        scoring: Any = None,
        constraints: Constraints | None = None,
        k: int = 3,
        budget: float = 60,
        evaluations: int | None = None,
        n_jobs: int | None = None,
        scheduler: str | None = None,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.scoring = scoring
        self.constraints = constraints
        self.k = k
        self.budget = budget
        self.evaluations = evaluations
        self.n_jobs = n_jobs
        self.scheduler = scheduler
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Search and fit. `X` may have text and gaps, and rows without a target are left out."""
        if y is None:
            raise InputError("CleaningSearchCV requires y to be passed, but the target y is None. Give one.")
        table = self._table(X, reset=True)
        y = column_or_1d(y, warn=True)
        check_consistent_length(table.frame, y)
        if y.dtype.kind == "f" and np.isinf(y).any():
            raise InputError("Input y contains infinity. Leave those rows out, or give NaN.")
        is_regression = None if self.estimator is None else not is_classifier(self.estimator)
        if is_regression is False:
            check_classification_targets(y[~pd.isna(y)].tolist())
        target = Target.of(FrameTable(pd.DataFrame({"y": y})).column("y"), is_regression)
        constraints = self.constraints or Constraints()
        effort = self._effort()
        self._features = Features.found_in(table, constraints.hints(table, None))
        training = target.given_to(self._features.read(table))
        model = Model(self.estimator, self.scoring, target.classes)

        outcome = search_for_model(training, model, constraints.steps(), effort)
        only_constraints = CleaningPipeline(
            steps=list(constraints.steps()),
            score=-outcome.dirty.loss,
            constraints=constraints,
            is_regression=target.classes is None,
        )
        self.pipelines_ = TopK(outcome, max(self.k, 1), template=only_constraints)
        self.best_pipeline_ = self.pipelines_[0] if self.pipelines_ else only_constraints
        self.best_score_ = self.best_pipeline_.score
        self._chain, training = Chain.fit(self.best_pipeline_.steps, training)
        with quietly():
            self.estimator_ = model.fresh().fit(
                matrix(training, self._chain.leftovers), labels_of(training, target.classes)
            )
        return self

    @property
    def classes_(self) -> Any:
        """The classes, in the order of `predict_proba`."""
        return self.estimator_.classes_

    def predict(self, X: Any) -> Any:
        """Clean, then predict. Every row gets an answer."""
        cases = self._cases(X)
        return self.estimator_.predict(cases)

    @_model_has("predict_proba")
    def predict_proba(self, X: Any) -> Any:
        """The chance of each class."""
        cases = self._cases(X)
        return self.estimator_.predict_proba(cases)

    @_model_has("decision_function")
    def decision_function(self, X: Any) -> Any:
        """Clean, then call the estimator's own."""
        cases = self._cases(X)
        return self.estimator_.decision_function(cases)

    def score(self, X: Any, y: Any) -> float:
        """By `scoring`; without it, accuracy or R²."""
        cases = self._cases(X)
        return float(check_scoring(self.estimator_, self.scoring)(self.estimator_, cases, np.asarray(y)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        model = getattr(self, "estimator_", None) if self.estimator is None else self.estimator
        if model is not None:
            own = get_tags(model)
            tags.estimator_type = own.estimator_type
            tags.classifier_tags = own.classifier_tags
            tags.regressor_tags = own.regressor_tags
        tags.target_tags.required = True
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.non_deterministic = self.evaluations is None
        return tags

    def _effort(self) -> Effort:
        """scikit-learn's `random_state` and `n_jobs` as a seed and processes. An `n_jobs` below 1 is the default."""
        seed = self.random_state
        if not isinstance(seed, int):
            seed = int(check_random_state(seed).randint(2**31))
        processes = self.n_jobs if self.n_jobs and self.n_jobs > 0 else None
        return Effort(
            budget=self.budget, evaluations=self.evaluations, seed=seed, processes=processes, scheduler=self.scheduler
        )

    def _cases(self, X: Any) -> Floats:
        """The cleaned matrix. Call it before reading `estimator_`, so that an unfitted search says so."""
        check_is_fitted(self, "estimator_")
        return self._chain.apply(self._features.read(self._table(X, reset=False)))

    def _table(self, X: Any, *, reset: bool) -> FrameTable:
        """Columns go by their names if they had names in `fit`, and otherwise by their order."""
        if isinstance(X, pd.DataFrame):
            validate_data(self, X, skip_check_array=True, reset=reset)
        else:
            X = pd.DataFrame(validate_data(self, X, dtype=None, ensure_all_finite=False, reset=reset))
        names = getattr(self, "feature_names_in_", None)
        names = [f"x{number}" for number in range(X.shape[1])] if names is None else names
        return FrameTable(X.set_axis(names, axis=1).reset_index(drop=True))
