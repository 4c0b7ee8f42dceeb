"""SAGA's three functions for pandas DataFrames: `topk_cleaning`, `fit_pipeline` and `apply_pipeline`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
from sklearn.base import is_classifier

from cleanlane.arrays import Floats
from cleanlane.errors import InputError, quoted, suggest
from cleanlane.io.pandas_table import FrameTable
from cleanlane.steps import Dataset, EncodeOrdinal, Primitive
from cleanlane.steps.tabular.encoding import Codes
from cleanlane.tuning.models.search import Effort, SearchOutcome, search_for_model, top_k
from cleanlane.tuning.models.task import Constraints, Features, Target, labels_of, matrix
from cleanlane.tuning.models.validation import Model, quietly
from cleanlane.tuning.objectives.base import describe


@dataclass
class CleaningPipeline:
    """An unfitted list of cleaning steps with their settings, which prepares a table for a predictive model.

    `topk_cleaning` returns such pipelines, and you can also build one. Fit it with `fit_pipeline`.

    Parameters
    ----------
    steps
        Instances of the steps in `cleanlane.steps`, in the order in which they run. You may edit the list.
    score
        The model's cross-validated score with the steps as the search found them. Editing `steps` does not update it.
    target
        The name of the column to predict.
    constraints
        What is known about the columns. `fit_pipeline` uses it to decide which columns hold numbers and which text.
    is_regression
        True if the target is a quantity, and False if it holds classes. With None, the target's values decide.

    Examples
    --------
    >>> from cleanlane import steps
    >>> pipeline = CleaningPipeline([steps.FillMedian()], target="failed")
    >>> pipeline.steps.append(steps.Scale())
    >>> pipeline
    [FillMedian(), Scale()]
    """

    steps: list[Primitive[Any]]
    score: float | None = None
    target: str | None = None
    constraints: Constraints = field(default_factory=Constraints)
    is_regression: bool | None = None

    def __repr__(self) -> str:
        return describe(tuple(self.steps)) + ("" if self.score is None else f"  # score {self.score:.4f}")


class TopK(list[CleaningPipeline]):
    """The list of the best pipelines that a search for a model has found, best first, with the search's counts.

    The list has fewer than the `k` pipelines that were asked for if fewer beat the score without cleaning.

    Attributes
    ----------
    dirty_score
        The model's score with no cleaning, where text is numbered and missing values are 0.
    evaluated
        The number of pipelines that were evaluated.
    pruned
        The number of pipelines whose score was known without an evaluation.
    dropped
        The reason for each pipeline that failed or ran too long, keyed by the pipeline as text.
    """

    def __init__(self, outcome: SearchOutcome, k: int, template: CleaningPipeline) -> None:
        """Build the list from the `k` best pipelines of a search's outcome.

        Each pipeline gets the target and the constraints of the `template`.
        """
        super().__init__(replace(template, steps=list(steps), score=-score.loss) for steps, score in top_k(outcome, k))
        self.dirty_score = -outcome.dirty.loss
        """The model's score with no cleaning, where text is numbered and missing values are 0."""
        self.evaluated = outcome.evaluated
        self.pruned = outcome.pruned
        self.dropped = {describe(pipeline): reason for pipeline, reason in outcome.dropped.items()}
        """The reason for each pipeline that failed or ran too long, keyed by the pipeline as text."""

    def __repr__(self) -> str:
        counts = f"{self.evaluated} evaluated, {self.pruned} pruned, {len(self.dropped)} dropped"
        return "\n".join([*map(repr, self), f"# dirty score {self.dirty_score:.4f}; {counts}"])


@dataclass(frozen=True)
class Chain:
    """A sequence of fitted steps that turns a table's features into the numeric matrix for an estimator."""

    stages: tuple[tuple[Primitive[Any], Any], ...]
    leftovers: Codes  # numbers for the text that no step has encoded

    @classmethod
    def fit(cls, steps: Iterable[Primitive[Any]], table: Dataset) -> tuple["Chain", Dataset]:
        """Fit the steps in turn, each on the output of the one before, and return the chain and the cleaned table.

        The cleaned table is the one that the estimator should learn from.
        """
        stages = []
        with quietly():
            for step in steps:
                if not isinstance(step, Primitive):
                    raise InputError(f"{quoted(step)} is no step. Give instances such as cleanlane.steps.Winsorize().")
                state = step.learn(table)
                stages.append((step, state))
                table = step.train(table, state)
        return cls(tuple(stages), EncodeOrdinal().fit(table)), table

    def apply(self, table: Dataset) -> Floats:
        """Run the fitted steps on rows that are to be predicted, and return the matrix for the estimator."""
        for step, state in self.stages:
            table = step.transform(table, state)
        return matrix(table, self.leftovers)


@dataclass(frozen=True, repr=False)
class FittedPipeline:
    """A cleaning pipeline that is fitted to training data, together with that data after cleaning.

    `fit_pipeline` returns one. Pass it to `apply_pipeline` to clean new rows in the same way.

    Attributes
    ----------
    rows
        The cleaned training data for a model to learn from, as a DataFrame of numeric features and then the target.
        Steps may have dropped or added rows.
    target
        The name of the column to predict.
    features
        The description of how to read the feature columns of a table.
    chain
        The steps with their fitted states.

    Examples
    --------
    >>> from cleanlane import steps
    >>> train = pd.DataFrame({"load": [1, 2, 3, 4, None, 6, 7, 8, 9], "failed": [0] * 5 + [1] * 4})
    >>> fitted = fit_pipeline([steps.FillMedian()], train, target="failed")
    >>> fitted
    <fitted on 9 rows: [FillMedian()]>
    >>> fitted.target, list(fitted.rows.columns)
    ('failed', ['load', 'failed'])
    """

    rows: pd.DataFrame
    """The cleaned training data: numeric features, then the target. Steps may have dropped or added rows."""
    target: str
    features: Features
    chain: Chain

    def __repr__(self) -> str:
        return f"<fitted on {len(self.rows)} rows: {describe(tuple(step for step, _ in self.chain.stages))}>"


def topk_cleaning(
    train: pd.DataFrame,
    target: str,
    k: int = 3,
    *,
    estimator: Any = None,
    scoring: Any = None,
    constraints: Constraints | None = None,
    budget: float = 60,
    evaluations: int | None = None,
    gain: float | None = None,
    seed: int = 0,
    processes: int | None = None,
    scheduler: str | None = None,
) -> TopK:
    """Search for the `k` cleaning pipelines with which a model best predicts the column `target`.

    Each pipeline is scored by three-fold cross-validation. The pipelines that are returned differ in their sequences of
    steps, and not only in their settings.

    Parameters
    ----------
    train
        The training data, including the target. Rows without a target are left out, and at least 9 must remain.
    target
        The name of the column to predict.
    k
        The largest number of pipelines to return.
    estimator
        A scikit-learn estimator. The default is ridge regression if the target is numeric with fractions or with over
        20 distinct values, and otherwise logistic regression.
    scoring
        A scikit-learn scorer, or its name. The default is the estimator's own score, which is accuracy or R².
    constraints
        What you know about the columns. Every pipeline enforces it first.
    budget
        The time for the search, in seconds.
    evaluations
        The number of pipelines to try, in place of a time limit. The result is then the same on any number of
        processes, and on a cluster.
    gain
        The search stops early once a pipeline beats the score without cleaning by this much.
    seed
        The seed for the search and for the folds.
    processes
        The number of local processes. By default a long search uses all cores, and a short one only this process.
    scheduler
        The address of a Dask scheduler. The search then runs on that cluster.

    Returns
    -------
    TopK
        A list of `CleaningPipeline`, best first. It has fewer than `k` if fewer beat the score without cleaning, which
        is the list's attribute `dirty_score`.

    Examples
    --------
    Without cleaning, the three missing loads count as 0 and spoil the regression.

    >>> train = pd.DataFrame({"load": [100.5 + row for row in range(30)]})
    >>> train["power"] = 2 * train["load"]
    >>> train.loc[[10, 15, 20], "load"] = None
    >>> best = topk_cleaning(train, target="power", k=1, evaluations=1)
    >>> len(best), best.dirty_score < 0.1, best[0].score > 0.9
    (1, True, True)
    """
    if k < 1:
        raise InputError(f"k cannot be {k}. Give 1 or more.")
    effort = Effort(
        budget=budget, evaluations=evaluations, seed=seed, processes=processes, scheduler=scheduler, gain=gain
    )
    constraints = constraints or Constraints()
    is_regression = None if estimator is None else not is_classifier(estimator)
    _, labels, table = _read(train, str(target), constraints, is_regression)
    outcome = search_for_model(table, Model(estimator, scoring, labels.classes), constraints.steps(), effort)
    template = CleaningPipeline([], target=str(target), constraints=constraints, is_regression=labels.classes is None)
    return TopK(outcome, k, template)


def fit_pipeline(
    pipeline: CleaningPipeline | Sequence[Primitive[Any]], train: pd.DataFrame, target: str | None = None
) -> FittedPipeline:
    """Fit a cleaning pipeline to training data, and return it as a `FittedPipeline`.

    The result's `rows` are the cleaned training data, from which a model can learn.

    Parameters
    ----------
    pipeline
        A `CleaningPipeline`, such as one that `topk_cleaning` found and you may have edited, or a plain list of steps.
    train
        The training data, including the target. Rows without a target are left out, and at least 9 must remain.
    target
        The name of the column to predict. The default is the pipeline's own target, so a plain list of steps needs it.

    Examples
    --------
    >>> from cleanlane import steps
    >>> train = pd.DataFrame({"load": [1, 2, 3, 4, None, 6, 7, 8, 9], "failed": [0] * 5 + [1] * 4})
    >>> fit_pipeline([steps.FillMedian()], train, target="failed").rows["load"].tolist()
    [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0]
    """
    pipeline = pipeline if isinstance(pipeline, CleaningPipeline) else CleaningPipeline(list(pipeline))
    name = pipeline.target if target is None else str(target)
    if name is None:
        raise InputError("a list of steps does not say what is predicted. Give target=.")
    features, labels, table = _read(train, name, pipeline.constraints, pipeline.is_regression)
    chain, table = Chain.fit(pipeline.steps, table)
    rows = pd.DataFrame(matrix(table, chain.leftovers), columns=[*table.names, *table.texts] or ["constant"])
    rows[name] = labels_of(table, labels.classes)
    return FittedPipeline(rows=rows, target=name, features=features, chain=chain)


def apply_pipeline(fitted: FittedPipeline, rows: pd.DataFrame) -> pd.DataFrame:
    """Clean new rows with a fitted pipeline, and return them with the same feature columns as `fitted.rows`.

    Every row is kept, with its index. If the rows have the target column, it is passed through unchanged.

    Parameters
    ----------
    fitted
        The result of `fit_pipeline`.
    rows
        The rows to clean. A feature column that they lack is read as missing values.

    Examples
    --------
    The missing load gets the median of the training data.

    >>> from cleanlane import steps
    >>> train = pd.DataFrame({"load": [1, 2, 3, 4, 5, 6, 7, 8, 9], "failed": [0] * 5 + [1] * 4})
    >>> fitted = fit_pipeline([steps.FillMedian()], train, target="failed")
    >>> apply_pipeline(fitted, pd.DataFrame({"load": [2, None]}))
       load
    0   2.0
    1   5.0
    """
    if not isinstance(fitted, FittedPipeline):
        raise InputError("this pipeline is not fitted. Pass what fit_pipeline returns.")
    table = FrameTable(rows)
    result = pd.DataFrame(fitted.chain.apply(fitted.features.read(table)), rows.index, fitted.rows.columns[:-1])
    if fitted.target in table.names:
        position = [str(name) for name in rows.columns].index(fitted.target)
        result[fitted.target] = rows.iloc[:, position].array
    return result


def _read(
    train: pd.DataFrame, target: str, constraints: Constraints, is_regression: bool | None
) -> tuple[Features, Target, Dataset]:
    table = FrameTable(train)
    if target not in table.names:
        raise InputError(f"there is no column {quoted(target)} to predict. {suggest(target, table.names)}")
    labels = Target.of(table.column(target), is_regression)
    features = Features.found_in(table, constraints.hints(table, target))
    return features, labels, labels.given_to(features.read(table))
