"""Tracks the load on a deployment's other `serve` processes, and exchanges HTTP batches' results with them."""

import logging
import time
from collections.abc import Iterable
from typing import Any

from kafka import TopicPartition

from cleanlane.errors import WorkspaceError
from service.broker.cluster import Cluster
from service.broker.pieces import fitted, whole
from service.errors import UnavailableError
from service.jobs import frames, wire
from service.jobs.records import Destination, JobKind
from service.remote.announcements import SILENT_SECONDS, ServerAnnouncement
from service.settings.logs import LogThrottle
from service.sinks.delivery import Finished
from service.storage.results import ResultStore, StoredResult

log = logging.getLogger(__name__)
log.addFilter(LogThrottle())


class OtherServers:
    """Tracks the other `serve` processes of a deployment, and exchanges results with them through Kafka.

    While there are several servers, each copies the results of its HTTP batches to the others. So a client can fetch a
    result from any server.
    """

    def __init__(self, cluster: Cluster, producer: Any, store: ResultStore, origin: str) -> None:
        self.results = TopicPartition(cluster.names.own("done"), 0)
        self._cluster = cluster
        self._producer = producer
        self._store = store
        self._origin = origin
        self._heard: dict[str, tuple[float, ServerAnnouncement]] = {}  # by origin. It is replaced and never changed

    def hear(self, announcement: ServerAnnouncement) -> None:
        """Record another `serve` process's latest status message, and forget the processes that have gone silent."""
        if announcement.origin != self._origin:
            self._heard = self._present() | {announcement.origin: (time.monotonic(), announcement)}

    def demands(self) -> list[dict[str, float]]:
        """Return, for each other live `serve` process, the batches a second that it receives, by stream."""
        return [announcement.demand for _, announcement in self._present().values()]

    def share(self, finished: Finished) -> None:
        """Send an HTTP batch's result through Kafka to the deployment's other `serve` processes, if there are any.

        This method is called for each finished job, as one of `Delivery.sinks`. It ignores the jobs whose results are
        not kept for HTTP clients.
        """
        job, reply = finished
        if job.ticket.destination is Destination.STORE and self._present():
            try:
                send_result(self._cluster, self._producer, wire.encode_completion(reply.done, job.frame), self._origin)
            except UnavailableError as error:
                log.warning("only this server can answer for the batch %s: %s", job.ticket.id, error)

    def position(self, consumer: Any) -> int:
        """Return the next offset to read in the Kafka topic on which `serve` processes share their results.

        The offset is stored in the data folder. A new data folder starts at the topic's current end.
        """
        sql = "SELECT next FROM positions WHERE topic = ?"
        if rows := self._store.database.query(sql, self.results.topic):
            return rows[0][0]
        self._note_position(end := consumer.end_offsets([self.results])[self.results])
        return end

    def keep_results(self, records: Iterable[Any]) -> None:
        """Store the results that other `serve` processes sent in these Kafka records, and save the read position.

        A damaged record is logged and skipped. If this method raises, the caller must read the topic again from
        `position`.
        """
        for record in records:
            try:
                if record.key != self._origin.encode():
                    self._keep(whole(self._cluster, record.value))
            except (WorkspaceError, *frames.DAMAGE) as error:
                log.error("passing over offset %d of %s: %s", record.offset, record.topic, error)
            self._note_position(record.offset + 1)

    def _keep(self, frame: bytes) -> None:
        done, changes, job = wire.decode_completion(frame)
        if done.ticket.destination is not Destination.STORE:
            return
        if done.ticket.kind is JobKind.REDO:
            self._store.revise(done, StoredResult(job or b"", changes))
        else:  # an earlier release sent a server's own results this way too
            self._store.keep(done, StoredResult(job or b"", changes), is_copy=done.ticket.origin != self._origin)

    def _note_position(self, offset: int) -> None:
        with self._store.database.write() as transaction:
            transaction.execute("REPLACE INTO positions VALUES (?, ?)", (self.results.topic, offset))

    def _present(self) -> dict[str, tuple[float, ServerAnnouncement]]:
        since = time.monotonic() - SILENT_SECONDS
        return {origin: heard for origin, heard in self._heard.items() if heard[0] > since}


def send_result(cluster: Cluster, producer: Any, completion: bytes, origin: str) -> Any:
    """Send a finished job's encoded report and data to the Kafka topic on which `serve` processes share results.

    Every `serve` stores the result, except the one whose id is `origin`. Return the future of the send.
    """
    topic = cluster.names.own("done")
    with cluster.broker.reaching():
        return producer.send(topic, fitted(cluster, producer, topic, completion), origin.encode(), partition=0)
