"""The rows that are kept of new schema versions: to judge their changes by, and to refit on."""

from collections.abc import Mapping
from typing import NamedTuple

from cleanlane.io.arrow_table import joined_end_to_end
from cleanlane.io.table import Table

_VERSIONS_KEPT = 4


class _Gathered(NamedTuple):
    rows: int
    batches: list[Table]


class Gathering:
    """Batches as they were sent, for the few versions that came last. One thread adds, and any may read."""

    def __init__(self) -> None:
        self._wanted: Mapping[int, int] = {}
        self._kept: dict[int, _Gathered] = {}  # by version number, latest last; replaced whole, for the readers

    def want(self, rows: Mapping[int, int]) -> None:
        """Say how many rows each version has a use for, by its number. Those of any other version are let go."""
        self._wanted = rows
        self._kept = {number: kept for number, kept in self._kept.items() if rows.get(number)}

    def add(self, number: int, table: Table) -> bool:
        """Keep a batch if its version wants more rows. Returns whether it was kept."""
        if self.count(number) >= self._wanted.get(number, 0):
            return False
        kept = self._kept.get(number) or _Gathered(rows=0, batches=[])
        kept.batches.append(table)
        entries = [(other, gathered) for other, gathered in self._kept.items() if other != number]
        entries.append((number, _Gathered(rows=kept.rows + len(table), batches=kept.batches)))
        self._kept = dict(entries[-_VERSIONS_KEPT:])
        return True

    def count(self, number: int) -> int:
        """How many rows are kept of a version."""
        kept = self._kept.get(number)
        return kept.rows if kept else 0

    def rows(self, number: int) -> Table:
        """The rows that are kept of a version, as one table."""
        return joined_end_to_end(self._kept[number].batches.copy())
