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

    rates: Floats
    weights: Floats
    arrival_scv: Floats
    mean: Floats  # this and the next two: [stream, group]
    scv: Floats
    failure: Floats
    counts: Ints
    beta: float
    discard: bool
    discipline: Discipline
    max_failure: float = np.inf
    max_response_time: float = np.inf

    @classmethod
    def of(cls, scenario: Scenario) -> Self:
        """The problem with one group of one for each server or lane."""
        streams, options = scenario.streams, scenario.options
        mean, scv, failure = (
            np.array([[option.figure(field, stream.name) for option in options] for stream in streams], dtype=float)
            for field in ("mean", "scv", "failure")
        )
        rates, weights, arrival_scv = np.array([[s.rate, s.weight, s.arrival_scv] for s in streams], dtype=float).T
        objective = scenario.beta, scenario.discard, scenario.discipline
        limits = (
            np.inf if limit is None else limit for limit in (scenario.max_failure, scenario.max_mean_response_time)
        )
        return cls(
            rates, weights, arrival_scv, mean, scv, failure, np.ones(len(options), np.int64), *objective, *limits
        )

    def grouped(self, groups: Ints, counts: Ints) -> Self:
        """The problem with `counts` servers like each of these groups."""
        mean, scv, failure = (figure[:, groups] for figure in (self.mean, self.scv, self.failure))
        return replace(self, mean=mean, scv=scv, failure=failure, counts=counts)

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
        """Whether all arrivals are."""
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
        return response_times(self.flows(shares), self.mean, self.scv, self.discipline, arrivals)

    def stream_times(self, shares: Floats) -> Floats:
        """Each stream's mean response time. A discarded batch takes none."""
        return numbers_in_system(shares, self.times(shares)).sum(axis=-1)

    def stream_failures(self, shares: Floats) -> Floats:
        """Each stream's mean F. A discarded batch keeps all its error."""
        return (shares * self.failure).sum(axis=-1) + self.discarded(shares)

    def discarded(self, shares: Floats) -> Floats:
        """The share of each stream that is passed on raw."""
        rest = 1 - shares.sum(axis=-1)
        return np.where(rest > 1e-9, rest, 0.0)

    def figures(self, shares: Floats) -> Figures:
        """The cost of a routing, and its two parts."""
        times = np.where(self.mix > 0, self.stream_times(shares), 0.0) * self.mix
        failure = float(self.mix @ self.stream_failures(shares))
        return Figures(float(times @ self.weights) + self.beta * failure, float(times.sum()), failure)

    def excess(self, figures: Figures) -> float:
        """By how much the figures break the limits: 0 if they keep them."""
        too_slow = figures.response_time / self.max_response_time - 1 if np.isfinite(self.max_response_time) else 0.0
        excess = max(too_slow, 0.0) + max(figures.failure - self.max_failure, 0.0)
        return excess if excess > 1e-7 else 0.0
