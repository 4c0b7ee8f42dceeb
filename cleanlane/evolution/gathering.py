"""The rows that are kept of new schema versions: to judge their changes by, and to refit on."""

from collections.abc import Mapping

from cleanlane.tables.columns import joined_end_to_end
from cleanlane.tables.table import Table

_VERSIONS_KEPT = 4


class Gathering:
    """Batches as they were sent, for the few versions that came last. One thread adds, and any may read."""

    def __init__(self) -> None:
        self._wanted: Mapping[int, int] = {}
        self._kept: dict[int, tuple[int, list[Table]]] = {}  # how many rows, and their batches

    def want(self, rows: Mapping[int, int]) -> None:
        """Say how many rows each version has a use for. Those of any other are let go."""
        self._wanted = rows
        self._kept = {number: kept for number, kept in self._kept.items() if rows.get(number)}

    def add(self, number: int, table: Table) -> bool:
        """Keep a batch if it is wanted. Returns whether it was."""
        count, tables = self._kept.get(number, (0, []))
        if count >= self._wanted.get(number, 0):
            return False
        tables.append(table)
        others = [entry for entry in self._kept.items() if entry[0] != number]
        self._kept = dict(others[1 - _VERSIONS_KEPT :]) | {number: (count + len(table), tables)}
        return True

    def count(self, number: int) -> int:
        """How many rows a version has."""
        return self._kept.get(number, (0, []))[0]

    def rows(self, number: int) -> Table:
        """Those rows."""
        return joined_end_to_end(self._kept[number][1][:])
