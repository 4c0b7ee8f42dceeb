"""Steps for the training data of a classifier: balancing its classes, and finding wrong labels."""

from dataclasses import dataclass, replace

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.steps.base import TrainingStep, tunable
from cleanlane.steps.dataset import Dataset

_NEIGHBOURS = 5  # This is SMOTE's usual number of neighbours. A class needs more rows than this.


@dataclass(frozen=True)
class _ForClasses(TrainingStep):
    """The base of the steps that are tried only when the target is a class, and not a number."""

    @classmethod
    def suits(cls, table: Dataset) -> bool:
        """Return whether the table's target is a class."""
        return table.classes > 0


def _sizes(table: Dataset) -> dict[int, int]:
    """Return a mapping from each class that occurs in the table to its number of rows."""
    return {label: size for label, size in enumerate(np.bincount(_classes(table)).tolist()) if size}


def _classes(table: Dataset) -> Ints:
    return table.labels.astype(np.int64)


def _has_numbers_and_classes(table: Dataset) -> bool:
    return len(table.numbers) > 0 and len(_sizes(table)) > 1


def _nearest(cases: Floats, count: int) -> Ints:
    """Return, for each row of a [row, column] matrix, the indices of the `count` other rows that are nearest to it."""
    from sklearn.neighbors import NearestNeighbors

    return NearestNeighbors(n_neighbors=count).fit(cases).kneighbors(return_distance=False)


@dataclass(frozen=True)
class Smote(_ForClasses):
    """Add rows to the smaller classes by SMOTE: each lies between a row and one of the five nearest of its class.

    A new row is interpolated between two old ones. Text cannot be interpolated, so the step acts only once all text is
    encoded and all gaps are filled. The method is that of Chawla, Bowyer, Hall and Kegelmeyer (2002).

    Parameters
    ----------
    more
        The number of rows to add, as a multiple of the class's size. No class grows beyond the largest.

    Examples
    --------
    >>> values, labels = np.array([np.arange(26.0)]), np.array([0.0] * 20 + [1.0] * 6)
    >>> table = Dataset(["x"], values, measurements=1, texts={}, times=None, target=labels, classes=2)
    >>> Smote(more=0.5).train(table, None).numbers[0, 26:].round(1).tolist()
    [25.0, 22.2, 23.9]
    """

    name = "smote"
    is_rule = False

    more: float = tunable(1, low=0.1, high=5)

    def train(self, table: Dataset, state: None) -> Dataset:
        """Return the table with the new rows at its end. The new rows have no time."""
        if table.texts or np.isnan(table.numbers).any() or not _has_numbers_and_classes(table):
            return table
        rng = np.random.default_rng(0)
        sizes = _sizes(table)
        cases, labels = [table.numbers.T], [table.labels]
        for label, size in sizes.items():
            count = min(round(size * (1 + self.more)), max(sizes.values())) - size
            if count and size > _NEIGHBOURS:
                own = table.numbers.T[table.labels == label]
                starts = rng.integers(size, size=count)
                ends = _nearest(own, _NEIGHBOURS)[starts, rng.integers(_NEIGHBOURS, size=count)]
                cases.append(own[starts] + rng.random((count, 1)) * (own[ends] - own[starts]))
                labels.append(np.full(count, float(label)))
        target = np.concatenate(labels)
        times = None if table.times is None else np.append(table.times, np.full(len(target) - len(table), np.nan))
        return replace(table, numbers=np.concatenate(cases).T, times=times, target=target)


@dataclass(frozen=True)
class TomekLinks(_ForClasses):
    """Where two rows of different classes are each other's nearest, leave out any that is not of the smallest class.

    Such a pair is a Tomek link (Tomek, 1976). It lies on the border between the classes, or one of its labels is wrong.

    Examples
    --------
    >>> values, labels = np.array([[0.0, 1.0, 2.0, 5.0, 5.1, 9.0]]), np.array([0.0, 0, 0, 0, 1, 1])
    >>> table = Dataset(["x"], values, measurements=1, texts={}, times=None, target=labels, classes=2)
    >>> TomekLinks().train(table, None).numbers.tolist()
    [[0.0, 1.0, 2.0, 5.1, 9.0]]
    """

    name = "tomek_links"
    is_rule = False

    def train(self, table: Dataset, state: None) -> Dataset:
        """Return the table without each row that forms a Tomek link, unless the row is of the smallest class.

        A Tomek link is a pair of rows of different classes, each of which is the other's nearest row.
        """
        if not _has_numbers_and_classes(table):
            return table
        sizes = _sizes(table)
        nearest = _nearest(table.standardised(), 1)[:, 0]
        is_linked = (nearest[nearest] == np.arange(len(table))) & (table.labels[nearest] != table.labels)
        return table.take(np.flatnonzero(~is_linked | (table.labels == min(sizes, key=sizes.__getitem__))))


@dataclass(frozen=True)
class UnderSample(_ForClasses):
    """Leave out rows of the largest class, at random.

    Parameters
    ----------
    share
        The share of that class's rows to leave out, from 0 to 1.

    Examples
    --------
    >>> values, labels = np.array([np.arange(6.0)]), np.array([0.0, 0, 0, 0, 1, 1])
    >>> table = Dataset(["x"], values, measurements=1, texts={}, times=None, target=labels, classes=2)
    >>> UnderSample(share=0.5).train(table, None).labels.tolist()
    [0.0, 0.0, 1.0, 1.0]
    """

    name = "under_sample"

    share: float = tunable(0.2, low=0.1, high=0.6)

    def train(self, table: Dataset, state: None) -> Dataset:
        """Return the table without a random `share` of its largest class's rows.

        The same table always loses the same rows.
        """
        largest = np.flatnonzero(_classes(table) == np.bincount(_classes(table)).argmax())
        left_out = np.random.default_rng(0).permutation(largest)[: int(self.share * len(largest))]
        return table.take(np.delete(np.arange(len(table)), left_out))


def _contradicted(table: Dataset, certainty: float) -> tuple[Ints, Floats]:
    """Return the rows whose label a logistic regression contradicts, and the class that it predicts for each.

    The regression must give the other class a probability over `certainty`.
    """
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

    Parameters
    ----------
    certainty
        The probability, from 0 to 1, that the predicted class must exceed.

    Examples
    --------
    >>> values, labels = np.array([[0.0] * 5 + [9.0] * 5]), np.array([0.0, 0, 1, 0, 0, 1, 1, 1, 1, 1])
    >>> table = Dataset(["x"], values, measurements=1, texts={}, times=None, target=labels, classes=2)
    >>> FlipLabels(certainty=0.6).train(table, None).labels[:5].tolist()
    [0.0, 0.0, 0.0, 0.0, 0.0]
    """

    name = "flip_labels"
    is_rule = False

    certainty: float = tunable(0.9, low=0.6, high=1, milder=1)

    def train(self, table: Dataset, state: None) -> Dataset:
        """Return the table with each label replaced for which a logistic regression is sure enough of another class.

        That class becomes the label. Its probability must be over `certainty`.
        """
        rows, predicted = _contradicted(table, self.certainty)
        target = table.labels.copy()
        target[rows] = predicted
        return replace(table, target=target)


@dataclass(frozen=True)
class Abstain(_ForClasses):
    """Leave out the rows for which a logistic regression predicts another class.

    Parameters
    ----------
    certainty
        The probability, from 0 to 1, that the predicted class must exceed.

    Examples
    --------
    >>> values, labels = np.array([[0.0] * 5 + [9.0] * 5]), np.array([0.0, 0, 1, 0, 0, 1, 1, 1, 1, 1])
    >>> table = Dataset(["x"], values, measurements=1, texts={}, times=None, target=labels, classes=2)
    >>> Abstain(certainty=0.6).train(table, None).labels.tolist()
    [0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 1.0, 1.0, 1.0]
    """

    name = "abstain"
    is_rule = False

    certainty: float = tunable(0.7, low=0.5, high=0.95, milder=1)

    def train(self, table: Dataset, state: None) -> Dataset:
        """Return a classifier's training table without the rows whose class label is probably wrong.

        A label counts as wrong if a logistic regression gives a different class a probability over `certainty`.
        """
        rows, _ = _contradicted(table, self.certainty)
        return table.take(np.delete(np.arange(len(table)), rows))
