"""Steps that clean text cells by their form: number or not, length, case, word endings and markers such as "N/A".

The step that fills empty cells with the column's most frequent word is here too.
"""

import re
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from cleanlane.steps.base import TextStep, tunable
from cleanlane.steps.scope import Category
from cleanlane.steps.texts import MISSING, Texts, Words

_NUMBER = re.compile(r"\s*[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?\s*")
_NOT_AVAILABLE = {"n/a", "#n/a", "n.a.", "n.a", "not available", "null", "nan", "--", "?"}
_LETTERS = re.compile(r"[^\W\d_]+")


@dataclass(frozen=True)
class Form:
    """The usual form of one text column's cells, such as their usual length.

    `value` is the most common result of measuring a cell: a length in characters, or 1 for a number and 0 for other
    text. `share` is the share of the column's non-empty cells that gave this result, from 0 to 1.
    """

    column: str
    value: int
    share: float


@dataclass(frozen=True)
class Forms:
    """The fitted state of `FixType` and `FixLength`: the usual type or the usual length of each text column's cells."""

    columns: list[Form]

    @classmethod
    def of(cls, texts: Texts, measure: Callable[[str], int]) -> "Forms":
        """Apply `measure` to the non-empty cells of each column, and return its most common result and that share."""
        forms = []
        for name, column in texts.items():
            measures = np.array([measure(word) for word in column.words], dtype=np.int64)
            cells = np.bincount(measures, weights=column.counts(), minlength=1)
            forms.append(Form(column=name, value=int(cells.argmax()), share=float(cells.max() / max(cells.sum(), 1))))
        return cls(forms)


def _is_number(word: str) -> int:
    """Return 1 if the text is a number, and 0 if it is not.

    A number is made of digits, points and commas, and may have a sign and an exponent. Spaces around it are ignored.
    """
    return 1 if _NUMBER.fullmatch(word) else 0


def _only(column: Words, measure: Callable[[str], int], allowed: Container[int]) -> Words:
    """Return the column with each cell emptied for which `measure` gives a result that is not in `allowed`."""
    return column.respelled(lambda word: word if measure(word) in allowed else None)


@dataclass(frozen=True)
class FixType(TextStep[Forms]):
    """Empty the cells that hold other text in a column of numbers, and those that hold a number in a column of words.

    The step works on text columns. A number is an optional sign and a digit, followed by any digits, points and commas.

    Parameters
    ----------
    threshold
        The least share, from 0 to 1, of a column's non-empty cells that must have had the same type in the sample.
        A column that is more mixed is left alone.

    Examples
    --------
    >>> import pyarrow as pa
    >>> texts = {"floor": Words.read(pa.array(["1", "2", "roof", "2", "3"]))}
    >>> step = FixType(threshold=0.75)
    >>> step.apply(texts, step.fit(texts))["floor"].cells()
    ['1', '2', None, '2', '3']
    """

    name = "fix_type"
    reason = "of the wrong type"
    for_streams = False

    threshold: float = tunable(0.9, low=0.7, high=1, milder=1)

    def fit(self, texts: Texts) -> Forms:
        """Return each text column's usual type, which is number or other text, and the share of cells that have it."""
        return Forms.of(texts, _is_number)

    def apply(self, texts: Texts, state: Forms) -> Texts:
        """Return, by name, the text columns that have a usual type, with the cells of the other type emptied."""
        forms = (form for form in state.columns if form.share >= self.threshold and form.column in texts)
        return {form.column: _only(texts[form.column], _is_number, [form.value]) for form in forms}


@dataclass(frozen=True)
class FixLength(TextStep[Forms]):
    """Empty each text cell whose length differs from the length that nearly all cells of its column had in the sample.

    Parameters
    ----------
    threshold
        The least share, from 0 to 1, of a column's non-empty cells that must have had the same length in the sample.
        A column whose lengths vary more is left alone.
    declared
        The allowed lengths of some columns, each as (column name, shortest, longest), in characters. Both ends are
        allowed. A declared range takes the place of the learned length.

    Examples
    --------
    >>> import pyarrow as pa
    >>> texts = {"country": Words.read(pa.array(["DE", "FR", "Spain", "DE", "IT"]))}
    >>> step = FixLength(threshold=0.75)
    >>> step.apply(texts, step.fit(texts))["country"].cells()
    ['DE', 'FR', None, 'DE', 'IT']
    """

    name = "fix_length"
    reason = "of the wrong length"
    for_streams = False

    threshold: float = tunable(0.95, low=0.7, high=1, milder=1)
    declared: tuple[tuple[str, int, int], ...] = ()

    def fit(self, texts: Texts) -> Forms:
        """Return each text column's most common length, in characters, and the share of cells that have it."""
        return Forms.of(texts, len)

    def apply(self, texts: Texts, state: Forms) -> Texts:
        """Return, by name, the text columns with a usual or declared length, with cells of other lengths emptied."""
        lengths: dict[str, Container[int]] = {
            form.column: [form.value] for form in state.columns if form.share >= self.threshold
        }
        for name, shortest, longest in self.declared:
            lengths[name] = range(shortest, longest + 1)
        return {name: _only(texts[name], len, allowed) for name, allowed in lengths.items() if name in texts}


@dataclass(frozen=True)
class LowerCase(TextStep[None]):
    """Put all text in lower case, with single spaces between its words and none around them.

    The step has no settings.

    Examples
    --------
    >>> import pyarrow as pa
    >>> texts = {"site": Words.read(pa.array(["North  Roof", " north roof", None]))}
    >>> LowerCase().apply(texts, None)["site"].cells()
    ['north roof', 'north roof', None]
    """

    name = "lower_case"
    reason = "put in lower case"
    for_streams = False

    def fit(self, texts: Texts) -> None:
        return None

    def apply(self, texts: Texts, state: None) -> Texts:
        """Return every text column, by name, in lower case and with surplus white space removed."""
        return {name: column.respelled(lambda word: " ".join(word.lower().split())) for name, column in texts.items()}


@dataclass(frozen=True)
class NotAvailable(TextStep[None]):
    """Replace "N/A", "not available" and similar markers of a missing value by an empty string.

    The other markers are "#N/A", "n.a.", "n.a", "null", "NaN", "--" and "?". Case and surrounding spaces are ignored.
    "None" and "NA" may be real words, so they stay. The step has no settings.

    Examples
    --------
    >>> import pyarrow as pa
    >>> texts = {"country": Words.read(pa.array(["DE", "N/A", "NA", "?"]))}
    >>> NotAvailable().apply(texts, None)["country"].cells()
    ['DE', '', 'NA', '']
    """

    name = "not_available"
    reason = "says that there is no value"
    for_streams = False
    for_tables = False

    def fit(self, texts: Texts) -> None:
        return None

    def apply(self, texts: Texts, state: None) -> Texts:
        """Return every text column, by name, with markers such as "N/A" replaced by an empty string."""

        def emptied(word: str) -> str:
            return "" if word.strip().casefold() in _NOT_AVAILABLE else word

        return {name: column.respelled(emptied) for name, column in texts.items()}


@dataclass(frozen=True)
class Stem(LowerCase):
    """Cut each English word in a text cell down to its stem in lower case, so that "1 years" becomes "1 year".

    The stems come from the Snowball stemmer. Digits, punctuation and spaces stay as they are. The step has no settings.

    Examples
    --------
    >>> import pyarrow as pa
    >>> texts = {"note": Words.read(pa.array(["1 years", "Pumps leaking", "pump leaked"]))}
    >>> Stem().apply(texts, None)["note"].cells()
    ['1 year', 'pump leak', 'pump leak']
    """

    name = "stem"
    reason = "cut to its stem"

    def apply(self, texts: Texts, state: None) -> Texts:
        """Return every text column, by name, with each run of letters replaced by its English stem in lower case."""
        return {name: column.respelled(_stem_each_word) for name, column in texts.items()}


def _stem_each_word(cell: str) -> str:
    return _LETTERS.sub(lambda match: _stem(match[0]), cell)


@lru_cache(maxsize=100_000)
def _stem(word: str) -> str:
    import snowballstemmer

    return snowballstemmer.stemmer("english").stemWord(word.lower())


@dataclass(frozen=True)
class FillMode(TextStep[list[list[str]]]):
    """Fill each empty text cell with the word that was most frequent in its column in the sample.

    The step has no settings. Its fitted state is a list of pairs [column name, most frequent word].

    Examples
    --------
    >>> import pyarrow as pa
    >>> texts = {"site": Words.read(pa.array(["roof", "yard", None, "yard"]))}
    >>> step = FillMode()
    >>> step.apply(texts, step.fit(texts))["site"].cells()
    ['roof', 'yard', 'yard', 'yard']
    """

    name = "fill_mode"
    reason = "set to the most frequent"
    category = Category.PC
    for_streams = False

    def fit(self, texts: Texts) -> list[list[str]]:
        """Return a pair [column name, most frequent word] for each text column that has any words."""
        return [[name, column.words[column.counts().argmax()]] for name, column in texts.items() if column.words]

    def apply(self, texts: Texts, state: list[list[str]]) -> Texts:
        """Return, by name, the text columns that `state` lists, with their most frequent word in each empty cell."""
        filled = {}
        for name, mode in state:
            if name in texts:
                empty = np.flatnonzero(texts[name].codes == MISSING)
                filled[name] = texts[name].replaced(empty, [mode] * len(empty))
        return filled
