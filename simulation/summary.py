"""Summarises a simulation's jobs as mean cost, response time and F, with confidence intervals."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from queueing_models.single import Floats
from routing.problem import Figures
from routing.scenario import DISCARD, Scenario
from simulation.station import Visit

_BLOCKS = 20


@dataclass(frozen=True)
class SimulationSummary:
    """The figures that a simulation measured: mean cost, response time and F, with their margins of error.

    The summary also holds the share of batches that each lane or server got, each stream's mean response time, and the
    95th percentile and the maximum of the response times. Times are in seconds.
    """

    jobs: int
    figures: Figures
    margins: Figures  # half the width of each 95% confidence interval
    routing: dict[str, dict[str, float]]  # the shares that each option really got
    stream_times: dict[str, float]  # each stream's mean response time
    p95: float  # `p95` and `longest` are the 95th percentile and the maximum of the response times.
    longest: float


def summarise(visits: Sequence[Visit], scenario: Scenario) -> SimulationSummary:
    """Return the mean cost, response time and F of finished simulated jobs, with 95% confidence intervals.

    The `visits` must be in order of arrival. Each visit's `lane` must name one of the scenario's lanes or servers, or
    be `DISCARD`. Successive response times are correlated, so the intervals come from the means of twenty long blocks
    of jobs.
    """
    failures = scenario.failures()
    weights = {stream.name: stream.weight for stream in scenario.streams}
    times = np.array([visit.finished - visit.arrived for visit in visits])
    failure = np.array([failures.get((visit.lane, visit.stream), 1.0) for visit in visits])
    cost = times * np.array([weights[visit.stream] for visit in visits]) + scenario.beta * failure

    by_stream = Counter(visit.stream for visit in visits)
    by_stream_and_option = Counter((visit.stream, visit.lane) for visit in visits)
    options = [*(option.name for option in scenario.options), DISCARD]
    routing = {
        stream: {option: by_stream_and_option[stream, option] / total for option in options}
        for stream, total in by_stream.items()
    }
    stream_of_visit = np.array([visit.stream for visit in visits])
    return SimulationSummary(
        jobs=len(visits),
        figures=Figures(cost=float(cost.mean()), response_time=float(times.mean()), failure=float(failure.mean())),
        margins=Figures(cost=_margin(cost), response_time=_margin(times), failure=_margin(failure)),
        routing=routing,
        stream_times={stream: float(times[stream_of_visit == stream].mean()) for stream in by_stream},
        p95=float(np.quantile(times, 0.95)),
        longest=float(times.max()),
    )


def _margin(values: Floats) -> float:
    """Return half the width of the 95% confidence interval for the mean of a series of correlated values.

    The method of batch means splits the values into n blocks, at most 20. The result is t · s / √n, where s is the
    standard deviation of the blocks' means and t is Student's quantile. Fewer than two values give infinity.
    """
    blocks = min(_BLOCKS, len(values))
    if blocks <= 1:
        return np.inf
    means = [block.mean() for block in np.array_split(values, blocks)]
    return float(stdtrit(blocks - 1, 0.975) * np.std(means, ddof=1) / np.sqrt(blocks))
