"""Wakes the HTTP requests that wait for a batch to finish."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from service.events import Events
from service.jobs.outcomes import Completion
from service.jobs.records import PIECE_MARK


class Waiters:
    """Calls back the requests that wait for a batch, by the batch's id, when that batch finishes."""

    def __init__(self, events: Events) -> None:
        self._callbacks: defaultdict[str, list[Callable[[], object]]] = defaultdict(list)
        self._lock = threading.Lock()
        events.completed.subscribe(self._note_completion)

    @contextmanager
    def watching(self, id: str, callback: Callable[[], object]) -> Iterator[None]:
        """Register a callback for the duration of the block, to be called when the batch with this id finishes.

        The callback runs on another thread. A batch with several kinds of device is cleaned in pieces, and the callback
        is called for each piece.
        """
        with self._lock:
            self._callbacks[id].append(callback)
        try:
            yield
        finally:
            with self._lock:
                self._callbacks[id].remove(callback)
                if not self._callbacks[id]:
                    del self._callbacks[id]

    def _note_completion(self, done: Completion) -> None:
        with self._lock:
            for callback in self._callbacks.get(done.ticket.id.partition(PIECE_MARK)[0], ()):
                callback()
