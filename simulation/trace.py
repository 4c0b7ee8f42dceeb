"""Defines the timing record of a live service's job, and computes measured figures from such records."""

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
    """A record of where one finished job of the live service ran, and when it passed each stage.

    The batch was `received` from its source, and its job was made at `enqueued`. At `available` the batch was durable
    and the job was sent to its worker, which `started` and `finished` it. These times are in seconds since 1970.
    `processor_seconds` is the job's CPU time, and `way_back` is the seconds from its end until `serve` had the result.
    """

    stream: str
    worker: str | None  # None if the batch was discarded.
    lane: str | None
    priority: int
    is_probe: bool
    received: float
    enqueued: float
    available: float  # When the batch was durable and the job was sent to its worker.
    started: float
    finished: float
    processor_seconds: float
    way_back: float = 0.0  # The seconds from the job's end until `serve` had the result.

    @property
    def service(self) -> float:
        """The job's service time, which is the seconds from when its worker started the job until it finished."""
        return self.finished - self.started

    @property
    def response_time(self) -> float:
        """The seconds from when the job was queued until `serve` had the result, or 0 if it was passed on uncleaned."""
        return self.finished + self.way_back - self.enqueued if self.worker else 0.0


def option_of(timing: Timing, scenario: Scenario) -> str:
    """Return the name of the lane or the worker that ran a job, or `DISCARD` if its batch was passed on uncleaned.

    The name is the lane's if the scenario lists lanes. It is the worker's if the scenario lists single workers
    (`servers`), as it does when the user has fixed each worker's lane.
    """
    return (timing.lane if scenario.lanes else timing.worker) or DISCARD


def failures(timings: Sequence[Timing], scenario: Scenario) -> list[float]:
    """Return each job's F, taken from the scenario's estimate for the job's stream and its lane or worker.

    A job for which the scenario has no estimate, such as a discarded batch, gets an F of 1.
    """
    known = scenario.failures()
    return [known.get((option_of(timing, scenario), timing.stream), 1.0) for timing in timings]


def figures(timings: Sequence[Timing], times: Sequence[float], failure: float, scenario: Scenario) -> Figures:
    """Return the cost, mean response time and F that these jobs would have with the response times `times`.

    `times` has one entry for each job, in seconds, and `failure` is the jobs' mean F. The scenario supplies beta and
    the streams' weights.
    """
    weights = {stream.name: stream.weight for stream in scenario.streams}
    weighted = fmean(weights.get(timing.stream, 1.0) * time for timing, time in zip(timings, times, strict=True))
    return Figures(cost=weighted + scenario.beta * failure, response_time=fmean(times), failure=failure)


def observed(timings: Sequence[Timing], scenario: Scenario) -> dict[str, Any]:
    """Return the measured routing shares, cost, response times and F of some jobs, as a dictionary.

    The figures have the same keys as in `Plan.to_json`, so that measured and predicted ones can be compared. Probes,
    the jobs that measure F, are left out. F comes from the scenario's estimates for the lanes that ran. If there is no
    batch, the cost, the times and F are None.
    """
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
