"""Long tables, which have one row for each value. Steps see them with a column for each quantity."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.io.cells.keys import numbered, occurrences

NO_LINE = -1


@dataclass(frozen=True)
class LongForm:
    """Which column has the values, and which of `Schema.quantities` each row's value is of."""

    value: str
    named_by: tuple[str, ...]  # the columns that name a row's quantity
    names: tuple[str, ...]  # as those spell them together. Series of words are not among them
    columns: tuple[str, ...]  # for each of `names`. Very many series share a few columns, by their kind
    shares_rows: bool  # whether a sensor's quantities of one time make one row, and so are each other's context
    words: tuple[str, ...] = ()  # the names of the series of words
    usual: str | None = None  # the column for a name that the sample lacks; None to pass its values through

    def column_of(self, name: str) -> str | None:
        """None if its values are passed through."""
        return self._columns.get(name, self.usual)

    def is_known(self, name: str) -> bool:
        """Whether the sample had it."""
        return name in self._columns

    @cached_property
    def _columns(self) -> dict[str, str | None]:
        return dict.fromkeys(self.words) | dict(zip(self.names, self.columns, strict=True))


def shared_rows(key_of_row: Ints, times: Floats, quantity_of_row: Ints) -> tuple[Ints, Ints]:
    """For each row of a long table, its row in the wide one; and the first that goes into each of those.

    A quantity that comes twice at one time makes two rows.
    """
    rows, first_rows = numbered(key_of_row, times)
    cells = rows * (quantity_of_row.max() + 1) + quantity_of_row
    if (np.diff(np.sort(cells)) == 0).any():
        return numbered(rows, occurrences(cells))
    return rows, first_rows
