"""From the current estimates to an assignment: pins, restaffing, relaxed limits and downgrades."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle

import numpy as np

from queueing_models.classes import Discipline
from queueing_models.single import shedding_wait
from routing.assignment import Assignment, Downgrades
from routing.plan import Plan
from routing.scenario import DISCARD, Scenario
from routing.solver import QUICK, solve

_CLEAR_GAIN = 0.01  # of the cost
_PATIENCE = 3.0  # seconds for which a slightly better staffing must stay the best
_RELAXATIONS = (("max_mean_response_time", "the time limit"), ("max_failure", "the quality limit"))


@dataclass(frozen=True)
class Policy:
    """The objective, and what the user has pinned."""

    beta: float
    discard: bool = False
    discipline: Discipline = "fifo"
    max_failure: float | None = None
    max_mean_response_time: float | None = None
    lanes: tuple[str, ...] = ()  # workers take these in turn, and are neither restaffed nor downgraded
    p: dict[str, float] = field(default_factory=dict)  # each lane's share, in place of p*
    max_queue_seconds: float = 5.0


@dataclass(frozen=True)
class Decision:
    """A plan and its assignment."""

    plan: Plan
    assignment: Assignment


class Planner:
    """Plans again and again for a changing scenario, and moves workers between lanes only for a clear gain."""

    def __init__(self) -> None:
        self._challenger: tuple[dict[str, int], float] | None = None  # a better staffing, and since when

    def decide(
        self, scenario: Scenario, policy: Policy, workers: Sequence[str], current: Assignment, now: float
    ) -> Decision:
        """The plan for a scenario of lanes, on these workers."""
        if pins := policy.lanes or tuple(lane for lane in policy.p if lane != DISCARD):
            lanes = dict(zip(workers, cycle(pins), strict=False))
            plan = _pinned_plan(scenario, lanes, policy.p)
            return Decision(plan, Assignment.of(plan, workers, lanes))
        plan = self._staffed_plan(scenario, Counter(current.lanes.get(worker, "") for worker in workers), now)
        downgrades = {stream.name: _downgrades(plan, stream.name, stream.weight) for stream in scenario.streams}
        return Decision(plan, replace(Assignment.of(plan, workers, current.lanes), downgrades=downgrades))

    def _staffed_plan(self, scenario: Scenario, staffing: Counter[str], now: float) -> Plan:
        best = _solve_relaxing(scenario)
        challenger, self._challenger = self._challenger, None
        if Counter(best.staffing) == staffing or not best.feasible or not set(staffing) <= set(best.staffing):
            return best
        kept = solve(scenario, staffing, QUICK)
        since = challenger[1] if challenger and challenger[0] == best.staffing else now
        if not kept.feasible or best.figures.cost < (1 - _CLEAR_GAIN) * kept.figures.cost or now - since >= _PATIENCE:
            return best
        self._challenger = best.staffing, since
        return kept


def _solve_relaxing(scenario: Scenario) -> Plan:
    """Without a feasible plan: give up the time limit, then the quality limit, then run flat out and push back."""
    first = plan = solve(scenario, effort=QUICK)
    given_up = []
    for limit, wording in _RELAXATIONS:
        if not plan.feasible and getattr(scenario, limit) is not None:
            given_up.append(wording)
            plan = solve(plan.scenario.model_copy(update={limit: None}), effort=QUICK)
    if first.feasible:
        return first
    action = f"Running without {' and '.join(given_up)}." if plan.feasible else "Running flat out and pushing back."
    return replace(plan, scenario=scenario, reason=f"{first.reason} {action}")


def _pinned_plan(scenario: Scenario, lanes: dict[str, str], p: dict[str, float]) -> Plan:
    by_name = {lane.name: lane for lane in scenario.options}
    servers = [by_name[lane].model_copy(update={"name": worker}) for worker, lane in lanes.items()]
    scenario = scenario.model_copy(update={"servers": servers, "lanes": None, "workers": None})
    staffing = Counter(lanes.values())
    shares = np.array([p.get(lane, 0.0) / staffing[lane] for lane in lanes.values()])
    if not (total := shares.sum() + p.get(DISCARD, 0.0)):
        return _solve_relaxing(scenario)
    plan = Plan.with_shares(
        scenario, np.ones(len(servers), np.int64), np.tile(shares / total, (len(scenario.streams), 1))
    )
    if math.isinf(plan.figures.cost):
        return replace(plan, reason="unstable: the pinned p overloads a worker. Change p, or remove it.")
    return plan


def _downgrades(plan: Plan, stream: str, weight: float) -> dict[str, Downgrades]:
    """For each lane, the faster ones, each after the wait at which the queue loses more than the quality is worth."""
    scenario, utilisation = plan.scenario, plan.utilisation
    if plan.feasible and scenario.max_failure is not None and plan.figures.failure > scenario.max_failure - 1e-4:
        return {}  # the plan has no quality to spare
    lanes = [
        (lane.figure("mean", stream), lane.figure("scv", stream), lane.figure("failure", stream), lane.name)
        for lane in scenario.options
    ]
    longest = 4 * (scenario.max_mean_response_time or math.inf)
    downgrades = {}
    for mean, scv, failure, name in lanes:
        # A long wait suggests more load than was estimated, so the load is taken to be halfway to full.
        load, waits = (1 + utilisation[name]) / 2, []
        for quicker, _, worse, faster in sorted((lane for lane in lanes if lane[0] < mean), reverse=True):
            at_stake = scenario.beta * max(worse - failure, 0) / weight
            wait = shedding_wait(load, mean, scv, at_stake * mean / (mean - quicker))
            # Never less than one service time: that much is the wait behind a single job.
            waits.append((max(min(wait, at_stake, longest), mean), faster))
        downgrades[name] = tuple(waits)
    return downgrades
