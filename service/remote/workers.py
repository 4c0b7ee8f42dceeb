"""Sends jobs from a `serve` process to the workers on other machines, through Kafka.

No recovery relies on the jobs topic. If a job is lost on the way, `serve` sends it again from memory.
"""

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

_WAY_SECONDS = 10  # the time allowed for a job to reach its worker, or for a reply to come back


class _Heard(NamedTuple):
    """A remote worker's latest status message, with the time at which it arrived, in seconds since 1970."""

    announcement: WorkerAnnouncement
    time: float


class RemoteWorkers:
    """Tracks the workers on other machines, and sends them jobs through Kafka. This class implements `Workers`.

    Only one thread may call `hear`. Any thread may call the other methods.
    """

    def __init__(self, cluster: Cluster, producer: Any, origin: str) -> None:
        self._cluster = cluster
        self._producer = producer
        self._origin = origin
        self._heard: dict[str, _Heard] = {}  # by name. It is replaced and never changed, since others read it
        self._shared_until: dict[str, float] = {}  # by version: when those lanes are to be published again

    @property
    def names(self) -> list[str]:
        """The names of the remote workers that have announced themselves lately, and can take jobs."""
        return list(filter(self.is_running, self._heard))

    def is_running(self, name: str) -> bool:
        return self._latest(name) is not None

    def hear(self, announcement: WorkerAnnouncement) -> None:
        """Record a remote worker's latest status message, and forget the workers that have gone silent."""
        others = {name: heard for name, heard in self._heard.items() if self.is_running(name)}
        self._heard = others | {announcement.name: _Heard(announcement, time.time())}

    def jobs_of_others(self, name: str) -> Counter[int]:
        """Return the number of jobs that a remote worker holds from other `serve` processes, by priority."""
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
        """Return True if a job must be sent again, because its remote worker or Kafka has lost it.

        The worker has lost the job if it has stopped sending status messages, or has restarted. Each status message
        also names the oldest job that the worker holds from this `serve` process. If, over 10 seconds after the job was
        sent, the worker holds none as old as this job, then Kafka has lost the job or its reply.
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
        """Publish a job's tuned lanes to Kafka, unless that was done recently.

        The remote worker's copy of the workspace may lack those lanes, and the worker then fetches them from Kafka.
        """
        version = ticket.stream_version
        if time.monotonic() > self._shared_until.get(version, 0) and not is_no_tuning(version):
            publish_lanes(self._cluster, self._producer, self._cluster.config.workspace.streams[ticket.stream], version)
            self._shared_until[version] = time.monotonic() + self._cluster.settings.service.dead_retention_seconds / 2
