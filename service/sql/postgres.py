"""Connects to the user's database on a PostgreSQL server.

libpq reads the password from PGPASSWORD or from ~/.pgpass.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import tee
from typing import Any

import psycopg
import pyarrow as pa
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from pyarrow import csv

from cleanlane.errors import WorkspaceError
from service.errors import UnavailableError
from service.sql.connection import Connection
from service.sql.tables import READINGS, TEXT, TableShape, listed, revising_a_reading

# Connection options that a URL may override. They let a dead server or a cut network show within half a minute.
_DEFAULTS = {
    "application_name": "cleanlane",
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 4,
}
_REMEDIES = {
    errors.ReadOnlySqlTransaction: "Make it writable, or give the primary server.",
    errors.DiskFull: "Free space on its disk.",
    errors.InsufficientPrivilege: "Let its user create cleanlane's tables, and read and write them.",
    psycopg.OperationalError: "Check that the server runs, and check the URL and PGPASSWORD.",
}
_STAGING = "cleanlane_staging"
_COLUMNS = listed(READINGS.columns)
_KEY = listed(READINGS.key)
_ROWS_AT_ONCE = 10_000  # the rows in one chunk of CSV, which is encoded while the server reads the chunk before
_CSV = csv.WriteOptions(include_header=False)


class PostgresConnection(Connection):
    """A connection to the user's PostgreSQL database, through psycopg."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._expects_repeats = False  # whether the last write of new rows had any that were already in the table
        try:
            options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url) | {"client_encoding": "utf8"}
        except psycopg.ProgrammingError as error:
            raise WorkspaceError(f"the database's URL cannot be read: {_first_line(error)}. Mend it.") from None
        with self._reporting():
            self._server = psycopg.connect(**options, autocommit=True)
            self._server.prepare_threshold = None  # a pooler may give each transaction another session

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._reporting(), self._server.transaction():
            self._server.execute("SET LOCAL timezone = 'UTC'; SET LOCAL datestyle = 'ISO'")
            yield

    def execute(self, statement: str, *parameters: object) -> list[Any]:
        cursor = self._server.execute(statement.replace("?", "%s"), parameters)
        return cursor.fetchall() if cursor.description else []

    def execute_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        self._server.cursor().executemany(statement.replace("?", "%s"), rows)

    def write_readings(self, parts: Iterable[pa.Table], *, are_revisions: bool = False) -> None:
        """Insert rows into `cleanlane_readings`, or revise those that the table has already.

        New rows are loaded straight into the table with COPY, which is quickest. If the table has any of them, all are
        merged through a staging table instead. `are_revisions` skips the attempt to load them directly.
        """
        parts, again = tee(parts)
        if not (are_revisions or self._expects_repeats):
            with suppress(errors.UniqueViolation), self._server.transaction():
                self._copy(parts, READINGS.name)
                return
        has_repeats = self._merge(again)
        if not are_revisions:
            self._expects_repeats = has_repeats

    def close(self) -> None:
        self._server.close()

    def _merge(self, parts: Iterable[pa.Table]) -> bool:
        """Insert or revise readings through a staging table, and return whether any row changed nothing.

        Such a row repeats a reading that was there already. If two of the given rows have the same key, the first
        counts.
        """
        self.execute(
            f"CREATE TEMPORARY TABLE IF NOT EXISTS {_STAGING} AS SELECT {_COLUMNS} FROM {READINGS.name} WITH NO DATA"
        )
        copied = self._copy(parts, _STAGING)
        merged = self._server.execute(
            f"INSERT INTO {READINGS.name} ({_COLUMNS}) SELECT DISTINCT ON ({_KEY}) {_COLUMNS} FROM {_STAGING}"
            f" ORDER BY {_KEY}, ctid {revising_a_reading('IS DISTINCT FROM')}"
        )
        self.execute(f"TRUNCATE {_STAGING}")
        return merged.rowcount < copied

    def _copy(self, parts: Iterable[pa.Table], table: str) -> int:
        cursor = self._server.cursor()
        with cursor.copy(f"COPY {table} ({_COLUMNS}) FROM STDIN (FORMAT csv)") as copy:
            for part in parts:
                for some in part.to_batches(_ROWS_AT_ONCE):
                    text = pa.BufferOutputStream()
                    csv.write_csv(some, text, _CSV)
                    copy.write(memoryview(text.getvalue()))
        return cursor.rowcount

    def _create(self, table: TableShape) -> None:
        # Text that is compared byte by byte makes the key's index much quicker.
        types = {name: f'{type} COLLATE "C"' if type == TEXT else type for name, type in table.columns.items()}
        columns = ", ".join(f'"{name}" {type}' for name, type in types.items())
        self.execute(f"CREATE TABLE {table.name} ({columns}, PRIMARY KEY ({listed(table.key)}))")

    def _types_in(self, table: TableShape) -> dict[str, str]:
        statement = (
            "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute"
            " WHERE attrelid = to_regclass(?) AND NOT attisdropped"
        )
        return dict(self.execute(statement, table.name))

    def _unique_keys_of(self, table: TableShape) -> list[set[str]]:
        statement = (
            "SELECT array_agg(attname::text) FROM pg_index"
            " JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey)"
            " WHERE indrelid = to_regclass(?) AND indisunique AND indpred IS NULL GROUP BY indexrelid"
        )
        return [set(names) for (names,) in self.execute(statement, table.name)]

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            remedies = (remedy for kind, remedy in _REMEDIES.items() if isinstance(error, kind))
            remedy = next(remedies, "The server's log says more.")
            cause = _first_line(error)
            raise UnavailableError(f"the database {self.url} cannot be written: {cause}. {remedy}") from None


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")
