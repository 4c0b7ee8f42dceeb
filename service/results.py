"""The result store: each batch's record, its raw table and its change log, until they expire.

The cleaned rows are not stored. They are the raw table with the log applied, in whichever format is asked for.
"""

import math
import sqlite3
import time
from dataclasses import dataclass
from functools import cached_property

from cleanlane.lane.changes import Changes
from service import wire
from service.database import Database
from service.jobs import Completion, DeadLetter, Job, Status, Ticket

_EXPIRED_AT_ONCE = 200  # so that no writer waits long behind the clean-up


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


@dataclass(frozen=True)
class StoredResult:
    """A finished batch, decoded only when it is asked for."""

    stream: str
    job_frame: bytes
    changes_frame: bytes

    @property
    def size(self) -> int:
        """In bytes."""
        return len(self.job_frame)

    @cached_property
    def job(self) -> Job:
        """The job, with the rows as they came."""
        return wire.decode_job(self.job_frame)

    @cached_property
    def changes(self) -> Changes:
        """The change log."""
        return wire.decode_changes(self.changes_frame)


class ResultStore:
    """Reads and writes the records. Writers pass their transaction, so that a queue can share it."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.is_full = False  # of dead letters, which cannot be removed to make room

    def record(self, id: str) -> BatchRecord | None:
        """A batch's record, if it is known and has not expired."""
        rows = self.database.query(
            "SELECT stream, status, lane, worker, finished - enqueued, finished - received, changed, unrepaired, error,"
            " revision, schema_version FROM batches WHERE id = ?",
            id,
        )
        return BatchRecord(id, rows[0][0], Status(rows[0][1]), *rows[0][2:]) if rows else None

    def digest(self, id: str) -> str | None:
        """The digest of the body that was sent under this id's idempotency key."""
        rows = self.database.query("SELECT digest FROM batches WHERE id = ?", id)
        return rows[0][0] if rows else None

    def result(self, id: str) -> StoredResult | None:
        """A batch's result, if it has finished."""
        rows = self.database.query(
            "SELECT stream, jobs.frame, changes.frame FROM batches JOIN changes USING (number) JOIN jobs USING (number)"
            " WHERE id = ?",
            id,
        )
        return StoredResult(*rows[0]) if rows else None

    def failed(self) -> list[DeadLetter]:
        """The batches that failed, oldest first."""
        sql = "SELECT finished, stream, id, error FROM batches WHERE status = 'failed' ORDER BY finished"
        return [DeadLetter(*row) for row in self.database.query(sql)]

    def add(self, transaction: sqlite3.Connection, ticket: Ticket, frame: bytes | None) -> int:
        """Record a batch as queued, unless it is known already. One that failed before this ticket starts anew."""
        earlier = "SELECT number, digest FROM batches WHERE id = ? AND status = 'failed' AND enqueued < ?"
        digest = ticket.digest
        if failed := transaction.execute(earlier, (ticket.id, ticket.enqueued)).fetchone():
            self.remove(transaction, [failed[:1]])
            digest = failed[1]
        place, times = (ticket.lane, ticket.worker), (ticket.received, ticket.enqueued)
        number: int = transaction.execute(
            "INSERT INTO batches (id, stream, status, lane, worker, received, enqueued, digest, schema_version)"
            " VALUES (?, ?, 'queued', ?, ?, ?, ?, ?, ?)"
            " ON CONFLICT (id) DO UPDATE SET digest = digest RETURNING number",
            (ticket.id, ticket.stream, *place, *times, digest, ticket.schema_version),
        ).fetchall()[0][0]
        if frame is not None:
            transaction.execute("INSERT OR IGNORE INTO jobs VALUES (?, ?)", (number, frame))
        return number

    def finish(self, transaction: sqlite3.Connection, number: int, done: Completion) -> None:
        """Record a batch's result. If it was done twice, the first result stands."""
        changes, changed = done.changes, len(done.changes.made())
        transaction.execute("INSERT OR IGNORE INTO changes VALUES (?, ?)", (number, wire.encode_changes(changes)))
        transaction.execute(
            "UPDATE batches SET status = ?, lane = ?, worker = ?, finished = ?, changed = ?, unrepaired = ?, error = ?"
            " WHERE number = ? AND status = 'queued'",
            (done.status, done.lane, done.worker, done.finished, changed, changes.unrepaired, done.error, number),
        )

    def revise(self, transaction: sqlite3.Connection, done: Completion) -> None:
        """Put the result of a second pass in place of the first, if that is still kept. Its times stay."""
        if done.status is Status.CLEANED:
            changes = done.changes
            for (number,) in transaction.execute(
                "UPDATE batches SET status = 'cleaned', lane = ?, worker = ?, changed = ?, unrepaired = ?, revision = 2"
                " WHERE id = ? AND status IN ('cleaned', 'discarded') RETURNING number",
                (done.lane, done.worker, len(changes.made()), changes.unrepaired, done.ticket.revises),
            ).fetchall():
                transaction.execute("REPLACE INTO changes VALUES (?, ?)", (number, wire.encode_changes(changes)))

    def fail(self, transaction: sqlite3.Connection, number: int, reason: str) -> None:
        """Record that a batch's job cannot even be read."""
        transaction.execute(
            "INSERT OR IGNORE INTO changes VALUES (?, ?)", (number, wire.encode_changes(Changes.none()))
        )
        sql = "UPDATE batches SET status = 'failed', finished = ?, error = ? WHERE number = ?"
        transaction.execute(sql, (time.time(), reason, number))

    def remove(self, transaction: sqlite3.Connection, numbers: list[tuple[int]]) -> None:
        """Forget batches."""
        for table in ("batches", "jobs", "changes"):
            transaction.executemany(f"DELETE FROM {table} WHERE number = ?", numbers)

    def expire(self, finished_before: float, failed_before: float, max_bytes: int) -> None:
        """Remove old results, and more while the store is too large. Failed ones go only by age, unfinished never."""
        old = "SELECT number FROM batches WHERE status = 'failed' AND finished < ? LIMIT ?"
        if numbers := self.database.query(old, failed_before, _EXPIRED_AT_ONCE):
            with self.database.write(flushed=False) as transaction:
                self.remove(transaction, numbers)
        while True:
            [(used,)] = self.database.query(
                "SELECT (page_count - freelist_count) * page_size"
                " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
            )
            oldest = self.database.query(
                "SELECT number, finished FROM batches WHERE status IN ('cleaned', 'discarded') ORDER BY number LIMIT ?",
                _EXPIRED_AT_ONCE // (10 if used > max_bytes else 1),
            )
            if not (numbers := [(n,) for n, finished in oldest if used > max_bytes or finished < finished_before]):
                self.is_full = used > max_bytes and bool(self.database.query(old, math.inf, 1))
                return
            with self.database.write(flushed=False) as transaction:
                self.remove(transaction, numbers)
