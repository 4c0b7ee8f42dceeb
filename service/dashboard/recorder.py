"""Counts what happens to batches in each second, for the dashboard's charts.

The module `timeline` reads the counts back by the names that they are given here.
"""

import math
import threading
import time
from collections import defaultdict

from cleanlane.stream_names import input_of
from service.control.dispatch import Dispatcher
from service.control.planning import Planning
from service.dashboard.totals import RunningTotals
from service.events import Events
from service.jobs.outcomes import Completion, Status

BINS_IN_A_DECADE = 20  # the histogram of response times has this many bins for each factor of ten
_SHORTEST_TIME = 1e-5
_LONGEST_TICK = 4  # seconds; a longer gap between ticks means that the process was not running


class Recorder:
    """Counts finished batches, refused batches and dead letters in memory, and stores those counts at each `tick`."""

    def __init__(self, totals: RunningTotals, dispatcher: Dispatcher, planning: Planning, events: Events) -> None:
        self._totals = totals
        self._dispatcher = dispatcher
        self._planning = planning
        self._lock = threading.Lock()
        self._counts: defaultdict[str, float] = defaultdict(float)
        self._cleaned: defaultdict[tuple[str, str], int] = defaultdict(int)  # batches, by lane and input
        self._last_tick = 1 + max(totals.times_with("seconds", 1, most=1), default=time.time() - 1)
        events.completed.subscribe(self._note_completion)
        events.refused.subscribe(lambda _: self.count("refused"))
        events.set_aside.subscribe(lambda _: self.count("set_aside"))

    def count(self, name: str, amount: float = 1) -> None:
        """Add an amount to a named counter for the current second."""
        with self._lock:
            self._counts[name] += amount

    def tick(self) -> None:
        """Store the counts gathered since the last tick, and start counting the next second.

        Stored with the counts are the arrival rate that the planner assumes, the number of waiting batches, the
        estimated share of the error left unrepaired, and the predicted response time. A gap of four seconds or more
        between the last tick and this one is recorded as an outage.
        """
        with self._lock:
            counts = self._counts
            cleaned = self._cleaned
            self._counts = defaultdict(float)
            self._cleaned = defaultdict(int)
        now = time.time()
        seconds = now - self._last_tick if 0 < now - self._last_tick < _LONGEST_TICK else 1
        if now - self._last_tick >= _LONGEST_TICK:
            counts[f"outage:{self._last_tick:.0f}"] = now - seconds - self._last_tick
        self._last_tick = now

        estimates = self._planning.without_probes
        queued = sum(load.jobs for load in self._dispatcher.loads().values())
        counts["seconds"] = seconds
        counts["planned"] = seconds * estimates.rate
        counts["backlog"] = seconds * (queued + sum(self._dispatcher.lags().values()))
        failures = estimates.failures()
        counts["failure"] = sum(batches * failures.get(subject, 1.0) for subject, batches in cleaned.items())
        plan = self._planning.plan
        if plan and plan.figures["response_time"] is not None:
            counts["predictions"] = counts["timed"]
            counts["predicted"] = counts["timed"] * plan.figures["response_time"]
        self._totals.add(now, counts)

    def _note_completion(self, done: Completion) -> None:
        if not done.ticket.is_batch:
            return
        lane = {Status.DISCARDED: "discard", Status.FAILED: "failed"}.get(done.status, done.lane or "")
        seconds = done.response_time if done.worker else 0.0
        bin = math.ceil(BINS_IN_A_DECADE * math.log10(max(seconds, _SHORTEST_TIME)))
        with self._lock:
            self._cleaned[lane, input_of(done.ticket.stream)] += 1
            self._counts[f"lane:{lane}"] += 1
            self._counts["timed"] += 1
            self._counts["time"] += seconds
            self._counts[f"bin:{bin}"] += 1
