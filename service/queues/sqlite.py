"""The queue in SQLite, which needs nothing installed. Workers are woken, and report, over their links."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import cycle
from typing import NamedTuple, Protocol

from cleanlane.errors import WorkspaceError
from cleanlane.workspace.state import TunedStream
from service.jobs import wire
from service.jobs.outcomes import DamagedJob, FinishedJob, Stopwatch
from service.queues import Backlogs, FramedJob, TakenJob
from service.sinks.delivery import Delivery
from service.sinks.store import StoreSink
from service.storage.results import ResultStore


class Workers(Protocol):
    """The processes at the other end."""

    @property
    def names(self) -> list[str]: ...

    def is_running(self, name: str) -> bool: ...

    def keeps_first_job(self, name: str) -> bool: ...

    def wake(self, name: str) -> None: ...


class SqliteQueue:
    """A `JobQueue`. A job and its record are written in one transaction."""

    def __init__(self, store: ResultStore, sink: StoreSink, workers: Workers) -> None:
        self._store = store
        self._database = store.database
        self._sink = sink
        self._workers = workers

    def put(self, jobs: Sequence[FramedJob], along: Callable[[], None] | None = None) -> None:
        with self._database.write(flushed=True) as transaction:
            if along:
                along()
            for job, frame in jobs:
                number = self._store.add(job.ticket, frame)
                transaction.execute(
                    "INSERT INTO queue VALUES (?, ?, ?)", (job.ticket.worker, job.ticket.priority, number)
                )
        for worker in {job.ticket.worker for job, _ in jobs}:
            self._workers.wake(worker)

    def pass_on(self, finished: FinishedJob) -> None:
        delivery = Delivery(self._sink, partial(self._database.write, flushed=True))
        delivery.add(finished)
        delivery.flush()

    def share(self, tuned: TunedStream, version: str) -> None:
        """The workers read the same workspace."""

    def backlogs(self) -> Backlogs:
        backlogs: dict[str, dict[int, int]] = {worker: {} for worker in self._workers.names}
        absent = set()
        for worker, priority, jobs in self._database.query(
            "SELECT worker, priority, count(*) FROM queue GROUP BY 1, 2"
        ):
            if worker in backlogs:
                backlogs[worker][priority] = jobs
            if worker not in backlogs or not self._workers.is_running(worker):
                absent.add(worker)
        if absent:
            self._take_over(absent)
        return backlogs

    def tidy(self) -> None:
        """A finished job is its result, which the store expires."""

    def close(self) -> None:
        """The database belongs to whoever opened it."""

    def _take_over(self, absent: set[str]) -> None:
        """Share out the jobs of workers that are down or stalled, or that a restart has left out."""
        heirs = [worker for worker in self._workers.names if self._workers.is_running(worker)]
        if not heirs:
            return
        places = []
        for worker in absent:
            own = self._database.query("SELECT * FROM queue WHERE worker = ? ORDER BY priority, number", worker)
            places += own[1:] if self._workers.keeps_first_job(worker) else own
        if not places:
            return
        with self._database.write() as transaction:
            transaction.executemany(
                "UPDATE queue SET worker = ? WHERE worker = ? AND priority = ? AND number = ?",
                [(heir, *place) for place, heir in zip(places, cycle(heirs), strict=False)],
            )
        for heir in heirs:
            self._workers.wake(heir)


class _Entry(NamedTuple):
    priority: int
    number: int
    keeps_record: bool  # a probe or a second pass has one only while it is queued


class SqliteConsumer:
    """A `JobConsumer`. It delivers each job's result by itself."""

    longest_wait = 1.0
    seconds_between_looks = 0.001
    may_miss_urgent = False

    def __init__(self, store: ResultStore, worker: str, wait: Callable[[float], bool]) -> None:
        """`wait` sleeps until the worker is woken, and returns whether that was within so many seconds."""
        self._store = store
        self._worker = worker
        self._wait = wait
        self._taken: list[_Entry] = []  # all but the last are suspended
        self._may_have_urgent = False  # though no wake-up waits
        self._done: _Entry | None = None
        self._busy_since: Stopwatch | None = None

    def take(self, timeout: float) -> TakenJob | DamagedJob | None:
        # With a job waiting, reporting the last one was no idle time, and belongs to this one's service.
        stopwatch = self._busy_since or Stopwatch()
        self._busy_since = None
        self._taken = []
        self._may_have_urgent = False
        if taken := self._oldest(stopwatch):
            return taken
        return self._oldest(Stopwatch()) if self._wait(timeout) else None

    def take_urgent(self, priority: int) -> TakenJob | DamagedJob | None:
        if not (self._wait(0) or self._may_have_urgent):
            return None
        taken = self._oldest(Stopwatch(), before=priority)
        self._may_have_urgent = taken is not None or len(self._taken) > 1  # one wake-up may stand for several jobs
        return taken

    def mark_done(self) -> None:
        self._done = self._taken.pop()

    @contextmanager
    def acknowledging(self) -> Iterator[None]:
        # Not flushed: if a power cut takes this commit, the job is back in the queue and is done again.
        with self._store.database.write() as transaction:
            yield
            assert self._done is not None
            priority, number, keeps_record = self._done
            sql = "DELETE FROM queue WHERE worker = ? AND priority = ? AND number = ?"
            is_ours = transaction.execute(sql, (self._worker, priority, number)).rowcount  # unless it was taken over
            if is_ours and not keeps_record:
                self._store.remove([number])
        self._busy_since = Stopwatch()

    def is_idle(self) -> bool:
        return True

    def can_defer(self) -> bool:
        return False

    def close(self) -> None:
        self._store.database.close()

    def _oldest(self, stopwatch: Stopwatch, before: float = math.inf) -> TakenJob | DamagedJob | None:
        rows = self._store.database.query(
            "SELECT priority, number, id, frame FROM queue JOIN jobs USING (number) JOIN batches USING (number)"
            " WHERE queue.worker = ? AND priority < ? ORDER BY priority, number LIMIT 1",
            self._worker,
            before,
        )
        if not rows:
            return None
        priority, number, id, frame = rows[0]
        try:
            job = wire.decode_job(frame)
        except WorkspaceError as error:
            self._taken.append(_Entry(priority, number, keeps_record=True))
            return DamagedJob(id, frame, str(error))
        self._taken.append(_Entry(priority, number, job.ticket.is_batch))
        stopwatch.started = max(stopwatch.started, job.ticket.enqueued)
        return TakenJob(job, frame, stopwatch)
