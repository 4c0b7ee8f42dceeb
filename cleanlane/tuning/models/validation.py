"""Defines the search's objective for a model, which is the model's score in three-fold cross-validation.

All steps and the model are fitted inside each fold.
"""

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from cleanlane.errors import InputError
from cleanlane.steps import Dataset, EncodeOrdinal, Primitive
from cleanlane.tuning.models.task import labels_of, linear_model, matrix
from cleanlane.tuning.objectives.base import Pipeline, PrefixCache, Score

_FOLDS = 3
_ROWS_USED = 30_000


@dataclass(frozen=True)
class Model:
    """The scikit-learn estimator and scoring by which cleaning pipelines are judged.

    None for `estimator` or `scoring` means the default. `classes` are the target's class labels, or None for a
    regression.
    """

    estimator: Any
    scoring: Any
    classes: Any

    def fresh(self) -> Any:
        """Return a new, unfitted estimator: a clone of the user's, or else the default linear model."""
        from sklearn.base import clone

        return linear_model(self.classes) if self.estimator is None else clone(self.estimator)


class _Split(NamedTuple):
    """The training rows and the held-out rows of one fold of the cross-validation."""

    training: Dataset
    held_out: Dataset


@dataclass(frozen=True)
class _Progress:
    """The data of each cross-validation fold after the first steps of a pipeline have been applied to it."""

    splits: list[_Split]
    steps: int = 0
    idle: tuple[int, ...] = ()  # the positions of the steps that changed nothing
    seconds: float = 0.0


class CrossValidation:
    """The search's objective for a model: it scores a pipeline by three-fold cross-validation of the model.

    The loss is the negated mean of the folds' scores. Pipelines with equal first steps share that work through a cache.
    `reuses=False` turns the cache off, in order to measure what it saves.
    """

    def __init__(self, table: Dataset, model: Model, seed: int, *, reuses: bool = True) -> None:
        from sklearn.metrics import check_scoring

        self._model = model
        try:
            self._scorer = check_scoring(model.fresh(), model.scoring)
        except (TypeError, ValueError) as error:
            raise InputError(f"the estimator or its scoring cannot be used: {str(error)[:300]}") from None
        rows = np.random.default_rng(seed).permutation(len(table))[:_ROWS_USED]
        if table.classes:  # dealt out class by class, so that each fold has its share of each
            rows = rows[np.argsort(table.labels[rows], kind="stable")]
        fold = np.arange(len(rows)) % _FOLDS
        splits = [
            _Split(
                training=table.take(np.sort(rows[fold != number])), held_out=table.take(np.sort(rows[fold == number]))
            )
            for number in range(_FOLDS)
        ]
        start = _Progress(splits)
        self._prefixes = PrefixCache(start) if reuses else PrefixCache(start, most_bytes=0)

    def score(self, pipeline: Pipeline) -> Score:
        """Return a pipeline's cross-validated score.

        In each fold, the pipeline and then the estimator are fitted on the training rows, and scored on the held-out
        rows.
        """
        classes = self._model.classes
        scores = []
        with quietly():
            progress = self._prefixes.run(pipeline, _apply)
            for training, held_out in progress.splits:
                leftovers = EncodeOrdinal().fit(training)
                fitted = self._model.fresh().fit(matrix(training, leftovers), labels_of(training, classes))
                scores.append(self._scorer(fitted, matrix(held_out, leftovers), labels_of(held_out, classes)))
        mean = float(np.mean(scores))
        return Score(loss=-mean, failure=1 - mean, seconds=progress.seconds, idle=progress.idle)


def _apply(progress: _Progress, step: Primitive[Any]) -> tuple[_Progress, int]:
    """Fit and apply one more step in each fold, and return the folds' new data and its size in bytes."""
    started = time.thread_time()
    splits = []
    for training, held_out in progress.splits:
        state = step.learn(training)
        splits.append(_Split(training=step.train(training, state), held_out=step.transform(held_out, state)))
    after = replace(progress, steps=progress.steps + 1, seconds=progress.seconds + time.thread_time() - started)

    size = sum(table.nbytes for table in chain(*splits))
    changed_nothing = all(map(Dataset.is_same, chain(*progress.splits), chain(*splits)))
    if changed_nothing:
        return replace(after, idle=(*progress.idle, progress.steps)), size
    return replace(after, splits=splits), size


@contextmanager
def quietly() -> Iterator[None]:
    """Silence Python's warnings and NumPy's floating-point errors inside the block.

    A typical warning is that an estimator did not converge. The low score of such a candidate already says enough.
    """
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield
