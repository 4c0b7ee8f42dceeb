"""Describes long tables, which have one row for each value, and maps their rows to those of a wide table.

The cleaning steps see a long table in its wide form, with a column for each quantity.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.io.cells.keys import numbered, occurrences

NO_LINE = -1


@dataclass(frozen=True)
class LongForm:
    """The layout of a long table, which has one row for each value.

    The layout says which column holds the values, and which columns name each value's quantity. It also assigns each
    quantity to one of the columns in `Schema.quantities`.
    """

    value: str
    named_by: tuple[str, ...]  # the columns that name a row's quantity
    names: tuple[str, ...]  # The name of each numeric quantity, which is its cells in `named_by` joined by commas.
    # The column of `Schema.quantities` for each of `names`. If there are very many series, those of one kind share a
    # column.
    columns: tuple[str, ...]
    # True if a sensor's quantities at one time are put into one wide row, and so are each other's context.
    shares_rows: bool
    words: tuple[str, ...] = ()  # The names of the quantities whose values are words, and not numbers.
    usual: str | None = None  # the column for a name that the sample lacks; None to pass its values through

    def column_of(self, name: str) -> str | None:
        """Return the name of the column in `Schema.quantities` in which the quantity `name` is cleaned.

        Return None if the quantity's values are passed through uncleaned. A quantity that the sample lacked gets the
        default column, `usual`.
        """
        return self._columns.get(name, self.usual)

    def is_known(self, name: str) -> bool:
        """Return whether the quantity `name` was found in the sample, as a series of numbers or of words."""
        return name in self._columns

    @cached_property
    def _columns(self) -> dict[str, str | None]:
        return dict.fromkeys(self.words) | dict(zip(self.names, self.columns, strict=True))


def shared_rows(key_of_row: Ints, times: Floats, quantity_of_row: Ints) -> tuple[Ints, Ints]:
    """Group the rows of a long table into wide rows, one for each sensor and time.

    Return the index of each long row's wide row, and the index of the first long row in each wide row. If a sensor has
    the same quantity twice at one time, the two values go into separate wide rows.
    """
    rows, first_rows = numbered(key_of_row, times)
    cells = rows * (quantity_of_row.max() + 1) + quantity_of_row
    if (np.diff(np.sort(cells)) == 0).any():
        return numbered(rows, occurrences(cells))
    return rows, first_rows
