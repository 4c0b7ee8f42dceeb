"""Keeps the reasons why HTTP batches have been refused since the service started."""

import re
import threading
import time
from dataclasses import dataclass

from service.events import Events, Refusal

_REASONS_KEPT = 20
_LONGEST_REASON = 500
_PARTICULARS = re.compile(r'"[^"]*"|\d+')  # reasons that differ only in these count as one


@dataclass(frozen=True)
class RefusalCount:
    """How many HTTP batches were refused for one reason, with the time and the wording of the latest refusal."""

    time: float
    stream: str
    status: int
    reason: str
    count: int


class Refusals:
    """Counts refused HTTP batches by stream, status and reason, and remembers the 20 most recent of those groups.

    Reasons that differ only in numbers or quoted text count as one. Any thread may use this object.
    """

    def __init__(self, events: Events) -> None:
        self._lock = threading.Lock()
        self._counts: dict[tuple[str, int, str], RefusalCount] = {}  # oldest first
        events.refused.subscribe(self._note)

    def latest(self) -> list[RefusalCount]:
        """Return the count for each remembered reason for refusing a batch, the most recently seen first."""
        with self._lock:
            return list(reversed(self._counts.values()))

    def _note(self, refusal: Refusal) -> None:
        reason = refusal.reason[:_LONGEST_REASON]
        kind = refusal.stream, refusal.status, _PARTICULARS.sub("", reason)
        with self._lock:
            earlier = self._counts.pop(kind, None)
            count = 1 + (earlier.count if earlier else 0)
            self._counts[kind] = RefusalCount(time.time(), refusal.stream, refusal.status, reason, count)
            if len(self._counts) > _REASONS_KEPT:
                del self._counts[next(iter(self._counts))]
