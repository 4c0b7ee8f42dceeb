"""A batch as numbers."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask


class Places(NamedTuple):
    """The sensor and the time of each row of a table."""

    key_of_row: Ints  # positions in `keys`
    keys: list[str]  # in order of first appearance; "" for no key
    times: Floats | None  # seconds since 1970


class Sources(NamedTuple):
    """Where the value of each row of a long table has gone."""

    line: Ints  # -1 for one that is passed through
    row: Ints


@dataclass(frozen=True)
class Readings:
    """A batch as numbers, in the order of its rows. Matrices have one line for each of `Schema.numbers`.

    Several rows of a long table may make one row here.
    """

    values: Floats  # NaN where missing, coded as missing, unreadable or outside the declared range
    as_sent: Floats  # with the codes and the out-of-range values still in
    unreadable: Mask
    times: Floats | None
    key_of_row: Ints  # this and the next: as in `Places`
    keys: list[str]
    sources: Sources | None = None  # of a long table

    def __len__(self) -> int:
        return len(self.key_of_row)

    @cached_property
    def table_rows(self) -> Ints:
        """For each cell, the row of the table that has it; -1 where a long table has none."""
        if self.sources is None:
            return np.broadcast_to(np.arange(len(self)), self.values.shape)
        rows = np.full(self.values.shape, -1)
        cleaned = np.flatnonzero(self.sources.line >= 0)
        rows[self.sources.line[cleaned], self.sources.row[cleaned]] = cleaned
        return rows

    @property
    def row_of_table_row(self) -> Ints:
        """For each row of the table, the row here that it has gone into."""
        return np.arange(len(self)) if self.sources is None else self.sources.row

    @property
    def first_table_rows(self) -> Ints:
        """For each row, the first row of the table that has gone into it."""
        return np.arange(len(self)) if self.sources is None else np.unique(self.sources.row, return_index=True)[1]
