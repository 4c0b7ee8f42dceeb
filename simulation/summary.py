"""What a simulation measured, with confidence intervals."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from routing.problem import Figures
from routing.scenario import DISCARD, Scenario
from simulation.station import Visit

_BLOCKS = 20


@dataclass(frozen=True)
class Summary:
    """Means over the simulated batches."""

    jobs: int
    figures: Figures
    margins: Figures  # half the width of each 95% confidence interval
    routing: dict[str, dict[str, float]]  # the shares that each option really got
    stream_times: dict[str, float]
    p95: float
    longest: float


def summarise(visits: Sequence[Visit], scenario: Scenario) -> Summary:
    """Summarise finished visits, in order of arrival. A visit's lane is its option in the scenario, or `DISCARD`.

    Successive response times are correlated, so the intervals come from the means of twenty long blocks.
    """
    failures = {(o.name, s.name): o.figure("failure", s.name) for o in scenario.options for s in scenario.streams}
    weights = {stream.name: stream.weight for stream in scenario.streams}
    times = np.array([visit.finished - visit.arrived for visit in visits])
    failure = np.array([failures.get((visit.lane, visit.stream), 1.0) for visit in visits])
    cost = times * np.array([weights[visit.stream] for visit in visits]) + scenario.beta * failure
    blocks = min(_BLOCKS, len(visits))

    def margin(values: np.typing.NDArray[np.float64]) -> float:
        means = [block.mean() for block in np.array_split(values, blocks)]
        return float(stdtrit(blocks - 1, 0.975) * np.std(means, ddof=1) / np.sqrt(blocks)) if blocks > 1 else np.inf

    counts, totals = Counter((v.stream, v.lane) for v in visits), Counter(visit.stream for visit in visits)
    names = [*(option.name for option in scenario.options), DISCARD]
    streams = np.array([visit.stream for visit in visits])
    return Summary(
        len(visits),
        Figures(*(float(values.mean()) for values in (cost, times, failure))),
        Figures(*map(margin, (cost, times, failure))),
        {stream: {name: counts[stream, name] / total for name in names} for stream, total in totals.items()},
        {stream: float(times[streams == stream].mean()) for stream in totals},
        float(np.quantile(times, 0.95)),
        float(times.max()),
    )
