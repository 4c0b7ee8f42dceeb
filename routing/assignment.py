"""Turns a plan into a routing table for named workers, from which each batch's worker is picked."""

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

_MOST_LOAD = 0.95  # A busier queue is priced as if it had this utilisation.


@dataclass(frozen=True)
class Assignment:
    """The routing table that says which lane each named worker runs, and how batches are split among workers.

    `lanes` maps each worker to its lane. `shares[stream][worker]` is the probability that a batch of the stream goes to
    the worker, and the key `DISCARD` holds the probability of passing the batch on uncleaned. `downgrades` gives the
    waits after which a job takes a faster lane. `prices` is filled only if each batch goes to the cheapest worker,
    given the queues, instead of a random one. It holds a batch's cost at each idle worker, and the added cost of each
    second of work in that worker's queue.
    """

    lanes: dict[str, str] = field(default_factory=dict)
    shares: dict[str, dict[str, float]] = field(default_factory=dict)
    downgrades: AllDowngrades = field(default_factory=dict)
    # Dispatch by the queues uses these prices, by stream and then by worker. Each pair holds the cost of a batch at an
    # idle worker, and the added cost of each second of work ahead of the batch.
    prices: dict[str, dict[str, tuple[float, float]]] = field(default_factory=dict)

    @classmethod
    def of(cls, plan: Plan, workers: Sequence[str], lanes: Mapping[str, str]) -> Self:
        """Return the routing table that applies a plan, which only counts workers, to the named `workers`.

        `lanes` maps each worker to the lane that it runs now, and a worker keeps that lane where the plan allows. If
        the plan's scenario lists `servers` (workers of fixed speed and quality) instead of lanes, `workers` must be
        their names.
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
        """Return the worker at which a batch of the stream costs least, or `DISCARD` if discarding is cheaper.

        The cost weighs the response time, including any delay to later batches, against the error that is left. To
        discard a batch is to pass it on uncleaned. `work_ahead` maps each candidate worker to the seconds of work that
        the batch would wait behind. The first candidate wins a tie. The result is None if there is no candidate and
        discarding is not an option.
        """
        prices = self.prices[stream]
        costs = {worker: prices[worker][0] + prices[worker][1] * work for worker, work in work_ahead.items()}
        if DISCARD in prices:
            costs[DISCARD] = prices[DISCARD][0]
        return min(costs, key=costs.__getitem__, default=None)

    def draw(self, stream: str, rng: random.Random, full: Collection[str] = ()) -> str | None:
        """Return a worker, or `DISCARD`, drawn at random by the planned probabilities (p*) for the stream.

        `DISCARD` means that the batch is passed on uncleaned. The workers in `full`, whose queues have no room, are
        left out of the draw. If that leaves nothing with a probability above 0, the other workers are equally likely.
        The result is None if all workers are full and the plan discards nothing.
        """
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
        """For each stream, the names that a batch's random draw picks from, and their cumulative probabilities.

        The names are those of the workers, and `DISCARD` for passing the batch on uncleaned.
        """
        return {stream: (list(shares), list(accumulate(shares.values()))) for stream, shares in self.shares.items()}


def _prices(plan: Plan, group_of: Mapping[str, int]) -> dict[str, dict[str, tuple[float, float]]]:
    """Return the prices for sending each batch to the worker where it costs least, by stream and then by worker.

    A price is a pair: the cost of a batch at an idle worker, and the added cost of each second of work ahead of the
    batch. The prices are one step of policy iteration from the plan's random split. A job of size x that finds the work
    u takes u + x. The job also delays the later jobs of that M/G/1 queue, by λ·(x² + 2·u·x) / (2·(1 − ρ)) in all.

    In a pool, whose workers all run one lane, only the work ahead tells workers apart. Outside a pool, `DISCARD` gets a
    price too if the plan may pass batches on uncleaned.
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
    """Assign each worker to one of a plan's groups, and return each worker's group index.

    Group i runs the lane `group_lanes[i]` and has room for `sizes[i]` workers. The workers that can keep their
    `current` lane are placed first, and the other workers fill the places that are left.
    """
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
    """Return the lane that a job runs on after it has waited `waited` seconds.

    `downgrades` lists (wait in seconds, faster lane) pairs, with the fastest lane last. Each wait is the most that the
    better quality is worth. The job takes the last lane whose wait it has exceeded, or keeps `lane` if it has exceeded
    none.
    """
    for max_wait, faster_lane in reversed(downgrades):
        if waited > max_wait:
            return faster_lane
    return lane
