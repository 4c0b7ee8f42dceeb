"""The result store: each batch's record, its raw table and its change log, until they expire.

The cleaned rows are not stored. They are the raw table with the log applied, in whichever format is asked for.
"""

import math
import sqlite3
import time
from dataclasses import dataclass
from functools import cached_property

from cleanlane.pipeline.changelog.by_row import rows_that_differ
from cleanlane.pipeline.changelog.changes import Changes
from service.jobs import wire
from service.jobs.outcomes import Completion, DeadLetter, Status
from service.jobs.records import Job, JobKind, Ticket
from service.storage.database import Database

_EXPIRED_AT_ONCE = 200  # so that no writer waits long behind the clean-up
_EVICTED_AT_ONCE = 20  # so that little more goes than must


@dataclass(frozen=True)
class BatchRecord:
    """What became of a batch. Times are in seconds, and null while it is queued."""

    id: str
    stream: str
    status: Status
    lane: str | None
    worker: str | None
    response_time: float | None
    end_to_end_time: float | None
    changed: int | None
    unrepaired: int | None
    error: str | None
    revision: int
    schema_version: int
    model: str | None  # the version of the tuning that cleaned it


@dataclass(frozen=True)
class StoredResult:
    """A finished batch, decoded only when it is asked for."""

    job_frame: bytes
    changes_frame: bytes

    @cached_property
    def job(self) -> Job:
        """The job, with the rows as they came."""
        return wire.decode_job(self.job_frame)

    @cached_property
    def changes(self) -> Changes:
        """The change log."""
        return wire.decode_changes(self.changes_frame)


class ResultStore:
    """Reads and writes the records. A write joins the thread's transaction, so that a queue can share it."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.is_full = False  # of dead letters, which cannot be removed to make room

    def record(self, id: str) -> BatchRecord | None:
        """A batch's record, if it is known and has not expired."""
        rows = self.database.query(
            "SELECT stream, status, lane, worker, finished - enqueued, finished - received, changed, unrepaired, error,"
            " revision, schema_version, model FROM batches WHERE id = ?",
            id,
        )
        if not rows:
            return None
        stream, status, *others = rows[0]
        return BatchRecord(id, stream, Status(status), *others)

    def digest(self, id: str) -> str | None:
        """The digest of the body that was sent under this id's idempotency key."""
        rows = self.database.query("SELECT digest FROM batches WHERE id = ?", id)
        return rows[0][0] if rows else None

    def result(self, id: str, max_bytes: float = math.inf) -> StoredResult | None:
        """A batch's result, if it has finished and its job is no larger than this."""
        rows = self.database.query(
            "SELECT jobs.frame, changes.frame FROM batches JOIN changes USING (number) JOIN jobs USING (number)"
            " WHERE id = ? AND length(jobs.frame) <= ?",
            id,
            max_bytes,
        )
        return StoredResult(*rows[0]) if rows else None

    def failed(self) -> list[DeadLetter]:
        """The batches that failed, oldest first."""
        sql = "SELECT finished, stream, id, error FROM batches WHERE status = 'failed' ORDER BY finished"
        return [DeadLetter(*row) for row in self.database.query(sql)]

    def add(self, ticket: Ticket, frame: bytes | None) -> int:
        """Record a batch as queued, unless it is known already. Returns its number.

        One that failed before this ticket was made is a replay, and starts anew.
        """
        with self.database.write() as transaction:
            sql = "SELECT number, digest, status = 'failed' AND enqueued < ? FROM batches WHERE id = ?"
            known = transaction.execute(sql, (ticket.enqueued, ticket.id)).fetchone()
            if known is None:
                number = _insert_queued(transaction, ticket, ticket.digest)
            else:
                number, digest, is_replay = known
                if is_replay:
                    self.remove([number])
                    number = _insert_queued(transaction, ticket, digest)
            if frame is not None:
                transaction.execute("INSERT OR IGNORE INTO jobs VALUES (?, ?)", (number, frame))
        return number

    def finish(self, done: Completion, frame: bytes | None) -> None:
        """Record a job's result. If a batch was done twice, the first result stands; a higher revision replaces it."""
        if done.ticket.revises:
            self._revise(done, frame)
            return
        changes = done.changes
        counts = {"changed": len(changes.made()), "unrepaired": changes.unrepaired}
        with self.database.write() as transaction:
            number = self.add(done.ticket, frame)
            transaction.execute("INSERT OR IGNORE INTO changes VALUES (?, ?)", (number, wire.encode_changes(changes)))
            transaction.execute(
                "UPDATE batches SET status = :status, lane = :lane, worker = :worker, finished = :finished,"
                " changed = :changed, unrepaired = :unrepaired, error = :error, model = :model"
                " WHERE number = :number AND status = 'queued'",
                vars(done) | counts | {"number": number, "model": changes.model or None},
            )

    def _revise(self, done: Completion, frame: bytes | None) -> None:
        """The record keeps its first times. A result stays if its job failed, or if its revision changes nothing."""
        ticket = done.ticket
        changes = done.changes
        with self.database.write() as transaction:
            found = transaction.execute(
                "SELECT number, frame FROM batches JOIN changes USING (number)"
                " WHERE id = ? AND status IN ('cleaned', 'discarded') AND revision < ?",
                (ticket.revises, ticket.revision),
            ).fetchone()
            if found is None:
                return
            number, earlier = found
            transaction.execute("UPDATE batches SET labels = ? WHERE number = ?", (ticket.labels, number))
            if done.status is not Status.CLEANED:
                return
            if ticket.kind is JobKind.REVISION and not rows_that_differ(
                wire.decode_changes(earlier), changes, ticket.rows
            ):
                return
            transaction.execute(
                "INSERT INTO superseded SELECT number, revision, status, lane, frame, ?"
                " FROM batches JOIN jobs USING (number) WHERE number = ?",
                (earlier, number),
            )
            transaction.execute(
                "UPDATE batches SET status = 'cleaned', lane = ?, worker = ?, changed = ?, unrepaired = ?,"
                " revision = ?, model = ? WHERE number = ?",
                (
                    done.lane,
                    done.worker,
                    len(changes.made()),
                    changes.unrepaired,
                    ticket.revision,
                    changes.model,
                    number,
                ),
            )
            transaction.execute("REPLACE INTO changes VALUES (?, ?)", (number, wire.encode_changes(changes)))
            if frame is not None:  # before wire format 6, a second pass came back without it
                transaction.execute("REPLACE INTO jobs VALUES (?, ?)", (number, frame))

    def fail(self, id: str, reason: str) -> None:
        """Record that a batch's job cannot even be read."""
        with self.database.write() as transaction:
            transaction.execute(
                "INSERT OR IGNORE INTO changes SELECT number, ? FROM batches WHERE id = ?",
                (wire.encode_changes(Changes.none()), id),
            )
            sql = "UPDATE batches SET status = 'failed', finished = ?, error = ? WHERE id = ?"
            transaction.execute(sql, (time.time(), reason, id))

    def remove(self, numbers: list[int]) -> None:
        """Forget batches."""
        with self.database.write() as transaction:
            for table in ("batches", "jobs", "changes", "superseded"):
                transaction.executemany(f"DELETE FROM {table} WHERE number = ?", [(number,) for number in numbers])

    def replace(self, done: Completion, frame: bytes) -> None:
        """Record a result in place of any that has its id, as when a message was published again after a crash."""
        with self.database.write() as transaction:
            known = transaction.execute("SELECT number FROM batches WHERE id = ?", (done.ticket.id,)).fetchall()
            self.remove([number for (number,) in known])
            self.finish(done, frame)

    def expire(self, finished_before: float, failed_before: float, max_bytes: int) -> None:
        """Remove old results, and more while the store is too large. Failed ones go only by age, unfinished never."""
        failed = "SELECT number FROM batches WHERE status = 'failed' AND finished < ? LIMIT ?"
        if rows := self.database.query(failed, failed_before, _EXPIRED_AT_ONCE):
            self.remove([number for (number,) in rows])
        while True:
            is_over = self._is_over(max_bytes)
            oldest = self.database.query(
                "SELECT number, finished FROM batches WHERE status IN ('cleaned', 'discarded') ORDER BY number LIMIT ?",
                _EVICTED_AT_ONCE if is_over else _EXPIRED_AT_ONCE,
            )
            numbers = [number for number, finished in oldest if is_over or finished < finished_before]
            if not numbers:
                self.is_full = is_over and bool(self.database.query(failed, math.inf, 1))
                return
            self.remove(numbers)

    def _is_over(self, max_bytes: int) -> bool:
        """The journal of the sensors' state has a bound of its own, and does not count."""
        [(used,)] = self.database.query(
            "SELECT (page_count - freelist_count) * page_size"
            " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        if used <= max_bytes:
            return False
        [(journal,)] = self.database.query("SELECT total(length(frame)) FROM journal")
        return bool(used - journal > max_bytes)


def _insert_queued(transaction: sqlite3.Connection, ticket: Ticket, digest: str | None) -> int:
    """Returns the new record's number."""
    inserted = transaction.execute(
        "INSERT INTO batches (id, stream, status, lane, worker, received, enqueued, digest, schema_version,"
        " labels, first_time, last_time)"
        " VALUES (:id, :stream, 'queued', :lane, :worker, :received, :enqueued, :digest, :schema_version,"
        " :labels, :first_time, :last_time)",
        vars(ticket) | {"digest": digest},
    )
    assert inserted.lastrowid is not None
    return inserted.lastrowid
