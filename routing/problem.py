"""A scenario as arrays, and the cost of any routing of it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from queueing_models.classes import Discipline, numbers_in_system, response_times, split_scv
from queueing_models.single import Floats
from routing.scenario import Scenario

Ints: TypeAlias = NDArray[np.int64]

NEGLIGIBLE_SHARE = 1e-9  # a share below this is a rounding error
_LIMIT_TOLERANCE = 1e-7  # the solvers meet a limit only to within this


@dataclass(frozen=True)
class Figures:
    """What a routing achieves, as means over all batches."""

    cost: float
    response_time: float
    failure: float


@dataclass(frozen=True)
class Problem:
    """Streams, and groups of identical servers. A routing is `shares[stream, group]`; the rest is discarded.

    The servers of a group split its share evenly.
    """

    rates: Floats  # this and the next two: [stream]
    weights: Floats
    arrival_scv: Floats
    mean: Floats  # this and the next two: [stream, group]
    scv: Floats
    failure: Floats
    counts: Ints  # the servers in each group
    beta: float
    discard: bool
    discipline: Discipline
    max_failure: float = np.inf
    max_response_time: float = np.inf
    delay: float = 0.0

    @classmethod
    def of(cls, scenario: Scenario) -> Self:
        """The problem in which each server or lane of the scenario is a group of one."""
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
        """The F if every stream always got its best lane."""
        return float(self.mix @ self.failure.min(axis=1))

    def grouped(self, groups: Ints, counts: Ints) -> Self:
        """The problem with `counts` servers like each of these groups."""
        return replace(
            self, mean=self.mean[:, groups], scv=self.scv[:, groups], failure=self.failure[:, groups], counts=counts
        )

    def of_streams(self, streams: Ints) -> Self:
        """The problem with only these streams."""
        fields = ("rates", "weights", "arrival_scv", "mean", "scv", "failure")
        return replace(self, **{field: getattr(self, field)[streams] for field in fields})

    @cached_property
    def mix(self) -> Floats:
        """Each stream's share of all batches."""
        total = self.rates.sum()
        return self.rates / total if total else np.full(len(self.rates), 1 / len(self.rates))

    @cached_property
    def is_poisson(self) -> bool:
        """Whether every stream's arrivals are Poisson."""
        return bool((self.arrival_scv == 1).all())

    def flows(self, shares: Floats) -> Floats:
        """Batches per second at each single server."""
        return shares * self.rates[:, None] / self.counts

    def utilisation(self, shares: Floats) -> Floats:
        """How busy each group's servers are."""
        return (self.flows(shares) * self.mean).sum(axis=0)

    def times(self, shares: Floats) -> Floats:
        """Each stream's response time at each group."""
        arrivals = None if self.is_poisson else split_scv(shares / self.counts, self.arrival_scv[:, None])
        return self.delay + response_times(self.flows(shares), self.mean, self.scv, self.discipline, arrivals)

    def stream_times(self, shares: Floats) -> Floats:
        """Each stream's mean response time. A discarded batch takes none."""
        return numbers_in_system(shares, self.times(shares)).sum(axis=-1)

    def stream_failures(self, shares: Floats) -> Floats:
        """Each stream's mean F. A discarded batch keeps all its error."""
        return (shares * self.failure).sum(axis=-1) + self.discarded(shares)

    def discarded(self, shares: Floats) -> Floats:
        """The share of each stream that is passed on raw."""
        rest = 1 - shares.sum(axis=-1)
        return np.where(rest > NEGLIGIBLE_SHARE, rest, 0.0)

    def figures(self, shares: Floats) -> Figures:
        """The cost of a routing, Σ mix·(weight·R + beta·F) over the streams, with its mean R and mean F."""
        return self.figures_from(self.stream_times(shares), self.stream_failures(shares))

    def figures_from(self, stream_times: Floats, stream_failures: Floats) -> Figures:
        """The same from each stream's R and F."""
        times = np.where(self.mix > 0, stream_times, 0.0) * self.mix
        failure = float(self.mix @ stream_failures)
        cost = float(times @ self.weights) + self.beta * failure
        return Figures(cost=cost, response_time=float(times.sum()), failure=failure)

    def excess(self, figures: Figures) -> float:
        """By how much the figures break the limits: the relative excess of time plus the excess of F, or 0."""
        too_slow = figures.response_time / self.max_response_time - 1 if np.isfinite(self.max_response_time) else 0.0
        excess = max(too_slow, 0.0) + max(figures.failure - self.max_failure, 0.0)
        return excess if excess > _LIMIT_TOLERANCE else 0.0
