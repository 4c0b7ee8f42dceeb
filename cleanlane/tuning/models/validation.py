"""The objective for a model: its score by three-fold cross-validation, with all fitting inside each fold."""

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from cleanlane.errors import InputError
from cleanlane.steps import Dataset, EncodeOrdinal, Primitive
from cleanlane.tuning.models.task import labels_of, linear_model, matrix
from cleanlane.tuning.objective import Pipeline, Prefixes, Score

_FOLDS = 3
_ROWS_USED = 30_000


@dataclass(frozen=True)
class Model:
    """An estimator and a scorer as scikit-learn takes them; None for the defaults. `classes` are the target's."""

    estimator: Any
    scoring: Any
    classes: Any

    def fresh(self) -> Any:
        """An estimator that has learned nothing."""
        from sklearn.base import clone

        return linear_model(self.classes) if self.estimator is None else clone(self.estimator)


@dataclass(frozen=True)
class _Progress:
    folds: list[tuple[Dataset, Dataset]]  # each to learn from, and to be scored on
    steps: int = 0
    idle: tuple[int, ...] = ()
    seconds: float = 0.0


class CrossValidation:
    """The loss is the negated mean score."""

    def __init__(self, table: Dataset, model: Model, seed: int, *, reuses: bool = True) -> None:
        from sklearn.metrics import check_scoring

        try:
            self._model, self._scorer = model, check_scoring(model.fresh(), model.scoring)
        except (TypeError, ValueError) as error:
            raise InputError(f"the estimator or its scoring cannot be used: {str(error)[:300]}") from None
        rows = np.random.default_rng(seed).permutation(len(table))[:_ROWS_USED]
        if table.classes:  # dealt out class by class, so that each fold has its share of each
            rows = rows[np.argsort(table.labels[rows], kind="stable")]
        fold = np.arange(len(rows)) % _FOLDS
        start = _Progress(
            [(table.take(np.sort(rows[fold != n])), table.take(np.sort(rows[fold == n]))) for n in range(_FOLDS)]
        )
        self._prefixes = Prefixes(start) if reuses else Prefixes(start, most_bytes=0)

    def score(self, pipeline: Pipeline) -> Score:
        """Score a pipeline."""
        with quietly():
            progress, scores, classes = self._prefixes.run(pipeline, _advance), [], self._model.classes
            for training, held_out in progress.folds:
                leftovers = EncodeOrdinal().fit(training)
                fitted = self._model.fresh().fit(matrix(training, leftovers), labels_of(training, classes))
                scores.append(self._scorer(fitted, matrix(held_out, leftovers), labels_of(held_out, classes)))
        return Score(-float(np.mean(scores)), 1 - float(np.mean(scores)), progress.seconds, idle=progress.idle)


def _advance(progress: _Progress, step: Primitive[Any]) -> tuple[_Progress, int]:
    started, folds = time.thread_time(), []
    for training, held_out in progress.folds:
        state = step.learn(training)
        folds.append((step.train(training, state), step.transform(held_out, state)))
    seconds, tables = progress.seconds + time.thread_time() - started, [table for fold in folds for table in fold]
    is_idle = all(map(Dataset.is_same, (table for fold in progress.folds for table in fold), tables))
    after = _Progress(
        progress.folds if is_idle else folds, progress.steps + 1, progress.idle + (progress.steps,) * is_idle, seconds
    )
    return after, sum(table.nbytes for table in tables)


@contextmanager
def quietly() -> Iterator[None]:
    """A poor candidate makes an estimator complain, as of not converging. Its score says all that is needed."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield
