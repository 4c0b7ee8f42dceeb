"""`topk_cleaning`, `fit_pipeline` and `apply_pipeline`: SAGA's three functions, on pandas."""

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
    """Steps with their settings. `steps` is a list to edit; `score` is that of the steps as they were found."""

    steps: list[Primitive[Any]]
    score: float | None = None
    target: str | None = None
    constraints: Constraints = field(default_factory=Constraints)
    is_regression: bool | None = None

    def __repr__(self) -> str:
        return describe(tuple(self.steps)) + ("" if self.score is None else f"  # score {self.score:.4f}")


class TopK(list[CleaningPipeline]):
    """The best pipelines, best first, and what the search did. It is shorter than K if fewer beat the dirty score."""

    def __init__(self, outcome: SearchOutcome, k: int, template: CleaningPipeline) -> None:
        """Each pipeline gets the target and the constraints of the `template`."""
        super().__init__(replace(template, steps=list(steps), score=-score.loss) for steps, score in top_k(outcome, k))
        self.dirty_score = -outcome.dirty.loss
        """The score with no cleaning: text is numbered, and gaps are 0."""
        self.evaluated = outcome.evaluated
        self.pruned = outcome.pruned
        self.dropped = {describe(pipeline): reason for pipeline, reason in outcome.dropped.items()}
        """Each pipeline that failed or ran too long, with the reason."""

    def __repr__(self) -> str:
        counts = f"{self.evaluated} evaluated, {self.pruned} pruned, {len(self.dropped)} dropped"
        return "\n".join([*map(repr, self), f"# dirty score {self.dirty_score:.4f}; {counts}"])


@dataclass(frozen=True)
class Chain:
    """Fitted steps, from a table's features to an estimator's matrix."""

    stages: tuple[tuple[Primitive[Any], Any], ...]
    leftovers: Codes  # numbers for the text that no step has encoded

    @classmethod
    def fit(cls, steps: Iterable[Primitive[Any]], table: Dataset) -> tuple["Chain", Dataset]:
        """Fit the steps in turn. Also returns the table to learn from."""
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
        """The matrix for rows that are to be predicted."""
        for step, state in self.stages:
            table = step.transform(table, state)
        return matrix(table, self.leftovers)


@dataclass(frozen=True, repr=False)
class FittedPipeline:
    """A pipeline with its state, for `apply_pipeline`."""

    rows: pd.DataFrame
    """The training data as a model should learn from it: numeric features, then the target. Rows may come and go."""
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
    """Find the `k` best pipelines of distinct structures for predicting the column `target`.

    `estimator` and `scoring` are scikit-learn's, and default to a regularised linear model and its accuracy or R².
    The search takes `budget` seconds, or else tries `evaluations` pipelines, with the same result on any number of
    `processes` or on the Dask cluster of a `scheduler`. It stops early on a `gain` over the dirty score.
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
    """Fit a pipeline that was found, or edited, or a plain list of steps with the name of the target."""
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
    """New rows in the features of `fitted.rows`. Every row is kept, with its index and any target that it has."""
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
