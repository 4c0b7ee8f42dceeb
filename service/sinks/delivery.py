"""Stores each job's reply in `serve`, and then hands it to the sinks.

1. The result goes into the log of results. An HTTP batch is then finished, and no restart cleans it again.
2. Each sink gets the result. The last sink is that of the databases, which passes a Kafka batch's result on to the
   job's `output`. The `output` publishes the result in order, and then the input offsets are committed.

A redo has no offset to commit, and neither has the dead letter of an HTTP batch. Their Kafka messages are published
before step 1, so that a crash can repeat those messages but cannot lose them.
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
    """An encoded job that has no result yet, with the places that its result will go to.

    `store` is the log of results that will keep the result. `output` publishes the result in order, if the batch came
    from a Kafka topic. An open job is held only in memory, because it can be made again from the journal or the topic
    that brought its batch.
    """

    ticket: Ticket
    frame: bytes
    store: ResultStore | None = None  # The store that will keep the result. A probe has none.
    number: int = 0  # The number of the batch's record in that store. It is 0 for a redo.
    may_get_second_pass: bool = False
    output: "Sink | None" = None  # The sink that publishes the result in order, if the batch came from a topic.


class Finished(NamedTuple):
    """A finished job, paired with the reply that holds its result. This pair is what every sink receives."""

    job: OpenJob
    reply: Reply


Sink: TypeAlias = Callable[[Finished], None]


def to_its_output(finished: Finished) -> None:
    """Pass the result of a batch from a Kafka topic to the sink that publishes it in order.

    For any other job, do nothing.
    """
    if finished.job.output:
        finished.job.output(finished)


class Delivery:
    """Writes finished jobs' results to the log of results, and then hands each result to every sink.

    Any thread may call the methods.
    """

    def __init__(self) -> None:
        self.sinks: list[Sink] = []  # every result is passed to these sinks in this order, so they must be quick
        self.publish_first: Sink | None = None  # set only on Kafka; publishes a result's messages, then calls `store`
        self._waiting: list[Finished] = []  # the results that could not be stored yet, as on a full disk
        self._lock = threading.Lock()

    def deliver(self, results: Sequence[Finished]) -> None:
        """Store the results of finished jobs, in one transaction for each store, and hand them to the sinks.

        A redo's Kafka messages, and the dead letters of an HTTP batch, must be published first. Such a result goes to
        `publish_first`, which stores it afterwards.
        """
        ready = []
        for finished in results:
            if self.publish_first and finished.reply.records and not finished.job.output:
                self.publish_first(finished)
            else:
                ready.append(finished)
        self.store(ready)

    def store(self, results: Sequence[Finished] = ()) -> None:
        """Write results to the log of results, and then hand each to every sink.

        Results that cannot be written now, as when the disk is full, are kept and retried on the next call. A call
        without arguments only retries those.
        """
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
