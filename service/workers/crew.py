"""Tracks which worker has which job.

Each job is held in memory until its reply arrives, and is sent again if its worker loses it.
"""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from cleanlane.pipeline.changelog.changes import Changes
from cleanlane.stream_names import input_of
from routing.scenario import DISCARD
from service.jobs import wire
from service.jobs.outcomes import Outcome, Status
from service.jobs.records import Ticket
from service.jobs.replies import Crash, decode_reply
from service.settings.live import LiveConfig
from service.sinks.delivery import Delivery, Finished, OpenJob
from service.sinks.writing import MessageWriter, reply_to

log = logging.getLogger(__name__)

_MOST_BYTES = 256 * 2**20  # the memory limit for the unfinished jobs of one input


class Handover(NamedTuple):
    """A record of which worker a job was sent to, and when.

    `life` is the id of the worker's process, which changes at each restart. `time` is in seconds since 1970.
    """

    worker: str
    life: str
    time: float


class Workers(Protocol):
    """The interface to one group of workers: the local processes, or the remote workers reached through Kafka."""

    @property
    def names(self) -> list[str]: ...

    def is_running(self, name: str) -> bool: ...

    def send(self, name: str, ticket: Ticket, frame: bytes) -> str | None:
        """Send an encoded job to the named worker, and return the worker's life, or None if the job was not sent.

        A worker's life is an id that changes at each restart.
        """
        ...

    def has_lost(self, ticket: Ticket, handover: Handover) -> bool:
        """Return True if the worker that was given a job is no longer expected to reply to it.

        Such a job must be sent again.
        """
        ...


@dataclass
class _Kept:
    """A job that awaits its reply, with the worker that has it and the crashes that it has caused so far."""

    job: OpenJob
    holder: Workers | None = None  # This and `handover` are None until the job is first given to a worker.
    handover: Handover | None = None
    is_being_sent: bool = True
    crashes: list[str] = field(default_factory=list)  # The cause of each crash or hang that this job has met.

    @property
    def worker(self) -> str:
        return self.handover.worker if self.handover else self.job.ticket.worker


class Crew:
    """Sends jobs to local and remote workers, and holds each job in memory until its reply arrives.

    A job that was sent twice can get two replies, and only the first counts. Any thread may call the methods.
    """

    def __init__(self, config: LiveConfig, delivery: Delivery, write_messages: MessageWriter | None) -> None:
        self.kinds: list[Workers] = []
        self._config = config
        self._delivery = delivery
        self._write_messages = write_messages
        self._kept: dict[str, _Kept] = {}  # by attempt, oldest first
        self._bytes: Counter[str] = Counter()  # by input, the size of the jobs whose results are not stored yet
        self._lock = threading.Lock()
        delivery.sinks.append(lambda finished: self._release(finished.job))

    @property
    def has_jobs(self) -> bool:
        """True if any job has been sent whose result is not stored yet."""
        with self._lock:
            return any(self._bytes.values())

    def has_room(self, stream: str) -> bool:
        """Return True if an input's unfinished jobs are below their memory limit of 256 MiB.

        `stream` is the name of the input. The jobs of all the input's kinds of device count together.
        """
        return self._bytes[stream] < _MOST_BYTES

    def send(self, job: OpenJob) -> None:
        """Send a job to the worker that its ticket names, or to the least busy worker if that one is gone.

        A batch that the router has discarded, which means that it is passed on uncleaned, needs no worker and is
        finished at once.
        """
        if job.ticket.worker == DISCARD:
            self.end(job, Outcome(Status.DISCARDED, None, Changes.none()))
            return
        kept = _Kept(job)
        with self._lock:
            self._kept[job.ticket.attempt] = kept
            self._bytes[input_of(job.ticket.stream)] += len(job.frame)
        if not self._hand_over(kept, job.ticket.worker):
            self._hand_over_to_the_freest(kept, self._job_counts())
        kept.is_being_sent = False

    def end(self, job: OpenJob, outcome: Outcome) -> None:
        """Finish a job with an outcome that no worker produced, and deliver the result to the sinks.

        Examples are a batch that the router passes on uncleaned, and a job that is given up after crashing its workers.
        """
        reply = reply_to(wire.decode_job(job.frame), outcome, self._write_messages)
        with self._lock:
            self._bytes[input_of(job.ticket.stream)] += len(job.frame)
        self._delivery.deliver([Finished(job, reply.with_log())])

    def hear(self, frames: Iterable[bytes]) -> None:
        """Process the encoded replies and crash notices that have arrived from workers.

        Each reply is matched with its job and delivered to the sinks. A reply to a job that is no longer held is
        ignored.
        """
        results = []
        for reply in map(decode_reply, frames):
            if isinstance(reply, Crash):
                self._note_crash(reply)
            elif kept := self._take(reply.done.ticket.attempt):
                sent = kept.handover.time if kept.handover else reply.done.started
                done = replace(reply.done, sent=sent, way_back=max(time.time() - reply.done.finished, 0.0))
                results.append(Finished(kept.job, reply._replace(done=done)))
        self._delivery.deliver(results)

    def cancel(self, is_unwanted: Callable[[OpenJob], bool]) -> None:
        """Forget each pending job for which `is_unwanted` returns True. A later reply to such a job is ignored."""
        for kept in self._all_kept():
            if is_unwanted(kept.job) and self._take(kept.job.ticket.attempt):
                self._release(kept.job)

    def send_lost_jobs_again(self) -> None:
        """Send each job that no worker holds any longer to the running worker with the fewest jobs.

        Only one timer thread calls this method.
        """
        counts = self._job_counts()
        for kept in self._all_kept():
            if kept.is_being_sent:
                continue
            if not (kept.holder and kept.handover) or kept.holder.has_lost(kept.job.ticket, kept.handover):
                self._hand_over_to_the_freest(kept, counts)

    def backlogs(self) -> dict[str, Counter[int]]:
        """Return the number of pending jobs at each priority, for each worker that may be given batches.

        Workers that are not running are left out, unless no worker is running.
        """
        names = self._running() or [name for kind in self.kinds for name in kind.names]
        backlogs: dict[str, Counter[int]] = {name: Counter() for name in names}
        for kept in self._all_kept():
            if kept.worker in backlogs:
                backlogs[kept.worker][kept.job.ticket.priority] += 1
        return backlogs

    def _hand_over(self, kept: _Kept, name: str) -> bool:
        for kind in self.kinds:
            if name in kind.names:
                sent = time.time()
                if life := kind.send(name, kept.job.ticket, kept.job.frame):
                    kept.holder, kept.handover = kind, Handover(name, life, sent)
                    return True
        return False

    def _hand_over_to_the_freest(self, kept: _Kept, counts: Counter[str]) -> None:
        if counts and self._hand_over(kept, name := min(counts, key=counts.__getitem__)):
            counts[name] += 1

    def _note_crash(self, crash: Crash) -> None:
        """Count a worker's crash against the job that caused it, and fail the job if it has caused too many.

        A user's batch gets `service.max_attempts` attempts. A job that measures a lane, or cleans a finished batch
        again, fails after its first crash.
        """
        if (kept := self._kept.get(crash.attempt)) is None:
            return
        ticket = kept.job.ticket
        kept.crashes.append(crash.cause)
        most = self._config.settings.service.max_attempts if ticket.is_batch else 1
        if len(kept.crashes) >= most and self._take(crash.attempt):
            remedy = "Mend the cause, or raise service.job_timeout_seconds; then: cleanlane dead replay"
            reason = f"after {len(kept.crashes)} attempts, its worker still {crash.cause}. {remedy}"
            log.error("batch %s is given up: %s", ticket.id, reason)
            self.end(kept.job, Outcome.failure(ticket.lane, reason))
            self._release(kept.job)

    def _job_counts(self) -> Counter[str]:
        """Return the number of pending jobs of each running worker, by the worker's name."""
        counts = Counter(kept.worker for kept in self._all_kept())
        return Counter({name: counts[name] for name in self._running()})

    def _running(self) -> list[str]:
        return [name for kind in self.kinds for name in kind.names if kind.is_running(name)]

    def _all_kept(self) -> list[_Kept]:
        with self._lock:
            return list(self._kept.values())

    def _take(self, attempt: str) -> _Kept | None:
        with self._lock:
            return self._kept.pop(attempt, None)

    def _release(self, job: OpenJob) -> None:
        with self._lock:
            self._bytes[input_of(job.ticket.stream)] -= len(job.frame)
