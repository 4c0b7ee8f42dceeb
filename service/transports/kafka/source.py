"""A worker's end of the queue: its partitions of the work topics."""

from collections import deque
from typing import Any

from kafka import OffsetAndMetadata

from service import wire
from service.jobs import Job, Outcome
from service.transports import Stopwatch
from service.transports.kafka import clients
from service.transports.kafka.cluster import Cluster
from service.transports.kafka.outflow import Outflow

GROUP = "workers"
_HELD_PER_PARTITION = 32


class KafkaSource:
    """Takes jobs in order of priority, then age. If the worker dies, the group gives its partitions to others."""

    def __init__(self, cluster: Cluster, worker: str) -> None:
        self._worker, self._outflow = worker, Outflow(cluster)
        self._priorities = {topic: priority for priority, topic in enumerate(cluster.work)}
        self._held: dict[Any, deque[Any]] = {}
        self._taken: tuple[Any, Any] = (None, None)
        self._consumer = clients.consumer(cluster.bootstrap, cluster.name(GROUP), cluster.work, worker)
        self._fetch(0.5)  # joins the group, so that a worker that reports itself ready can be given jobs

    def take(self, timeout: float) -> tuple[Job, Stopwatch] | None:
        stopwatch = Stopwatch.start()
        if any(self._held.values()):
            self._fetch(0)  # something more urgent may have come
        if not any(self._held.values()):
            self._fetch(timeout)
            stopwatch = Stopwatch.start()
        if not (waiting := [partition for partition, records in self._held.items() if records]):
            return None
        partition = min(waiting, key=lambda p: (self._priorities[p.topic], self._held[p][0].timestamp))
        self._taken = partition, self._held[partition].popleft()
        return wire.decode_job(self._taken[1].value), stopwatch

    def finish(self, job: Job, outcome: Outcome, stopwatch: Stopwatch) -> None:
        partition, record = self._taken
        self._outflow.deliver(job, record.value, outcome, self._worker, stopwatch)
        # Only now, with the result at the broker. A commit that is lost means a duplicate, never a gap.
        self._consumer.commit_async({partition: OffsetAndMetadata(record.offset + 1, "", -1)})

    def close(self) -> None:
        self._outflow.close()
        self._consumer.close(timeout_ms=5000)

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
