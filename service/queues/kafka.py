"""The intake's end of the queue on Kafka. A worker's queue is its partitions of the work topics."""

import logging
import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from kafka import OffsetSpec, TopicPartition
from kafka.errors import AuthorizationError, KafkaError

from cleanlane.workspace.state import TunedStream
from service.broker import clients
from service.broker.cluster import Cluster
from service.broker.lanes import publish_lanes
from service.broker.pieces import fitted
from service.jobs.outcomes import FinishedJob
from service.jobs.records import Job
from service.queues import Backlogs, FramedJob
from service.sinks.delivery import Delivery
from service.sinks.topics import TopicSink
from service.storage.results import ResultStore

log = logging.getLogger(__name__)


class KafkaQueue:
    """A `JobQueue`."""

    def __init__(self, cluster: Cluster, producer: Any, store: ResultStore) -> None:
        self._cluster = cluster
        self._producer = producer
        self._store = store
        self._sink = TopicSink(cluster, producer)
        self._admin: Any = None
        self._admin_lock = threading.Lock()
        self._may_delete = True
        self._group = cluster.names.workers_group
        self._partitions: dict[str, list[list[int]]] = {}  # each worker's, by priority
        self._shared_until: dict[str, float] = {}  # by version: when its lanes are to be published again
        self._trimmed: dict[Any, int] = {}

    def put(self, jobs: Sequence[FramedJob], along: Callable[[], None] | None = None) -> None:
        if along:
            with self._store.database.write():
                along()
        with self._cluster.broker.reaching():
            sends = [self._send(job, frame) for job, frame in jobs]
            clients.flush(self._producer)
            clients.confirm(sends)
        self._record_as_queued([job for job, _ in jobs])

    def pass_on(self, finished: FinishedJob) -> None:
        delivery = Delivery(self._sink, nullcontext)
        delivery.add(finished)
        delivery.flush(is_idle=False)
        self._record_as_queued([finished.job])

    def share(self, tuned: TunedStream, version: str) -> None:
        if time.monotonic() > self._shared_until.get(version, 0):
            publish_lanes(self._cluster, self._producer, tuned, version)
            self._shared_until[version] = time.monotonic() + self._cluster.settings.service.dead_retention_seconds / 2

    def backlogs(self) -> Backlogs:
        work = self._cluster.work
        with self._administering():
            self._find_workers()
            owners = {
                TopicPartition(work[priority], number): (worker, priority)
                for worker, by_priority in self._partitions.items()
                for priority, numbers in enumerate(by_priority)
                for number in numbers
            }
            if not owners:
                return {}
            ends = self._admin.list_partition_offsets(dict.fromkeys(owners, OffsetSpec.LATEST))
            done = self._admin.list_group_offsets(self._group)[self._group]
            if unused := [partition for partition in owners if partition not in done and ends[partition].offset]:
                # After a long stop the group's offsets have expired, and so have the jobs before the first one.
                done |= self._admin.list_partition_offsets(dict.fromkeys(unused, OffsetSpec.EARLIEST))
        backlogs = {worker: dict.fromkeys(range(len(work)), 0) for worker in self._partitions}
        for partition, (worker, priority) in owners.items():
            backlogs[worker][priority] += max(ends[partition].offset - done.get(partition, ends[partition]).offset, 0)
        return backlogs

    def tidy(self) -> None:
        if not self._may_delete:
            return
        with self._administering():
            committed = self._admin.list_group_offsets(self._group)[self._group]
            done = {partition: place.offset for partition, place in committed.items()}
            if fresh := {partition: offset for partition, offset in done.items() - self._trimmed.items() if offset > 0}:
                try:
                    self._admin.delete_records(fresh)
                except AuthorizationError:
                    self._may_delete = False
                    log.warning(
                        "finished jobs may not be deleted. Give the work topics a retention.ms, or grant DELETE."
                    )
        self._trimmed = done

    def close(self) -> None:
        self._sink.close()
        with self._admin_lock:
            self._close_admin()

    @contextmanager
    def _administering(self) -> Iterator[None]:
        """After an error there is a new admin client. The old one would keep asking a group's former coordinator."""
        with self._admin_lock, self._cluster.broker.reaching():
            if self._admin is None:
                self._admin = self._cluster.broker.admin()
            try:
                yield
            except Exception:
                self._close_admin()
                raise

    def _close_admin(self) -> None:
        admin, self._admin = self._admin, None
        if admin is not None:
            admin.close()

    def _find_workers(self) -> None:
        description = self._admin.describe_groups([self._group])[self._group]
        if description["error"] and "GroupIdNotFound" not in description["error"]:
            raise KafkaError(description["error"])
        # During a rebalance nobody holds anything. Jobs go on to the old partitions, which someone will get.
        if description["group_state"] in ("Stable", "Empty", "Dead"):
            held = {member["client_id"]: _held_by(member, self._cluster.work) for member in description["members"]}
            self._partitions = {worker: numbers for worker, numbers in held.items() if any(numbers)}

    def _send(self, job: Job, frame: bytes) -> Any:
        held = self._partitions.get(job.ticket.worker)
        # A stream that was added since the start shares the last priority.
        priority = min(job.ticket.priority, len(self._cluster.work) - 1)
        partition = random.choice(held[priority]) if held and held[priority] else None
        value = fitted(self._cluster, self._producer, frame)
        return self._producer.send(self._cluster.work[priority], value, partition=partition)

    def _record_as_queued(self, jobs: list[Job]) -> None:
        """For HTTP batches. This is not flushed: Kafka has the job, and its completion makes the record anew."""
        if tickets := [job.ticket for job in jobs if job.ticket.has_record]:
            with self._store.database.write():
                for ticket in tickets:
                    self._store.add(ticket, None)


def _held_by(member: dict[str, Any], topics: list[str]) -> list[list[int]]:
    assigned = {entry["topic"]: entry["partitions"] for entry in member["member_assignment"]["assigned_partitions"]}
    return [assigned.get(topic, []) for topic in topics]
