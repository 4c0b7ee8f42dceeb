"""Steps for what the user declares of a stream: sets of allowed words, and rows that may not repeat."""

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
    """Replace a word that is not allowed by the one allowed word that is at least 75% similar. Otherwise empty it.

    Parameters:
        allowed: for each column, its name followed by its allowed words.
    """

    name = "outside_set"
    reason = "not an allowed value"
    category = Category.PC
    for_streams = for_tables = False

    allowed: tuple[tuple[str, ...], ...] = ()

    def fit(self, texts: Texts) -> None:
        return None

    def apply(self, texts: Texts, state: None) -> Texts:
        return {name: _within(texts[name], words) for name, *words in self.allowed if name in texts}

    def operators(self, roles: Roles, state: None) -> list[Operator]:
        return [Operator(self.name, self.category, (name,)) for name, *_ in self.allowed]


def _within(column: Words, allowed: list[str]) -> Words:
    known = set(allowed)
    return column.respelled(lambda word: word if word in known else _only_match(word, allowed))


def _only_match(word: str, allowed: list[str]) -> str | None:
    """The only similar word, or else the only one that differs just in case or punctuation; None if there is none."""
    from rapidfuzz import fuzz, process, utils

    matches = process.extract(
        word, allowed, scorer=fuzz.ratio, processor=utils.default_process, score_cutoff=_LEAST_SIMILARITY
    )
    if len(matches) > 1:
        matches = [(match, similarity, index) for match, similarity, index in matches if similarity == _SAME]
    return matches[0][0] if len(matches) == 1 else None


@dataclass(frozen=True)
class RowStep(TrainingStep):
    """A step that drops rows by their cells as text. No tuner tries one: only the user may ask for it."""

    for_tables = False

    @abstractmethod
    def dropped(self, texts: Texts) -> Mask:
        """The rows to drop."""

    def train(self, table: Dataset, state: None) -> Dataset:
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
    """Drop each row that is the same as an earlier one in every column."""

    name = "drop_duplicates"
    reason = "the same as an earlier row"

    def dropped(self, texts: Texts) -> Mask:
        return _repeats(list(texts.values()))


@dataclass(frozen=True)
class DropNotUnique(RowStep):
    """Drop each row that has an earlier row's values in all of `columns`. A row with an empty one of them is kept.

    Parameters:
        columns: the names of the columns that must be unique together. If the batch lacks one, nothing is dropped.
    """

    name = "drop_not_unique"
    reason = "repeats an earlier row in the columns that must be unique"
    category = Category.PC

    columns: tuple[str, ...] = ()

    def dropped(self, texts: Texts) -> Mask:
        if not self.columns or not texts.keys() >= set(self.columns):  # what is left of them need not be unique
            return np.zeros(len(next(iter(texts.values())).codes), dtype=bool)
        own = [texts[name] for name in self.columns]
        return _repeats(own) & np.all([column.codes != MISSING for column in own], axis=0)

    def operators(self, roles: Roles, state: None) -> list[Operator]:
        return [Operator(self.name, self.category, self.columns)]


def _repeats(columns: list[Words]) -> Mask:
    """Which rows equal an earlier row in all of these columns."""
    repeats = np.ones(len(columns[0].codes), dtype=bool)
    repeats[np.unique([column.codes for column in columns], axis=1, return_index=True)[1]] = False
    return repeats
