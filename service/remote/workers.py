"""The workers on other machines, as a `serve` sees them. Their jobs go through Kafka, but no recovery relies on it."""

import logging
import math
import time
from collections import Counter
from typing import Any, NamedTuple

from cleanlane.stream_names import is_no_tuning
from service.broker.cluster import Cluster
from service.broker.lanes import publish_lanes
from service.broker.pieces import fitted
from service.errors import UnavailableError
from service.jobs.records import Ticket
from service.remote.announcements import SILENT_SECONDS, WorkerAnnouncement
from service.settings.logs import LogThrottle
from service.workers.crew import Handover

log = logging.getLogger(__name__)
log.addFilter(LogThrottle())

_WAY_SECONDS = 10  # within which a job reaches its worker, or a reply comes back


class _Heard(NamedTuple):
    announcement: WorkerAnnouncement
    time: float


class RemoteWorkers:
    """Implements `Workers` through Kafka. Only one thread may call `hear`, and any may call the other methods."""

    def __init__(self, cluster: Cluster, producer: Any, origin: str) -> None:
        self._cluster = cluster
        self._producer = producer
        self._origin = origin
        self._heard: dict[str, _Heard] = {}  # by name. It is replaced and never changed, since others read it
        self._shared_until: dict[str, float] = {}  # by version: when those lanes are to be published again

    @property
    def names(self) -> list[str]:
        """The names of those that can take jobs."""
        return list(filter(self.is_running, self._heard))

    def is_running(self, name: str) -> bool:
        return self._latest(name) is not None

    def hear(self, announcement: WorkerAnnouncement) -> None:
        """Take note of what a worker has announced."""
        others = {name: heard for name, heard in self._heard.items() if self.is_running(name)}
        self._heard = others | {announcement.name: _Heard(announcement, time.time())}

    def jobs_of_others(self, name: str) -> Counter[int]:
        """Return how many jobs a worker has from other servers, by priority."""
        jobs: Counter[int] = Counter()
        for held in heard.announcement.held if (heard := self._latest(name)) else ():
            if held.origin != self._origin:
                jobs[held.priority] += held.jobs
        return jobs

    def send(self, name: str, ticket: Ticket, frame: bytes) -> str | None:
        if (heard := self._latest(name)) is None:
            return None
        worker = heard.announcement
        topic = self._cluster.names.own("jobs")
        try:
            self._share_lanes(ticket)
            with self._cluster.broker.reaching():
                value = fitted(self._cluster, self._producer, topic, frame)
                self._producer.send(topic, value, str(worker.life).encode(), partition=worker.partition)
        except UnavailableError as error:
            log.warning("%s gets no jobs until it is heard again: %s", name, error)
            self._heard = {other: heard for other, heard in self._heard.items() if other != name}
            return None
        return worker.life

    def has_lost(self, ticket: Ticket, handover: Handover) -> bool:
        """Return whether the job must be sent again. That is so if its worker is silent, or has restarted.

        A worker also announces the oldest job that it holds from this server. If this job is older still, long after
        it was sent, then Kafka has lost the job or its reply.
        """
        heard = self._latest(handover.worker)
        if heard is None or heard.announcement.life != handover.life:
            return True
        own = (held.oldest for held in heard.announcement.held if held.origin == self._origin)
        return heard.time > handover.time + _WAY_SECONDS and ticket.enqueued < min(own, default=math.inf)

    def _latest(self, name: str) -> _Heard | None:
        heard = self._heard.get(name)
        return heard if heard and heard.announcement.life and time.time() - heard.time < SILENT_SECONDS else None

    def _share_lanes(self, ticket: Ticket) -> None:
        """Publish a job's lanes, since its worker's copy of the workspace may lack them."""
        version = ticket.stream_version
        if time.monotonic() > self._shared_until.get(version, 0) and not is_no_tuning(version):
            publish_lanes(self._cluster, self._producer, self._cluster.config.workspace.streams[ticket.stream], version)
            self._shared_until[version] = time.monotonic() + self._cluster.settings.service.dead_retention_seconds / 2
