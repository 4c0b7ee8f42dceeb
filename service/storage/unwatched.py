"""The end of the log of results that the watchers have not read yet."""

from collections.abc import Iterable
from typing import NamedTuple

from cleanlane.pipeline.changelog.changes import Changes
from service.jobs.outcomes import Status
from service.jobs.records import Job
from service.storage.database import Database
from service.storage.results import StoredResult


class Logged(NamedTuple):
    """A result in the log, without its frames."""

    number: int
    revision: int
    watched: int  # the last revision that the watchers have read, or 0
    stream: str
    status: Status
    finished: float


class Watched(NamedTuple):
    """A result as a watcher gets it."""

    logged: Logged
    job: Job  # without its table
    changes: Changes
    is_new: bool  # or else the watcher has had it before, perhaps as an earlier revision


class Unwatched:
    """Finds the results of one store that are new to the watchers, or have been revised since they read them."""

    def __init__(self, database: Database) -> None:
        self.name = database.file  # a watcher keeps its position under this name
        self._database = database

    def last_number(self) -> int:
        """Return the highest number that any batch has had in this store."""
        [(number,)] = self._database.query("SELECT max(seq) FROM sqlite_sequence WHERE name = 'batches'")
        return number or 0

    def find(self) -> tuple[list[Logged], dict[str, float]]:
        """Return the results that can be read now, in order; and for each stream with more, when those began to wait.

        The results of a stream are read in the order in which health saw its batches. So they wait behind a batch
        that is still queued.
        """
        ready = []
        waiting_since: dict[str, float] = {}
        for number, revision, watched, stream, status, finished, enqueued in self._database.query(
            "SELECT number, revision, watched, stream, status, finished, enqueued FROM batches"
            " WHERE watched < revision ORDER BY number"
        ):
            if status == Status.QUEUED:
                waiting_since.setdefault(stream, enqueued)
            elif stream not in waiting_since:
                ready.append(Logged(number, revision, watched, stream, Status(status), finished))
        return ready, waiting_since

    def read(self, logged: Logged) -> StoredResult | None:
        """Return a result's frames. Returns None if a replay has just replaced it, or if its batch was lost."""
        sql = "SELECT jobs.frame, changes.frame FROM jobs JOIN changes USING (number) WHERE number = ?"
        rows = self._database.query(sql, logged.number)
        return StoredResult(*rows[0]) if rows else None

    def note_watched(self, results: Iterable[Logged]) -> None:
        """Record that the watchers have stored what they make of these results, which may now expire."""
        with self._database.write() as transaction:
            rows = [(logged.revision, logged.number) for logged in results]
            transaction.executemany("UPDATE batches SET watched = max(watched, ?) WHERE number = ?", rows)
