"""A worker's end of the queue on Kafka: its partitions of the work topics."""

import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from kafka import OffsetAndMetadata
from kafka.errors import KafkaError

from cleanlane.errors import WorkspaceError
from service.broker.clients import DELIVERY_SECONDS, awaits_the_broker
from service.broker.cluster import Cluster
from service.broker.headers import position_of
from service.broker.pieces import whole
from service.jobs import wire
from service.jobs.outcomes import DamagedJob, Stopwatch
from service.queues import TakenJob

_LEAST_POLL_INTERVAL_SECONDS = 300
_HELD_PER_PARTITION = 32
_POLL_SECONDS = 0.1  # while there are jobs in hand
_JOBS_TO_DEFER = 8


class KafkaJobConsumer:
    """A `JobConsumer`. If the worker dies, the group gives its partitions to others.

    Offsets are committed before each poll, and so before any rebalance. A commit that is lost means a duplicate.
    """

    longest_wait = 2.0 * DELIVERY_SECONDS
    seconds_between_looks = 0.002

    def __init__(self, cluster: Cluster, worker: str) -> None:
        self._cluster = cluster
        self._broker = cluster.broker
        self._priorities = {topic: priority for priority, topic in enumerate(cluster.work)}
        self.may_miss_urgent = len(self._priorities) > 1
        self._held: dict[Any, deque[Any]] = {}  # by partition: the records that are fetched and not done
        self._taken: list[tuple[Any, Any]] = []  # the partition and the record of each job in hand
        self._done: dict[Any, Any] = {}  # offsets whose results are not at the broker yet
        self._acknowledged: dict[Any, Any] = {}  # offsets that are still to be committed
        self._next_poll = 0.0
        # A worker that has not polled for this long leaves the group, and its job would be done again for ever.
        longest_job = cluster.settings.service.timeout_for(cluster.settings.limits.max_rows) + 2 * self.longest_wait
        interval_ms = int(min(1000 * max(longest_job, _LEAST_POLL_INTERVAL_SECONDS), 2**31 - 2**16))
        group = cluster.names.workers_group
        self._consumer = cluster.broker.consumer(group, cluster.work, worker, max_poll_interval_ms=interval_ms)
        with self._broker.reaching():
            self._poll(0.5)  # joins the group, so that a worker that says it is ready can be given jobs

    def take(self, timeout: float) -> TakenJob | DamagedJob | None:
        stopwatch = Stopwatch()
        self._taken = []
        with self._broker.reaching():
            if not self.is_idle() and not self._done and self._is_poll_due():
                self._poll(0)
            if self.is_idle():
                self._poll(timeout)
                stopwatch = Stopwatch()
        return self._oldest(stopwatch)

    def take_urgent(self, priority: int) -> TakenJob | DamagedJob | None:
        if time.monotonic() > self._next_poll or not awaits_the_broker(self._consumer):
            with self._broker.reaching():
                self._poll(0)
        return self._oldest(Stopwatch(), before=priority)

    def mark_done(self) -> None:
        partition, record = self._taken.pop()
        held = self._held.get(partition)
        if held and held[0] is record:  # or else a rebalance has come while it was suspended, and it is done again
            held.popleft()
            self._done[partition] = OffsetAndMetadata(record.offset + 1, "", -1)

    @contextmanager
    def acknowledging(self) -> Iterator[None]:
        yield
        self._acknowledged |= self._done
        self._done = {}

    def is_idle(self) -> bool:
        return not any(self._held.values())

    def can_defer(self) -> bool:
        return sum(map(len, self._held.values())) >= _JOBS_TO_DEFER and not self._is_poll_due()

    def close(self) -> None:
        with suppress(KafkaError):
            self._commit()
        self._consumer.close(timeout_ms=5000)

    def _oldest(self, stopwatch: Stopwatch, before: float = math.inf) -> TakenJob | DamagedJob | None:
        waiting = [one for one, records in self._held.items() if records and self._priorities[one.topic] < before]
        if not waiting:
            return None
        partition = min(waiting, key=lambda one: (self._priorities[one.topic], self._held[one][0].timestamp))
        record = self._held[partition][0]
        self._taken.append((partition, record))
        try:
            frame = whole(self._cluster, record.value)
            return TakenJob(wire.decode_job(frame), frame, stopwatch)
        except WorkspaceError as error:
            return DamagedJob(position_of(record), record.value, str(error))

    def _is_poll_due(self) -> bool:
        """With priorities it always is, since something more urgent may have come."""
        return self.may_miss_urgent or time.monotonic() > self._next_poll

    def _commit(self) -> None:
        if self._acknowledged:
            self._consumer.commit_async(self._acknowledged)
            self._acknowledged = {}

    def _poll(self, timeout: float) -> None:
        self._commit()
        for partition, records in self._consumer.poll(1000 * timeout).items():
            held = self._held.setdefault(partition, deque())
            if held and records[0].offset <= held[-1].offset:
                held.clear()  # a rebalance has set us back to the last commit
            held.extend(records)
        self._next_poll = time.monotonic() + _POLL_SECONDS

        assigned = self._consumer.assignment()
        self._held = {partition: records for partition, records in self._held.items() if partition in assigned}
        full = {partition for partition, records in self._held.items() if len(records) > _HELD_PER_PARTITION}
        paused = self._consumer.paused()
        self._consumer.pause(*(full - paused))
        self._consumer.resume(*(paused - full))
