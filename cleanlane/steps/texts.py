"""Defines `Words`, the form of a column that steps for text work on: its distinct words and a code for each row."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cleanlane.arrays import Ints
from cleanlane.io.table import Cells, as_text

MISSING = -1


@dataclass(frozen=True)
class Words:
    """One column of text, stored as a list of its distinct words and each row's index into that list.

    A *word* is the whole text of a cell, even if that has spaces in it. With this dictionary encoding, most work is
    done once for each word, and not once for each row.
    """

    words: list[str]
    codes: Ints  # each row's index into `words`; `MISSING` where the cell is empty

    @classmethod
    def read(cls, cells: Cells) -> Self:
        """Return a table's column of any type as `Words`. A cell that holds only white space counts as empty."""
        distinct = as_text(cells).dictionary_encode()
        read = cls(distinct.dictionary.to_pylist(), distinct.indices.fill_null(MISSING).to_numpy().astype(np.int64))
        return read.respelled(lambda word: word if word.strip() else None)

    def counts(self) -> Ints:
        """Return the number of rows that hold each of the column's distinct words, in the order of `words`."""
        return np.bincount(self.codes + 1, minlength=len(self.words) + 1)[1:]

    def cells(self) -> list[str | None]:
        """Return the column as a list with each row's text, and None for an empty cell."""
        return [None if code == MISSING else self.words[code] for code in self.codes.tolist()]

    def among(self, known: Sequence[str]) -> Ints:
        """Return the index in `known` of each row's word, or `MISSING` if the cell is empty or the word is absent."""
        positions = {word: position for position, word in enumerate(known)}
        return _recoded(self.codes, [positions.get(word, MISSING) for word in self.words])

    def respelled(self, change: Callable[[str], str | None]) -> Self:
        """Return the column with each word replaced by `change(word)`. Where that is None, the cell becomes empty."""
        words = [change(word) for word in self.words]
        if words == self.words:
            return self
        distinct = [word for word in dict.fromkeys(words) if word is not None]
        code_of = {word: code for code, word in enumerate(distinct)}
        new_codes = [MISSING if word is None else code_of[word] for word in words]
        return type(self)(distinct, _recoded(self.codes, new_codes))

    def replaced(self, rows: Ints, words: Iterable[str]) -> Self:
        """Return the column with new text in some cells: each row in `rows` gets the matching entry of `words`."""
        if not len(rows):
            return self
        code_of = {word: code for code, word in enumerate(self.words)}
        codes = self.codes.copy()
        codes[rows] = [code_of.setdefault(word, len(code_of)) for word in words]
        return type(self)(list(code_of), codes)

    def differs(self, other: "Words") -> Ints:
        """Return the indexes of the rows in which `other`, another version of this column, has different text.

        A cell that is empty in only one of the two versions counts as different.
        """
        if other is self:
            return np.empty(0, dtype=np.int64)
        is_new = (self.codes == MISSING) & (other.codes != MISSING)
        return np.flatnonzero((other.among(self.words) != self.codes) | is_new)


def _recoded(codes: Ints, new_codes: list[int]) -> Ints:
    """Return `new_codes[code]` for each of a column's codes, keeping `MISSING` for the empty cells.

    `MISSING` is -1, so it picks the last entry, which is added here for that purpose.
    """
    return np.array([*new_codes, MISSING])[codes]


Texts = dict[str, Words]


def some_rows(texts: Texts, rows: Ints) -> Texts:
    """Return the columns of text with only the rows that have the given indexes."""
    return {name: Words(column.words, column.codes[rows]) for name, column in texts.items()}
