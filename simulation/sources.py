"""Where simulated arrivals and service times come from."""

import heapq
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from statistics import fmean
from typing import NamedTuple

from routing.scenario import ArrivalStream, Scenario


@dataclass(frozen=True)
class Recordings:
    """Measured figures to use in place of random ones. Each is run through in order, and again as needed."""

    gaps: Sequence[float] = ()  # seconds between arrivals, scaled to each stream's rate
    service: Sequence[float] = ()  # service times, scaled to each server's mean


NONE_RECORDED = Recordings()


class Seeds(NamedTuple):
    """A seed for each source of chance. They are apart, so that plans simulated with one seed get the same arrivals."""

    arrivals: int
    routing: int
    service: int

    @classmethod
    def of(cls, seed: int) -> "Seeds":
        """Three seeds that no other `seed` gives."""
        return cls(arrivals=3 * seed, routing=3 * seed + 1, service=3 * seed + 2)


@dataclass(frozen=True)
class Phase:
    """A stretch of a changing load."""

    seconds: float
    rate: float  # over all streams


def durations(scv: float, rng: random.Random, recorded: Sequence[float] = ()) -> Iterator[float]:
    """Times with a mean of 1: recorded if given; else constant at `scv` 0, exponential at 1, otherwise gamma."""
    if recorded:
        mean = fmean(recorded)
        first = rng.randrange(len(recorded))
        yield from (time / mean for time in islice(cycle(recorded), first, None))
    while True:
        yield rng.gammavariate(1 / scv, scv) if scv > 1e-9 else 1.0


def arrivals(
    scenario: Scenario, phases: Sequence[Phase], rng: random.Random, recorded: Sequence[float] = ()
) -> Iterator[tuple[float, str]]:
    """The time and the stream of each arrival, in order."""

    def of_stream(stream: ArrivalStream) -> Iterator[tuple[float, str]]:
        gaps = durations(stream.arrival_scv, rng, recorded)
        share = scenario.share_of(stream)
        # Gaps are counted in expected arrivals, which carries a process unbroken through a change of rate.
        start = 0.0
        due = next(gaps) * rng.random()
        for phase in phases:
            rate = share * phase.rate
            if rate:
                while due < rate * phase.seconds:
                    yield start + due / rate, stream.name
                    due += next(gaps)
                due -= rate * phase.seconds
            start += phase.seconds

    return heapq.merge(*map(of_stream, scenario.streams))


class ServiceTimes:
    """Draws service times as a scenario describes them, each worker from a sequence of its own."""

    def __init__(self, scenario: Scenario, rng: random.Random, recorded: Sequence[float] = ()) -> None:
        self._options = {option.name: option for option in scenario.options}
        self._rng = rng
        self._recorded = recorded
        self._draws: dict[
            tuple[str, str, str], tuple[float, Iterator[float]]
        ] = {}  # the mean, and times with a mean of 1

    def draw(self, worker: str, option: str, stream: str) -> float:
        """The next service time."""
        key = (worker, option, stream)
        if key not in self._draws:
            mean = self._options[option].figure("mean", stream)
            scv = self._options[option].figure("scv", stream)
            self._draws[key] = mean, durations(scv, self._rng, self._recorded)
        mean, draws = self._draws[key]
        return mean * next(draws)
