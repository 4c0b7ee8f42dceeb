"""Steps that go by the form of a word: its type, its length, its case and its ending. Also the fill by the mode."""

import re
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from cleanlane.steps.base import TextStep, tunable
from cleanlane.steps.scope import Category
from cleanlane.steps.texts import MISSING, Texts, Words

_NUMBER = re.compile(r"\s*[+-]?\d[\d.,]*\s*")
_NOT_AVAILABLE = {"n/a", "#n/a", "n.a.", "n.a", "not available", "null", "nan", "--", "?"}
_LETTERS = re.compile(r"[^\W\d_]+")


@dataclass(frozen=True)
class Form:
    """The most common `value` of a measure of a column's words, such as their length, and its `share` of the cells."""

    column: str
    value: int
    share: float


@dataclass(frozen=True)
class Forms:
    """What `FixType` and `FixLength` learn."""

    columns: list[Form]

    @classmethod
    def of(cls, texts: Texts, measure: Callable[[str], int]) -> "Forms":
        """Each column's most common value of `measure`."""
        forms = []
        for name, column in texts.items():
            measures = np.array([measure(word) for word in column.words], dtype=np.int64)
            cells = np.bincount(measures, weights=column.counts(), minlength=1)
            forms.append(Form(column=name, value=int(cells.argmax()), share=float(cells.max() / max(cells.sum(), 1))))
        return cls(forms)


def _is_number(word: str) -> int:
    """1 for a number, and 0 for any other word."""
    return 1 if _NUMBER.fullmatch(word) else 0


def _only(column: Words, measure: Callable[[str], int], allowed: Container[int]) -> Words:
    """The column, with each word emptied whose `measure` is not `allowed`."""
    return column.respelled(lambda word: word if measure(word) in allowed else None)


@dataclass(frozen=True)
class FixType(TextStep[Forms]):
    """Empty the words in a column of numbers, and the numbers in a column of words.

    Parameters:
        threshold: the least share of a column's cells that must have had one type in the sample.
    """

    name = "fix_type"
    reason = "of the wrong type"
    for_streams = False

    threshold: float = tunable(0.9, low=0.7, high=1, milder=1)

    def fit(self, texts: Texts) -> Forms:
        return Forms.of(texts, _is_number)

    def apply(self, texts: Texts, state: Forms) -> Texts:
        forms = (form for form in state.columns if form.share >= self.threshold and form.column in texts)
        return {form.column: _only(texts[form.column], _is_number, [form.value]) for form in forms}


@dataclass(frozen=True)
class FixLength(TextStep[Forms]):
    """Empty the words whose length is not the column's usual one.

    Parameters:
        threshold: the least share of a column's cells that must have had one length in the sample.
        declared: lengths that are given and not learned, as (column, shortest, longest), in characters.
    """

    name = "fix_length"
    reason = "of the wrong length"
    for_streams = False

    threshold: float = tunable(0.95, low=0.7, high=1, milder=1)
    declared: tuple[tuple[str, int, int], ...] = ()

    def fit(self, texts: Texts) -> Forms:
        return Forms.of(texts, len)

    def apply(self, texts: Texts, state: Forms) -> Texts:
        lengths: dict[str, Container[int]] = {
            form.column: [form.value] for form in state.columns if form.share >= self.threshold
        }
        for name, shortest, longest in self.declared:
            lengths[name] = range(shortest, longest + 1)
        return {name: _only(texts[name], len, allowed) for name, allowed in lengths.items() if name in texts}


@dataclass(frozen=True)
class LowerCase(TextStep[None]):
    """Put all text in lower case, with single spaces."""

    name = "lower_case"
    reason = "put in lower case"
    for_streams = False

    def fit(self, texts: Texts) -> None:
        return None

    def apply(self, texts: Texts, state: None) -> Texts:
        return {name: column.respelled(lambda word: " ".join(word.lower().split())) for name, column in texts.items()}


@dataclass(frozen=True)
class NotAvailable(TextStep[None]):
    """Make an empty text of "N/A", "not available" and the like. "None" and "NA" may be real words, and stay."""

    name = "not_available"
    reason = "says that there is no value"
    for_streams = False
    for_tables = False

    def fit(self, texts: Texts) -> None:
        return None

    def apply(self, texts: Texts, state: None) -> Texts:
        def emptied(word: str) -> str:
            return "" if word.strip().casefold() in _NOT_AVAILABLE else word

        return {name: column.respelled(emptied) for name, column in texts.items()}


@dataclass(frozen=True)
class Stem(LowerCase):
    """Cut English words down to their stems, so that "1 years" is "1 year"."""

    name = "stem"
    reason = "cut to its stem"

    def apply(self, texts: Texts, state: None) -> Texts:
        return {name: column.respelled(_stem_each_word) for name, column in texts.items()}


def _stem_each_word(cell: str) -> str:
    return _LETTERS.sub(lambda match: _stem(match[0]), cell)


@lru_cache(maxsize=100_000)
def _stem(word: str) -> str:
    import snowballstemmer

    return snowballstemmer.stemmer("english").stemWord(word.lower())


@dataclass(frozen=True)
class FillMode(TextStep[list[list[str]]]):
    """Fill an empty cell with its column's most frequent word. The state is a list of [column, word]."""

    name = "fill_mode"
    reason = "set to the most frequent"
    category = Category.PC
    for_streams = False

    def fit(self, texts: Texts) -> list[list[str]]:
        return [[name, column.words[column.counts().argmax()]] for name, column in texts.items() if column.words]

    def apply(self, texts: Texts, state: list[list[str]]) -> Texts:
        filled = {}
        for name, mode in state:
            if name in texts:
                empty = np.flatnonzero(texts[name].codes == MISSING)
                filled[name] = texts[name].replaced(empty, [mode] * len(empty))
        return filled
