"""Defines `Dataset`, the table that steps prepare for a machine-learning model."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.steps.series import Series, Timeline
from cleanlane.steps.texts import Texts, some_rows


@dataclass(frozen=True)
class Dataset:
    """A table that is being prepared for a machine-learning model, with its numbers, text, times and target.

    Parameters
    ----------
    names
        The names of the numeric columns.
    numbers
        The numeric columns as a matrix [column, row], each in its own unit, with NaN for a missing cell.
    measurements
        How many of the first numeric columns are still measurements, which steps may repair. The rest are other
        features, such as encoded text.
    texts
        The columns of text, by name.
    times
        Each row's time in seconds since 1970, or None if the table has no time.
    target
        The value that the model is to predict for each row, or None if it is unknown. A class is given by its number.
    classes
        The number of classes in the target, or 0 for a regression.

    Examples
    --------
    >>> numbers = np.array([[20.0, np.nan, 22.0], [0.0, 1.0, 1.0]])
    >>> table = Dataset(["celsius", "is_indoors"], numbers, measurements=1, texts={}, times=None)
    >>> len(table), table.series.values.tolist()
    (3, [[20.0, nan, 22.0]])
    >>> table.take(np.array([0, 2])).standardised().tolist()
    [[-1.0, -1.0], [1.0, 1.0]]
    """

    names: list[str]
    numbers: Floats
    measurements: int  # how many of the first numeric columns are still measurements, which steps may repair
    texts: Texts
    times: Floats | None  # seconds since 1970
    target: Floats | None = None  # a class is given by its number
    classes: int = 0  # the number of classes; 0 for a regression

    def __len__(self) -> int:
        return self.numbers.shape[1]

    @property
    def series(self) -> Series:
        """The table's measurements as a `Series` of one sensor, with the rows in their present order and no times."""
        timeline = Timeline.of_sorted(None, np.zeros(len(self), dtype=np.int64), [""], None)
        return Series(self.numbers[: self.measurements], timeline)

    @property
    def labels(self) -> Floats:
        """The target, which is the value that the model is to predict for each row. The table must have one."""
        assert self.target is not None
        return self.target

    @property
    def nbytes(self) -> int:
        """An estimate of the memory that the table's numeric columns and columns of text take, in bytes."""
        return self.numbers.nbytes + 8 * len(self) * len(self.texts)

    def take(self, rows: Ints) -> Self:
        """Return a table that holds only the rows with the given indexes, in the order given."""
        return replace(
            self,
            numbers=self.numbers[:, rows],
            texts=some_rows(self.texts, rows),
            times=None if self.times is None else self.times[rows],
            target=None if self.target is None else self.target[rows],
        )

    def extended(self, names: list[str], lines: list[Floats], without: list[str]) -> Self:
        """Return the table with some numeric columns added, and some columns of text removed.

        Parameters
        ----------
        names
            The names of the new numeric columns.
        lines
            The values of the new columns, each with one number for each row.
        without
            The names of the columns of text to remove.
        """
        if not names and not without:
            return self
        texts = {name: column for name, column in self.texts.items() if name not in without}
        return replace(self, names=[*self.names, *names], numbers=np.vstack([self.numbers, *lines]), texts=texts)

    def standardised(self) -> Floats:
        """Return the numeric columns as a matrix [row, column], each scaled to mean 0 and standard deviation 1.

        A missing cell becomes 0, which is its column's mean.
        """
        known = ~np.isnan(self.numbers)
        count = np.maximum(known.sum(axis=1, keepdims=True), 1)
        centred = np.where(known, self.numbers - np.nansum(self.numbers, axis=1, keepdims=True) / count, 0)
        return (centred / np.maximum(np.sqrt((centred**2).sum(axis=1, keepdims=True) / count), 1e-12)).T

    def is_same(self, other: "Dataset") -> bool:
        """Return whether `other`, which a step made from this table, still has the same columns, cells and target.

        The times are not compared, except that both tables must have them or both lack them.
        """
        if other is self:
            return True
        return (
            self.names == other.names
            and list(self.texts) == list(other.texts)
            and (self.times is None) == (other.times is None)
            and _are_equal(self.numbers, other.numbers)
            and _are_equal(self.target, other.target)
            and not any(len(column.differs(other.texts[name])) for name, column in self.texts.items())
        )


def _are_equal(one: Floats | None, other: Floats | None) -> bool:
    if one is other:
        return True
    return one is not None and other is not None and np.array_equal(one, other, equal_nan=True)
