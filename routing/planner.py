"""From the current estimates to an assignment: pins, restaffing, relaxed limits and downgrades."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle
from typing import NamedTuple

import numpy as np

from queueing_models.classes import Discipline
from routing.assignment import Assignment
from routing.choice import best_plan
from routing.downgrades import first_guess
from routing.plan import Plan
from routing.problem import Problem
from routing.scenario import DISCARD, TIME_LIMITS, Dispatch, Scenario
from routing.solver import QUICK

_CLEAR_GAIN = 0.01  # of the cost; for this much, workers change lane at once
_SETTLING_SECONDS = 3.0  # for which a slightly better staffing must stay the best
_HEADROOM = 0.2  # of a limit on time, and of what a limit on F allows beyond the best lane's
_RELAXATIONS = ((TIME_LIMITS, "the time limit"), (("max_failure",), "the quality limit"))


@dataclass(frozen=True)
class Policy:
    """The objective, and what the user has pinned."""

    beta: float
    discard: bool = False
    discipline: Discipline = "fifo"
    dispatch: Dispatch = "random"
    downgrade: bool | None = None  # by default there are downgrades, unless workers are pinned
    max_failure: float | None = None
    max_mean_response_time: float | None = None
    max_p95_response_time: float | None = None
    lanes: tuple[str, ...] = ()  # workers take these in turn, and are not restaffed
    p: dict[str, float] = field(default_factory=dict)  # each lane's share, in place of p*
    max_queue_seconds: float = 5.0


@dataclass(frozen=True)
class Decision:
    """A plan and its assignment."""

    plan: Plan
    assignment: Assignment


class _PendingStaffing(NamedTuple):
    """A staffing that is slightly better than the one in force."""

    staffing: dict[str, int]
    since: float


class Planner:
    """Plans again and again for a changing scenario, and moves workers between lanes only for a clear gain."""

    def __init__(self) -> None:
        self._pending: _PendingStaffing | None = None

    def decide(
        self, scenario: Scenario, policy: Policy, workers: Sequence[str], current: Assignment, now: float
    ) -> Decision:
        """The plan for a scenario of lanes, on these workers."""
        pins = policy.lanes or tuple(lane for lane in policy.p if lane != DISCARD)
        if pins:
            lanes = dict(zip(workers, cycle(pins), strict=False))
            plan = _pinned_plan(scenario, lanes, policy.p)
            assignment = Assignment.of(plan, workers, lanes)
            if policy.downgrade:
                utilisation = {lane: plan.utilisation[worker] for worker, lane in lanes.items()}
                assignment = replace(assignment, downgrades=first_guess(scenario, utilisation))
            return Decision(plan, assignment)
        staffing = Counter(current.lanes.get(worker, "") for worker in workers)
        plan = self._staffed_plan(scenario, staffing, now)
        return Decision(plan, Assignment.of(plan, workers, current.lanes))

    def _staffed_plan(self, scenario: Scenario, staffing: Counter[str], now: float) -> Plan:
        """The best plan; or the best for the current `staffing`, while the gain from a change is small and new."""
        best = _solve_relaxing(scenario)
        pending = self._pending
        self._pending = None
        has_worker_without_lane = not set(staffing) <= set(best.staffing)
        if Counter(best.staffing) == staffing or not best.feasible or has_worker_without_lane:
            return best
        kept = _best_with_headroom(scenario, staffing)
        since = pending.since if pending and pending.staffing == best.staffing else now
        is_clear_gain = not kept.feasible or best.figures.cost < (1 - _CLEAR_GAIN) * kept.figures.cost
        if is_clear_gain or now - since >= _SETTLING_SECONDS:
            return best
        self._pending = _PendingStaffing(best.staffing, since)
        return kept


def _best_with_headroom(scenario: Scenario, staffing: Counter[str] | None = None) -> Plan:
    """A plan that just reaches a limit breaks it half of the time. So it aims inside the limits, where it can."""
    if scenario.has_limits and (plan := best_plan(_tightened(scenario), staffing, QUICK)).feasible:
        return replace(plan, scenario=scenario)
    return best_plan(scenario, staffing, QUICK)


def _tightened(scenario: Scenario) -> Scenario:
    problem = Problem.of(scenario)
    least_failures = problem.failure.min(axis=1)

    def inside(limits: dict[str, float], least_failure: float) -> dict[str, float]:
        return {
            name: limit - _HEADROOM * (limit if name in TIME_LIMITS else limit - least_failure)
            for name, limit in limits.items()
            if name in TIME_LIMITS or limit > least_failure
        }

    streams = [
        stream.model_copy(update=inside(stream.limits, least))
        for stream, least in zip(scenario.streams, least_failures.tolist(), strict=True)
    ]
    overall = inside(scenario.limits, problem.least_failure)
    return scenario.model_copy(update={"streams": streams, **overall})


def _solve_relaxing(scenario: Scenario) -> Plan:
    """The best plan. If none is feasible, give up the time limit, then the quality limit, then run flat out."""
    first = _best_with_headroom(scenario)
    if first.feasible:
        return first
    plan = first
    given_up = []
    for limits, wording in _RELAXATIONS:
        relaxed = plan.scenario.without_limits(limits)
        if not plan.feasible and relaxed != plan.scenario:
            given_up.append(wording)
            plan = best_plan(relaxed, effort=QUICK)
    action = f"Running without {' and '.join(given_up)}." if plan.feasible else "Running flat out and pushing back."
    return replace(plan, scenario=scenario, reason=f"{first.reason} {action}")


def _pinned_plan(scenario: Scenario, lanes: dict[str, str], p: dict[str, float]) -> Plan:
    """A plan with each worker as a server on its given lane. A lane's workers split its `p`; without p, p* holds."""
    by_name = {lane.name: lane for lane in scenario.options}
    servers = [by_name[lane].model_copy(update={"name": worker}) for worker, lane in lanes.items()]
    scenario = scenario.model_copy(update={"servers": servers, "lanes": None, "workers": None, "downgrade": False})
    staffing = Counter(lanes.values())
    shares = np.array([p.get(lane, 0.0) / staffing[lane] for lane in lanes.values()])
    total = shares.sum() + p.get(DISCARD, 0.0)
    if not total:
        return _solve_relaxing(scenario)
    for_every_stream = np.tile(shares / total, (len(scenario.streams), 1))
    plan = Plan.with_shares(scenario, np.ones(len(servers), np.int64), for_every_stream)
    if unstaffed := [lane for lane, share in p.items() if share and lane != DISCARD and lane not in staffing]:
        cause = (
            f"p gives a share to {' and '.join(unstaffed)}, but each worker runs one lane, and none is left for that"
        )
        return replace(plan, reason=f"{cause}. The other lanes get its share. Add workers, or change p.")
    if math.isinf(plan.figures.cost):
        return replace(plan, reason="unstable: the pinned p overloads a worker. Change p, or remove it.")
    return plan
