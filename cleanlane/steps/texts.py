"""What steps for text work on: columns as codes into their own lists of words."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cleanlane.arrays import Ints
from cleanlane.io.table import Cells, as_text

MISSING = -1


@dataclass(frozen=True)
class Words:
    """One column, dictionary-encoded. A *word* is a distinct cell, so most work is done once a word, not once a row."""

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
        """For each row, the index of its word in `known`; `MISSING` if the cell is empty or the word is not there."""
        positions = {word: position for position, word in enumerate(known)}
        return _recoded(self.codes, [positions.get(word, MISSING) for word in self.words])

    def respelled(self, change: Callable[[str], str | None]) -> Self:
        """The column with `change` applied to each word. Where it returns None, the cell becomes empty."""
        words = [change(word) for word in self.words]
        if words == self.words:
            return self
        distinct = [word for word in dict.fromkeys(words) if word is not None]
        code_of = {word: code for code, word in enumerate(distinct)}
        new_codes = [MISSING if word is None else code_of[word] for word in words]
        return type(self)(distinct, _recoded(self.codes, new_codes))

    def replaced(self, rows: Ints, words: Iterable[str]) -> Self:
        """The column with `words` in `rows`."""
        if not len(rows):
            return self
        code_of = {word: code for code, word in enumerate(self.words)}
        codes = self.codes.copy()
        codes[rows] = [code_of.setdefault(word, len(code_of)) for word in words]
        return type(self)(list(code_of), codes)

    def differs(self, other: "Words") -> Ints:
        """The rows in which another version of the column has another word, or none."""
        if other is self:
            return np.empty(0, dtype=np.int64)
        is_new = (self.codes == MISSING) & (other.codes != MISSING)
        return np.flatnonzero((other.among(self.words) != self.codes) | is_new)


def _recoded(codes: Ints, new_codes: list[int]) -> Ints:
    """`new_codes[code]` for each code. `MISSING` is -1, so it picks the added last entry, and stays."""
    return np.array([*new_codes, MISSING])[codes]


Texts = dict[str, Words]


def some_rows(texts: Texts, rows: Ints) -> Texts:
    """The given rows of each column."""
    return {name: Words(column.words, column.codes[rows]) for name, column in texts.items()}
