"""Keeping what was published to the output topics, so that it can be explained and revised."""

import threading
import time
from collections import OrderedDict

from service.events import Events, Requeued, Sequenced
from service.jobs.outcomes import Completion, Status
from service.jobs.records import Destination
from service.settings.live import LiveConfig
from service.storage.results import ResultStore

_LOST_AFTER_SECONDS = 600


class TopicResults:
    """Holds each job until its result is published, and then stores the two."""

    def __init__(self, config: LiveConfig, store: ResultStore, events: Events) -> None:
        self._store = store
        self._config = config
        self._lock = threading.Lock()
        self._frames: OrderedDict[str, tuple[float, bytes]] = OrderedDict()  # by attempt, oldest first
        events.sequenced.subscribe(self._hold)
        events.requeued.subscribe(self._hold)
        events.completed.subscribe(self._note_completion)
        events.published.subscribe(lambda event: self._keep(event.done))

    def tidy(self) -> None:
        """Expire results, and forget the jobs that another owner has finished."""
        settings = self._config.settings.service
        lost_before = time.monotonic() - _LOST_AFTER_SECONDS
        with self._lock:
            while self._frames and next(iter(self._frames.values()))[0] < lost_before:
                self._frames.popitem(last=False)
        self._store.expire(time.time() - settings.retention_seconds, 0, settings.max_topic_result_bytes)
        self._store.database.checkpoint()

    def _hold(self, event: Sequenced | Requeued) -> None:
        ticket = event.job.ticket
        if ticket.destination is Destination.TOPIC and self._config.settings.service.max_topic_result_bytes:
            with self._lock:
                self._frames[ticket.attempt] = time.monotonic(), event.frame

    def _note_completion(self, done: Completion) -> None:
        if not done.ticket.is_ordered:
            self._keep(done)

    def _keep(self, done: Completion) -> None:
        """A failed batch is in the topic of dead letters."""
        with self._lock:
            _, frame = self._frames.pop(done.ticket.attempt, (0, None))
        if frame is None:
            return
        if done.ticket.revises:
            self._store.finish(done, frame)
        elif done.status is not Status.FAILED:
            self._store.replace(done, frame)
