"""The intake's end of the queue. A worker's queue is its partitions of the work topics."""

import logging
import random
import threading
import time
from collections.abc import Sequence
from typing import Any

from kafka import OffsetSpec, TopicPartition

from cleanlane.errors import WorkspaceError
from cleanlane.workspace.state import Stream
from service import wire
from service.jobs import Job, Outcome
from service.results import ResultStore
from service.transports import Backlogs, Listener, Stopwatch
from service.transports.kafka import clients
from service.transports.kafka.cluster import Cluster
from service.transports.kafka.lanes import publish_lanes
from service.transports.kafka.outflow import Outflow
from service.transports.kafka.peers import KafkaPeers
from service.transports.kafka.source import GROUP

log = logging.getLogger(__name__)

_GATHER_SECONDS = 0.04


class KafkaQueue:
    """Queues jobs, and follows the completions of all workers into the local result store."""

    def __init__(self, cluster: Cluster, store: ResultStore, listener: Listener) -> None:
        self._cluster, self._store, self._listener = cluster, store, listener
        self.outflow = Outflow(cluster)
        self.peers = KafkaPeers(self.outflow.producer, cluster.names.own("control"))
        self._admin = cluster.broker.admin()
        self._partitions: dict[str, list[list[int]]] = {}  # each worker's, by priority
        self._shared_until: dict[str, float] = {}
        self._trimmed: dict[Any, int] = {}
        self._consumer = cluster.broker.reader()
        with cluster.broker.reaching():
            self._resume()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="completions", daemon=True)
        self._thread.start()

    def put(self, jobs: Sequence[tuple[Job, bytes]]) -> None:
        with self._cluster.broker.reaching():
            sends = [self._send(job, frame) for job, frame in jobs]
            clients.hurry(self.outflow.producer)
            clients.confirm(sends)
        self._expect([job for job, _ in jobs])

    def pass_on(self, job: Job, frame: bytes, outcome: Outcome) -> None:
        with self._cluster.broker.reaching():
            self.outflow.deliver(job, frame, outcome, None, Stopwatch.start())
        self._expect([job])

    def share(self, tuned: Stream, version: str) -> None:
        if time.monotonic() > self._shared_until.get(version, 0):
            publish_lanes(self._cluster, self.outflow.producer, tuned, version)
            self._shared_until[version] = time.monotonic() + self._cluster.settings.service.dead_retention_seconds / 2

    def backlogs(self) -> Backlogs:
        group, work = self._cluster.names.own(GROUP), self._cluster.work
        with self._cluster.broker.reaching():
            description = self._admin.describe_groups([group])[group]
            # During a rebalance nobody holds anything. Jobs go on to the old partitions, which someone will get.
            if description["group_state"] in ("Stable", "Empty", "Dead"):
                held = {member["client_id"]: _held_by(member, work) for member in description["members"]}
                self._partitions = {worker: numbers for worker, numbers in held.items() if any(numbers)}
            partitions = {
                TopicPartition(topic, number): (worker, priority)
                for worker, by_priority in self._partitions.items()
                for priority, (topic, numbers) in enumerate(zip(work, by_priority, strict=True))
                for number in numbers
            }
            if not partitions:
                return {}
            ends = self._admin.list_partition_offsets(dict.fromkeys(partitions, OffsetSpec.LATEST))
            done = self._admin.list_group_offsets(group)[group]
            if unused := [partition for partition in partitions if partition not in done and ends[partition].offset]:
                # After a long stop the group's offsets have expired, and so have the jobs before the first one.
                done |= self._admin.list_partition_offsets(dict.fromkeys(unused, OffsetSpec.EARLIEST))
        backlogs = {worker: dict.fromkeys(range(len(work)), 0) for worker in self._partitions}
        for partition, (worker, priority) in partitions.items():
            backlogs[worker][priority] += max(ends[partition].offset - done.get(partition, ends[partition]).offset, 0)
        return backlogs

    def tidy(self) -> None:
        group = self._cluster.names.own(GROUP)
        with self._cluster.broker.reaching():
            done = {
                partition: place.offset for partition, place in self._admin.list_group_offsets(group)[group].items()
            }
            if fresh := {partition: offset for partition, offset in done.items() - self._trimmed.items() if offset > 0}:
                self._admin.delete_records(fresh)
        self._trimmed = done

    def close(self) -> None:
        self._stopping.set()
        self._thread.join()
        self._consumer.close(timeout_ms=5000)
        self._admin.close()
        self.outflow.close()

    def _send(self, job: Job, frame: bytes) -> Any:
        ticket = job.ticket
        held = self._partitions.get(ticket.worker)
        priority = min(ticket.priority, len(self._cluster.work) - 1)  # a stream added since the start shares the last
        partition = random.choice(held[priority]) if held and held[priority] else None
        return self.outflow.producer.send(self._cluster.work[priority], frame, partition=partition)

    def _expect(self, jobs: list[Job]) -> None:
        """Record HTTP batches as queued. Not flushed: Kafka has the job, and its completion makes the record anew."""
        if fetched := [job for job in jobs if job.is_fetched]:
            with self._store.database.write(flushed=False) as transaction:
                for job in fetched:
                    self._store.add(transaction, job.ticket, None)

    def _resume(self) -> None:
        """Go on where this data folder left off, so that it gets the results that came while it was down."""
        done, control = (TopicPartition(self._cluster.names.own(topic), 0) for topic in ("done", "control"))
        self._consumer.assign([done, control])
        ends = self._consumer.end_offsets([done, control])
        with self._store.database.write(flushed=True) as transaction:
            transaction.execute("INSERT OR IGNORE INTO positions VALUES (?, ?)", (done.topic, ends[done]))
        [(position,)] = self._store.database.query("SELECT next FROM positions WHERE topic = ?", done.topic)
        self._consumer.seek(done, position)
        self._consumer.seek(control, ends[control])

    def _follow(self) -> None:
        while not self._stopping.is_set():
            try:
                for partition, records in self._consumer.poll(250).items():
                    if partition.topic == self._cluster.names.own("control"):
                        for record in records:
                            self.peers.hear(record.value)
                    else:
                        self._take_in(partition, records)
            except Exception as error:
                log.warning("cannot follow the workers' completions, and trying again: %s", error)
                self._stopping.wait(1)

    def _take_in(self, partition: Any, records: list[Any]) -> None:
        completions = []
        for record in records:
            try:
                completions.append(wire.decode_completion(record.value))
            except (WorkspaceError, *wire.DAMAGE) as error:
                log.error("passing over offset %d of %s: %s", record.offset, partition.topic, error)
        try:
            with self._store.database.write(flushed=False) as transaction:
                for done, job in completions:
                    if job:
                        self._store.finish(transaction, self._store.add(transaction, done.ticket, job), done)
                    elif done.ticket.revises:
                        self._store.revise(transaction, done)
                transaction.execute(
                    "UPDATE positions SET next = ? WHERE topic = ?", (records[-1].offset + 1, partition.topic)
                )
        except Exception:
            self._consumer.seek(partition, records[0].offset)
            raise
        for done, _ in completions:
            self._listener(done)
        if not any(job for _, job in completions):  # nobody waits for these, and a fetch costs the same for many
            self._stopping.wait(_GATHER_SECONDS)


def _held_by(member: dict[str, Any], topics: list[str]) -> list[list[int]]:
    assigned = {entry["topic"]: entry["partitions"] for entry in member["member_assignment"]["assigned_partitions"]}
    return [assigned.get(topic, []) for topic in topics]
