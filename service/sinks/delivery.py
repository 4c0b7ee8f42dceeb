"""What happens to a job's reply in `serve`.

1. The result goes into the log of results. An HTTP batch is then finished, and no restart cleans it again.
2. Each sink gets the result. The last is that of the databases, which passes a topic's result on to its `output`.
   That publishes it in order, and then commits its offsets.

A redo has no offset to commit, and neither has the dead letter of an HTTP batch. Their messages are published
before step 1, so that a crash can repeat them but cannot lose them.
"""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from service.errors import UnavailableError
from service.jobs import wire
from service.jobs.outcomes import Status
from service.jobs.records import JobKind, Ticket
from service.jobs.replies import Reply
from service.sinks.letter_log import log_dead_letter
from service.storage.results import ResultStore, StoredResult

log = logging.getLogger(__name__)

_BEST_LANE = "thorough"


@dataclass(frozen=True)
class OpenJob:
    """A job that has no result yet. It is held only in memory, since it can be made again from its input."""

    ticket: Ticket
    frame: bytes
    store: ResultStore | None = None  # The store that will keep the result. A probe has none.
    number: int = 0  # The number of the batch's record in that store. It is 0 for a redo.
    may_get_second_pass: bool = False
    output: "Sink | None" = None  # The sink that publishes the result in order, if the batch came from a topic.


class Finished(NamedTuple):
    """A job with its reply."""

    job: OpenJob
    reply: Reply


Sink: TypeAlias = Callable[[Finished], None]


def to_its_output(finished: Finished) -> None:
    """Let a topic's result be published. Any other result has no output."""
    if finished.job.output:
        finished.job.output(finished)


class Delivery:
    """Takes replies through the two steps. Any thread may use it."""

    def __init__(self) -> None:
        self.sinks: list[Sink] = []  # these get every result, in this order. They must be quick
        self.publish_first: Sink | None = None  # on Kafka. It calls `store` when it has published
        self._waiting: list[Finished] = []  # for the disk to have room again
        self._lock = threading.Lock()

    def deliver(self, results: Sequence[Finished]) -> None:
        """Take some replies. They share a transaction."""
        ready = []
        for finished in results:
            if self.publish_first and finished.reply.records and not finished.job.output:
                self.publish_first(finished)
            else:
                ready.append(finished)
        self.store(ready)

    def store(self, results: Sequence[Finished] = ()) -> None:
        """Do both steps. Results that cannot be stored now wait for the next call."""
        with self._lock:
            self._waiting += results
            for store in {finished.job.store for finished in self._waiting}:
                own = [finished for finished in self._waiting if finished.job.store is store]
                if store is None or _are_stored(own, store):
                    self._waiting = [finished for finished in self._waiting if finished.job.store is not store]
                    for finished in own:
                        self._pass_on(finished)

    def _pass_on(self, finished: Finished) -> None:
        for sink in self.sinks:
            try:
                sink(finished)
            except Exception:
                log.exception("a sink failed on the batch %s", finished.job.ticket.id)


def _are_stored(results: Sequence[Finished], store: ResultStore) -> bool:
    try:
        with store.database.write():
            for finished in results:
                _store(finished, store)
    except UnavailableError:  # the database keeps the reason, for `/readyz`
        return False
    return True


def _store(finished: Finished, store: ResultStore) -> None:
    job, reply = finished
    done = reply.done
    result = StoredResult(job.frame, reply.log)
    if job.ticket.kind is JobKind.REDO:
        store.revise(done, result)
    else:
        can_be_bettered = done.status is not Status.FAILED and done.lane != _BEST_LANE
        store.finish(job.number, done, result, wants_second_pass=job.may_get_second_pass and can_be_bettered)
        if done.status is Status.FAILED and not reply.records:  # the publisher logs those that go to a topic
            log_dead_letter(job.ticket.id, done.error or "")
    if reply.dropped:
        dropped, no_changes, frame = wire.decode_completion(reply.dropped)
        store.keep(dropped, StoredResult(frame or b"", no_changes))
        log_dead_letter(dropped.ticket.id, dropped.error or "")
