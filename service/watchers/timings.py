"""Keeps the timestamps of recent jobs, against which the queueing models are checked."""

import threading
from collections import deque
from itertools import takewhile

from service.events import Events
from service.jobs.outcomes import Completion
from simulation.trace import Timing

_KEPT = 20_000
_OVERTAKING_SECONDS = 5  # reports come in about the order of finishing, but one worker's may overtake another's


class Timings:
    """Collects the timestamps of the last 20,000 finished jobs, so that the queueing models can be checked."""

    def __init__(self, events: Events) -> None:
        self._lock = threading.Lock()
        self._finished: deque[Timing] = deque(maxlen=_KEPT)
        events.completed.subscribe(self._note_completion)

    def since(self, moment: float) -> list[Timing]:
        """Return the timings of the jobs that finished after `moment`, in the order in which they were queued.

        `moment` is in seconds since 1970.
        """
        with self._lock:
            latest = takewhile(lambda timing: timing.finished > moment - _OVERTAKING_SECONDS, reversed(self._finished))
            timings = [timing for timing in latest if timing.finished > moment]
        # A batch and its probes are enqueued at one instant.
        return sorted(timings, key=lambda timing: (timing.enqueued, timing.started))

    def _note_completion(self, done: Completion) -> None:
        ticket = done.ticket
        timing = Timing(
            stream=ticket.stream,
            worker=done.worker,
            lane=done.lane,
            priority=ticket.priority,
            is_probe=not ticket.is_batch,
            received=ticket.received,
            enqueued=ticket.enqueued,
            available=max(min(done.sent, done.started), ticket.enqueued),
            started=done.started,
            finished=done.finished,
            processor_seconds=done.processor_seconds,
            way_back=done.way_back,
        )
        with self._lock:
            self._finished.append(timing)
