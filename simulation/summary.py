"""What a simulation measured, with confidence intervals."""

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
    """Means over the simulated batches."""

    jobs: int
    figures: Figures
    margins: Figures  # half the width of each 95% confidence interval
    routing: dict[str, dict[str, float]]  # the shares that each option really got
    stream_times: dict[str, float]  # each stream's mean response time
    p95: float  # this and the next: of the response times
    longest: float


def summarise(visits: Sequence[Visit], scenario: Scenario) -> SimulationSummary:
    """Summarise finished visits, in order of arrival. A visit's lane is its option in the scenario, or `DISCARD`.

    Successive response times are correlated, so the intervals come from the means of twenty long blocks.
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
    """Half the 95% confidence interval of the mean, by the method of batch means: t · s / √n over n blocks."""
    blocks = min(_BLOCKS, len(values))
    if blocks <= 1:
        return np.inf
    means = [block.mean() for block in np.array_split(values, blocks)]
    return float(stdtrit(blocks - 1, 0.975) * np.std(means, ddof=1) / np.sqrt(blocks))
