"""A plan: who runs which lane, and where each stream's batches go."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from queueing_models.single import Floats
from routing.problem import Figures, Ints, Problem
from routing.scenario import DISCARD, Scenario


@dataclass(frozen=True)
class Plan:
    """A routing of a scenario. Workers that run the same option and get the same shares form a group."""

    scenario: Scenario
    problem: Problem  # with one column for each group
    options: Ints  # for each group, its server or lane in the scenario
    shares: Floats  # [stream, group]
    reason: str | None = None  # why the scenario is infeasible; the routing is then the nearest to feasible

    @classmethod
    def with_shares(cls, scenario: Scenario, counts: Ints, shares: Floats) -> "Plan":
        """A routing chosen by hand: `counts` workers on each option, and `shares[stream, option]`."""
        staffed = np.flatnonzero(counts)
        problem = Problem.of(scenario).grouped(staffed, counts[staffed])
        return cls(scenario=scenario, problem=problem, options=staffed, shares=shares[:, staffed])

    @property
    def feasible(self) -> bool:
        """Whether it is stable and keeps the limits."""
        return self.reason is None

    @cached_property
    def figures(self) -> Figures:
        """Its cost, response time and F."""
        return self.problem.figures(self.shares)

    @property
    def staffing(self) -> dict[str, int]:
        """The number of workers on each option."""
        return {name: int(count) for name, count in self._by_option(self.problem.counts).items()}

    @property
    def routing(self) -> dict[str, dict[str, float]]:
        """For each stream, the probability of each option and of discarding."""
        streams = zip(self.scenario.streams, self.shares, self.problem.discarded(self.shares), strict=True)
        return {stream.name: self._by_option(shares) | {DISCARD: float(rest)} for stream, shares, rest in streams}

    @property
    def utilisation(self) -> dict[str, float]:
        """How busy each option's workers are, on average."""
        work = self._by_option(self.problem.utilisation(self.shares) * self.problem.counts)
        return {name: work[name] / max(count, 1) for name, count in self.staffing.items()}

    def to_json(self) -> dict[str, Any]:
        """The plan as `plan --json` prints it, with null for what is unbounded."""
        times = self.problem.stream_times(self.shares)
        failures = self.problem.stream_failures(self.shares)
        streams = {
            stream.name: {
                "response_time": bounded(time),
                "failure": failure,
                "in_system": bounded(stream.rate * time if stream.rate else 0.0),
            }
            for stream, time, failure in zip(self.scenario.streams, times.tolist(), failures.tolist(), strict=True)
        }
        return {
            "feasible": self.feasible,
            **({"reason": self.reason} if self.reason else {}),
            "routing": self.routing,
            **({"staffing": self.staffing} if self.scenario.lanes else {}),
            "cost": bounded(self.figures.cost),
            "response_time": bounded(self.figures.response_time),
            "failure": self.figures.failure,
            "utilisation": self.utilisation,
            "streams": streams,
        }

    def _by_option(self, by_group: Floats | Ints) -> dict[str, float]:
        """The sum of a figure over the groups of each option."""
        totals = np.bincount(self.options, weights=by_group, minlength=len(self.scenario.options))
        return {option.name: total for option, total in zip(self.scenario.options, totals.tolist(), strict=True)}


def bounded(value: float) -> float | None:
    """The value, or None if it is not finite."""
    return value if math.isfinite(value) else None
