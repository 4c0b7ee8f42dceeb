"""The SQLite file in the data folder, shared by the threads and processes of one service."""

import fcntl
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from cleanlane.errors import WorkspaceError
from service.errors import UnavailableError

FORMAT = 2
_ROOM_TO_RECOVER = 4 * 2**20
_FORMAT_1 = """
BEGIN;
CREATE TABLE batches (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, stream TEXT NOT NULL, status TEXT NOT NULL,
    lane TEXT, worker TEXT, received REAL NOT NULL, enqueued REAL NOT NULL, finished REAL,
    changed INTEGER, unrepaired INTEGER, error TEXT, digest TEXT
);
CREATE INDEX failed ON batches (finished) WHERE status = 'failed';
-- Large values have tables of their own, since SQLite rewrites a whole row to change any part of it.
CREATE TABLE jobs (number INTEGER PRIMARY KEY, frame BLOB NOT NULL);
CREATE TABLE changes (number INTEGER PRIMARY KEY, frame BLOB NOT NULL);
CREATE TABLE queue (
    worker TEXT NOT NULL, priority INTEGER NOT NULL, number INTEGER NOT NULL, PRIMARY KEY (worker, priority, number)
) WITHOUT ROWID;
CREATE TABLE positions (topic TEXT PRIMARY KEY, next INTEGER NOT NULL);
PRAGMA user_version = 1;
COMMIT;
"""
_FORMAT_2 = """
BEGIN;
ALTER TABLE batches ADD revision INTEGER NOT NULL DEFAULT 1;
ALTER TABLE batches ADD schema_version INTEGER NOT NULL DEFAULT 1;
PRAGMA user_version = 2;
COMMIT;
"""


class Database:
    """One connection for each thread, and one writer at a time."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.trouble: str | None = None  # why it cannot be written, from a failed write until `recover` succeeds
        self._local = threading.local()
        self._connections: list[tuple[sqlite3.Connection, IO[bytes]]] = []
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with self._turn() as connection:
                version = connection.execute("PRAGMA user_version").fetchone()[0]
                if version == 0:
                    connection.execute("PRAGMA page_size = 16384")
                    connection.execute("PRAGMA journal_mode = WAL")
                for migration in (_FORMAT_1, _FORMAT_2)[version:]:
                    connection.executescript(migration)
        except (OSError, sqlite3.Error) as error:
            raise WorkspaceError(
                f"the data folder {folder} cannot be used: {error}. Restore it, or give another with --data."
            ) from None
        if version > FORMAT:
            raise WorkspaceError(f"{folder} has format {version}; this version reads {FORMAT}. Upgrade cleanlane.")

    def query(self, sql: str, *parameters: object) -> list[Any]:
        """The rows of a SELECT."""
        try:
            return self._own()[0].execute(sql, parameters).fetchall()
        except (sqlite3.DatabaseError, OSError) as error:
            raise self._failure(error) from None

    @contextmanager
    def write(self, *, flushed: bool) -> Iterator[sqlite3.Connection]:
        """A transaction. Any commit survives a killed process; only a `flushed` one survives a power cut."""
        try:
            with self._turn() as connection:
                connection.execute("PRAGMA synchronous = FULL" if flushed else "PRAGMA synchronous = NORMAL")
                connection.execute("BEGIN IMMEDIATE")
                with connection:
                    yield connection
        except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
            raise
        except (sqlite3.DatabaseError, OSError) as error:
            raise self._failure(error) from None

    def recover(self) -> None:
        """After a failure, see whether there is room again. A full disk still takes small writes, so this is large."""
        if self.trouble:
            with self.write(flushed=True) as transaction:
                transaction.execute("INSERT INTO jobs VALUES (0, zeroblob(?))", (_ROOM_TO_RECOVER,))
                transaction.execute("DELETE FROM jobs WHERE number = 0")
            self.checkpoint()
            self.trouble = None

    def _failure(self, error: Exception) -> UnavailableError:
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            self.trouble = f"the data folder is damaged ({error}). Restore it from a copy, or give another with --data."
        else:
            self.trouble = f"the data folder cannot be written ({error}). Free space on its disk."
        return UnavailableError(self.trouble)

    def checkpoint(self) -> None:
        """Move the log into the database: most of it beside the writers, then the rest in a turn of its own."""
        self.query("PRAGMA wal_checkpoint(PASSIVE)")
        with self._turn():
            self.query("PRAGMA wal_checkpoint(PASSIVE)")

    def close(self) -> None:
        """Close every thread's connection."""
        for connection, lock in self._connections:
            connection.close()
            lock.close()

    @contextmanager
    def _turn(self) -> Iterator[sqlite3.Connection]:
        # SQLite's own waiting is a sleep and a retry. A file lock hands over at once, and dies with its process.
        connection, lock = self._own()
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield connection
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)

    def _own(self) -> tuple[sqlite3.Connection, IO[bytes]]:
        if not hasattr(self._local, "own"):
            connection = sqlite3.connect(
                self.folder / "batches.sqlite", 30, isolation_level=None, check_same_thread=False
            )
            connection.execute("PRAGMA wal_autocheckpoint = 0")  # see `checkpoint`; no job should have to wait for one
            connection.execute("PRAGMA journal_size_limit = 67108864")
            self._local.own = connection, (self.folder / "write.lock").open("ab")
            self._connections.append(self._local.own)
        return self._local.own


@contextmanager
def claimed(folder: Path) -> Iterator[Database]:
    """The database of a data folder that no other service uses."""
    database = Database(folder)
    with (folder / "serve.lock").open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise WorkspaceError(
                f"another cleanlane serve uses {folder}. Stop it, or give this one its own --data."
            ) from None
        try:
            database.query("SELECT count(*) FROM queue JOIN batches USING (number)")  # so that damage shows at once
            yield database
        finally:
            database.close()
