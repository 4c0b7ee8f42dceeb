"""Publishes the Kafka messages that have no place in the order of an input partition.

These are the results of redos, which clean a finished batch again, and the dead letters of HTTP batches. Neither has an
input offset to commit.
"""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from queue import Empty, SimpleQueue

from kafka.errors import TopicAuthorizationFailedError

from service.broker import clients
from service.broker.cluster import Cluster
from service.errors import UnavailableError
from service.jobs.outcomes import Status
from service.sinks.delivery import Finished
from service.sinks.publisher import Publisher

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 0.5


class LateMessages:
    """A queue that publishes the results of redos, and the dead letters of HTTP batches, to Kafka.

    The queue has its own thread, so that a slow broker holds up no other result. Each result is passed to
    `on_published` afterwards.
    """

    def __init__(self, cluster: Cluster, on_published: Callable[[Sequence[Finished]], None]) -> None:
        # To stop at a denial would hold up the messages of all streams, and no `/readyz` would show it.
        self._publisher = Publisher(cluster, refusals=(*clients.REFUSALS, TopicAuthorizationFailedError))
        self._on_published = on_published
        self._waiting: SimpleQueue[Finished] = SimpleQueue()

    def add(self, finished: Finished) -> None:
        """Queue a finished job's Kafka messages for publishing. Any thread may call this method."""
        self._waiting.put(finished)

    def run(self, stopping: threading.Event) -> None:
        """Publish the queued results until `stopping` is set, and keep retrying while the broker cannot be reached."""
        finished = None
        with closing(self._publisher):
            while not stopping.is_set():
                is_first_try = finished is None
                try:
                    finished = finished or self._waiting.get(timeout=_PAUSE_SECONDS)
                    self._on_published([self._published(finished)])
                    finished = None
                except Empty:
                    pass
                except UnavailableError as error:
                    if is_first_try:
                        log.warning("a revision or a dead letter waits to be published: %s", error)
                    stopping.wait(_PAUSE_SECONDS)

    def _published(self, finished: Finished) -> Finished:
        """Publish a finished job's Kafka messages, and return the finished job.

        If a topic refuses a message, the job is returned as failed, so that the batch's earlier result stands.
        """
        job, reply = finished
        for _, reason in self._publisher.publish(reply.records, [], job.ticket.stream):
            return Finished(job, reply._replace(done=replace(reply.done, status=Status.FAILED, error=reason)))
        return finished
