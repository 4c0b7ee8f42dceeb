"""The parts of a running service, as those who take in batches see them."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from service.config import LiveConfig
from service.control import Control
from service.dashboard.recent import Recent
from service.dashboard.timeline import Timeline
from service.intake import Intake
from service.jobs import Completion
from service.metrics import Metrics
from service.results import ResultStore
from service.schemas import Schemas
from service.transports import DeadLetters
from service.workers.pool import WorkerPool


class Watchers:
    """Those who wait for a batch to finish."""

    def __init__(self) -> None:
        self._callbacks: defaultdict[str, list[Callable[[], object]]] = defaultdict(list)
        self._lock = threading.Lock()

    @contextmanager
    def watching(self, id: str, callback: Callable[[], object]) -> Iterator[None]:
        """Inside, the callback is called, on some other thread, when the batch finishes."""
        with self._lock:
            self._callbacks[id].append(callback)
        try:
            yield
        finally:
            with self._lock:
                self._callbacks[id].remove(callback)
                if not self._callbacks[id]:
                    del self._callbacks[id]

    def note_completion(self, done: Completion) -> None:
        """Tell those who wait for this batch."""
        with self._lock:
            for callback in self._callbacks.get(done.ticket.id, ()):
                callback()


@dataclass(frozen=True)
class Service:
    """The running parts."""

    config: LiveConfig
    schemas: Schemas
    control: Control
    intake: Intake
    store: ResultStore
    pool: WorkerPool
    metrics: Metrics
    watchers: Watchers
    timeline: Timeline
    recent: Recent
    dead: DeadLetters
    troubles: dict[str, str] = field(default_factory=dict)  # of the input topics that cannot be read

    def refusal(self) -> str | None:
        """Why it cannot take batches now, if it cannot."""
        if not self.control.is_current:
            return "the queue does not answer. Check the broker, or the disk of the data folder."
        if self.store.is_full:
            return "dead letters fill the data folder. Replay them, or raise service.max_result_bytes."
        return self.store.database.trouble

    def problem(self) -> str | None:
        """Why it cannot clean batches now, if it cannot."""
        if reason := self.refusal():
            return reason
        if self.control.ruling is None or all(map(self.pool.is_down, self.control.queues())):
            return "no worker is running. One that died is being restarted; on Kafka, start one with: cleanlane worker"
        return next(iter(list(self.troubles.values())), None)
