"""The objective for a model: its score by three-fold cross-validation, with all fitting inside each fold."""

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
    """An estimator and a scorer as scikit-learn takes them; None for the defaults. `classes` are the target's."""

    estimator: Any
    scoring: Any
    classes: Any

    def fresh(self) -> Any:
        """An estimator that has learned nothing."""
        from sklearn.base import clone

        return linear_model(self.classes) if self.estimator is None else clone(self.estimator)


class _Split(NamedTuple):
    training: Dataset
    held_out: Dataset


@dataclass(frozen=True)
class _Progress:
    """The folds after the first steps of a pipeline."""

    splits: list[_Split]
    steps: int = 0
    idle: tuple[int, ...] = ()  # the places of those that changed nothing
    seconds: float = 0.0


class CrossValidation:
    """The loss is the negated mean score. Without `reuses`, pipelines share no work, which is for measuring."""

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
        """In each fold, fit the pipeline and then the estimator, and score them on the held-out rows."""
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
    """Fit and apply one more step in each fold. Also returns the bytes of the result."""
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
    """Silence warnings, such as that an estimator did not converge. A poor candidate's score says enough."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield
