"""Defines `CleaningSearchCV`, a scikit-learn estimator that finds a cleaning pipeline and fits a model on it."""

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
    """A scikit-learn estimator that searches for the best cleaning pipeline, and puts it in front of a model.

    `fit` scores pipelines by three-fold cross-validation, as `topk_cleaning` does. It then fits the best pipeline and
    the model on all the data.

    Parameters
    ----------
    estimator
        The scikit-learn model. The default is ridge regression if the target is numeric with fractions or with over 20
        distinct values, and otherwise logistic regression.
    scoring
        A scikit-learn scorer, or its name. The default is the model's own score, which is accuracy or R².
    constraints
        What you know about the columns. Every pipeline enforces it first.
    k
        The largest number of pipelines to keep in `pipelines_`.
    budget
        The time for the search, in seconds.
    evaluations
        The number of pipelines to try, in place of a time limit. With a fixed `random_state`, the result is then the
        same on any machine.
    n_jobs
        The number of local processes. With None or a number below 1, a long search uses all cores, and a short one only
        this process.
    scheduler
        The address of a Dask scheduler. The search then runs on that cluster.
    random_state
        The seed for the search and for the folds: an integer, a NumPy `RandomState`, or None for a random seed.

    Attributes
    ----------
    pipelines_
        Up to `k` pipelines that beat the score without cleaning, best first.
    best_pipeline_
        The `CleaningPipeline` in use. If no pipeline beat the score without cleaning, it only enforces the constraints.
    best_score_
        The cross-validated score of the best pipeline, or the score without cleaning if no pipeline beat that.
    estimator_
        The model, fitted on all the cleaned data.

    Examples
    --------
    >>> X = pd.DataFrame({"load": [1.5, 2.5, None, 8.5, 9.5, 10.5] * 3})
    >>> y = ["low", "low", "low", "high", "high", "high"] * 3
    >>> search = CleaningSearchCV(evaluations=1, random_state=0).fit(X, y)
    >>> new = pd.DataFrame({"load": [1.5, 10.5]})
    >>> search.predict(new).tolist()
    ['low', 'high']
    >>> search.classes_.tolist(), search.predict_proba(new).round().tolist()
    (['high', 'low'], [[0.0, 1.0], [1.0, 0.0]])
    >>> (search.decision_function(new) > 0).tolist()
    [True, False]
    >>> search.score(new, ["low", "high"])
    1.0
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
        """Search for the best cleaning pipeline, fit it and the model on all the data, and return this estimator.

        Parameters
        ----------
        X
            The features, as a DataFrame or an array with a row for each case. They may include text and missing values.
        y
            The target of each row. Rows without a target are left out, and at least 9 must remain.
        """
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
        """The class labels of the fitted classifier, in the order of the columns of `predict_proba`."""
        return self.estimator_.classes_

    def predict(self, X: Any) -> Any:
        """Clean the rows with the best pipeline, and return the model's prediction for every row.

        Parameters
        ----------
        X
            The rows to predict, with the columns that `fit` was given. No row is dropped.
        """
        cases = self._cases(X)
        return self.estimator_.predict(cases)

    @_model_has("predict_proba")
    def predict_proba(self, X: Any) -> Any:
        """Clean the rows with the best pipeline, and return the probability of each class for every row.

        The method exists only if the model has `predict_proba`. The result's columns are in the order of `classes_`.

        Parameters
        ----------
        X
            The rows to predict, with the columns that `fit` was given.
        """
        cases = self._cases(X)
        return self.estimator_.predict_proba(cases)

    @_model_has("decision_function")
    def decision_function(self, X: Any) -> Any:
        """Clean the rows with the best pipeline, and return the model's `decision_function` for them.

        The method exists only if the model has `decision_function`.

        Parameters
        ----------
        X
            The rows to predict, with the columns that `fit` was given.
        """
        cases = self._cases(X)
        return self.estimator_.decision_function(cases)

    def score(self, X: Any, y: Any) -> float:
        """Clean the rows with the best pipeline, and return the model's score on them.

        The score is that of `scoring`. Without `scoring` it is the model's own score, which is accuracy or R².

        Parameters
        ----------
        X
            The rows to predict, with the columns that `fit` was given.
        y
            The true target of each row.
        """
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
        """Return the search's `Effort`, with `random_state` turned into a seed and `n_jobs` into processes.

        An `n_jobs` below 1 gives the default number of processes.
        """
        seed = self.random_state
        if not isinstance(seed, int):
            seed = int(check_random_state(seed).randint(2**31))
        processes = self.n_jobs if self.n_jobs and self.n_jobs > 0 else None
        return Effort(
            budget=self.budget, evaluations=self.evaluations, seed=seed, processes=processes, scheduler=self.scheduler
        )

    def _cases(self, X: Any) -> Floats:
        """Clean `X` with the fitted pipeline, and return the numeric matrix for the model.

        Call this before reading `estimator_`, so that an unfitted search raises scikit-learn's `NotFittedError`.
        """
        check_is_fitted(self, "estimator_")
        return self._chain.apply(self._features.read(self._table(X, reset=False)))

    def _table(self, X: Any, *, reset: bool) -> FrameTable:
        """Validate `X` as scikit-learn does, and return it as a table with the column names that `fit` used.

        If the columns had no names in `fit`, they are named x0, x1 and so on by their order. `fit` passes `reset` to
        record the names and the number of the columns.
        """
        if isinstance(X, pd.DataFrame):
            validate_data(self, X, skip_check_array=True, reset=reset)
        else:
            X = pd.DataFrame(validate_data(self, X, dtype=None, ensure_all_finite=False, reset=reset))
        names = getattr(self, "feature_names_in_", None)
        names = [f"x{number}" for number in range(X.shape[1])] if names is None else names
        return FrameTable(X.set_axis(names, axis=1).reset_index(drop=True))
