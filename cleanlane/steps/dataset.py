"""A whole table on its way to a model: its measurements, its text, its other features and its target."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.steps.series import Series, Timeline
from cleanlane.steps.texts import Texts, some_rows


@dataclass(frozen=True)
class Dataset:
    """A table for a model. `numbers` has one line for each of `names`, and NaN for what is missing."""

    names: list[str]
    numbers: Floats
    measurements: int  # how many of the first lines are still measurements, which steps may repair
    texts: Texts
    times: Floats | None  # seconds since 1970
    target: Floats | None = None  # a class is given by its number
    classes: int = 0  # how many there are; 0 for a regression

    def __len__(self) -> int:
        return self.numbers.shape[1]

    @property
    def series(self) -> Series:
        """The measurements, in the order of the rows."""
        timeline = Timeline.of_sorted(None, np.zeros(len(self), dtype=np.int64), [""], None)
        return Series(self.numbers[: self.measurements], timeline)

    @property
    def labels(self) -> Floats:
        """The target, which training data has."""
        assert self.target is not None
        return self.target

    @property
    def nbytes(self) -> int:
        """About how much memory it holds."""
        return self.numbers.nbytes + 8 * len(self) * len(self.texts)

    def take(self, rows: Ints) -> Self:
        """The given rows."""
        return replace(
            self,
            numbers=self.numbers[:, rows],
            texts=some_rows(self.texts, rows),
            times=None if self.times is None else self.times[rows],
            target=None if self.target is None else self.target[rows],
        )

    def extended(self, names: list[str], lines: list[Floats], without: list[str]) -> Self:
        """The table with the numeric columns `lines` added under `names`, and the text columns `without` removed."""
        if not names and not without:
            return self
        texts = {name: column for name, column in self.texts.items() if name not in without}
        return replace(self, names=[*self.names, *names], numbers=np.vstack([self.numbers, *lines]), texts=texts)

    def standardised(self) -> Floats:
        """One row for each case, with each numeric column at mean 0 and deviation 1, and gaps at the mean."""
        known = ~np.isnan(self.numbers)
        count = np.maximum(known.sum(axis=1, keepdims=True), 1)
        centred = np.where(known, self.numbers - np.nansum(self.numbers, axis=1, keepdims=True) / count, 0)
        return (centred / np.maximum(np.sqrt((centred**2).sum(axis=1, keepdims=True) / count), 1e-12)).T

    def is_same(self, other: "Dataset") -> bool:
        """Whether `other`, which a step made from this table, has the same columns, cells and target."""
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
