"""Running estimates of what the models need: arrival rates, service times, and F."""

import math
import statistics
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from queueing_models.single import Floats

_TICK = 0.125  # seconds
_SHORTEST = 4  # ticks, over which a rate is taken
_WINDOWS = (8, 16, 32, 64, 128, 256)  # in ticks: a second to half a minute
_EVIDENT_CHANGE = 8  # the log-likelihood that two rates gain over one. Steady load seldom gives as much
_SERVICE_MEMORY_SECONDS = 10  # service times change with the machine's load
_OUTLIER = 3  # times the expected time. A longer one counts as only so long,
_OUTLIERS_TO_BELIEVE = 3  # until so many come in a row
_MOST_EXTRA_SLOWDOWN = 1.5  # that an unused lane is believed to have, over a lane in use
_FAILURE_MEMORY_SECONDS = 300  # F changes slowly, and probes are few


class RateEstimate:
    """Arrivals per second, since the rate last seemed to change.

    A fixed window is either noisy or late. This one grows until a change within it is evident, and then begins at that
    change. So it is steady under steady load, and follows a step within a second.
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
        """Arrivals per second."""
        self._advance(now)
        if not self._counts:
            return 0.0
        # For each tick, from its start until now.
        arrivals = np.maximum(np.cumsum(self._counts), 0)
        seconds = _TICK * np.arange(len(arrivals)) + max(now - self._tick * _TICK, 0.0)
        start = len(arrivals) - 1
        for window in _WINDOWS:
            oldest = min(window, len(arrivals) - 1)
            if (change := _change_within(arrivals[: oldest + 1], seconds[: oldest + 1])) is not None:
                start = change
                break
        return float(arrivals[start] / max(seconds[start], _SHORTEST * _TICK))

    def _advance(self, now: float) -> None:
        tick = math.floor(now / _TICK)
        if self._counts:
            self._counts.extendleft([0.0] * min(tick - self._tick, _WINDOWS[-1] + 1))
        self._tick = tick


def _change_within(arrivals: Floats, seconds: Floats) -> int | None:
    """The first tick of the new rate, if two Poisson rates explain these counts far better than one."""
    if len(arrivals) <= _SHORTEST + 1:
        return None
    since, before = arrivals[_SHORTEST:-1], np.maximum(arrivals[-1] - arrivals[_SHORTEST:-1], 0)
    split = seconds[_SHORTEST:-1]
    gain = _log_likelihood(since, split) + _log_likelihood(before, seconds[-1] - split)
    gain -= _log_likelihood(since + before, seconds[-1:])
    return _SHORTEST + int(gain.argmax()) if gain.max() > _EVIDENT_CHANGE else None


def _log_likelihood(arrivals: Floats, seconds: Floats) -> Floats:
    """At their own rate, without the terms that are the same for any split."""
    return arrivals * np.log(np.maximum(arrivals, 1e-9) / seconds)


class _MovingMeans:
    """Exponentially weighted means of several terms, which start at `prior`.

    The weight of the past decays with the time constant `seconds`, but never below that of `least_weight` observations.
    """

    def __init__(self, prior: tuple[float, ...], least_weight: float, seconds: float) -> None:
        self.means = list(prior)
        self._weight = least_weight
        self._least_weight = least_weight
        self._seconds = seconds
        self._time: float | None = None

    def add(self, now: float, terms: tuple[float, ...]) -> None:
        elapsed = 0.0 if self._time is None else max(now - self._time, 0.0)
        self._time = now
        self._weight = max(self._weight * math.exp(-elapsed / self._seconds), self._least_weight) + 1
        self.means = [mean + (term - mean) / self._weight for mean, term in zip(self.means, terms, strict=True)]


class MovingTime:
    """The mean of a time that does not depend on the rows. One very long time does not mislead it."""

    def __init__(self) -> None:
        self._estimate: DurationEstimate | None = None
        self._first: list[float] = []

    def add(self, now: float, seconds: float) -> None:
        """Count one. The estimate starts from the median of the first few."""
        if self._estimate:
            self._estimate.add(now, 1, seconds)
            return
        self._first.append(max(seconds, 1e-6))
        if len(self._first) > _OUTLIERS_TO_BELIEVE:
            self._estimate = DurationEstimate(statistics.median_low(self._first), 1)

    @property
    def seconds(self) -> float:
        """0 until a few have been counted."""
        return self._estimate.moments(1, 0)[0] if self._estimate else 0.0

    @property
    def variance(self) -> float:
        """The variance of the times, in square seconds. It is 0 until a few have been counted."""
        return self._estimate.moments(1, 0)[1] if self._estimate else 0.0


@dataclass(frozen=True)
class Travel:
    """How long a job takes to reach one kind of worker that is idle, and how long its reply takes to come back."""

    there: MovingTime = field(default_factory=MovingTime)
    back: MovingTime = field(default_factory=MovingTime)

    @property
    def seconds(self) -> float:
        """The time of both ways together."""
        return self.there.seconds + self.back.seconds

    @property
    def variance(self) -> float:
        """The variance of both ways together, in square seconds."""
        return self.there.variance + self.back.variance

    def there_beyond(self, changeover: float) -> float:
        """Return the part of the way there that is delay. The models count the `changeover` as service."""
        return max(self.there.seconds - changeover, 0)


class DurationEstimate:
    """How long some work takes, as a + b·rows, with its variance. It is a ridge regression on moving means."""

    def __init__(self, seconds: float, rows: float) -> None:
        prior = (rows, seconds, rows**2, rows * seconds, 1.1 * seconds**2)  # with an scv of 0.1
        self._averages = _MovingMeans(prior, least_weight=2, seconds=_SERVICE_MEMORY_SECONDS)
        self._outliers = 0  # in a row
        self.last_added = -math.inf

    def scale(self, factor: float) -> None:
        """Take all the times so far to have been so many times as long."""
        powers = 0, 1, 0, 1, 2
        self._averages.means = [mean * factor**power for mean, power in zip(self._averages.means, powers, strict=True)]

    def add(self, now: float, rows: float, seconds: float) -> None:
        """Count one piece of work. A pause of the machine, or a first job that loads something, is no lasting cost."""
        seen_rows, seen_seconds, *_ = self._averages.means
        longest = _OUTLIER * seen_seconds * max(rows / seen_rows, 1)
        self._outliers = self._outliers + 1 if seconds > longest else 0
        if self._outliers < _OUTLIERS_TO_BELIEVE:
            seconds = min(seconds, longest)
        self.last_added = now
        self._averages.add(now, (rows, seconds, rows**2, rows * seconds, seconds**2))

    def moments(self, rows: float, rows_variance: float) -> tuple[float, float]:
        """The mean and the variance of the time, for batches whose rows have this mean and variance."""
        seen_rows, seconds, rows_squared, product, seconds_squared = self._averages.means
        seen_variance = max(rows_squared - seen_rows**2, 0.0)
        covariance = product - seen_rows * seconds

        # While all batches are of one size, the data say nothing of b: half the time is taken to grow with rows.
        # That prior counts as much as data whose sizes vary by a fifth.
        prior_slope = 0.5 * seconds / seen_rows
        prior_weight = (0.2 * seen_rows) ** 2
        slope = (covariance + prior_weight * prior_slope) / (seen_variance + prior_weight)
        slope = min(max(slope, 0.0), seconds / seen_rows)  # so that neither a nor b is negative

        mean = seconds + slope * (rows - seen_rows)
        residual = max(seconds_squared - seconds**2 - 2 * slope * covariance + slope**2 * seen_variance, 0.0)
        residual *= min(mean / seconds, 1.0) ** 2  # shorter work is taken to vary less
        return mean, residual + slope**2 * rows_variance


class FailureEstimate:
    """F from probes: the error left over the error planted. It starts from the tuner's figure."""

    def __init__(self, failure: float) -> None:
        self._prior = failure
        self._averages: _MovingMeans | None = None  # of the error planted and the error left

    def add(self, now: float, planted: float, left: float) -> None:
        """Count one probe. The tuner's figure counts as ten of the size of the first."""
        if planted > 0:
            if self._averages is None:
                prior = (planted, planted * self._prior)
                self._averages = _MovingMeans(prior, least_weight=10, seconds=_FAILURE_MEMORY_SECONDS)
            self._averages.add(now, (planted, left))

    @property
    def failure(self) -> float:
        """The estimate, capped at 1: no lane is taken to be worse than discarding."""
        if self._averages is None:
            return min(self._prior, 1.0)
        planted, left = self._averages.means
        return min(left / planted, 1.0)


@dataclass(frozen=True)
class LanePrior:
    """What the tuner measured of a lane."""

    seconds: float
    failure: float
    # In place of probes: a better lane, a worse lane, and the fraction of the way between them at which its F lies.
    between: tuple[str, str, float] | None = None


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
        self._rows = _MovingMeans((rows, rows**2), least_weight=0, seconds=_SERVICE_MEMORY_SECONDS)
        self._priors = lanes
        self._tuned_rows = rows

    def add_cleaning(self, now: float, lane: str, rows: int, seconds: float) -> None:
        """Count a job. A lane that was measured in a slow spell, and has been out of use since, recovers with it."""
        self.cleaning[lane].add(now, rows, seconds)
        for name, estimate in self.cleaning.items():
            if now - estimate.last_added > _SERVICE_MEMORY_SECONDS:
                most = _MOST_EXTRA_SLOWDOWN * max(self._slowdown(lane), 1)
                estimate.scale(min(most / self._slowdown(name), 1))

    def _slowdown(self, lane: str) -> float:
        """Its time over the tuner's, for a batch of the tuned size."""
        return self.cleaning[lane].moments(self._tuned_rows, 0)[0] / self._priors[lane].seconds

    def failure(self, lane: str) -> float:
        """F on a lane."""
        between = self._priors[lane].between
        if between is None:
            return self.failures[lane].failure
        better_lane, worse_lane, fraction = between
        better = self.failure(better_lane)
        return better + fraction * max(self.failure(worse_lane) - better, 0.0)

    def add_batch(self, now: float, rows: int) -> None:
        """Count a batch's size."""
        self._rows.add(now, (rows, rows**2))

    def service(self, lane: str, changeover: float = 0.0) -> tuple[float, float]:
        """The mean and the scv of the service time on a lane."""
        rows, rows_squared = self._rows.means
        rows_variance = max(rows_squared - rows**2, 0.0)
        cleaning_mean, cleaning_variance = self.cleaning[lane].moments(rows, rows_variance)
        handling_mean, handling_variance = self.handling.moments(rows, rows_variance)
        mean = max(cleaning_mean + handling_mean + changeover, 1e-9)
        return mean, (cleaning_variance + handling_variance) / mean**2

    def mean_service(self, lane: str) -> float:
        """The mean service time on a lane."""
        mean, _ = self.service(lane)
        return mean
