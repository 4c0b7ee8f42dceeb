"""Steps that enforce what the user declares of a stream: a column's allowed words, and rows that may not repeat."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Mask
from cleanlane.steps.base import TextStep, TrainingStep
from cleanlane.steps.dataset import Dataset
from cleanlane.steps.scope import Category, Operator, Roles
from cleanlane.steps.texts import MISSING, Texts, Words

_LEAST_SIMILARITY = 75  # in percent, by `fuzz.ratio`: one wrong letter in four
_SAME = 100  # the similarity of words that differ only in case or punctuation


@dataclass(frozen=True)
class OutsideSet(TextStep[None]):
    """Replace a word that is not allowed by the one allowed word that is at least 75% similar, or else empty the cell.

    A *word* is the whole text of a cell. A similarity of 75% is one wrong letter in four. Case and punctuation are
    ignored. If several allowed words are that similar, the word is replaced only if exactly one of them differs from it
    in nothing but case or punctuation.

    Parameters
    ----------
    allowed
        One tuple for each column to check, which holds the column's name followed by its allowed words.

    Examples
    --------
    >>> step = OutsideSet(allowed=(("valve", "open", "closed"),))
    >>> step.apply({"valve": Words.read(["open", "clsed", "OPEN", "broken"])}, None)["valve"].cells()
    ['open', 'closed', 'open', None]
    """

    name = "outside_set"
    reason = "not an allowed value"
    category = Category.PC
    for_streams = for_tables = False

    allowed: tuple[tuple[str, ...], ...] = ()

    def fit(self, texts: Texts) -> None:
        """Return None, since the user declares the allowed words and there is nothing to learn."""

    def apply(self, texts: Texts, state: None) -> Texts:
        """Return each column that has allowed words, with every other word replaced by an allowed one or emptied."""
        return {name: _within(texts[name], words) for name, *words in self.allowed if name in texts}

    def operators(self, roles: Roles, state: None) -> list[Operator]:
        """Return one `Operator` for each column that has allowed words, since the step cleans each such column alone.

        An operator names the columns that a piece of the step's work needs, which decides how a change of schema
        affects it.
        """
        return [Operator(self.name, self.category, (name,)) for name, *_ in self.allowed]


def _within(column: Words, allowed: list[str]) -> Words:
    known = set(allowed)
    return column.respelled(lambda word: word if word in known else _only_match(word, allowed))


def _only_match(word: str, allowed: list[str]) -> str | None:
    """Return the one allowed word that is at least 75% similar to `word`, or None if there is no single such word.

    If several are that similar, return the one that differs from `word` only in case or punctuation, if just one does.
    """
    from rapidfuzz import fuzz, process, utils

    matches = process.extract(
        word, allowed, scorer=fuzz.ratio, processor=utils.default_process, score_cutoff=_LEAST_SIMILARITY
    )
    if len(matches) > 1:
        matches = [(match, similarity, index) for match, similarity, index in matches if similarity == _SAME]
    return matches[0][0] if len(matches) == 1 else None


@dataclass(frozen=True)
class RowStep(TrainingStep):
    """The base class of steps that drop rows, which they choose by comparing the rows' cells as text.

    The tuner never tries such a step. It runs only if the user asks for it.
    """

    for_tables = False

    @abstractmethod
    def dropped(self, texts: Texts) -> Mask:
        """Return a mask that is true for each row to drop, given the table's columns as text."""

    def train(self, table: Dataset, state: None) -> Dataset:
        """Return the table without the rows that `dropped` marks. Numbers, times and targets are compared as text."""
        lines = dict(zip(table.names, table.numbers, strict=True))
        # The time and the target are compared too, under names that no real column has.
        if table.times is not None:
            lines["\0time"] = table.times
        if table.target is not None:
            lines["\0target"] = table.target
        texts = table.texts | {name: Words.read(line) for name, line in lines.items()}
        return table.take(np.flatnonzero(~self.dropped(texts)))


@dataclass(frozen=True)
class DropDuplicates(RowStep):
    """Drop each row that is the same as an earlier row in every column.

    The step has no settings. Two empty cells count as the same.

    Examples
    --------
    >>> texts = {"sensor": Words.read(["a", "a", "a"]), "celsius": Words.read([20.5, 20.6, 20.5])}
    >>> DropDuplicates().dropped(texts).tolist()
    [False, False, True]
    """

    name = "drop_duplicates"
    reason = "the same as an earlier row"

    def dropped(self, texts: Texts) -> Mask:
        """Return a mask that is true for each row that equals an earlier row in every column."""
        return _repeats(list(texts.values()))


@dataclass(frozen=True)
class DropNotUnique(RowStep):
    """Drop each row that repeats an earlier row's values in all the columns that must be unique together.

    A row is kept if it has an empty cell in one of those columns.

    Parameters
    ----------
    columns
        The names of the columns that must be unique together. If the batch lacks one of them, nothing is dropped.

    Examples
    --------
    >>> texts = {"serial": Words.read(["x1", "x1", None, None]), "celsius": Words.read([20, 21, 22, 23])}
    >>> DropNotUnique(columns=("serial",)).dropped(texts).tolist()
    [False, True, False, False]
    """

    name = "drop_not_unique"
    reason = "repeats an earlier row in the columns that must be unique"
    category = Category.PC

    columns: tuple[str, ...] = ()

    def dropped(self, texts: Texts) -> Mask:
        """Return a mask that is true for each row that equals an earlier row in all of `columns`, with none empty."""
        if not self.columns or not texts.keys() >= set(self.columns):  # a part of them need not be unique
            return np.zeros(len(next(iter(texts.values())).codes), dtype=bool)
        own = [texts[name] for name in self.columns]
        return _repeats(own) & np.all([column.codes != MISSING for column in own], axis=0)

    def operators(self, roles: Roles, state: None) -> list[Operator]:
        """Return a single operator, which covers all the columns that must be unique together.

        An operator names the columns that a piece of the step's work needs, which decides how a change of schema
        affects it.
        """
        return [Operator(self.name, self.category, self.columns)]


def _repeats(columns: list[Words]) -> Mask:
    """Return a mask that is true for each row that equals an earlier row in all of the given columns."""
    repeats = np.ones(len(columns[0].codes), dtype=bool)
    repeats[np.unique([column.codes for column in columns], axis=1, return_index=True)[1]] = False
    return repeats
