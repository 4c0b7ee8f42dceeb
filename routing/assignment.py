"""A plan put on named workers: the table that batches are drawn from."""

import random
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Self

import numpy as np

from routing.plan import Plan
from routing.prediction import AllDowngrades, Downgrades
from routing.scenario import DISCARD

_MOST_LOAD = 0.95  # at which a queue is priced


@dataclass(frozen=True)
class Assignment:
    """Which lane each worker runs, and the probability of each worker, and of discarding, for each stream."""

    lanes: dict[str, str] = field(default_factory=dict)
    shares: dict[str, dict[str, float]] = field(default_factory=dict)
    downgrades: AllDowngrades = field(default_factory=dict)
    # For dispatch by the queues. By stream, then worker: the cost of a batch there, and of each second of work ahead.
    prices: dict[str, dict[str, tuple[float, float]]] = field(default_factory=dict)

    @classmethod
    def of(cls, plan: Plan, workers: Sequence[str], lanes: Mapping[str, str]) -> Self:
        """Put workers in the plan's groups. `lanes` are those that they run now, and keep where they can.

        In a scenario of servers, the workers are those servers.
        """
        names = [plan.scenario.options[option].name for option in plan.options]
        if plan.scenario.servers:
            group_of = {name: group for group, name in enumerate(names)}
        else:
            group_of = _fill_groups(names, plan.problem.counts.tolist(), workers, lanes)
            lanes = {worker: names[group_of[worker]] for worker in workers}
        share_of_one_worker = (plan.shares / plan.problem.counts).tolist()  # [stream][group]
        discarded = plan.problem.discarded(plan.shares).tolist()
        shares = {}
        for index, stream in enumerate(plan.scenario.streams):
            shares[stream.name] = {worker: share_of_one_worker[index][group_of[worker]] for worker in workers}
            shares[stream.name][DISCARD] = discarded[index]
        lanes = {worker: lanes.get(worker, worker) for worker in workers}
        prices = _prices(plan, group_of) if plan.scenario.dispatch == "queues" else {}
        return cls(lanes=lanes, shares=shares, downgrades=plan.downgrades, prices=prices)

    def cheapest(self, stream: str, work_ahead: Mapping[str, float]) -> str | None:
        """Of these workers, the one at which a batch costs least, or `DISCARD`. The first wins a tie."""
        prices = self.prices[stream]
        costs = {worker: prices[worker][0] + prices[worker][1] * work for worker, work in work_ahead.items()}
        if DISCARD in prices:
            costs[DISCARD] = prices[DISCARD][0]
        return min(costs, key=costs.__getitem__, default=None)

    def draw(self, stream: str, rng: random.Random, full: Collection[str] = ()) -> str | None:
        """A worker, or `DISCARD`, at random by p*. Full workers leave the draw; None if all are full."""
        names, cumulative = self._tables.get(stream, ([], []))
        if full:
            shares = {name: share for name, share in self.shares[stream].items() if name not in full}
            if not any(shares.values()):
                shares = {worker: 1.0 for worker in self.lanes if worker not in full}
            names = list(shares)
            cumulative = list(accumulate(shares.values()))
        return rng.choices(names, cum_weights=cumulative)[0] if names else None

    @cached_property
    def _tables(self) -> dict[str, tuple[list[str], list[float]]]:
        """For each stream, the names to draw from and their cumulative shares."""
        return {stream: (list(shares), list(accumulate(shares.values()))) for stream, shares in self.shares.items()}


def _prices(plan: Plan, group_of: Mapping[str, int]) -> dict[str, dict[str, tuple[float, float]]]:
    """One step of policy iteration from the random split. In a pool, all that counts is the work ahead.

    A job of size x that finds the work u takes u + x. It also delays the later jobs of that M/G/1 queue,
    by λ·(x² + 2·u·x) / (2·(1 − ρ)) in all.
    """
    problem = plan.problem
    idle = 1 - np.minimum(problem.utilisation(plan.shares), _MOST_LOAD)
    pressure = 0 if plan.is_pooled else problem.weights @ problem.flows(plan.shares) / idle
    weights = problem.weights[:, None]
    fixed = weights * problem.mean + pressure * problem.mean**2 * (1 + problem.scv) / 2 + problem.beta * problem.failure
    by_the_second = weights + pressure * problem.mean
    prices = {}
    for at, stream in enumerate(plan.scenario.streams):
        own = {worker: (float(fixed[at, group]), float(by_the_second[at, group])) for worker, group in group_of.items()}
        prices[stream.name] = own | ({DISCARD: (problem.beta, 0.0)} if problem.discard and not plan.is_pooled else {})
    return prices


def _fill_groups(
    group_lanes: Sequence[str], sizes: Sequence[int], workers: Sequence[str], current: Mapping[str, str]
) -> dict[str, int]:
    """Each worker's group. First the workers that can keep their `current` lane are placed, and then the others."""
    vacancies = list(sizes)
    group_of: dict[str, int] = {}
    for keeps_lane in (True, False):
        for worker in workers:
            if worker in group_of:
                continue
            for group, lane in enumerate(group_lanes):
                if vacancies[group] and (lane == current.get(worker) or not keeps_lane):
                    group_of[worker] = group
                    vacancies[group] -= 1
                    break
    return group_of


def lane_after_wait(lane: str, downgrades: Downgrades, waited: float) -> str:
    """The lane that a worker runs a job on. One that has waited longer than its quality is worth takes a faster one."""
    for max_wait, faster_lane in reversed(downgrades):
        if waited > max_wait:
            return faster_lane
    return lane
