"""Finds the results in a log of results that are not in the user's database yet."""

from collections.abc import Iterable
from typing import NamedTuple

from service.jobs.outcomes import Status
from service.storage.database import Database
from service.storage.results import StoredResult

_IS_UNWRITTEN = "written < revision AND NOT is_copy AND stream = ?"
_MOST_RESULTS = 500  # this and `_MOST_BYTES` limit what goes into one transaction of the user's database
_MOST_BYTES = 4 * 2**20


class UnwrittenResult(NamedTuple):
    """The latest revision of a batch's result, which is still to be written into the user's database."""

    number: int
    revision: int
    is_new: bool  # False if the user's database has an earlier revision
    result: StoredResult | None  # None if the batch has failed
    replaced: StoredResult | None  # the revision that the user's database has, if another tuning made it


class Unwritten:
    """Finds the results in one log that are still to be written into the user's database, and marks them done."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def next_of(self, stream: str) -> tuple[list[UnwrittenResult], bool]:
        """Return a stream's oldest results that the user's database lacks, and whether more are ready.

        One call returns as many as suit one transaction. They come in the order in which health saw their batches, so
        they wait behind a batch that is still queued.
        """
        found: list[UnwrittenResult] = []
        size = 0
        listing = f"SELECT number, status FROM batches WHERE {_IS_UNWRITTEN} ORDER BY number LIMIT ?"
        reading = (
            "SELECT revision, written, jobs.frame, changes.frame FROM batches"
            " LEFT JOIN jobs USING (number) LEFT JOIN changes USING (number) WHERE number = ?"
        )
        for number, status in self._database.query(listing, stream, _MOST_RESULTS + 1):
            if status == Status.QUEUED:
                break
            if len(found) == _MOST_RESULTS or size > _MOST_BYTES:
                return found, True
            for revision, written, job, changes in self._database.query(reading, number):
                result = None if status == Status.FAILED else StoredResult(job, changes)
                found.append(
                    UnwrittenResult(number, revision, not written, result, self._replaced(number, written, job))
                )
                size += len(job or b"")
        return found, False

    def _replaced(self, number: int, written: int, job: bytes | None) -> StoredResult | None:
        sql = "SELECT job, changes FROM superseded WHERE number = ? AND revision = ?"
        for earlier, changes in self._database.query(sql, number, written) if written and job else ():
            if (
                StoredResult(earlier, changes).ticket.stream_version
                != StoredResult(job or b"", b"").ticket.stream_version
            ):
                return StoredResult(earlier, changes)
        return None

    def first_new(self, stream: str) -> int | None:
        """Return the number of a stream's oldest batch of which the user's database has no revision, or None."""
        sql = f"SELECT number FROM batches WHERE {_IS_UNWRITTEN} AND written = 0 ORDER BY number LIMIT 1"
        return next((number for (number,) in self._database.query(sql, stream)), None)

    def count(self, stream: str) -> int:
        """Return how many of a stream's batches wait to be written into the user's database.

        Batches that are still being cleaned count too.
        """
        return self._database.query(f"SELECT count(*) FROM batches WHERE {_IS_UNWRITTEN}", stream)[0][0]

    def note_written(self, results: Iterable[UnwrittenResult]) -> None:
        """Record that the user's database has committed these results, so that they may expire from the log."""
        with self._database.write() as transaction:
            rows = [(result.revision, result.number) for result in results]
            transaction.executemany("UPDATE batches SET written = ? WHERE number = ?", rows)
