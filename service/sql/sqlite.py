"""Connects to the user's database in an SQLite file."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from cleanlane.errors import WorkspaceError
from cleanlane.workspace.database_url import SQLITE
from service.errors import UnavailableError
from service.sql import tables
from service.sql.connection import Connection
from service.sql.tables import READINGS, TableShape, insert_into, listed, revising_a_reading

_BUSY_SECONDS = 30
_CACHE_KIBIBYTES = 65_536
_ROWS_AT_ONCE = 50_000  # the rows that are converted from Arrow to Python values at a time
# SQLite stores a value by the words in its column's type. A time is ISO 8601 text of a fixed width, so that it sorts.
_TYPES = {
    tables.TEXT: "TEXT",
    tables.TIME: "TIME_TEXT",
    tables.NUMBER: "REAL",
    tables.WHOLE: "INTEGER",
    tables.TRUTH: "BOOLEAN",
}
_REMEDIES = {
    "SQLITE_BUSY": "End the other program's transaction.",
    "SQLITE_FULL": "Free space on its disk.",
    "SQLITE_READONLY": "Let cleanlane write to the file and to its folder.",
}


class SqliteConnection(Connection):
    """A connection to the user's database in an SQLite file, which is created if it is missing."""

    def __init__(self, url: str) -> None:
        self.url = url
        file = Path(url.removeprefix(SQLITE))
        if not file.parent.is_dir():
            raise WorkspaceError(
                f"the database's folder {file.parent} does not exist. Create it, or give another. "
                "An absolute path takes four slashes, as in sqlite:////var/lib/readings.db."
            )
        with self._reporting():
            self._sqlite = sqlite3.connect(file, _BUSY_SECONDS, isolation_level=None, check_same_thread=False)
            self._sqlite.execute(f"PRAGMA cache_size = -{_CACHE_KIBIBYTES}")
            self._sqlite.execute("PRAGMA synchronous = FULL")
            if not self.execute("SELECT 1 FROM sqlite_master"):  # a file that the user has made keeps its mode
                self._sqlite.execute("PRAGMA journal_mode = WAL")  # so that readers and the writer do not wait

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._reporting(), self._sqlite:
            self._sqlite.execute("BEGIN IMMEDIATE")
            yield

    def execute(self, statement: str, *parameters: object) -> list[Any]:
        return self._sqlite.execute(statement, parameters).fetchall()

    def execute_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        self._sqlite.executemany(statement, rows)

    def write_readings(self, parts: Iterable[pa.Table], *, are_revisions: bool = False) -> None:
        statement = insert_into(READINGS) + revising_a_reading("IS NOT")
        for part in parts:
            for some in part.to_batches(_ROWS_AT_ONCE):
                # NumPy gives NaN for a null number, and SQLite stores NaN as null.
                columns = (column.to_numpy(zero_copy_only=False).tolist() for column in some.columns)
                self.execute_many(statement, zip(*columns, strict=True))

    def close(self) -> None:
        self._sqlite.close()

    def _create(self, table: TableShape) -> None:
        columns = ", ".join(f'"{name}" {_TYPES[type]}' for name, type in table.columns.items())
        self.execute(f"CREATE TABLE {table.name} ({columns}, PRIMARY KEY ({listed(table.key)})) WITHOUT ROWID")

    def _types_in(self, table: TableShape) -> dict[str, str]:
        ours = {declared: type for type, declared in _TYPES.items()}
        columns = self.execute("SELECT name, upper(type) FROM pragma_table_info(?)", table.name)
        return {name: ours.get(declared, declared) for name, declared in columns}

    def _unique_keys_of(self, table: TableShape) -> list[set[str]]:
        indexes = self.execute('SELECT name FROM pragma_index_list(?) WHERE "unique" AND NOT partial', table.name)
        return [{name for (name,) in self.execute("SELECT name FROM pragma_index_info(?)", *one)} for one in indexes]

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorname", "")
            remedies = (remedy for kind, remedy in _REMEDIES.items() if code.startswith(kind))
            remedy = next(remedies, "Check the file, and its disk.")
            raise UnavailableError(f"the database {self.url} cannot be written: {error}. {remedy}") from None
