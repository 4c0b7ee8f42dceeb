"""A worker's end of the queue: its partitions of the work topics."""

import time
from collections import deque
from contextlib import suppress
from typing import Any

from kafka import OffsetAndMetadata
from kafka.errors import KafkaError

from cleanlane.errors import WorkspaceError
from service import wire
from service.jobs import Job, Outcome
from service.transports import Stopwatch
from service.transports.kafka.clients import DELIVERY_SECONDS, hurry
from service.transports.kafka.cluster import Cluster
from service.transports.kafka.outflow import Outflow

GROUP = "workers"
_HELD_PER_PARTITION = 32
_COMMIT_SECONDS = 0.1
_BACKLOG = 8  # with this many jobs in hand, results wait for the next commit and share a request


class KafkaSource:
    """Takes jobs in order of priority, then age. If the worker dies, the group gives its partitions to others."""

    longest_wait = 2.0 * DELIVERY_SECONDS

    def __init__(self, cluster: Cluster, worker: str) -> None:
        self._worker, self._broker, self._outflow = worker, cluster.broker, Outflow(cluster)
        self._priorities = {topic: priority for priority, topic in enumerate(cluster.work)}
        self._held: dict[Any, deque[Any]] = {}
        self._taken: Any = None  # the partition whose first job is in hand
        self._done: dict[Any, Any] = {}  # offsets that are still to be committed
        self._next_commit = 0.0
        self._consumer = cluster.broker.consumer(cluster.names.own(GROUP), cluster.work, worker)
        with self._broker.reaching():
            self._fetch(0.5)  # joins the group, so that a worker that says it is ready can be given jobs

    def take(self, timeout: float) -> tuple[Job, Stopwatch] | None:
        stopwatch = Stopwatch.start()
        with self._broker.reaching():
            if any(self._held.values()) and (len(self._priorities) > 1 or time.monotonic() > self._next_commit):
                self._commit()
                self._fetch(0)  # something more urgent may have come
            if not any(self._held.values()):
                self._commit()  # if the last one failed
                self._fetch(timeout)
                stopwatch = Stopwatch.start()
            if not (waiting := [partition for partition, records in self._held.items() if records]):
                return None
            self._taken = min(waiting, key=lambda p: (self._priorities[p.topic], self._held[p][0].timestamp))
            record = self._held[self._taken][0]
            try:
                return wire.decode_job(record.value), stopwatch
            except WorkspaceError as error:
                self._outflow.set_job_aside(
                    f"{record.topic}:{record.partition}:{record.offset}", record.value, str(error)
                )
                self._let_go()
                return None

    def finish(self, job: Job, outcome: Outcome, stopwatch: Stopwatch) -> None:
        is_behind = bool(job.messages) and sum(map(len, self._held.values())) >= _BACKLOG
        deliver = self._outflow.hold if is_behind else self._outflow.deliver
        with self._broker.reaching():
            deliver(job, self._held[self._taken][0].value, outcome, self._worker, stopwatch)
            self._let_go()

    def close(self) -> None:
        with suppress(KafkaError):
            self._commit()
        self._outflow.close()
        self._consumer.close(timeout_ms=5000)

    def _let_go(self) -> None:
        offset = self._held[self._taken].popleft().offset
        self._done[self._taken] = OffsetAndMetadata(offset + 1, "", -1)
        if not any(self._held.values()):
            hurry(self._outflow.producer)  # the completion
            self._commit()

    def _commit(self) -> None:
        """Before each poll, and so before any rebalance. With a backlog of quick jobs, that is not after each.

        Only with the results at the broker. A commit that is lost means a duplicate, never a gap.
        """
        self._outflow.release()
        if self._done:
            self._consumer.commit_async(self._done)
        self._done, self._next_commit = {}, time.monotonic() + _COMMIT_SECONDS

    def _fetch(self, timeout: float) -> None:
        for partition, records in self._consumer.poll(1000 * timeout).items():
            held = self._held.setdefault(partition, deque())
            if held and records[0].offset <= held[-1].offset:
                held.clear()  # a rebalance has set us back to the last commit
            held.extend(records)
        assigned, paused = self._consumer.assignment(), self._consumer.paused()
        self._held = {partition: records for partition, records in self._held.items() if partition in assigned}
        full = {partition for partition, records in self._held.items() if len(records) > _HELD_PER_PARTITION}
        self._consumer.pause(*(full - paused))
        self._consumer.resume(*(paused - full))
