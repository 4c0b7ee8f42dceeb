"""The last quarter of an hour, one point a second."""

import threading
import time
from collections import Counter, deque
from dataclasses import dataclass
from statistics import fmean

from service.control.dispatch import Dispatcher
from service.control.planning import Planning
from service.jobs.outcomes import Completion, Status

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


class TimelineRecorder:
    """Gathers completions, and closes a point each time it is told to."""

    def __init__(self, dispatcher: Dispatcher, planning: Planning) -> None:
        self._dispatcher = dispatcher
        self._planning = planning
        self._lock = threading.Lock()
        self._open: list[tuple[str, str, float]] = []  # each batch's stream, lane and response time
        self._points: deque[Point] = deque(maxlen=POINTS_KEPT)

    def note_completion(self, done: Completion) -> None:
        """Count a batch into the open point."""
        if done.ticket.is_batch:
            lane = {Status.DISCARDED: "discard", Status.FAILED: "failed"}.get(done.status, done.lane or "")
            with self._lock:
                self._open.append((done.ticket.stream, lane, done.response_time if done.worker else 0.0))

    def close_point(self) -> None:
        """End the present second."""
        with self._lock:
            batches = self._open
            self._open = []
        estimates = self._planning.estimates
        plan = self._planning.plan
        queued = sum(load.jobs for load in self._dispatcher.loads().values())
        known = {(s.name, o.name): o.figure("failure", s.name) for s in estimates.streams for o in estimates.options}
        times = sorted(seconds for _, _, seconds in batches)
        point = Point(
            time=time.time(),
            offered=estimates.rate,
            lanes=dict(Counter(lane for _, lane, _ in batches)),
            mean=fmean(times) if times else None,
            p95=times[int(0.95 * len(times))] if times else None,
            predicted=plan.figures["response_time"] if plan and times else None,
            failure=fmean(known.get((stream, lane), 1.0) for stream, lane, _ in batches) if times else None,
            backlog=queued + round(sum(self._dispatcher.lags().values())),
        )
        with self._lock:
            self._points.append(point)

    def since(self, moment: float) -> list[Point]:
        """The points after this time."""
        with self._lock:
            return [point for point in self._points if point.time > moment]
