"""Defines the interface to the user's database, which the SQLite and PostgreSQL connections implement."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import pyarrow as pa

from cleanlane.errors import WorkspaceError
from service.sql.tables import EPISODES, ONGOING_INDEX, READINGS, TABLES, TableShape, listed


class Connection(ABC):
    """The abstract connection to the user's database, into which readings and episodes are written.

    Only one thread may use a connection, and it must run its statements inside `transaction`. Statements mark their
    parameters with a `?`, whichever the database is.
    """

    url: str

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """Return a context manager that runs its block as one transaction, and commits it durably.

        Any failure of the database is raised as an `UnavailableError` that gives the cause and a remedy.
        """

    @abstractmethod
    def execute(self, statement: str, *parameters: object) -> list[Any]:
        """Run one SQL statement with these parameters, and return all the rows that it gives."""

    @abstractmethod
    def execute_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        """Run one SQL statement repeatedly, once for each row of parameters."""

    @abstractmethod
    def write_readings(self, parts: Iterable[pa.Table], *, are_revisions: bool = False) -> None:
        """Insert rows into `cleanlane_readings`, or revise those that the table has already.

        `parts` are Arrow tables that `rows_of` has made. `are_revisions` is a hint that most of the rows exist already.
        """

    @abstractmethod
    def close(self) -> None:
        """Close the connection to the user's database."""

    @abstractmethod
    def _create(self, table: TableShape) -> None:
        """Create a table in the user's database, with the columns and the primary key of this shape."""

    @abstractmethod
    def _types_in(self, table: TableShape) -> dict[str, str]:
        """Return the type of each column that this table actually has in the database, by column name.

        The types are spelled as a `TableShape` spells them. The result is empty if the table does not exist.
        """

    @abstractmethod
    def _unique_keys_of(self, table: TableShape) -> list[set[str]]:
        """Return the set of column names of each unique index that this table has in the database."""

    def remove_readings(self, rows: pa.Table, but_for: pa.Table) -> None:
        """Delete the readings in `rows` from `cleanlane_readings`, except those whose key is also in `but_for`.

        Both arguments are Arrow tables that `rows_of` has made. A stored reading is deleted only if it has the same
        `source`, which means that the same message or batch wrote it.
        """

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
        """Create any of cleanlane's tables that the user's database lacks.

        If an existing table has an incompatible shape, `WorkspaceError` is raised and nothing is changed.
        """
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
        """Return, in words, why an existing table cannot be used as `table`, or None if it can.

        `types` has the existing table's column types. Extra columns that a user has added are no obstacle.
        """
        if missing := [name for name in table.columns if name not in types]:
            return f"it lacks the columns {listed(missing)}"
        for name, type in table.columns.items():
            if types[name] != type:
                return f'its column "{name}" is of type {types[name]}, and not {type}'
        if set(table.key) not in self._unique_keys_of(table):
            return f"it has no unique key on {listed(table.key)}"
        return None
