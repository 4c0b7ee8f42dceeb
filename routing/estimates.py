"""Keeps running estimates of what the queueing models need: arrival rates, service times, delays and F."""

import math
import statistics
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from queueing_models.single import Floats

_TICK = 0.125  # seconds
_SHORTEST = 4  # The fewest ticks over which a rate is taken.
_WINDOWS = (8, 16, 32, 64, 128, 256)  # The windows' lengths in ticks, from a second to half a minute.
# The rate has changed if two rates gain this much log-likelihood over one rate. Steady load seldom gains as much.
_EVIDENT_CHANGE = 8
_SERVICE_MEMORY_SECONDS = 10  # service times change with the machine's load
_OUTLIER = 3  # A measured time is capped at this many times the expected time.
_OUTLIERS_TO_BELIEVE = 3  # The cap is lifted once this many outliers come in a row.
_MOST_EXTRA_SLOWDOWN = 1.5  # An unused lane's slowdown is capped at this multiple of that of a lane in use.
_FAILURE_MEMORY_SECONDS = 300  # F changes slowly, and probes are few


class RateEstimate:
    """Estimates the arrivals per second, as the mean from the last evident change of rate until now.

    A fixed window would be either noisy or late. This estimate's window grows, up to about half a minute, until a
    change of rate within the window is evident. The window then begins at that change. So the estimate is steady under
    steady load, and follows a sudden change in the load within a second.
    """

    def __init__(self) -> None:
        # The arrivals in each tick, newest first. The first tick is still being counted.
        self._counts: deque[float] = deque(maxlen=_WINDOWS[-1] + 1)
        self._tick = 0

    def add(self, now: float, arrivals: float = 1.0) -> None:
        """Record that `arrivals` arrivals came at the time `now`, which is in seconds."""
        self._advance(now)
        if not self._counts:
            self._counts.append(0.0)
        self._counts[0] += arrivals

    def rate(self, now: float) -> float:
        """Return the estimated arrivals per second at the time `now`, or 0 if no arrival has been recorded."""
        self._advance(now)
        if not self._counts:
            return 0.0
        # For each tick, take the arrivals and the seconds from the tick's start until now.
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
    """Return how many ticks ago the arrival rate changed, or None if no change is evident.

    A tick is an eighth of a second. `arrivals[i]` and `seconds[i]` cover the period from the start of the tick i ticks
    ago until now. A change is evident if two Poisson rates, one before it and one after it, explain the counts far
    better than a single rate.
    """
    if len(arrivals) <= _SHORTEST + 1:
        return None
    since, before = arrivals[_SHORTEST:-1], np.maximum(arrivals[-1] - arrivals[_SHORTEST:-1], 0)
    split = seconds[_SHORTEST:-1]
    gain = _log_likelihood(since, split) + _log_likelihood(before, seconds[-1] - split)
    gain -= _log_likelihood(since + before, seconds[-1:])
    return _SHORTEST + int(gain.argmax()) if gain.max() > _EVIDENT_CHANGE else None


def _log_likelihood(arrivals: Floats, seconds: Floats) -> Floats:
    """Return the Poisson log-likelihood of `arrivals` in `seconds`, at the rate `arrivals / seconds`.

    Terms whose sum is the same for every way of splitting a period are left out.
    """
    return arrivals * np.log(np.maximum(arrivals, 1e-9) / seconds)


class _MovingMeans:
    """Keeps exponentially weighted moving means of several quantities, starting from the values in `prior`.

    The weight of past observations decays with the time constant `seconds`, but never falls below the weight of
    `least_weight` observations.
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
    """Estimates the moving mean and variance of a duration that does not depend on a batch's number of rows.

    Outliers are capped, so one very long duration does not mislead the estimate.
    """

    def __init__(self) -> None:
        self._estimate: DurationEstimate | None = None
        self._first: list[float] = []

    def add(self, now: float, seconds: float) -> None:
        """Record one duration of `seconds`, observed at the time `now`.

        The estimate starts from the median of the first four durations.
        """
        if self._estimate:
            self._estimate.add(now, 1, seconds)
            return
        self._first.append(max(seconds, 1e-6))
        if len(self._first) > _OUTLIERS_TO_BELIEVE:
            self._estimate = DurationEstimate(statistics.median_low(self._first), 1)

    @property
    def seconds(self) -> float:
        """The estimated mean duration in seconds, which is 0 until four durations have been recorded."""
        return self._estimate.moments(1, 0)[0] if self._estimate else 0.0

    @property
    def variance(self) -> float:
        """The estimated variance of the duration in square seconds, which is 0 until four have been recorded."""
        return self._estimate.moments(1, 0)[1] if self._estimate else 0.0


@dataclass(frozen=True)
class Travel:
    """Estimates of the time that jobs spend in transit to and from one kind of worker, local or remote.

    `there` is the time that a job takes to reach an idle worker. `back` is the time that the worker's reply takes to
    come back.
    """

    there: MovingTime = field(default_factory=MovingTime)
    back: MovingTime = field(default_factory=MovingTime)

    @property
    def seconds(self) -> float:
        """The mean round-trip time in seconds: a job's way to its worker plus the reply's way back."""
        return self.there.seconds + self.back.seconds

    @property
    def variance(self) -> float:
        """The variance, in square seconds, of a job's way to its worker plus the reply's way back."""
        return self.there.variance + self.back.variance

    def there_beyond(self, changeover: float) -> float:
        """Return the mean seconds that a job takes to reach its worker, less the `changeover`, and at least 0.

        The changeover is a worker's time between one job and the next. The queueing models count the changeover as
        service time, so only the remainder counts as delay.
        """
        return max(self.there.seconds - changeover, 0)


class DurationEstimate:
    """Estimates how many seconds some work on a batch takes, as a + b·rows, and the variance of that time.

    The coefficients a and b come from a ridge regression on exponentially weighted moving means. The estimate starts
    from a prior of `seconds` for a batch of `rows` rows.
    """

    def __init__(self, seconds: float, rows: float) -> None:
        prior = (rows, seconds, rows**2, rows * seconds, 1.1 * seconds**2)  # with an scv of 0.1
        self._averages = _MovingMeans(prior, least_weight=2, seconds=_SERVICE_MEMORY_SECONDS)
        self._outliers = 0  # The number of outliers that have come in a row.
        self.last_added = -math.inf

    def scale(self, factor: float) -> None:
        """Rescale the estimate as if every duration recorded so far had been `factor` times as long."""
        powers = 0, 1, 0, 1, 2
        self._averages.means = [mean * factor**power for mean, power in zip(self._averages.means, powers, strict=True)]

    def add(self, now: float, rows: float, seconds: float) -> None:
        """Record that the work on a batch of `rows` rows took `seconds`, as observed at the time `now`.

        A pause of the machine, or a first job that loads something, is no lasting cost. So a duration is capped at
        three times the expected duration. The cap is lifted from the third such outlier in a row.
        """
        seen_rows, seen_seconds, *_ = self._averages.means
        longest = _OUTLIER * seen_seconds * max(rows / seen_rows, 1)
        self._outliers = self._outliers + 1 if seconds > longest else 0
        if self._outliers < _OUTLIERS_TO_BELIEVE:
            seconds = min(seconds, longest)
        self.last_added = now
        self._averages.add(now, (rows, seconds, rows**2, rows * seconds, seconds**2))

    def moments(self, rows: float, rows_variance: float) -> tuple[float, float]:
        """Return the mean and the variance of the duration, in seconds and in square seconds.

        The figures are for batches whose number of rows has the mean `rows` and the variance `rows_variance`.
        """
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
    """Estimates a lane's F, which is the error that probes find left divided by the error that they planted.

    A probe is a job that adds faults to a copy of a batch, and cleans that copy on the lane. The estimate starts from
    `failure`, the F that the tuner measured, and then follows a moving mean of the probes.
    """

    def __init__(self, failure: float) -> None:
        self._prior = failure
        self._averages: _MovingMeans | None = None  # The means of the error planted and of the error left.

    def add(self, now: float, planted: float, left: float) -> None:
        """Record one measurement of a lane's F: the error that was `planted` in a batch, and how much the lane `left`.

        Such a measurement is called a probe. The tuner's F, from which the estimate starts, weighs as much as ten
        probes that each plant as much error as the first. A probe that planted no error is ignored.
        """
        if planted > 0:
            if self._averages is None:
                prior = (planted, planted * self._prior)
                self._averages = _MovingMeans(prior, least_weight=10, seconds=_FAILURE_MEMORY_SECONDS)
            self._averages.add(now, (planted, left))

    @property
    def failure(self) -> float:
        """The lane's estimated F, capped at 1 so that no lane counts as worse than leaving a batch uncleaned."""
        if self._averages is None:
            return min(self._prior, 1.0)
        planted, left = self._averages.means
        return min(left / planted, 1.0)


@dataclass(frozen=True)
class LanePrior:
    """The tuner's measurements of a lane, from which the router's running estimates start.

    `seconds` is the time to clean one batch of the size that the tuner used. `failure` is the lane's F, the share of
    the error that it leaves. `between` may be a tuple (better lane, worse lane, fraction). The lane's F is then not
    measured while the service runs, but is placed that fraction of the way from the better lane's F to the worse
    lane's.
    """

    seconds: float
    failure: float
    # A better lane, a worse lane, and the fraction of the way from the first to the second at which this lane's F lies.
    between: tuple[str, str, float] | None = None


class StreamEstimates:
    """Holds the router's running estimates for one stream: arrival rate, batch size, and each lane's time and F.

    A service time is the sum of cleaning, which differs by lane, and handling (fetch, decode, encode, commit), which
    does not. So jobs on any lane keep the handling time up to date. The cleaning time of an unused lane comes from
    probes, the jobs that measure each lane's F on a copy of a batch.
    """

    def __init__(self, lanes: dict[str, LanePrior], rows: float, handling: float) -> None:
        self.demand = RateEstimate()
        self.probe_work = RateEstimate()  # The probes that are sent, counted as ordinary batches of equal work.
        self.lag = 0.0  # The number of batches that wait unread outside the service.
        self.cleaning = {name: DurationEstimate(lane.seconds, rows) for name, lane in lanes.items()}
        self.handling = DurationEstimate(handling, rows)
        self.failures = {name: FailureEstimate(lane.failure) for name, lane in lanes.items()}
        self._rows = _MovingMeans((rows, rows**2), least_weight=0, seconds=_SERVICE_MEMORY_SECONDS)
        self._priors = lanes
        self._tuned_rows = rows

    def add_cleaning(self, now: float, lane: str, rows: int, seconds: float) -> None:
        """Record that a lane took `seconds` to clean a batch of `rows` rows.

        The call also corrects lanes that were last measured while the machine was slow. A lane's slowdown is its
        estimated time divided by the tuner's time. If a lane has been unused for 10 seconds, its slowdown is capped at
        1.5 times the slowdown of the lane that just ran. That cap is never below 1.5.
        """
        self.cleaning[lane].add(now, rows, seconds)
        for name, estimate in self.cleaning.items():
            if now - estimate.last_added > _SERVICE_MEMORY_SECONDS:
                most = _MOST_EXTRA_SLOWDOWN * max(self._slowdown(lane), 1)
                estimate.scale(min(most / self._slowdown(name), 1))

    def _slowdown(self, lane: str) -> float:
        """Return a lane's estimated cleaning time divided by the tuner's time, for a batch of the tuned size."""
        return self.cleaning[lane].moments(self._tuned_rows, 0)[0] / self._priors[lane].seconds

    def failure(self, lane: str) -> float:
        """Return the stream's estimated F (the share of planted error left) on a lane.

        The estimate follows the probes, which are the jobs that measure F on copies of batches. If the lane's
        `LanePrior` has `between` set, the result is instead interpolated between the estimates for two other lanes.
        """
        between = self._priors[lane].between
        if between is None:
            return self.failures[lane].failure
        better_lane, worse_lane, fraction = between
        better = self.failure(better_lane)
        return better + fraction * max(self.failure(worse_lane) - better, 0.0)

    def add_batch(self, now: float, rows: int) -> None:
        """Record a batch's number of rows in the moving mean and variance of the stream's batch size."""
        self._rows.add(now, (rows, rows**2))

    def service(self, lane: str, changeover: float = 0.0) -> tuple[float, float]:
        """Return the mean (in seconds) and the squared coefficient of variation of a lane's service time.

        The service time is the cleaning, the handling (fetch, decode, encode, commit) and the `changeover`, which is a
        worker's time between two jobs. The figures are for the stream's recent batch sizes.
        """
        rows, rows_squared = self._rows.means
        rows_variance = max(rows_squared - rows**2, 0.0)
        cleaning_mean, cleaning_variance = self.cleaning[lane].moments(rows, rows_variance)
        handling_mean, handling_variance = self.handling.moments(rows, rows_variance)
        mean = max(cleaning_mean + handling_mean + changeover, 1e-9)
        return mean, (cleaning_variance + handling_variance) / mean**2

    def mean_service(self, lane: str) -> float:
        """Return the mean seconds that a worker takes to clean and handle one of the stream's batches on a lane."""
        mean, _ = self.service(lane)
        return mean
