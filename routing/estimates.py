"""Running estimates of what the models need: arrival rates, service times, and F."""

import math
from collections import deque
from dataclasses import dataclass

_TICK = 0.125
_WINDOWS = (4, 8, 16, 32, 64, 128, 256)  # in ticks: half a second to half a minute


class RateEstimate:
    """Arrivals per second, over the longest recent window in which the rate seems not to have changed.

    A fixed window is either noisy or late. This one grows while its count agrees with every shorter
    window's within Poisson noise, so it is steady under steady load and follows a step within a second.
    """

    def __init__(self) -> None:
        self._counts: deque[float] = deque(maxlen=_WINDOWS[-1] + 1)  # newest first; the first is still open
        self._tick = 0

    def add(self, now: float, arrivals: float = 1.0) -> None:
        """Count arrivals."""
        self._advance(now)
        if not self._counts:
            self._counts.append(0.0)
        self._counts[0] += arrivals

    def rate(self, now: float) -> float:
        """The estimate."""
        self._advance(now)
        counts, open_for = list(self._counts), max(now - self._tick * _TICK, 0.0)
        shorter: list[tuple[float, float]] = []
        estimate = 0.0
        for ticks in _WINDOWS:
            arrivals = max(sum(counts[: ticks + 1]), 0.0)
            seconds = max(min(ticks, len(counts) - 1) * _TICK + open_for, _WINDOWS[0] * _TICK)
            rate = arrivals / seconds
            # The square root of a Poisson count has a standard deviation of one half, whatever its mean.
            if any(abs(math.sqrt(count + 0.375) - math.sqrt(rate * span + 0.375)) > 1.6 for count, span in shorter):
                break
            estimate = rate
            shorter.append((arrivals, seconds))
        return estimate

    def _advance(self, now: float) -> None:
        tick = math.floor(now / _TICK)
        if self._counts:
            self._counts.extendleft([0.0] * min(tick - self._tick, _WINDOWS[-1] + 1))
        self._tick = tick


class _Fading:
    """Weighted sums whose old terms fade with time, but never below the worth of a few observations."""

    def __init__(self, first: tuple[float, ...], weight: float, seconds: float) -> None:
        self.means, self._weight, self._least, self._seconds = list(first), weight, weight, seconds
        self._time: float | None = None

    def add(self, now: float, terms: tuple[float, ...]) -> None:
        elapsed = 0.0 if self._time is None else max(now - self._time, 0.0)
        self._time = now
        self._weight = max(self._weight * math.exp(-elapsed / self._seconds), self._least) + 1
        self.means = [mean + (term - mean) / self._weight for mean, term in zip(self.means, terms, strict=True)]


class DurationEstimate:
    """How long some work takes, as a + b·rows, with its variance."""

    def __init__(self, seconds: float, rows: float) -> None:
        self._sums = _Fading((rows, seconds, rows**2, rows * seconds, 1.1 * seconds**2), weight=2, seconds=10)

    def add(self, now: float, rows: float, seconds: float) -> None:
        """Count one piece of work."""
        self._sums.add(now, (rows, seconds, rows**2, rows * seconds, seconds**2))

    def moments(self, rows: float, rows_variance: float) -> tuple[float, float]:
        """The mean and the variance for batches of this size."""
        seen_rows, seconds, rows_squared, product, seconds_squared = self._sums.means
        spread, together = max(rows_squared - seen_rows**2, 0.0), product - seen_rows * seconds
        # While all batches are of one size, the data say nothing of b: half the time is taken to grow with rows.
        doubt, guess = (0.2 * seen_rows) ** 2, 0.5 * seconds / seen_rows
        slope = min(max((together + doubt * guess) / (spread + doubt), 0.0), seconds / seen_rows)
        unexplained = max(seconds_squared - seconds**2 - 2 * slope * together + slope**2 * spread, 0.0)
        mean = seconds + slope * (rows - seen_rows)
        return mean, unexplained * min(mean / seconds, 1.0) ** 2 + slope**2 * rows_variance


class FailureEstimate:
    """F from probes: the error left over the error planted. It starts from the tuner's figure."""

    def __init__(self, failure: float) -> None:
        self._prior = failure
        self._sums: _Fading | None = None

    def add(self, now: float, planted: float, left: float) -> None:
        """Count one probe."""
        if planted > 0:
            self._sums = self._sums or _Fading((planted, planted * self._prior), weight=10, seconds=300)
            self._sums.add(now, (planted, left))

    @property
    def failure(self) -> float:
        """The estimate, capped at 1: no lane is taken to be worse than discarding."""
        return min(self._sums.means[1] / self._sums.means[0] if self._sums else self._prior, 1.0)


@dataclass(frozen=True)
class LanePrior:
    """What the tuner measured of a lane."""

    seconds: float
    failure: float
    between: tuple[str, str, float] | None = None  # in place of probes: its F is this far from one lane's to another's


class StreamEstimates:
    """All estimates for one stream.

    Service time is cleaning, which differs by lane, plus handling (fetch, decode, encode, commit), which
    does not. So jobs on any lane, and probes, keep the estimate of an unused lane fresh.
    """

    def __init__(self, lanes: dict[str, LanePrior], rows: float, handling: float) -> None:
        self.demand = RateEstimate()
        self.probe_work = RateEstimate()  # probes sent, in batches of equal work
        self.lag = 0.0  # batches that wait outside the service
        self.cleaning = {name: DurationEstimate(lane.seconds, rows) for name, lane in lanes.items()}
        self.handling = DurationEstimate(handling, rows)
        self.failures = {name: FailureEstimate(lane.failure) for name, lane in lanes.items()}
        self._rows, self._priors = _Fading((rows, rows**2), weight=0, seconds=10), lanes

    def failure(self, lane: str) -> float:
        """F on a lane."""
        if (between := self._priors[lane].between) is None:
            return self.failures[lane].failure
        one, other = self.failure(between[0]), self.failure(between[1])
        return one + between[2] * max(other - one, 0.0)

    def add_batch(self, now: float, rows: int) -> None:
        """Count a batch's size."""
        self._rows.add(now, (rows, rows**2))

    def service(self, lane: str) -> tuple[float, float]:
        """The mean and the scv of the service time on a lane."""
        rows, squared = self._rows.means
        parts = [part.moments(rows, max(squared - rows**2, 0.0)) for part in (self.cleaning[lane], self.handling)]
        mean = max(parts[0][0] + parts[1][0], 1e-9)
        return mean, (parts[0][1] + parts[1][1]) / mean**2
