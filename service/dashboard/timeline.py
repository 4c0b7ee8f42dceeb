"""The last quarter of an hour, one point a second."""

import threading
import time
from collections import Counter, deque
from dataclasses import dataclass
from statistics import fmean

from service.control import Control
from service.jobs import Completion, Status

POINTS_KEPT = 900


@dataclass(frozen=True)
class Point:
    """One second. Figures of batches are None if none finished in it."""

    time: float
    offered: float  # batches a second, as estimated
    lanes: dict[str, int]  # finished batches; "discard" and "failed" count as lanes
    mean: float | None
    p95: float | None
    predicted: float | None
    failure: float | None  # the lanes' F by probes, weighted by what they cleaned
    backlog: int


class Timeline:
    """Gathers completions, and closes a point each time it is told to."""

    def __init__(self, control: Control) -> None:
        self._control, self._lock = control, threading.Lock()
        self._open: list[tuple[str, str, float]] = []
        self._points: deque[Point] = deque(maxlen=POINTS_KEPT)

    def note_completion(self, done: Completion) -> None:
        """Count a batch into the open point."""
        if not done.ticket.is_extra:
            lane = {Status.DISCARDED: "discard", Status.FAILED: "failed"}.get(done.status, done.lane or "")
            with self._lock:
                self._open.append((done.ticket.stream, lane, done.response_time if done.worker else 0.0))

    def close_point(self) -> None:
        """End the present second."""
        with self._lock:
            batches, self._open = self._open, []
        estimates, ruling = self._control.estimates, self._control.ruling
        known = {(s.name, o.name): o.figure("failure", s.name) for s in estimates.streams for o in estimates.options}
        times = sorted(seconds for _, _, seconds in batches)
        point = Point(
            time=time.time(),
            offered=estimates.rate,
            lanes=dict(Counter(lane for _, lane, _ in batches)),
            mean=fmean(times) if times else None,
            p95=times[int(0.95 * len(times))] if times else None,
            predicted=ruling.plan["response_time"] if ruling and times else None,
            failure=fmean(known.get((stream, lane), 1.0) for stream, lane, _ in batches) if times else None,
            backlog=sum(jobs for jobs, _ in self._control.queues().values())
            + round(sum(self._control.lags().values())),
        )
        with self._lock:
            self._points.append(point)

    def since(self, moment: float) -> list[Point]:
        """The points after this time."""
        with self._lock:
            return [point for point in self._points if point.time > moment]
