"""Finds the results in a log of results that the watchers have not read yet.

The watchers are the parts that follow finished batches, to keep the sensors' states and the dashboard's charts.
"""

from collections.abc import Iterable
from typing import NamedTuple

from cleanlane.pipeline.changelog.changes import Changes
from service.jobs.outcomes import Status
from service.jobs.records import Job
from service.storage.database import Database
from service.storage.results import StoredResult


class Logged(NamedTuple):
    """A summary of one finished batch in the log of results, without its job or its change log.

    `finished` is in seconds since 1970.
    """

    number: int
    revision: int
    watched: int  # the last revision that the watchers have read, or 0
    stream: str
    status: Status
    finished: float


class Watched(NamedTuple):
    """A finished batch as it is handed to a watcher: its summary, its decoded job and its change log.

    A watcher is a reader of the log of results, such as the one that keeps the dashboard's charts.
    """

    logged: Logged
    job: Job  # decoded without its raw table
    changes: Changes
    is_new: bool  # False if the watcher has had this batch before, perhaps as an earlier revision


class Unwatched:
    """Finds the results in one log that the watchers have not read, or that were revised since they read them.

    The watchers are the parts that follow finished batches, to keep the sensors' states and the dashboard's charts.
    """

    def __init__(self, database: Database) -> None:
        self.name = database.file  # a watcher keeps its position under this name
        self._database = database

    def last_number(self) -> int:
        """Return the highest number that any batch has ever had in this log of results, or 0 if there was none."""
        [(number,)] = self._database.query("SELECT max(seq) FROM sqlite_sequence WHERE name = 'batches'")
        return number or 0

    def find(self) -> tuple[list[Logged], dict[str, float]]:
        """Return the results that the log's readers have not had and can have now, and the streams that are held up.

        A stream's results are read in the order in which health saw its batches, so they wait behind a batch that is
        still queued. The first value lists the readable results in that order. The second maps each stream that has a
        queued batch to the time when its first such batch was queued, in seconds since 1970.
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
        """Return the stored job and change log of a result that `find` has listed.

        Returns None if a replay has just replaced the result, or if its batch was lost.
        """
        sql = "SELECT jobs.frame, changes.frame FROM jobs JOIN changes USING (number) WHERE number = ?"
        rows = self._database.query(sql, logged.number)
        return StoredResult(*rows[0]) if rows else None

    def note_watched(self, results: Iterable[Logged]) -> None:
        """Record that the log's readers have stored what they made of these results, so the results may expire."""
        with self._database.write() as transaction:
            rows = [(logged.revision, logged.number) for logged in results]
            transaction.executemany("UPDATE batches SET watched = max(watched, ?) WHERE number = ?", rows)
