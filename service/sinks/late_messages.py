"""Publishing the messages that have no place in an input partition: those of redos, and HTTP's dead letters."""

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
    """Publishes on a thread of its own, so that a slow broker holds up no other result."""

    def __init__(self, cluster: Cluster, on_published: Callable[[Sequence[Finished]], None]) -> None:
        # To stop at a denial would hold up the messages of all streams, and no `/readyz` would show it.
        self._publisher = Publisher(cluster, refusals=(*clients.REFUSALS, TopicAuthorizationFailedError))
        self._on_published = on_published
        self._waiting: SimpleQueue[Finished] = SimpleQueue()

    def add(self, finished: Finished) -> None:
        """Queue a result's messages. Any thread may call this."""
        self._waiting.put(finished)

    def run(self, stopping: threading.Event) -> None:
        """Publish until told to stop. While the broker cannot be reached, try again."""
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
        """Publish a result. It is returned as failed if a topic has refused it, so that the earlier result stands."""
        job, reply = finished
        for _, reason in self._publisher.publish(reply.records, [], job.ticket.stream):
            return Finished(job, reply._replace(done=replace(reply.done, status=Status.FAILED, error=reason)))
        return finished
