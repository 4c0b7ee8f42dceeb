"""The step that finds two text cells of a row that were written into each other's columns, and swaps them back."""

from collections import Counter
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from cleanlane.arrays import Ints, Mask
from cleanlane.steps.base import TextStep
from cleanlane.steps.scope import Category
from cleanlane.steps.text.typos import MOST_WORDS, USUAL_COUNT
from cleanlane.steps.texts import MISSING, Texts, Words

_MOST_TIMES_RARER = 5  # a word does not belong in a column if another column has it over this many times as often


@dataclass(frozen=True)
class Domain:
    """The words that belong in one text column, as `SwapValues` learned them from the sample."""

    column: str
    words: list[str]

    def is_foreign(self, column: Words) -> Mask:
        """Return a mask of the rows whose cell is not empty, and holds a word that does not belong in this column."""
        return (column.among(self.words) == MISSING) & (column.codes != MISSING)

    def index_of(self, column: Words, rows: Ints) -> Ints:
        """Return the index in this domain's `words` of the word that `column` has in each of the given rows.

        `column` may be any text column. The index is `MISSING` if the cell is empty or its word is not in the domain.
        """
        return Words(column.words, column.codes[rows]).among(self.words)


@dataclass(frozen=True)
class SwapValues(TextStep[list[Domain]]):
    """Swap two text cells of a row back, if each holds a word that belongs in the other's column and not in its own.

    A word belongs in a column if the sample has it there at least three times, and at least a fifth as often as in any
    other column. A column with over 2,000 words that occur three times is left alone. The step has no settings.

    Examples
    --------
    >>> import pyarrow as pa
    >>> texts = {
    ...     "town": Words.read(pa.array(["Lyon", "Lyon", "Lyon", "France"])),
    ...     "country": Words.read(pa.array(["France", "France", "France", "Lyon"])),
    ... }
    >>> step = SwapValues()
    >>> swapped = step.apply(texts, step.fit(texts))
    >>> swapped["town"].cells()[-1], swapped["country"].cells()[-1]
    ('Lyon', 'France')
    """

    name = "swap_values"
    reason = "swapped with another column"
    category = Category.MP

    def fit(self, texts: Texts) -> list[Domain]:
        """Return the words that belong in each text column, for the columns that draw on a fixed set of words."""
        usual = {name: _usual_words(column) for name, column in texts.items()}
        usual = {name: counts for name, counts in usual.items() if 0 < len(counts) <= MOST_WORDS}
        highest: Counter[str] = Counter()
        for counts in usual.values():
            highest |= counts
        return [
            Domain(name, [word for word, count in counts.items() if _MOST_TIMES_RARER * count >= highest[word]])
            for name, counts in usual.items()
        ]

    def apply(self, texts: Texts, state: list[Domain]) -> Texts:
        """Return every text column, by name, with the cells swapped back that were written in each other's columns."""
        domains = [domain for domain in state if domain.column in texts]
        is_foreign = {domain.column: domain.is_foreign(texts[domain.column]) for domain in domains}
        swapped = dict(texts)
        for one, other in combinations(domains, 2):
            rows = np.flatnonzero(is_foreign[one.column] & is_foreign[other.column])
            if not len(rows):
                continue
            for_one = one.index_of(texts[other.column], rows)
            for_other = other.index_of(texts[one.column], rows)
            both_fit = (for_one != MISSING) & (for_other != MISSING)
            for domain, indexes in ((one, for_one), (other, for_other)):
                words = (domain.words[index] for index in indexes[both_fit])
                swapped[domain.column] = swapped[domain.column].replaced(rows[both_fit], words)
                is_foreign[domain.column][rows[both_fit]] = False  # A second swap of the cell would lose a word.
        return swapped


def _usual_words(column: Words) -> Counter[str]:
    counted = zip(column.words, column.counts().tolist(), strict=True)
    return Counter({word: count for word, count in counted if count >= USUAL_COUNT})
