"""Defines `Readings`, which holds a batch as matrices of numbers with each row's sensor and time."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask


class Places(NamedTuple):
    """A record of the sensor and the time of each row of a table."""

    key_of_row: Ints  # Each row's index into `keys`.
    keys: list[str]  # The distinct keys in order of first appearance. A row without a key has the key "".
    times: Floats | None  # Each row's time in seconds since 1970, or None if the table has no times.


class Sources(NamedTuple):
    """A map from each row of a long table to the cell that holds its value in the matrices of `Readings`.

    A long table has one row for each value. The matrices are indexed [column, row], and the value of the table's row i
    is at `[line[i], row[i]]`. `line[i]` is -1 if that value is passed through uncleaned.
    """

    line: Ints  # The column's index in `Schema.numbers`, or -1 for a value that is passed through uncleaned.
    row: Ints


@dataclass(frozen=True)
class Readings:
    """A batch as matrices of numbers, with each row's sensor and time.

    Each matrix is indexed [column, row]. The columns are those of `Schema.numbers`, and the rows are in the batch's
    order. Several rows of a long table, which has one row for each value, may become one row of the matrices.
    """

    values: Floats  # NaN where missing, coded as missing, unreadable or outside the declared range
    as_sent: Floats  # The values as they were sent, including missing-value codes and out-of-range values.
    unreadable: Mask
    times: Floats | None
    key_of_row: Ints  # Each row's index into `keys`, which lists the distinct keys in order of first appearance.
    keys: list[str]
    sources: Sources | None = None  # Where each row of a long table went. None for a wide table.

    def __len__(self) -> int:
        return len(self.key_of_row)

    @cached_property
    def table_rows(self) -> Ints:
        """A matrix, shaped like `values`, of the input table's row that each cell came from.

        An entry is -1 where a long table had no row for that cell.
        """
        if self.sources is None:
            return np.broadcast_to(np.arange(len(self)), self.values.shape)
        rows = np.full(self.values.shape, -1)
        cleaned = np.flatnonzero(self.sources.line >= 0)
        rows[self.sources.line[cleaned], self.sources.row[cleaned]] = cleaned
        return rows

    @property
    def row_of_table_row(self) -> Ints:
        """An array that gives, for each row of the input table, the row of these readings that it went into.

        The two row numbers differ only for a long table, in which several rows may be merged.
        """
        return np.arange(len(self)) if self.sources is None else self.sources.row

    @property
    def first_table_rows(self) -> Ints:
        """An array that gives, for each row of these readings, the first row of the input table that went into it.

        The two row numbers differ only for a long table, in which several rows may be merged.
        """
        return np.arange(len(self)) if self.sources is None else np.unique(self.sources.row, return_index=True)[1]
