"""A plan put on named workers: the table that batches are drawn from."""

import random
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Self

from routing.plan import Plan
from routing.scenario import DISCARD

Downgrades = tuple[tuple[float, str], ...]  # after waiting this many seconds, this lane; the fastest last


@dataclass(frozen=True)
class Assignment:
    """Which lane each worker runs, and the probability of each worker, and of discarding, for each stream."""

    lanes: dict[str, str] = field(default_factory=dict)
    shares: dict[str, dict[str, float]] = field(default_factory=dict)
    downgrades: dict[str, dict[str, Downgrades]] = field(default_factory=dict)  # by stream, then lane

    @classmethod
    def of(cls, plan: Plan, workers: Sequence[str], lanes: Mapping[str, str]) -> Self:
        """Put workers in the plan's groups. `lanes` are those that they run now, and keep where they can.

        In a scenario of servers, the workers are those servers.
        """
        names = [plan.scenario.options[option].name for option in plan.options]
        group_of: dict[str, int] = {}
        if plan.scenario.servers:
            group_of = {name: group for group, name in enumerate(names)}
        else:
            places = plan.problem.counts.tolist()
            for must_stay in (True, False):
                for worker in (worker for worker in workers if worker not in group_of):
                    open_groups = (
                        g for g, name in enumerate(names) if places[g] and (name == lanes.get(worker) or not must_stay)
                    )
                    if (group := next(open_groups, None)) is not None:
                        group_of[worker] = group
                        places[group] -= 1
            lanes = {worker: names[group_of[worker]] for worker in workers}
        each = (plan.shares / plan.problem.counts).tolist()
        streams = zip(plan.scenario.streams, each, plan.problem.discarded(plan.shares).tolist(), strict=True)
        shares = {
            s.name: {w: by_group[group_of[w]] for w in workers} | {DISCARD: rest} for s, by_group, rest in streams
        }
        return cls({worker: lanes.get(worker, worker) for worker in workers}, shares)

    def draw(self, stream: str, rng: random.Random, full: Collection[str] = ()) -> str | None:
        """A worker, or `DISCARD`, at random by p*. Full workers leave the draw; None if all are full."""
        names, cumulative = self._tables.get(stream, ([], []))
        if full:
            shares = {name: share for name, share in self.shares[stream].items() if name not in full}
            if not any(shares.values()):
                shares = {worker: 1.0 for worker in self.lanes if worker not in full}
            names, cumulative = list(shares), list(accumulate(shares.values()))
        return rng.choices(names, cum_weights=cumulative)[0] if names else None

    @cached_property
    def _tables(self) -> dict[str, tuple[list[str], list[float]]]:
        return {stream: (list(shares), list(accumulate(shares.values()))) for stream, shares in self.shares.items()}


def lane_after_wait(lane: str, downgrades: Downgrades, waited: float) -> str:
    """The lane that a worker runs a job on. One that has waited longer than its quality is worth takes a faster one."""
    return next((faster for patience, faster in reversed(downgrades) if waited > patience), lane)
