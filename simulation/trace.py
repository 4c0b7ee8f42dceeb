"""The record of a live run, and what can be read from it directly."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from routing.problem import Figures
from routing.scenario import DISCARD, Scenario


@dataclass(frozen=True, slots=True)
class Timing:
    """One finished job. Times are seconds since 1970."""

    stream: str
    worker: str | None  # None if it was discarded
    lane: str | None
    priority: int
    is_probe: bool
    received: float
    enqueued: float
    available: float  # when its batch was durable, and it was sent to its worker
    started: float
    finished: float
    processor_seconds: float
    way_back: float = 0.0  # the seconds from its end until `serve` had its result

    @property
    def service(self) -> float:
        """The worker's whole time on it."""
        return self.finished - self.started

    @property
    def response_time(self) -> float:
        """The seconds from its enqueue until `serve` had its result. It is 0 for a discarded batch."""
        return self.finished + self.way_back - self.enqueued if self.worker else 0.0


def option_of(timing: Timing, scenario: Scenario) -> str:
    """What the scenario calls the place where a job ran: its lane, or its worker if workers are pinned."""
    return (timing.lane if scenario.lanes else timing.worker) or DISCARD


def failures(timings: Sequence[Timing], scenario: Scenario) -> list[float]:
    """Each job's F, by the scenario's estimate for where it ran."""
    known = scenario.failures()
    return [known.get((option_of(timing, scenario), timing.stream), 1.0) for timing in timings]


def figures(timings: Sequence[Timing], times: Sequence[float], failure: float, scenario: Scenario) -> Figures:
    """The cost of these jobs if they took these times."""
    weights = {stream.name: stream.weight for stream in scenario.streams}
    weighted = fmean(weights.get(timing.stream, 1.0) * time for timing, time in zip(timings, times, strict=True))
    return Figures(cost=weighted + scenario.beta * failure, response_time=fmean(times), failure=failure)


def observed(timings: Sequence[Timing], scenario: Scenario) -> dict[str, Any]:
    """The figures of a plan as they were measured; null where there has been no batch."""
    batches = [timing for timing in timings if not timing.is_probe]
    by_stream = Counter(batch.stream for batch in batches)
    by_stream_and_option = Counter((batch.stream, option_of(batch, scenario)) for batch in batches)
    options = [*(option.name for option in scenario.options), DISCARD]
    routing = {}
    for stream in scenario.streams:
        total = max(by_stream[stream.name], 1)
        routing[stream.name] = {option: by_stream_and_option[stream.name, option] / total for option in options}
    if not batches:
        return {
            "batches": 0,
            "routing": routing,
            "cost": None,
            "response_time": None,
            "failure": None,
            "p95_response_time": None,
        }
    times = [batch.response_time for batch in batches]
    found = figures(batches, times, fmean(failures(batches, scenario)), scenario)
    return {
        "batches": len(batches),
        "routing": routing,
        **vars(found),
        "p95_response_time": float(np.quantile(times, 0.95)),
    }
