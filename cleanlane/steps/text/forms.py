"""Steps that go by the form of a word: its type, its length, its case, its ending, and the column it belongs in."""

import re
from collections import Counter
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations

import numpy as np

from cleanlane.steps.base import TextStep, tunable
from cleanlane.steps.scope import Category
from cleanlane.steps.texts import MISSING, Texts, Words

_NUMBER = re.compile(r"\s*[+-]?\d[\d.,]*\s*")
_LETTERS = re.compile(r"[^\W\d_]+")
_USUAL = 3  # times that a word occurs before it is believed
_MOST_WORDS = 2000


@dataclass(frozen=True)
class Form:
    """What most of a column's cells have in common, and in what share."""

    column: str
    value: int
    share: float


@dataclass(frozen=True)
class Forms:
    columns: list[Form]

    @classmethod
    def of(cls, texts: Texts, measure: Callable[[str], int]) -> "Forms":
        """Each column's most common measure."""
        tallies = {n: np.bincount([*map(measure, c.words), 0], [*c.counts(), 0]) for n, c in texts.items()}
        return cls([Form(name, int(t.argmax()), float(t.max() / max(t.sum(), 1))) for name, t in tallies.items()])


def _is_number(word: str) -> int:
    return int(bool(_NUMBER.fullmatch(word)))


def _only(column: Words, measure: Callable[[str], int], allowed: Container[int]) -> Words:
    return column.respelled(lambda word: word if measure(word) in allowed else None)


@dataclass(frozen=True)
class FixType(TextStep[Forms]):
    """Empty the words among numbers, and the numbers among words, where those are at least the share `threshold`."""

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
    """Empty the words of another length, where at least the share `threshold` have one.

    `declared` gives columns their lengths outright, as (column, shortest, longest).
    """

    name = "fix_length"
    reason = "of the wrong length"
    for_streams = False

    threshold: float = tunable(0.95, low=0.7, high=1, milder=1)
    declared: tuple[tuple[str, int, int], ...] = ()

    def fit(self, texts: Texts) -> Forms:
        return Forms.of(texts, len)

    def apply(self, texts: Texts, state: Forms) -> Texts:
        found = {f.column: range(f.value, f.value + 1) for f in state.columns if f.share >= self.threshold}
        lengths = found | {name: range(shortest, longest + 1) for name, shortest, longest in self.declared}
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
class Stem(LowerCase):
    """Cut English words down to their stems, so that "1 years" is "1 year"."""

    name = "stem"
    reason = "cut to its stem"

    def apply(self, texts: Texts, state: None) -> Texts:
        return {n: c.respelled(lambda cell: _LETTERS.sub(lambda word: _stem(word[0]), cell)) for n, c in texts.items()}


@lru_cache(maxsize=100_000)
def _stem(word: str) -> str:
    import snowballstemmer

    return snowballstemmer.stemmer("english").stemWord(word.lower())


@dataclass(frozen=True)
class FillMode(TextStep[list[list[str]]]):
    """Fill an empty cell with its column's most frequent word."""

    name = "fill_mode"
    reason = "set to the most frequent"
    category = Category.PC
    for_streams = False

    def fit(self, texts: Texts) -> list[list[str]]:
        return [[name, column.words[column.counts().argmax()]] for name, column in texts.items() if column.words]

    def apply(self, texts: Texts, state: list[list[str]]) -> Texts:
        empty = {name: (np.flatnonzero(texts[name].codes == MISSING), word) for name, word in state if name in texts}
        return {name: texts[name].replaced(rows, [word] * len(rows)) for name, (rows, word) in empty.items()}


@dataclass(frozen=True)
class Domain:
    column: str
    words: list[str]


@dataclass(frozen=True)
class SwapValues(TextStep[list[Domain]]):
    """Swap two cells of a row back, if each holds a word that is usual in the other's column and not in its own."""

    name = "swap_values"
    reason = "swapped with another column"
    category = Category.MP

    def fit(self, texts: Texts) -> list[Domain]:
        # A word belongs where it is at least a fifth as frequent as anywhere. In a wrong column it is rarer.
        usual = {
            name: {word: n for word, n in zip(column.words, column.counts().tolist(), strict=True) if n >= _USUAL}
            for name, column in texts.items()
        }
        usual = {name: words for name, words in usual.items() if 0 < len(words) <= _MOST_WORDS}
        most: Counter[str] = Counter()
        for words in usual.values():
            most |= Counter(words)
        return [
            Domain(name, [word for word, n in words.items() if 5 * n >= most[word]]) for name, words in usual.items()
        ]

    def apply(self, texts: Texts, state: list[Domain]) -> Texts:
        domains, swapped = [domain for domain in state if domain.column in texts], dict(texts)
        strays = {
            d.column: (texts[d.column].among(d.words) == MISSING) & (texts[d.column].codes != MISSING) for d in domains
        }
        for one, other in combinations(domains, 2):
            if len(rows := np.flatnonzero(strays[one.column] & strays[other.column])):
                places = [
                    Words(texts[a.column].words, texts[a.column].codes[rows]).among(b.words)
                    for a, b in ((other, one), (one, other))
                ]
                fits = np.minimum(*places) != MISSING
                for domain, place in zip((one, other), places, strict=True):
                    swapped[domain.column] = swapped[domain.column].replaced(
                        rows[fits], (domain.words[p] for p in place[fits])
                    )
        return swapped
