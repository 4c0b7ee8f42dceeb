"""Steps for the training data of a classifier: balancing its classes, and finding wrong labels."""

from dataclasses import dataclass, replace

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.steps.base import TrainingStep, tunable
from cleanlane.steps.dataset import Dataset

_NEIGHBOURS = 5  # SMOTE's usual number; a class needs more rows than this


@dataclass(frozen=True)
class _ForClasses(TrainingStep):
    @classmethod
    def suits(cls, table: Dataset) -> bool:
        return table.classes > 0


def _sizes(table: Dataset) -> dict[int, int]:
    """The number of rows of each class that has any."""
    return {label: size for label, size in enumerate(np.bincount(_classes(table)).tolist()) if size}


def _classes(table: Dataset) -> Ints:
    return table.labels.astype(np.int64)


def _has_numbers_and_classes(table: Dataset) -> bool:
    return len(table.numbers) > 0 and len(_sizes(table)) > 1


@dataclass(frozen=True)
class Smote(_ForClasses):
    """Add rows to the smaller classes by SMOTE: each lies between a row and one of the five nearest of its class.

    Nothing lies between two words, so it acts only once all text is encoded and all gaps are filled.

    Parameters:
        more: the rows to add, as a multiple of the class's size. No class grows beyond the largest.
    """

    name = "smote"
    is_rule = False

    more: float = tunable(1, low=0.1, high=5)

    def train(self, table: Dataset, state: None) -> Dataset:
        from imblearn.over_sampling import SMOTE

        sizes = _sizes(table)
        wanted = {
            label: min(round(size * (1 + self.more)), max(sizes.values()))
            for label, size in sizes.items()
            if size > _NEIGHBOURS
        }
        if table.texts or np.isnan(table.numbers).any() or not wanted or not _has_numbers_and_classes(table):
            return table
        smote = SMOTE(sampling_strategy=wanted, k_neighbors=_NEIGHBOURS, random_state=0)
        cases, labels = smote.fit_resample(table.numbers.T, _classes(table))
        times = None if table.times is None else np.append(table.times, np.full(len(labels) - len(table), np.nan))
        return replace(table, numbers=cases.T, times=times, target=labels.astype(np.float64))


@dataclass(frozen=True)
class TomekLinks(_ForClasses):
    """Where two rows of different classes are each other's nearest, leave out any that is not of the smallest class."""

    name = "tomek_links"
    is_rule = False

    def train(self, table: Dataset, state: None) -> Dataset:
        from imblearn import under_sampling

        if not _has_numbers_and_classes(table):
            return table
        links = under_sampling.TomekLinks()
        links.fit_resample(table.standardised(), _classes(table))
        return table.take(links.sample_indices_)


@dataclass(frozen=True)
class UnderSample(_ForClasses):
    """Leave out rows of the largest class, at random.

    Parameters:
        share: the share of that class to leave out, from 0 to 1.
    """

    name = "under_sample"

    share: float = tunable(0.2, low=0.1, high=0.6)

    def train(self, table: Dataset, state: None) -> Dataset:
        largest = np.flatnonzero(_classes(table) == np.bincount(_classes(table)).argmax())
        left_out = np.random.default_rng(0).permutation(largest)[: int(self.share * len(largest))]
        return table.take(np.delete(np.arange(len(table)), left_out))


def _contradicted(table: Dataset, certainty: float) -> tuple[Ints, Floats]:
    """The rows to which a logistic regression gives another class with a chance over `certainty`, and those classes."""
    from sklearn.linear_model import LogisticRegression

    if not _has_numbers_and_classes(table):
        return np.empty(0, dtype=np.int64), np.empty(0)
    cases = table.standardised()
    model = LogisticRegression(max_iter=30).fit(cases, table.labels)
    chances = model.predict_proba(cases)
    predicted = model.classes_[chances.argmax(axis=1)]
    rows = np.flatnonzero((predicted != table.labels) & (chances.max(axis=1) > certainty))
    return rows, predicted[rows]


@dataclass(frozen=True)
class FlipLabels(_ForClasses):
    """Change a row's label to the class that a logistic regression predicts for it.

    Parameters:
        certainty: the chance, from 0 to 1, that the predicted class must exceed.
    """

    name = "flip_labels"
    is_rule = False

    certainty: float = tunable(0.9, low=0.6, high=1, milder=1)

    def train(self, table: Dataset, state: None) -> Dataset:
        rows, predicted = _contradicted(table, self.certainty)
        target = table.labels.copy()
        target[rows] = predicted
        return replace(table, target=target)


@dataclass(frozen=True)
class Abstain(_ForClasses):
    """Leave out the rows for which a logistic regression predicts another class.

    Parameters:
        certainty: the chance, from 0 to 1, that the predicted class must exceed.
    """

    name = "abstain"
    is_rule = False

    certainty: float = tunable(0.7, low=0.5, high=0.95, milder=1)

    def train(self, table: Dataset, state: None) -> Dataset:
        rows, _ = _contradicted(table, self.certainty)
        return table.take(np.delete(np.arange(len(table)), rows))
