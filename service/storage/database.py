"""Opens, migrates and locks the SQLite files in the data folder.

The threads of one service share such a file with the commands that read it. The statements need SQLite 3.24. Before
SQLite 3.51.3, a checkpoint that races with a commit can corrupt a database in WAL mode (SQLite's "WAL-reset bug"). So
checkpoints and commits hold the same lock.
"""

import fcntl
import sqlite3
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from cleanlane.errors import WorkspaceError
from service.errors import UnavailableError

_IDLE_CONNECTIONS = 8
_BUSY_SECONDS = 30
_LOG_BYTES_KEPT = 64 * 2**20
_ROOM_TO_RECOVER = 4 * 2**20
_MIGRATIONS = (
    """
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
    """,
    """
    ALTER TABLE batches ADD revision INTEGER NOT NULL DEFAULT 1;
    ALTER TABLE batches ADD schema_version INTEGER NOT NULL DEFAULT 1;
    """,
    """
    CREATE TABLE journal (
        number INTEGER PRIMARY KEY AUTOINCREMENT, stream TEXT NOT NULL, version TEXT NOT NULL, frame BLOB NOT NULL
    );
    """,
    """
    ALTER TABLE batches ADD model TEXT;
    -- The digest of the labels that the result agrees with, and the times of the readings that it rests on.
    ALTER TABLE batches ADD labels TEXT NOT NULL DEFAULT '';
    ALTER TABLE batches ADD first_time REAL;
    ALTER TABLE batches ADD last_time REAL;
    CREATE TABLE superseded (
        number INTEGER NOT NULL, revision INTEGER NOT NULL, status TEXT NOT NULL, lane TEXT,
        job BLOB NOT NULL, changes BLOB NOT NULL, PRIMARY KEY (number, revision)
    );
    """,
    "",  # only the snapshots of the sensors' state have changed, and `workspace/migrations` reads the old ones
    """
    -- `service/upgrade` empties these two, and drops them.
    ALTER TABLE queue RENAME TO old_queue;
    ALTER TABLE journal RENAME TO old_journal;
    -- An entry has the number of its batch.
    CREATE TABLE journal (number INTEGER PRIMARY KEY, stream TEXT NOT NULL, frame BLOB NOT NULL);
    CREATE INDEX journal_of_a_stream ON journal (stream);
    -- The last revision that the watchers have read, and whether the result has reached all its sinks.
    ALTER TABLE batches ADD watched INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE batches ADD is_delivered INTEGER NOT NULL DEFAULT 1;
    ALTER TABLE batches ADD wants_second_pass INTEGER NOT NULL DEFAULT 0;
    -- Whether another result counts in its place: another server's, or that of its messages as they are read again.
    ALTER TABLE batches ADD is_copy INTEGER NOT NULL DEFAULT 0;
    UPDATE batches SET watched = revision;
    CREATE INDEX unwatched ON batches (number) WHERE watched < revision;
    CREATE INDEX second_passes ON batches (number) WHERE wants_second_pass;
    """,
    """
    -- The last revision that the user's database has.
    ALTER TABLE batches ADD written INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX unwritten ON batches (stream, number) WHERE written < revision AND NOT is_copy;
    CREATE INDEX undelivered ON batches (stream, number) WHERE NOT is_delivered AND NOT is_copy;
    CREATE INDEX by_time ON batches (stream, last_time);
    CREATE TABLE onsets (
        id INTEGER PRIMARY KEY AUTOINCREMENT, stream TEXT NOT NULL, number INTEGER NOT NULL, key TEXT NOT NULL,
        "column" TEXT NOT NULL, since REAL NOT NULL, until REAL NOT NULL, fault INTEGER NOT NULL, flag INTEGER NOT NULL,
        age INTEGER NOT NULL
    );
    """,
)
FORMAT = len(_MIGRATIONS)


class DatabaseLayout(NamedTuple):
    """A description of one SQLite file in the data folder: its name, its lock file and its migration scripts.

    The file's format number is the number of its migrations.
    """

    file: str
    lock: str
    migrations: tuple[str, ...]
    remedy: str  # what to tell the user if the file cannot be opened


BATCHES = DatabaseLayout("batches.sqlite", "write.lock", _MIGRATIONS, "Restore it, or give another with --data.")
TOPIC_RESULTS = DatabaseLayout(
    "topics.sqlite",
    "topics.lock",
    _MIGRATIONS,
    "Delete its topics.sqlite. The messages so far can then no longer be explained or revised.",
)


class _Connection:
    """A pooled SQLite connection to a file of the data folder, with its own descriptor for the write lock."""

    def __init__(self, folder: Path, layout: DatabaseLayout) -> None:
        self.sqlite = sqlite3.connect(
            folder / layout.file, _BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        self.sqlite.execute("PRAGMA wal_autocheckpoint = 0")  # see `Database.checkpoint`
        self.sqlite.execute(f"PRAGMA journal_size_limit = {_LOG_BYTES_KEPT}")
        self._lock = (folder / layout.lock).open("ab")

    @contextmanager
    def locked(self) -> Iterator[sqlite3.Connection]:
        """Hold the database's exclusive file lock for the duration of the block, and yield the SQLite connection.

        SQLite's own locking waits by sleeping and retrying. A file lock is handed over at once, and is released if its
        process dies.
        """
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        try:
            yield self.sqlite
        finally:
            fcntl.flock(self._lock, fcntl.LOCK_UN)

    def close(self) -> None:
        self.sqlite.close()
        self._lock.close()


class Database:
    """One SQLite file in the data folder, which is created or migrated when it is opened.

    Any thread may use it, and only one thread writes at a time. Connections belong to a pool, and not to threads.
    """

    def __init__(self, folder: Path, layout: DatabaseLayout = BATCHES) -> None:
        self.folder = folder
        self.file = layout.file
        self._layout = layout
        self.trouble: str | None = None  # why it cannot be written, from a failed write until `recover` succeeds
        self._idle: deque[_Connection] = deque()
        self._local = threading.local()  # has `transaction` while the thread is in one
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with self._borrowed() as connection, connection.locked() as sqlite:
                version = _migrate(sqlite, layout.migrations)
        except (OSError, sqlite3.Error) as error:
            raise WorkspaceError(f"the data folder {folder} cannot be used: {error}. {layout.remedy}") from None
        if version > (known := len(layout.migrations)):
            raise WorkspaceError(f"{folder} has format {version}; this version reads {known}. Upgrade cleanlane.")

    def query(self, sql: str, *parameters: object) -> list[Any]:
        """Run a SELECT statement, and return its rows as of the last commit.

        The statement does not see the writes of a transaction that is still open, even in the same thread. Raises
        `UnavailableError` if the database fails.
        """
        try:
            with self._borrowed() as connection:
                return connection.sqlite.execute(sql, parameters).fetchall()
        except (sqlite3.DatabaseError, OSError) as error:
            raise self._failure(error) from None

    @contextmanager
    def write(self, *, flushed: bool = False) -> Iterator[sqlite3.Connection]:
        """Run the block as one write transaction, and yield the SQLite connection to write with.

        Any commit survives a killed process, but only a `flushed` commit survives a power cut. If the thread is in a
        transaction already, the block becomes a part of that transaction. Raises `UnavailableError` if the database
        cannot be written.
        """
        if outer := getattr(self._local, "transaction", None):
            yield outer
            return
        try:
            with self._borrowed() as connection, connection.locked() as sqlite:
                sqlite.execute("PRAGMA synchronous = FULL" if flushed else "PRAGMA synchronous = NORMAL")
                sqlite.execute("BEGIN IMMEDIATE")
                self._local.transaction = sqlite
                with sqlite:
                    yield sqlite
        except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
            raise
        except (sqlite3.DatabaseError, OSError) as error:
            raise self._failure(error) from None
        finally:
            self._local.transaction = None

    def checkpoint(self) -> None:
        """Move the content of SQLite's write-ahead log into the database file.

        A timer calls this method, so that no commit has to do that work.
        """
        try:
            with self._borrowed() as connection, connection.locked() as sqlite:
                sqlite.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        except (sqlite3.DatabaseError, OSError) as error:
            raise self._failure(error) from None

    def recover(self) -> None:
        """Test whether the database can be written again after a failure, and clear `trouble` if so.

        The test writes 4 MiB, because a full disk still takes small writes. It raises `UnavailableError` if it fails.
        Nothing is done if there has been no failure.
        """
        if self.trouble:
            with self.write(flushed=True) as transaction:
                transaction.execute("INSERT INTO jobs VALUES (0, zeroblob(?))", (_ROOM_TO_RECOVER,))
                transaction.execute("DELETE FROM jobs WHERE number = 0")
            self.checkpoint()
            self.trouble = None

    def close(self) -> None:
        """Close the pooled SQLite connections that are not in use."""
        while self._idle:
            self._idle.pop().close()

    @contextmanager
    def _borrowed(self) -> Iterator[_Connection]:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = _Connection(self.folder, self._layout)
        try:
            yield connection
        finally:
            if len(self._idle) < _IDLE_CONNECTIONS:
                self._idle.append(connection)
            else:
                connection.close()

    def _failure(self, error: Exception) -> UnavailableError:
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            self.trouble = f"the data folder is damaged ({error}). Restore it from a copy, or give another with --data."
        else:
            self.trouble = f"the data folder cannot be written ({error}). Free space on its disk."
        return UnavailableError(self.trouble)


def _migrate(sqlite: sqlite3.Connection, migrations: tuple[str, ...]) -> int:
    """Run the migrations that a new or older database still lacks, and return the format number that it had."""
    version: int = sqlite.execute("PRAGMA user_version").fetchone()[0]
    if version == 0:
        sqlite.execute("PRAGMA page_size = 16384")
        sqlite.execute("PRAGMA journal_mode = WAL")
    for number, migration in enumerate(migrations[version:], start=version + 1):
        sqlite.executescript(f"BEGIN; {migration} PRAGMA user_version = {number}; COMMIT;")
    return version


@contextmanager
def claimed(folder: Path) -> Iterator[Database]:
    """Lock a data folder for this `serve` for the duration of the block, and yield its database of HTTP batches.

    Raises `WorkspaceError` if another `serve` uses the folder.
    """
    database = Database(folder)
    with (folder / "serve.lock").open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise WorkspaceError(
                f"another cleanlane serve uses {folder}. Stop it, or give this one its own --data."
            ) from None
        try:
            database.query("SELECT count(*) FROM journal JOIN batches USING (number)")  # so that damage shows at once
            yield database
        finally:
            database.close()
