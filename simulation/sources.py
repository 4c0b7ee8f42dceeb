"""Generates the arrivals and the service times of a simulation, at random or from recorded times."""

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
    """Measured arrival gaps and service times that a simulation uses in place of random times.

    Each sequence is read in order from a random starting point, and repeats as often as needed. The times are scaled to
    the scenario's means. An empty sequence leaves those times random.
    """

    gaps: Sequence[float] = ()  # seconds between arrivals, scaled to each stream's rate
    service: Sequence[float] = ()  # service times, scaled to each server's mean


NONE_RECORDED = Recordings()


class Seeds(NamedTuple):
    """Separate random seeds for a simulation's arrivals, routing draws and service times.

    The seeds are separate so that different plans, when simulated with one seed, get the same arrivals.
    """

    arrivals: int
    routing: int
    service: int

    @classmethod
    def of(cls, seed: int) -> "Seeds":
        """Return the three seeds that derive from one `seed`. No other `seed` gives any of the same three."""
        return cls(arrivals=3 * seed, routing=3 * seed + 1, service=3 * seed + 2)


@dataclass(frozen=True)
class Phase:
    """One period of a changing load, which lasts `seconds` at a constant total `rate` of batches per second."""

    seconds: float
    rate: float  # Batches per second, over all streams.


def durations(scv: float, rng: random.Random, recorded: Sequence[float] = ()) -> Iterator[float]:
    """Yield an endless sequence of durations that have a mean of 1.

    If `recorded` times are given, they are scaled to that mean and cycled from a random starting point. Otherwise the
    durations are gamma-distributed with the squared coefficient of variation `scv`. They are then constant at an `scv`
    of 0, and exponential at 1.
    """
    if recorded:
        mean = fmean(recorded)
        first = rng.randrange(len(recorded))
        yield from (time / mean for time in islice(cycle(recorded), first, None))
    while True:
        yield rng.gammavariate(1 / scv, scv) if scv > 1e-9 else 1.0


def arrivals(
    scenario: Scenario, phases: Sequence[Phase], rng: random.Random, recorded: Sequence[float] = ()
) -> Iterator[tuple[float, str]]:
    """Return an iterator of (time in seconds, stream name) for each simulated batch, in time order.

    Each of the `phases` sets the total rate for a while, and the scenario gives the mix of streams. The gaps between
    arrivals follow each stream's `arrival_scv`, or the `recorded` gaps if there are any.
    """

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
    """Draws simulated service times with the means and the variability that a scenario gives.

    Each combination of worker, lane and stream has its own sequence of times. If `recorded` times are given, they are
    scaled to the scenario's means and used in place of random times.
    """

    def __init__(self, scenario: Scenario, rng: random.Random, recorded: Sequence[float] = ()) -> None:
        self._options = {option.name: option for option in scenario.options}
        self._rng = rng
        self._recorded = recorded
        # By worker, option and stream: the mean service time, and a sequence of times with a mean of 1.
        self._draws: dict[tuple[str, str, str], tuple[float, Iterator[float]]] = {}

    def draw(self, worker: str, option: str, stream: str) -> float:
        """Return the seconds that a worker takes for its next batch of a stream on the lane or server `option`."""
        key = (worker, option, stream)
        if key not in self._draws:
            mean = self._options[option].figure("mean", stream)
            scv = self._options[option].figure("scv", stream)
            self._draws[key] = mean, durations(scv, self._rng, self._recorded)
        mean, draws = self._draws[key]
        return mean * next(draws)
