"""The timestamps of recent jobs, which the models are checked against."""

import threading
import time
from collections import OrderedDict, deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from service.events import Events
from service.jobs.outcomes import Completion
from service.jobs.records import Ticket
from simulation.trace import Timing

_KEPT = 20_000
_OVERTAKING_SECONDS = 5  # reports come in about the order of finishing, but one worker's may overtake another's


class Timings:
    """Holds the last 20,000."""

    def __init__(self, events: Events) -> None:
        self._lock = threading.Lock()
        self._finished: deque[tuple[str, Timing]] = deque(maxlen=_KEPT)  # with their ids
        self._durable_at: OrderedDict[str, float] = OrderedDict()
        events.queued.subscribe(self._note_queued)
        events.completed.subscribe(self._note_completion)

    def since(self, moment: float) -> list[Timing]:
        """The jobs that finished after this time, in order of enqueueing."""
        with self._lock:
            latest = takewhile(lambda entry: entry[1].finished > moment - _OVERTAKING_SECONDS, reversed(self._finished))
            recent = [(timing, self._durable_at.get(id)) for id, timing in latest if timing.finished > moment]
        timings = [_with_availability(*entry) for entry in recent]
        # A batch and its probes are enqueued at one instant.
        return sorted(timings, key=lambda timing: (timing.enqueued, timing.started))

    def _note_queued(self, tickets: Sequence[Ticket]) -> None:
        now = time.time()
        with self._lock:
            self._durable_at.update((ticket.id, now) for ticket in tickets)
            while len(self._durable_at) > _KEPT:
                self._durable_at.popitem(last=False)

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
            available=ticket.enqueued,
            started=done.started,
            finished=done.finished,
            processor_seconds=done.processor_seconds,
        )
        with self._lock:
            self._finished.append((ticket.id, timing))


def _with_availability(timing: Timing, durable_at: float | None) -> Timing:
    """The intake may hear that a job is durable only after its worker has begun."""
    if durable_at is None:
        return timing
    return replace(timing, available=max(min(durable_at, timing.started), timing.enqueued))
