"""The queue in SQLite, which needs nothing installed. Workers are woken, and report, over their links."""

import sqlite3
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from typing import Protocol

from cleanlane.errors import WorkspaceError
from cleanlane.workspace.state import Stream
from service import wire
from service.database import Database
from service.jobs import Completion, Job, Outcome
from service.results import ResultStore
from service.transports import Backlogs, Listener, Stopwatch
from service.workers.link import Link


class Workers(Protocol):
    """The processes at the other end."""

    @property
    def names(self) -> list[str]: ...

    def is_down(self, name: str) -> bool: ...

    def wake(self, name: str) -> None: ...


class EmbeddedQueue:
    """The intake's end. A job and its record are written in one transaction."""

    def __init__(self, store: ResultStore, workers: Workers, listener: Listener) -> None:
        self._store, self._workers, self._listener = store, workers, listener

    def put(self, jobs: Sequence[tuple[Job, bytes]]) -> None:
        with self._store.database.write(flushed=True) as transaction:
            for job, frame in jobs:
                place = job.ticket.worker, job.ticket.priority, self._store.add(transaction, job.ticket, frame)
                transaction.execute("INSERT INTO queue VALUES (?, ?, ?)", place)
        for worker in {job.ticket.worker for job, _ in jobs}:
            self._workers.wake(worker)

    def pass_on(self, job: Job, frame: bytes, outcome: Outcome) -> None:
        done = Completion.of(job, outcome, None, Stopwatch.start().read())
        with self._store.database.write(flushed=True) as transaction:
            number = self._store.add(transaction, job.ticket, frame)
            self._store.finish(transaction, number, done)
        self._listener(done)

    def share(self, tuned: Stream, version: str) -> None:
        """The workers read the same workspace."""

    def backlogs(self) -> Backlogs:
        backlogs: dict[str, dict[int, int]] = {worker: {} for worker in self._workers.names}
        counts = self._store.database.query("SELECT worker, priority, count(*) FROM queue GROUP BY 1, 2")
        for worker, priority, jobs in counts:
            backlogs.get(worker, {})[priority] = jobs
        if absent := {worker for worker, *_ in counts if worker not in backlogs or self._workers.is_down(worker)}:
            self._take_over(absent)
        return backlogs

    def tidy(self) -> None:
        """A finished job is its result, which the store expires."""

    def close(self) -> None:
        """The database belongs to whoever opened it."""

    def _take_over(self, absent: set[str]) -> None:
        """Share out the jobs of workers that are down, or that a restart has left out.

        One that will be back keeps its first job, which may be what ended it and would end the others too.
        """
        if not (heirs := [worker for worker in self._workers.names if not self._workers.is_down(worker)]):
            return
        places = []
        for worker in absent:
            own = self._store.database.query("SELECT * FROM queue WHERE worker = ? ORDER BY priority, number", worker)
            places += own[worker in self._workers.names :]
        if places:
            with self._store.database.write(flushed=False) as transaction:
                transaction.executemany(
                    "UPDATE queue SET worker = ? WHERE worker = ? AND priority = ? AND number = ?",
                    [(heir, *place) for place, heir in zip(places, cycle(heirs), strict=False)],
                )
            for heir in heirs:
                self._workers.wake(heir)


class EmbeddedSource:
    """A worker's end."""

    longest_wait = 1.0

    def __init__(self, database: Database, worker: str, link: Link) -> None:
        self._store, self._worker, self._link = ResultStore(database), worker, link
        self._taken = (0, 0)
        self._busy_since: Stopwatch | None = None

    def take(self, timeout: float) -> tuple[Job, Stopwatch] | None:
        # With a job waiting, reporting the last one was no idle time, and belongs to this one's service.
        stopwatch, self._busy_since = self._busy_since or Stopwatch.start(), None
        return self._oldest(stopwatch) or (self._oldest(Stopwatch.start()) if self._link.wait(timeout) else None)

    def _oldest(self, stopwatch: Stopwatch) -> tuple[Job, Stopwatch] | None:
        rows = self._store.database.query(
            "SELECT priority, number, frame FROM queue JOIN jobs USING (number)"
            " WHERE worker = ? ORDER BY priority, number LIMIT 1",
            self._worker,
        )
        if not rows:
            return None
        self._taken = rows[0][:2]
        try:
            job = wire.decode_job(rows[0][2])
        except WorkspaceError as error:
            with self._store.database.write(flushed=False) as transaction:
                self._store.fail(transaction, self._taken[1], str(error))
                self._dequeue(transaction)
            return self._oldest(stopwatch)
        return job, replace(stopwatch, started=max(stopwatch.started, job.ticket.enqueued))

    def finish(self, job: Job, outcome: Outcome, stopwatch: Stopwatch) -> None:
        number = self._taken[1]
        # Not flushed: if a power cut takes this commit, the job is back in the queue and is done again.
        with self._store.database.write(flushed=False) as transaction:
            done = Completion.of(job, outcome, self._worker, stopwatch.read())
            if job.is_fetched:
                self._store.finish(transaction, number, done)
            else:
                self._store.remove(transaction, [(number,)])
            if job.ticket.revises:
                self._store.revise(transaction, done)
            if aside := job.set_aside(outcome.changes):
                letter = self._store.add(transaction, aside[0].ticket, wire.encode_job(aside[0]))
                self._store.finish(transaction, letter, Completion.of(*aside, self._worker, stopwatch.read()))
            self._dequeue(transaction)
        times, self._busy_since = stopwatch.read(), Stopwatch.start()
        self._link.report(wire.encode_completion(Completion.of(job, outcome, self._worker, times)))

    def _dequeue(self, transaction: sqlite3.Connection) -> None:
        place = self._worker, *self._taken
        transaction.execute("DELETE FROM queue WHERE worker = ? AND priority = ? AND number = ?", place)

    def close(self) -> None:
        self._store.database.close()
