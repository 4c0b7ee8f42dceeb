"""The loop of `cleanlane worker`, which passes jobs from Kafka to one worker process and sends its replies back.

The loop commits no offsets. If a job or a reply is lost on the way, the `serve` that made the job sends it again.
"""

import logging
import os
import socket
import time
from collections import defaultdict
from contextlib import closing, suppress
from typing import Any

from kafka import TopicPartition

from cleanlane.errors import WorkspaceError
from service.broker.clients import flush
from service.broker.cluster import Cluster
from service.broker.pieces import fitted, whole
from service.errors import UnavailableError
from service.jobs import frames, wire
from service.jobs.records import Ticket
from service.jobs.replies import attempt_of
from service.remote.announcements import (
    ANNOUNCING_SECONDS,
    Held,
    WorkerAnnouncement,
    encode_announcement,
    partition_for,
)
from service.settings.logs import LogThrottle
from service.workers.link import WorkerSpec
from service.workers.pool import WorkerPool

log = logging.getLogger(__name__)
log.addFilter(LogThrottle())

_FETCH_BYTES = 4 * 2**20
_PAUSE_SECONDS = 1  # after a failure


class Relay:
    """Runs one local worker process for a deployment, and relays the worker's jobs and replies through Kafka."""

    def __init__(self, cluster: Cluster, producer: Any) -> None:
        config = cluster.config
        self._name = f"{socket.gethostname()}-{os.getpid()}"
        self._cluster = cluster
        self._producer = producer
        spec = WorkerSpec(self._name, str(config.path.absolute()), config.lane, cluster.broker.address)
        self._pool = WorkerPool([spec], lambda: config.workspace.text, self._send_replies)
        self._partition = 0  # the partition of the jobs topic that this relay reads
        self._life: str | None = None
        self._held: dict[str, Ticket] = {}  # the jobs that the worker has in this life, by attempt

    def run(self) -> None:
        """Start the worker process, and relay its jobs and replies until this process is interrupted.

        While the Kafka broker is unavailable, retry once a second.
        """
        try:
            self._pool.start()
            log.info("joined the workers at %s", self._cluster.broker.address)
            while True:
                try:
                    with self._cluster.broker.reaching():
                        self._pass_jobs_on()
                except UnavailableError as error:
                    log.warning("%s waits for its jobs: %s", self._name, error)
                    time.sleep(_PAUSE_SECONDS)
        finally:
            self._pool.stop()
            with suppress(UnavailableError), self._cluster.broker.reaching():
                self._announce(None)  # so that its jobs go to others at once
                flush(self._producer)

    def _pass_jobs_on(self) -> None:
        topic = self._cluster.names.own("jobs")
        with closing(self._cluster.broker.reader(max_partition_fetch_bytes=_FETCH_BYTES)) as consumer:
            if not (numbers := consumer.partitions_for_topic(topic)):
                raise UnavailableError(f"the topic {topic} is missing. See: cleanlane topics --scale-out")
            self._partition = partition_for(self._name, len(numbers))
            own = TopicPartition(topic, self._partition)
            consumer.assign([own])
            consumer.seek(own, consumer.end_offsets([own])[own])
            while True:
                self._cluster.config.refresh()  # so that a restarted worker gets the last valid settings
                if (life := self._pool.life(self._name)) != self._life:
                    self._life, self._held = life, {}
                self._announce(life if self._pool.is_running(self._name) else None)
                deadline = time.monotonic() + ANNOUNCING_SECONDS
                while (seconds := deadline - time.monotonic()) > 0:
                    for record in consumer.poll(1000 * seconds).get(own, ()):
                        if life and record.key == life.encode():
                            self._pass_on(record)

    def _pass_on(self, record: Any) -> None:
        try:
            frame = whole(self._cluster, record.value)
            ticket = wire.ticket_of(frame)
        except (WorkspaceError, *frames.DAMAGE) as error:
            log.error("passing over offset %d of %s: %s", record.offset, record.topic, error)
            return
        if ticket.attempt not in self._held and self._pool.life(self._name) == self._life:
            self._held[ticket.attempt] = ticket
            self._pool.send(self._name, ticket, frame)

    def _send_replies(self, replies: list[bytes]) -> None:
        topic = self._cluster.names.own("replies")
        for frame in replies:
            if (ticket := self._held.get(attempt := attempt_of(frame))) is None:
                continue
            try:
                with self._cluster.broker.reaching():
                    partition = partition_for(ticket.origin, len(self._producer.partitions_for(topic)))
                    value = fitted(self._cluster, self._producer, topic, frame)
                    self._producer.send(topic, value, ticket.origin.encode(), partition=partition)
            except UnavailableError as error:
                log.warning("the reply to the batch %s is lost, so its server will send it again: %s", ticket.id, error)
            self._held.pop(attempt, None)

    def _announce(self, life: str | None) -> None:
        enqueued: defaultdict[tuple[str, int], list[float]] = defaultdict(list)
        for ticket in list(self._held.values()):
            enqueued[ticket.origin, ticket.priority].append(ticket.enqueued)
        held = [Held(*whose, len(times), min(times)) for whose, times in enqueued.items()]
        frame = encode_announcement(WorkerAnnouncement(self._name, life, self._partition, held))
        self._producer.send(self._cluster.names.own("control"), frame, partition=0)
