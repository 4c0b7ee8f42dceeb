"""Keeps the log of results: each batch's record, its job with the raw rows, and its change log.

A batch gets its record, and with it its number, when it is taken in. So the numbers are in the order in which health
saw the batches. All is kept until it expires. The cleaned rows are not stored, because they are the raw table with the
change log applied.
"""

import math
import sqlite3
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from cleanlane.pipeline.changelog.by_row import rows_that_differ
from cleanlane.pipeline.changelog.changes import Changes
from cleanlane.stream_names import KIND_MARK, input_of, is_no_tuning
from service.jobs import wire
from service.jobs.outcomes import Completion, DeadLetter, Status
from service.jobs.records import PIECE_MARK, Job, Reason, Ticket
from service.storage.database import Database

_EXPIRED_AT_ONCE = 200  # so that no writer waits long behind the clean-up
_EVICTED_AT_ONCE = 20  # so that little more goes than must
_LEADING_STATUSES = (
    Status.QUEUED,
    Status.FAILED,
    Status.DISCARDED,
    Status.CLEANED,
)  # a batch with several kinds of device gets the first of these statuses that any of its pieces has
IS_OF_THE_INPUT = f"(stream = ?1 OR stream GLOB ?1 || '{KIND_MARK}*')"
_IS_SPENT = "status IN ('cleaned', 'discarded') AND watched >= revision AND NOT wants_second_pass"


@dataclass(frozen=True)
class BatchRecord:
    """A summary of what became of one batch: its status, its lane and worker, its timings and its changes.

    `response_time` counts from when the batch was queued, and `end_to_end_time` from when it was received. Both are in
    seconds, and are null while the batch is queued.
    """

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
    """A finished batch's job and change log as stored bytes, which are decoded only when they are asked for."""

    job_frame: bytes
    changes_frame: bytes

    @cached_property
    def job(self) -> Job:
        """The decoded job of the finished batch, with the raw rows as they came."""
        return wire.decode_job(self.job_frame)

    @property
    def ticket(self) -> Ticket:
        """The ticket of the finished batch's job, which is all of the job but its data, decoded without the rows."""
        return wire.decode_job(self.job_frame, with_rows=False).ticket

    @cached_property
    def changes(self) -> Changes:
        """The decoded change log of the finished batch."""
        return wire.decode_changes(self.changes_frame)


class ResultStore:
    """Reads and writes one log of results, which holds each batch's record, job and change log.

    A write joins the thread's open transaction, if there is one, so that several writes can be committed together.
    """

    def __init__(self, database: Database) -> None:
        self.database = database
        # True while the store is too large, and holds dead letters or unwritten results, which cannot be removed to
        # make room.
        self.is_full = False

    def record(self, id: str) -> BatchRecord | None:
        """Return the record of the batch with this id, or None if the batch is unknown or has expired.

        A batch with several kinds of device is cleaned in pieces, and its record then sums up those pieces.
        """
        pieces = self.pieces(id)
        if len(pieces) <= 1:
            return pieces[0] if pieces else None
        leading = min(pieces, key=lambda piece: _LEADING_STATUSES.index(piece.status))
        if leading.status is Status.QUEUED:
            return replace(leading, id=id, stream=input_of(leading.stream))
        return replace(
            leading,
            id=id,
            stream=input_of(leading.stream),
            response_time=max(piece.response_time or 0 for piece in pieces),
            end_to_end_time=max(piece.end_to_end_time or 0 for piece in pieces),
            changed=sum(piece.changed or 0 for piece in pieces),
            unrepaired=sum(piece.unrepaired or 0 for piece in pieces),
            revision=1 + sum(piece.revision - 1 for piece in pieces),
        )

    def pieces(self, id: str) -> list[BatchRecord]:
        """Return the records of the pieces of the batch with this id, one for each kind of device in the batch.

        Most batches have one piece. The list is empty if the batch is unknown or has expired.
        """
        rows = self.database.query(
            "SELECT id, stream, status, lane, worker, finished - enqueued, finished - received, changed, unrepaired,"
            " error, revision, schema_version, model FROM batches WHERE id BETWEEN ?1 AND ?2 ORDER BY number",
            id,
            f"{id}{PIECE_MARK}:",  # a colon sorts after the digits
        )
        return [BatchRecord(own, stream, Status(status), *others) for own, stream, status, *others in rows]

    def digest(self, id: str) -> str | None:
        """Return the hash of the HTTP body that was sent under the idempotency key from which this batch id comes.

        Returns None if the batch is unknown, or had no idempotency key.
        """
        rows = self.database.query("SELECT digest FROM batches WHERE id = ?", id)
        return rows[0][0] if rows else None

    def result(self, id: str, max_bytes: float = math.inf) -> StoredResult | None:
        """Return the stored job and change log of the batch with this id.

        Returns None if the batch is unknown or unfinished, or if its stored job is larger than `max_bytes`.
        """
        rows = self.database.query(
            "SELECT jobs.frame, changes.frame FROM batches JOIN changes USING (number) JOIN jobs USING (number)"
            " WHERE id = ? AND length(jobs.frame) <= ?",
            id,
            max_bytes,
        )
        return StoredResult(*rows[0]) if rows else None

    def failed(self) -> list[DeadLetter]:
        """Return a dead letter for each batch in the log of results that has failed, oldest first."""
        sql = "SELECT finished, stream, id, error FROM batches WHERE status = 'failed' ORDER BY finished"
        return [DeadLetter(*row) for row in self.database.query(sql)]

    def add(self, ticket: Ticket, *, is_delivered: bool = True) -> int:
        """Record a batch as queued, and return its number in the log of results.

        Any earlier batch with the same id is replaced, which is what a replay needs. Pass `is_delivered=False` for a
        batch whose result must also go to a Kafka topic, and call `note_delivered` once the result is published.
        """
        with self.database.write() as transaction:
            fields = vars(ticket) | {"is_delivered": is_delivered}
            if known := transaction.execute("SELECT number, digest FROM batches WHERE id = ?", (ticket.id,)).fetchone():
                self.remove([known[0]])
                fields["digest"] = ticket.digest or known[1]
            inserted = transaction.execute(
                "INSERT INTO batches (id, stream, status, lane, worker, received, enqueued, digest, schema_version,"
                " is_delivered) VALUES (:id, :stream, 'queued', :lane, :worker, :received, :enqueued, :digest,"
                " :schema_version, :is_delivered)",
                fields,
            )
        assert inserted.lastrowid is not None
        return inserted.lastrowid

    def finish(self, number: int, done: Completion, result: StoredResult, *, wants_second_pass: bool = False) -> None:
        """Store the outcome, the job and the change log of the queued batch that has this number.

        `wants_second_pass` marks the batch to be cleaned again on `thorough`. Nothing happens if no queued batch has
        the number.
        """
        with self.database.write() as transaction:
            updated = transaction.execute(
                "UPDATE batches SET status = :status, lane = :lane, worker = :worker, changed = :changed,"
                " unrepaired = :unrepaired, model = :model, enqueued = :enqueued, finished = :finished, error = :error,"
                " schema_version = :schema_version, labels = :labels, first_time = :first_time, last_time = :last_time,"
                " wants_second_pass = :wants_second_pass WHERE number = :number AND status = 'queued'",
                _fields_of(done) | {"number": number, "wants_second_pass": wants_second_pass},
            )
            if updated.rowcount:
                _write_frames(transaction, number, result)

    def fail(self, number: int, reason: str) -> None:
        """Mark the queued batch of this number as failed, because what was stored of it cannot be read at all.

        `reason` is recorded as the batch's error.
        """
        with self.database.write() as transaction:
            sql = "UPDATE batches SET status = 'failed', finished = ?, error = ? WHERE number = ?"
            transaction.execute(sql, (time.time(), reason, number))

    def keep(self, done: Completion, result: StoredResult, *, is_copy: bool = False) -> None:
        """Store a result that was never queued here: another `serve` process's, or the rows that a check has dropped.

        The readers of the log, such as the dashboard's charts, skip such a result. `is_copy` says that another `serve`
        has the original, so this one is neither written into the user's database nor searched for redos. If the batch
        has already been cleaned here, that earlier result stands and nothing is stored.
        """
        with self.database.write() as transaction:
            sql = "SELECT 1 FROM batches WHERE id = ? AND status IN ('cleaned', 'discarded')"
            if not transaction.execute(sql, (done.ticket.id,)).fetchone():
                number = self.add(done.ticket)
                self.finish(number, done, result)
                sql = "UPDATE batches SET watched = revision, is_copy = ? WHERE number = ?"
                transaction.execute(sql, (is_copy, number))

    def revise(self, done: Completion, result: StoredResult) -> None:
        """Replace a batch's stored result by the result of a redo, and keep the old one as an earlier revision.

        A redo is a job that cleans a finished batch again. The batch's record keeps the times at which it was first
        received, queued and finished. No new revision is made if the redo has failed, or if a redo for changed verdicts
        or for a fault that was found later has changed no row.
        """
        ticket = done.ticket
        with self.database.write() as transaction:
            found = transaction.execute(
                "SELECT number, frame FROM batches JOIN changes USING (number)"
                " WHERE id = ? AND status IN ('cleaned', 'discarded') AND revision < ?",
                (ticket.revises, ticket.revision),
            ).fetchone()
            if found is None:
                return
            number, earlier = found
            transaction.execute(
                "UPDATE batches SET labels = ?, wants_second_pass = wants_second_pass AND ? WHERE number = ?",
                (ticket.labels, ticket.reason not in (Reason.SECOND_PASS, Reason.TUNING), number),
            )
            if done.status is not Status.CLEANED:
                return
            if ticket.is_partial and not rows_that_differ(wire.decode_changes(earlier), done.changes, ticket.rows):
                _write_frames(transaction, number, result)  # the next redo starts from health's judgements in this job
                return
            transaction.execute(
                "INSERT INTO superseded SELECT number, revision, status, lane, frame, ?"
                " FROM batches JOIN jobs USING (number) WHERE number = ?",
                (earlier, number),
            )
            transaction.execute(
                "UPDATE batches SET status = :status, lane = :lane, worker = :worker, changed = :changed,"
                " unrepaired = :unrepaired, model = :model, revision = :revision, stream = :stream,"
                " schema_version = :schema_version, first_time = :first_time, last_time = :last_time,"
                " watched = CASE WHEN is_copy THEN :revision ELSE watched END WHERE number = :number",
                _fields_of(done) | {"number": number},
            )
            _write_frames(transaction, number, result)

    def note_delivered(self, ids: Iterable[str]) -> None:
        """Record that the results of these batches have been published to their output topic.

        From then on a batch may be cleaned again, because the new result can no longer overtake the first one.
        """
        with self.database.write() as transaction:
            transaction.executemany("UPDATE batches SET is_delivered = 1 WHERE id = ?", [(id,) for id in ids])

    def forget_unfinished(self, stream: str | None = None) -> None:
        """Forget the batches from input topics that were not published, because their messages will be read again.

        Queued batches are deleted. A finished but unpublished result stays for any readers of the log that have not had
        it yet, such as the dashboard's charts, but is neither written into the user's database nor revised. `stream`
        limits all this to one input.
        """
        of_the_stream = f"(?1 IS NULL OR {IS_OF_THE_INPUT})"
        with self.database.write() as transaction:
            queued = transaction.execute(
                f"SELECT number FROM batches WHERE watched < revision AND status = 'queued' AND {of_the_stream}"
                " AND number NOT IN (SELECT number FROM journal)",
                (stream,),
            )
            self.remove([number for (number,) in queued.fetchall()])
            transaction.execute(
                "UPDATE batches SET wants_second_pass = 0, is_copy = 1 WHERE NOT is_delivered AND NOT is_copy"
                f" AND {of_the_stream}",
                (stream,),
            )

    def remove(self, numbers: list[int]) -> None:
        """Delete the batches of these numbers, with their jobs, their change logs and their earlier revisions."""
        with self.database.write() as transaction:
            for table in ("batches", "jobs", "changes", "superseded"):
                transaction.executemany(f"DELETE FROM {table} WHERE number = ?", [(number,) for number in numbers])

    def expire(self, finished_before: float, failed_before: float, max_bytes: int, written: Collection[str]) -> None:
        """Delete expired results, and then the oldest other results while the store is larger than `max_bytes`.

        A result has expired if it finished before `finished_before`. A failed batch is deleted only if it failed before
        `failed_before`, and never to make room. Both times are in seconds since 1970.

        A batch stays while it is queued, while the readers of the log (such as the dashboard's charts) have not had it,
        and while it waits to be cleaned again on `thorough`. `written` names the streams that are written into a user's
        database, whose results stay until that database has them. The method also updates `is_full`.
        """
        is_unwritten = f"written < revision AND NOT is_copy AND stream IN ({', '.join('?' * len(written))})"
        failed = "SELECT number FROM batches WHERE status = 'failed' AND finished < ? AND watched >= revision LIMIT ?"
        if rows := self.database.query(failed, failed_before, _EXPIRED_AT_ONCE):
            self.remove([number for (number,) in rows])
        while True:
            is_over = self._is_over(max_bytes)
            oldest = self.database.query(
                f"SELECT number, finished FROM batches WHERE {_IS_SPENT} AND NOT ({is_unwritten})"
                " ORDER BY number LIMIT ?",
                *written,
                _EVICTED_AT_ONCE if is_over else _EXPIRED_AT_ONCE,
            )
            numbers = [number for number, finished in oldest if is_over or finished < finished_before]
            if not numbers:
                unwritten = f"SELECT 1 FROM batches WHERE {is_unwritten} LIMIT 1"
                query = self.database.query
                self.is_full = is_over and bool(query(failed, math.inf, 1) or query(unwritten, *written))
                return
            self.remove(numbers)

    def _is_over(self, max_bytes: int) -> bool:
        """Return whether the log of results takes more than `max_bytes` in its database.

        The journal shares that database, but has a limit of its own and is not counted.
        """
        [(used,)] = self.database.query(
            "SELECT (page_count - freelist_count) * page_size"
            " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        if used <= max_bytes:
            return False
        [(journal,)] = self.database.query("SELECT total(length(frame)) FROM journal")
        return bool(used - journal > max_bytes)


def _fields_of(done: Completion) -> dict[str, object]:
    changes = done.changes
    return vars(done.ticket) | {
        "status": done.status,
        "lane": done.lane,
        "worker": done.worker,
        "finished": done.returned,
        "error": done.error,
        "changed": int(changes.applied.sum()),
        "unrepaired": changes.unrepaired,
        "model": changes.model or (done.ticket.stream_version if is_no_tuning(done.ticket.stream_version) else None),
    }


def _write_frames(transaction: sqlite3.Connection, number: int, result: StoredResult) -> None:
    if result.job_frame:  # before wire format 6, a second pass came back without it
        transaction.execute("REPLACE INTO jobs VALUES (?, ?)", (number, result.job_frame))
    transaction.execute("REPLACE INTO changes VALUES (?, ?)", (number, result.changes_frame))
