"""What cleanlane needs of a database, whichever it is."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import pyarrow as pa

from cleanlane.errors import WorkspaceError
from service.sql.tables import EPISODES, ONGOING_INDEX, READINGS, TABLES, TableShape, listed


class Connection(ABC):
    """A connection for one thread. Use it only inside `transaction`. Statements mark their parameters with a ?."""

    url: str

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """Commit the block durably. Any failure of the database is an `UnavailableError` with its cause and remedy."""

    @abstractmethod
    def execute(self, statement: str, *parameters: object) -> list[Any]:
        """Run a statement, and return its rows."""

    @abstractmethod
    def execute_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        """Run a statement once for each row of parameters."""

    @abstractmethod
    def write_readings(self, parts: Iterable[pa.Table], *, are_revisions: bool = False) -> None:
        """Add the rows that `rows_of` has made, or revise them. `are_revisions` says that most will be there."""

    @abstractmethod
    def close(self) -> None:
        """Let go of the database."""

    @abstractmethod
    def _create(self, table: TableShape) -> None:
        """Create a table."""

    @abstractmethod
    def _types_in(self, table: TableShape) -> dict[str, str]:
        """Return the type of each column that a table has, as a `TableShape` names it. A missing table has none."""

    @abstractmethod
    def _unique_keys_of(self, table: TableShape) -> list[set[str]]:
        """Return the columns of each unique index of a table."""

    def remove_readings(self, rows: pa.Table, but_for: pa.Table) -> None:
        """Remove the rows that their own source has written, unless `but_for` has one with the same key."""

        def keys_of(table: pa.Table) -> pa.Table:
            columns = {name: table[name] for name in (*READINGS.key, "source")}
            return pa.table(
                {name: one if name == "raw_key" else one.cast(pa.string()) for name, one in columns.items()}
            )

        if not len(rows):
            return
        gone = keys_of(rows)
        if len(but_for):
            gone = gone.join(keys_of(but_for), list(READINGS.key), join_type="left anti", use_threads=False)
        where = " AND ".join(f'"{name}" = ?' for name in gone.column_names)
        self.execute_many(f"DELETE FROM {READINGS.name} WHERE {where}", zip(*gone.to_pydict().values(), strict=True))

    def prepare_tables(self) -> None:
        """Create the missing tables. If a table has another shape, raise `WorkspaceError` and change nothing."""
        with self.transaction():
            found = {table.name: self._types_in(table) for table in TABLES}
            for table in TABLES:
                if found[table.name] and (difference := self._difference(table, found[table.name])):
                    raise WorkspaceError(
                        f"the table {table.name} in {self.url} has another shape: {difference}. It was not altered. "
                        "Rename that table, or give another database."
                    )
            for table in TABLES:
                if not found[table.name]:
                    self._create(table)
            if not found[EPISODES.name]:
                self.execute(ONGOING_INDEX)

    def _difference(self, table: TableShape, types: dict[str, str]) -> str | None:
        """Return what keeps a table from being used. Columns that a user has added do not."""
        if missing := [name for name in table.columns if name not in types]:
            return f"it lacks the columns {listed(missing)}"
        for name, type in table.columns.items():
            if types[name] != type:
                return f'its column "{name}" is of type {types[name]}, and not {type}'
        if set(table.key) not in self._unique_keys_of(table):
            return f"it has no unique key on {listed(table.key)}"
        return None
