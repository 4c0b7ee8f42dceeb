"""The queue in SQLite, which needs nothing installed. Workers are woken, and report, over their links."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import cycle

from service import wire
from service.database import Database
from service.jobs import Completion, Job, Outcome
from service.results import ResultStore
from service.transports import Backlogs, Listener, Stopwatch
from service.workers.link import Link


class EmbeddedQueue:
    """The intake's end. A job and its record are written in one transaction."""

    def __init__(self, store: ResultStore, workers: Sequence[str], wake: Callable[[str], None], listener: Listener):
        self._store, self._workers, self._wake, self._listener = store, workers, wake, listener
        self._adopt_orphans()

    def put(self, jobs: Sequence[tuple[Job, bytes]]) -> None:
        with self._store.database.write(flushed=True) as transaction:
            for job, frame in jobs:
                place = job.ticket.worker, job.ticket.priority, self._store.add(transaction, job.ticket, frame)
                transaction.execute("INSERT INTO queue VALUES (?, ?, ?)", place)
        for worker in {job.ticket.worker for job, _ in jobs}:
            self._wake(worker)

    def pass_on(self, job: Job, frame: bytes, outcome: Outcome) -> None:
        done = Completion.of(job, outcome, None, Stopwatch.start().read())
        with self._store.database.write(flushed=True) as transaction:
            number = self._store.add(transaction, job.ticket, frame)
            self._store.finish(transaction, number, done)
        self._listener(done)

    def backlogs(self) -> Backlogs:
        backlogs: dict[str, dict[int, int]] = {worker: {} for worker in self._workers}
        for worker, priority, jobs in self._store.database.query(
            "SELECT worker, priority, count(*) FROM queue GROUP BY 1, 2"
        ):
            backlogs[worker][priority] = jobs
        return backlogs

    def close(self) -> None:
        """The database belongs to whoever opened it."""

    def _adopt_orphans(self) -> None:
        """After a restart with fewer workers, share out the jobs of those that are gone."""
        queued = self._store.database.query("SELECT worker, priority, number FROM queue ORDER BY number")
        orphans = [place for place in queued if place[0] not in self._workers]
        with self._store.database.write(flushed=False) as transaction:
            transaction.executemany(
                "UPDATE queue SET worker = ? WHERE worker = ? AND priority = ? AND number = ?",
                [(heir, *place) for place, heir in zip(orphans, cycle(self._workers), strict=False)],
            )


class EmbeddedSource:
    """A worker's end."""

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
        job = wire.decode_job(rows[0][2])
        return job, replace(stopwatch, started=max(stopwatch.started, job.ticket.enqueued))

    def finish(self, job: Job, outcome: Outcome, stopwatch: Stopwatch) -> None:
        priority, number = self._taken
        # Not flushed: if a power cut takes this commit, the job is back in the queue and is done again.
        with self._store.database.write(flushed=False) as transaction:
            if job.is_fetched:
                self._store.finish(transaction, number, Completion.of(job, outcome, self._worker, stopwatch.read()))
            else:
                self._store.remove(transaction, [(number,)])
            place = self._worker, priority, number
            transaction.execute("DELETE FROM queue WHERE worker = ? AND priority = ? AND number = ?", place)
        times, self._busy_since = stopwatch.read(), Stopwatch.start()
        self._link.report(wire.encode_completion(Completion.of(job, outcome, self._worker, times)))

    def close(self) -> None:
        self._store.database.close()
