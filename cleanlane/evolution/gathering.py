"""Buffers the rows of new schema versions in memory, so that there is more than one batch to learn from.

The rows are used to refit the lanes, and to detect again which columns were added or renamed.
"""

from collections.abc import Mapping
from typing import NamedTuple

from cleanlane.io.arrow_table import joined_end_to_end
from cleanlane.io.table import Table

_VERSIONS_KEPT = 4


class _Gathered(NamedTuple):
    """The batches that are buffered for one schema version, with their total number of rows."""

    rows: int
    batches: list[Table]


class Gathering:
    """An in-memory buffer of raw batches for each schema version that needs more rows to learn from.

    The rows are used to refit the version's lanes, and to detect again which of its columns were added or renamed. Only
    the four versions that most recently had a batch added are kept. One thread may add batches, and any thread may read
    them.
    """

    def __init__(self) -> None:
        self._wanted: Mapping[int, int] = {}
        # The buffers by version number, with the latest last. The dict is replaced whole, so readers need no lock.
        self._kept: dict[int, _Gathered] = {}

    def want(self, rows: Mapping[int, int]) -> None:
        """Set how many rows to buffer for each schema version, given as a mapping from version number to rows.

        The buffered rows of a version that is absent from the mapping, or wants 0 rows, are dropped.
        """
        self._wanted = rows
        self._kept = {number: kept for number, kept in self._kept.items() if rows.get(number)}

    def add(self, number: int, table: Table) -> bool:
        """Buffer a batch if the schema version `number` needs more rows, and return whether the batch was kept."""
        if self.count(number) >= self._wanted.get(number, 0):
            return False
        kept = self._kept.get(number) or _Gathered(rows=0, batches=[])
        kept.batches.append(table)
        entries = [(other, gathered) for other, gathered in self._kept.items() if other != number]
        entries.append((number, _Gathered(rows=kept.rows + len(table), batches=kept.batches)))
        self._kept = dict(entries[-_VERSIONS_KEPT:])
        return True

    def count(self, number: int) -> int:
        """Return how many rows are buffered for the schema version `number`."""
        kept = self._kept.get(number)
        return kept.rows if kept else 0

    def rows(self, number: int) -> Table:
        """Return all rows that are buffered for the schema version `number`, joined into one table."""
        return joined_end_to_end(self._kept[number].batches.copy())
