"""What steps for text work on: columns as codes into their own lists of words."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cleanlane.arrays import Ints
from cleanlane.tables.table import Cells, as_text

MISSING = -1


@dataclass(frozen=True)
class Words:
    """One column. Each of its distinct cells is a word, so most work is done once a word and not once a row."""

    words: list[str]
    codes: Ints  # `MISSING` where the cell is empty

    @classmethod
    def read(cls, cells: Cells) -> Self:
        """A column of a table, whatever its type."""
        distinct = as_text(cells).dictionary_encode()
        read = cls(distinct.dictionary.to_pylist(), distinct.indices.fill_null(MISSING).to_numpy().astype(np.int64))
        return read.respelled(lambda word: word if word.strip() else None)

    def counts(self) -> Ints:
        """How often each word occurs."""
        return np.bincount(self.codes + 1, minlength=len(self.words) + 1)[1:]

    def cells(self) -> list[str | None]:
        """Each row's word."""
        return [None if code == MISSING else self.words[code] for code in self.codes.tolist()]

    def among(self, known: Sequence[str]) -> Ints:
        """Each row's position among these words; `MISSING` if it is empty or another."""
        positions = {word: position for position, word in enumerate(known)}
        return np.array([*(positions.get(word, MISSING) for word in self.words), MISSING])[self.codes]

    def respelled(self, change: Callable[[str], str | None]) -> Self:
        """With each word changed, or for None emptied."""
        words = [change(word) for word in self.words]
        if words == self.words:
            return self
        codes = {word: code for code, word in enumerate(word for word in dict.fromkeys(words) if word is not None)}
        return type(self)(
            list(codes), np.array([MISSING if w is None else codes[w] for w in (*words, None)])[self.codes]
        )

    def replaced(self, rows: Ints, words: Iterable[str]) -> Self:
        """With other words in some rows."""
        if not len(rows):
            return self
        known, codes = {word: code for code, word in enumerate(self.words)}, self.codes.copy()
        codes[rows] = [known.setdefault(word, len(known)) for word in words]
        return type(self)(list(known), codes)

    def differs(self, other: "Words") -> Ints:
        """The rows in which another version of the column has another word, or none."""
        if other is self:
            return np.empty(0, dtype=np.int64)
        is_new = (self.codes == MISSING) & (other.codes != MISSING)
        return np.flatnonzero((other.among(self.words) != self.codes) | is_new)


Texts = dict[str, Words]


def some_rows(texts: Texts, rows: Ints) -> Texts:
    """The given rows of each column."""
    return {name: Words(column.words, column.codes[rows]) for name, column in texts.items()}
