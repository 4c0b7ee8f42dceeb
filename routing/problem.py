"""Represents a routing scenario as NumPy arrays, and computes the cost of any routing of that scenario."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from queueing_models.classes import Discipline, numbers_in_system, response_times, split_scv
from queueing_models.single import Floats
from routing.scenario import Scenario

Ints: TypeAlias = NDArray[np.int64]

NEGLIGIBLE_SHARE = 1e-9  # A share of batches below this is treated as a rounding error.
_LIMIT_TOLERANCE = 1e-7  # The solvers meet a limit only to within this tolerance.


@dataclass(frozen=True)
class Figures:
    """The cost, the response time and the F that a routing achieves, each as a mean over all batches.

    `cost` and `response_time` are in seconds. `failure` is F, the share of the planted error that cleaning leaves.
    """

    cost: float
    response_time: float
    failure: float


@dataclass(frozen=True)
class Problem:
    """The array form of a routing scenario, which describes streams and groups of identical workers (servers).

    The methods evaluate a routing, which is an array `shares[stream, group]` of the share of each stream's batches that
    goes to each group. The workers of a group split the group's share evenly. Batches that go to no group are
    discarded, which means passed on uncleaned.
    """

    rates: Floats  # `rates`, `weights` and `arrival_scv` are indexed by stream.
    weights: Floats
    arrival_scv: Floats
    mean: Floats  # `mean`, `scv` and `failure` are indexed [stream, group].
    scv: Floats
    failure: Floats
    counts: Ints  # The number of servers in each group.
    beta: float
    discard: bool
    discipline: Discipline
    max_failure: float = np.inf
    max_response_time: float = np.inf
    delay: float = 0.0

    @classmethod
    def of(cls, scenario: Scenario) -> Self:
        """Return a scenario in array form, with a column for each of its lanes or fixed workers.

        Each column stands for a group of identical workers, and each group starts with one worker.
        """
        streams = scenario.streams
        options = scenario.options

        def matrix(field: str) -> Floats:
            return np.array([[option.figure(field, stream.name) for option in options] for stream in streams], float)

        return cls(
            rates=np.array([stream.rate for stream in streams], float),
            weights=np.array([stream.weight for stream in streams], float),
            arrival_scv=np.array([stream.arrival_scv for stream in streams], float),
            mean=matrix("mean"),
            scv=matrix("scv"),
            failure=matrix("failure"),
            counts=np.ones(len(options), np.int64),
            beta=scenario.beta,
            discard=scenario.discard,
            discipline=scenario.discipline,
            max_failure=np.inf if scenario.max_failure is None else scenario.max_failure,
            max_response_time=scenario.max_mean_response_time or np.inf,
            delay=scenario.delay,
        )

    @property
    def least_failure(self) -> float:
        """The lowest possible mean F, which results if every stream always gets its best-quality lane."""
        return float(self.mix @ self.failure.min(axis=1))

    def grouped(self, groups: Ints, counts: Ints) -> Self:
        """Return a copy of the problem with only the groups of identical workers at the indices `groups`.

        `counts` is the new number of workers in each. An index may be repeated, which makes several groups of the same
        kind of worker.
        """
        return replace(
            self, mean=self.mean[:, groups], scv=self.scv[:, groups], failure=self.failure[:, groups], counts=counts
        )

    def of_streams(self, streams: Ints) -> Self:
        """Return a copy of the problem that has only the streams at the given indices."""
        fields = ("rates", "weights", "arrival_scv", "mean", "scv", "failure")
        return replace(self, **{field: getattr(self, field)[streams] for field in fields})

    @cached_property
    def mix(self) -> Floats:
        """Each stream's share of all batches. The shares are equal if no stream has traffic."""
        total = self.rates.sum()
        return self.rates / total if total else np.full(len(self.rates), 1 / len(self.rates))

    @cached_property
    def is_poisson(self) -> bool:
        """True if every stream's batches arrive as a Poisson process, that is, with an `arrival_scv` of 1."""
        return bool((self.arrival_scv == 1).all())

    def flows(self, shares: Floats) -> Floats:
        """Return the batches per second that one worker of each group gets from each stream, as [stream, group].

        `shares` is the share of each stream's batches that goes to each group of identical workers.
        """
        return shares * self.rates[:, None] / self.counts

    def utilisation(self, shares: Floats) -> Floats:
        """Return the share of time for which the workers of each group of identical workers are busy.

        `shares` is the share of each stream's batches that goes to each group. A result of 1 or more means that the
        group is overloaded.
        """
        return (self.flows(shares) * self.mean).sum(axis=0)

    def times(self, shares: Floats) -> Floats:
        """Return each stream's mean response time at each group of identical workers, in seconds, as [stream, group].

        `shares` is the share of each stream's batches that goes to each group. Each time includes the fixed `delay`
        that a job spends in transit, and is infinite where the queue is unstable.
        """
        arrivals = None if self.is_poisson else split_scv(shares / self.counts, self.arrival_scv[:, None])
        return self.delay + response_times(self.flows(shares), self.mean, self.scv, self.discipline, arrivals)

    def stream_times(self, shares: Floats) -> Floats:
        """Return each stream's mean response time in seconds, if its batches are split among the workers by `shares`.

        A batch that goes to no worker is passed on uncleaned, and counts as taking no time.
        """
        return numbers_in_system(shares, self.times(shares)).sum(axis=-1)

    def stream_failures(self, shares: Floats) -> Floats:
        """Return each stream's mean F (the share of error left), if `shares` splits its batches among the workers.

        A batch that goes to no worker is passed on uncleaned, and so counts with an F of 1.
        """
        return (shares * self.failure).sum(axis=-1) + self.discarded(shares)

    def discarded(self, shares: Floats) -> Floats:
        """Return the share of each stream's batches that the routing `shares` passes on uncleaned."""
        rest = 1 - shares.sum(axis=-1)
        return np.where(rest > NEGLIGIBLE_SHARE, rest, 0.0)

    def figures(self, shares: Floats) -> Figures:
        """Return the cost, the mean response time R and the mean F of the routing `shares`.

        The cost is Σ mix·(weight·R + beta·F) over the streams, where mix is a stream's share of all batches.
        """
        return self.figures_from(self.stream_times(shares), self.stream_failures(shares))

    def figures_from(self, stream_times: Floats, stream_failures: Floats) -> Figures:
        """Return the overall cost, mean response time and mean F, given each stream's response time and F."""
        times = np.where(self.mix > 0, stream_times, 0.0) * self.mix
        failure = float(self.mix @ stream_failures)
        cost = float(times @ self.weights) + self.beta * failure
        return Figures(cost=cost, response_time=float(times.sum()), failure=failure)

    def excess(self, figures: Figures) -> float:
        """Return how far the figures exceed the problem's limits, or 0 if the figures keep the limits.

        The result is the relative excess of the mean response time plus the absolute excess of F.
        """
        too_slow = figures.response_time / self.max_response_time - 1 if np.isfinite(self.max_response_time) else 0.0
        excess = max(too_slow, 0.0) + max(figures.failure - self.max_failure, 0.0)
        return excess if excess > _LIMIT_TOLERANCE else 0.0
