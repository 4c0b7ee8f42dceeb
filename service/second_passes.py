"""Cleaning again, thoroughly and when workers are idle, the batches that were discarded or took a faster lane."""

import logging
import secrets
import threading
import time
from dataclasses import replace

from cleanlane.errors import CleanlaneError
from cleanlane.workspace.state import Stream
from service import wire
from service.config import LiveConfig
from service.control import Control
from service.jobs import Completion, Job, Status
from service.metrics import Metrics
from service.transports import JobQueue

log = logging.getLogger(__name__)

_LANE = "thorough"
_LOOK_SECONDS, _REST_SECONDS = 0.02, 0.5  # with batches due, and without


class SecondPasses:
    """Holds each batch until its first result shows whether it needs another. A worker gets one at a time."""

    def __init__(self, config: LiveConfig, control: Control, jobs: JobQueue, metrics: Metrics) -> None:
        self._control, self._jobs, self._config, self._metrics = control, jobs, config, metrics
        self._lock, self._wake = threading.Lock(), threading.Event()
        self._unfinished: dict[str, tuple[str, bytes]] = {}  # this and the next: each one's stream and frame, by id
        self._due: dict[str, tuple[str, bytes]] = {}
        self._bytes = 0
        self._under_way: dict[str, tuple[str, float]] = {}  # each one's worker, and when it is taken for lost

    def hold(self, job: Job, stream: Stream) -> None:
        """A batch is on its way. Even one that is routed to `thorough` may be downgraded."""
        settings, ticket = self._config.settings.service, job.ticket
        if not settings.second_passes:
            return
        if ticket.lane in stream.lanes and stream.lanes["fast"].steps == stream.lanes[_LANE].steps:
            return
        frame = wire.encode_job(job)
        with self._lock:
            self._take(self._unfinished, ticket.id)
            self._unfinished[ticket.id], self._bytes = (ticket.stream, frame), self._bytes + len(frame)
            while self._bytes > settings.max_second_pass_bytes:
                held = self._due or self._unfinished
                self._metrics.second_passes.labels(held[oldest := next(iter(held))][0], "given_up").inc()
                self._take(held, oldest)

    def note_completion(self, done: Completion) -> None:
        """A first pass shows what is due, and a second frees its worker for the next."""
        with self._lock:
            self._under_way.pop(done.ticket.id, None)
            held = self._take(self._unfinished, done.ticket.id)
            if held and done.status is not Status.FAILED and done.lane != _LANE:
                self._take(self._due, done.ticket.id)
                self._due[done.ticket.id], self._bytes = held, self._bytes + len(held[1])
        if done.ticket.revises:
            self._wake.set()

    def run(self, stopping: threading.Event) -> None:
        """Hand out the oldest, until told to stop."""
        while not stopping.is_set():
            self._wake.wait(_LOOK_SECONDS if self._due else _REST_SECONDS)
            self._wake.clear()
            try:
                while self._config.settings.service.second_passes and self._hand_out():
                    pass
            except CleanlaneError as error:
                log.warning("a second pass cannot be queued, and its first result stays: %s", error)
                stopping.wait(5)
            self._metrics.second_pass_backlog.set(len(self._due) + len(self._under_way))

    def _hand_out(self) -> bool:
        with self._lock:
            now = time.monotonic()
            self._under_way = {id: entry for id, entry in self._under_way.items() if entry[1] > now}
            if (first := next(iter(self._due), None)) is None:
                return False
            busy = [worker for worker, _ in self._under_way.values()]
            if (route := self._control.route_to_idle(self._due[first][0], _LANE, busy)) is None:
                return False
            frame, id = self._due[first][1], secrets.token_hex(16)
            self._take(self._due, first)
            self._under_way[id] = route.worker, now + self._config.settings.service.job_timeout_seconds
        job = wire.decode_job(frame)
        ticket = replace(job.ticket, id=id, revises=first, digest=None, downgrades=(), enqueued=time.time())
        job = replace(job, ticket=replace(ticket, worker=route.worker, lane=route.lane, priority=route.priority))
        self._jobs.put([(job, wire.encode_job(job))])
        return True

    def _take(self, held: dict[str, tuple[str, bytes]], id: str) -> tuple[str, bytes] | None:
        if entry := held.pop(id, None):
            self._bytes -= len(entry[1])
        return entry
