"""Cleaning again, thoroughly and when workers are idle, the batches that were discarded or took a faster lane."""

import logging
import threading
import time
from typing import NamedTuple

from cleanlane.errors import CleanlaneError
from service.control.dispatch import Dispatcher
from service.events import Events, Requeued, Sequenced
from service.jobs import wire
from service.jobs.outcomes import Completion, Status
from service.jobs.records import JobKind
from service.queues import FramedJob, JobQueue
from service.settings.live import LiveConfig
from service.watchers.metrics import Metrics

log = logging.getLogger(__name__)

_LANE = "thorough"
_PAUSE_WITH_WORK = 0.02  # seconds between looks for an idle worker
_PAUSE_WITHOUT_WORK = 0.5
_PAUSE_AFTER_FAILURE = 5


class _Held(NamedTuple):
    stream: str
    frame: bytes


class _UnderWay(NamedTuple):
    worker: str
    deadline: float  # after which it is taken for lost


class SecondPasses:
    """Holds each batch until its first result shows whether it needs another. A worker gets one at a time."""

    def __init__(
        self, config: LiveConfig, dispatcher: Dispatcher, queue: JobQueue, metrics: Metrics, events: Events
    ) -> None:
        self._config = config
        self._dispatcher = dispatcher
        self._queue = queue
        self._metrics = metrics
        self._events = events
        self._lock = threading.Lock()
        self._wake = threading.Event()
        self._unfinished: dict[str, _Held] = {}  # this and the next: by the batch's id, oldest first
        self._due: dict[str, _Held] = {}
        self._bytes = 0  # of both
        self._under_way: dict[str, _UnderWay] = {}  # by the batch's id too
        events.sequenced.subscribe(self._hold)
        events.completed.subscribe(self._note_completion)
        events.published.subscribe(lambda event: self._note_delivery(event.done))

    def run(self, stopping: threading.Event) -> None:
        """Hand out the oldest, until told to stop."""
        while not stopping.is_set():
            self._wake.wait(_PAUSE_WITH_WORK if self._due else _PAUSE_WITHOUT_WORK)
            self._wake.clear()
            try:
                while self._config.settings.service.second_passes and self._hand_out():
                    pass
            except CleanlaneError as error:
                log.warning("a second pass cannot be queued, and its first result stays: %s", error)
                stopping.wait(_PAUSE_AFTER_FAILURE)
            self._metrics.second_pass_backlog.set(len(self._due) + len(self._under_way))

    def may_redo(self, id: str) -> bool:
        """Whether a batch's second pass may be still to come."""
        with self._lock:
            is_held = id in self._unfinished or id in self._due or id in self._under_way
        return is_held and self._config.settings.service.second_passes

    def _hold(self, event: Sequenced) -> None:
        """Even a batch that is routed to `thorough` may be downgraded."""
        settings = self._config.settings.service
        ticket = event.job.ticket
        lanes = event.stream.lanes
        if not settings.second_passes:
            return
        if ticket.lane in lanes and lanes["fast"].is_copy:
            return
        is_whole = ticket.lane in lanes and lanes[ticket.lane].lookback >= max(lane.lookback for lane in lanes.values())
        held = _Held(ticket.stream, event.frame if is_whole else wire.encode_job(event.job))
        with self._lock:
            self._put(self._unfinished, ticket.id, held)
            while self._bytes > settings.max_second_pass_bytes:
                batches = self._due or self._unfinished
                oldest = next(iter(batches))
                self._metrics.second_passes.labels(batches[oldest].stream, "given_up").inc()
                self._take(batches, oldest)

    def _note_completion(self, done: Completion) -> None:
        """An ordered result has still to wait for its turn, and its revision must not overtake it."""
        if not done.ticket.is_ordered:
            self._note_delivery(done)

    def _note_delivery(self, done: Completion) -> None:
        """A first pass shows what is due, and a second frees its worker for the next."""
        with self._lock:
            self._under_way.pop(done.ticket.revises, None)
            held = self._take(self._unfinished, done.ticket.id)
            if held and done.status is not Status.FAILED and done.lane != _LANE:
                self._put(self._due, done.ticket.id, held)
        if done.ticket.kind is JobKind.SECOND_PASS:
            self._wake.set()

    def _hand_out(self) -> bool:
        """Queue the oldest that is due, if a worker is idle. Returns whether it did."""
        now = time.monotonic()
        with self._lock:
            self._under_way = {id: entry for id, entry in self._under_way.items() if entry.deadline > now}
            if not self._due:
                return False
            batch, held = next(iter(self._due.items()))
            busy = [entry.worker for entry in self._under_way.values()]
            route = self._dispatcher.route_to_idle(held.stream, _LANE, busy)
            if route is None:
                return False
            self._take(self._due, batch)
            self._under_way[batch] = _UnderWay(route.worker, now + self._config.settings.service.job_timeout_seconds)
        job = wire.decode_job(held.frame).again(JobKind.SECOND_PASS, route, revision=2)
        frame = wire.encode_job(job)
        self._events.requeued.publish(Requeued(job, frame))
        self._queue.put([FramedJob(job, frame)])
        return True

    def _put(self, batches: dict[str, _Held], id: str, held: _Held) -> None:
        self._take(batches, id)
        batches[id] = held
        self._bytes += len(held.frame)

    def _take(self, batches: dict[str, _Held], id: str) -> _Held | None:
        if held := batches.pop(id, None):
            self._bytes -= len(held.frame)
        return held
