"""The thread of `serve` that monitors the Kafka broker, and receives the messages of other machines."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from kafka import TopicPartition

from cleanlane.errors import WorkspaceError
from service.broker.cluster import Cluster
from service.broker.pieces import whole
from service.errors import UnavailableError
from service.jobs import frames
from service.remote.announcements import (
    ANNOUNCING_SECONDS,
    ServerAnnouncement,
    decode_announcement,
    encode_announcement,
    partition_for,
)
from service.remote.servers import OtherServers
from service.remote.workers import RemoteWorkers
from service.settings.logs import LogThrottle

log = logging.getLogger(__name__)
log.addFilter(LogThrottle())

_LOOK_SECONDS = 1
_SILENT_BROKER_SECONDS = 5
_FETCH_BYTES = 4 * 2**20


class Listener:
    """Monitors the Kafka broker, and receives status messages, workers' replies and results from other machines.

    These messages travel on cleanlane's shared topics, which exist only once a deployment has remote workers or several
    `serve` processes. Until then the listener only checks, once a second, whether another process has created those
    topics.
    """

    def __init__(
        self,
        cluster: Cluster,
        producer: Any,
        origin: str,
        workers: RemoteWorkers,
        servers: OtherServers,
        own_demand: Callable[[], dict[str, float]],
        on_replies: Callable[[list[bytes]], None],
    ) -> None:
        self._cluster = cluster
        self._producer = producer
        self._origin = origin
        self._workers = workers
        self._servers = servers
        self._own_demand = own_demand
        self._on_replies = on_replies
        self._control = TopicPartition(cluster.names.own("control"), 0)
        self._replies: Any = None  # this server's partition of the replies topic, once a worker has been heard
        self._last_heard = time.monotonic()  # when the broker last answered

    @property
    def trouble(self) -> str | None:
        """A message for the user if the Kafka broker has not answered for 5 seconds, and otherwise None."""
        if time.monotonic() - self._last_heard < _SILENT_BROKER_SECONDS:
            return None
        return f"Kafka at {self._cluster.broker.address} does not answer. Check the broker, and the network."

    def run(self, stopping: threading.Event) -> None:
        """Monitor the Kafka broker and receive other machines' messages, until `stopping` is set.

        After any error, wait a second and connect again.
        """
        self._last_heard = time.monotonic()
        while not stopping.is_set():
            try:
                with self._cluster.broker.reaching():
                    self._wait_for_the_shared_topics(stopping)
                    self._listen(stopping)
            except Exception as error:
                log.warning("cannot hear other servers or workers, and trying again: %s", error)
                stopping.wait(_LOOK_SECONDS)

    def note_company(self, group: str) -> None:
        """Create the Kafka topics that `serve` processes share, if this consumer group has several members."""
        if self._cluster.is_shared:
            return
        try:
            with closing(self._cluster.broker.admin()) as admin, self._cluster.broker.reaching():
                members = admin.describe_groups([group])[group]["members"]
            if len(members) > 1:
                self._cluster.create_shared_topics()
        except UnavailableError as error:
            log.warning("the servers share no results or sensors. See cleanlane topics --scale-out: %s", error)

    def _wait_for_the_shared_topics(self, stopping: threading.Event) -> None:
        with closing(self._cluster.broker.admin()) as admin:
            while not stopping.is_set():
                self._cluster.is_shared = self._cluster.has_topic(admin, self._control.topic)
                self._last_heard = time.monotonic()
                if self._cluster.is_shared:
                    return
                stopping.wait(_LOOK_SECONDS)

    def _listen(self, stopping: threading.Event) -> None:
        """Send this `serve` process's status twice a second, and handle the Kafka messages from other machines.

        Those are status messages, workers' replies, and the results of other `serve` processes. Return when `stopping`
        is set, or when nothing has arrived for 5 seconds. Such a silence means that even this process's own status
        messages are not coming back, as when the control topic is deleted.
        """
        if stopping.is_set():
            return
        with closing(self._cluster.broker.reader(max_partition_fetch_bytes=_FETCH_BYTES)) as consumer:
            self._replies = None
            self._add(consumer, self._control)
            if consumer.partitions_for_topic(self._servers.results.topic):
                self._add(consumer, self._servers.results, self._servers.position(consumer))
            self._last_heard = time.monotonic()
            next_announcement = 0.0
            while not (stopping.is_set() or self.trouble):
                if time.monotonic() >= next_announcement:
                    next_announcement = time.monotonic() + ANNOUNCING_SECONDS
                    frame = encode_announcement(ServerAnnouncement(self._origin, self._own_demand()))
                    self._producer.send(self._control.topic, frame, partition=0)
                for partition, records in consumer.poll(1000 * ANNOUNCING_SECONDS).items():
                    self._last_heard = time.monotonic()
                    if partition == self._control:
                        self._hear_announcements(consumer, records)
                    elif partition == self._replies:
                        self._hear_replies(records)
                    else:
                        self._servers.keep_results(records)

    def _add(self, consumer: Any, partition: Any, offset: int | None = None) -> None:
        """Add a partition to the Kafka consumer's assignment, and start reading it at `offset`.

        If `offset` is None, reading starts at the partition's end. The consumer keeps its positions in its other
        partitions.
        """
        offsets = {one: consumer.position(one) for one in consumer.assignment()}
        offsets[partition] = consumer.end_offsets([partition])[partition] if offset is None else offset
        consumer.assign(list(offsets))
        for one, position in offsets.items():
            consumer.seek(one, position)

    def _hear_announcements(self, consumer: Any, records: list[Any]) -> None:
        for record in records:
            try:
                announcement = decode_announcement(record.value)
            except (WorkspaceError, *frames.DAMAGE):  # it is of another release
                continue
            if isinstance(announcement, ServerAnnouncement):
                self._servers.hear(announcement)
                continue
            if self._replies is None:  # before the first job is sent
                topic = self._cluster.names.own("replies")
                if not (numbers := consumer.partitions_for_topic(topic)):
                    raise UnavailableError(f"the topic {topic} is missing. See: cleanlane topics --scale-out")
                self._replies = TopicPartition(topic, partition_for(self._origin, len(numbers)))
                self._add(consumer, self._replies)
            self._workers.hear(announcement)

    def _hear_replies(self, records: list[Any]) -> None:
        replies = []
        for record in records:
            if record.key == self._origin.encode():
                with suppress(WorkspaceError):  # its pieces have expired, so its job is sent again
                    replies.append(whole(self._cluster, record.value))
        self._on_replies(replies)
