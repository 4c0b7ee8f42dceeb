"""Turns the router's current estimates into a plan, and into a routing table for the live workers.

The module honours any lanes and shares of batches that the user has fixed (pinned) in the settings, and decides when
workers change lane. It gives up limits that cannot be met, and sets the downgrades.
"""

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

_CLEAR_GAIN = 0.01  # Workers change lane at once if the change saves more than this share of the cost.
_SETTLING_SECONDS = 3.0  # A slightly better staffing must stay the best for this long before it is adopted.
# Plans aim inside a limit by this share of a time limit, or of the gap between a limit on F and the best lane's F.
_HEADROOM = 0.2
_RELAXATIONS = ((TIME_LIMITS, "the time limit"), (("max_failure",), "the quality limit"))


@dataclass(frozen=True)
class Policy:
    """The user's routing settings: the cost to minimise, its limits, and any choices that overrule the planner.

    `beta` is the seconds of response time that one unit of F is worth. `lanes`, if set, fixes the lane that each worker
    runs, and `p` fixes each lane's share of the batches. A worker's queue is full when it holds `max_queue_seconds` of
    work.
    """

    beta: float
    discard: bool = False
    discipline: Discipline = "fifo"
    dispatch: Dispatch = "random"
    downgrade: bool | None = None  # With None there are downgrades, unless workers are pinned.
    max_failure: float | None = None
    max_mean_response_time: float | None = None
    max_p95_response_time: float | None = None
    lanes: tuple[str, ...] = ()  # Workers are pinned to these lanes in turn, and never change lane.
    p: dict[str, float] = field(default_factory=dict)  # Each lane's pinned share of the batches, which replaces p*.
    max_queue_seconds: float = 5.0


@dataclass(frozen=True)
class Decision:
    """The planner's output: a solved plan, and the routing table that applies the plan to named workers."""

    plan: Plan
    assignment: Assignment


class _PendingStaffing(NamedTuple):
    """A staffing (workers by lane) that is slightly better than the one in force, and is not yet adopted.

    `since` is the time, in seconds, from which this staffing has been the best.
    """

    staffing: dict[str, int]
    since: float


class Planner:
    """Plans repeatedly as the estimates change, and keeps workers from switching lanes back and forth.

    Workers change lane at once if that saves over 1% of the cost, or if their present lanes overload a worker or break
    a limit. A smaller gain must last for 3 seconds first.
    """

    def __init__(self) -> None:
        self._pending: _PendingStaffing | None = None

    def decide(
        self, scenario: Scenario, policy: Policy, workers: Sequence[str], current: Assignment, now: float
    ) -> Decision:
        """Return the plan for a scenario of lanes, with the routing table that applies the plan to `workers`.

        If the `policy` fixes the workers' lanes or the lanes' shares of the batches, those are kept. Otherwise the
        number of workers on each lane is planned too, and workers keep their lanes in the `current` table where they
        can. `now` is the time in seconds, which tells for how long a change of lanes has been the better choice.
        """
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
        """Return the best plan, or the best plan that keeps the current `staffing` if a change is not yet worth it.

        `staffing` counts the workers on each lane. A feasible staffing is kept while a change would save at most 1% of
        the cost and has been the better choice for less than 3 seconds.
        """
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
    """Return the best plan that keeps a safety margin below the scenario's limits, if such a plan is feasible.

    A plan that just reaches a limit would break that limit half of the time. So each time limit is lowered by a fifth,
    and each limit on F by a fifth of its distance from the lowest possible F. If the tighter limits cannot be met, the
    best plan for the scenario's own limits is returned. `staffing`, if given, fixes the number of workers on each lane.
    """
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
    """Return the best plan for a scenario, and give up the scenario's limits if no plan is feasible.

    The limits on time are given up first, and then the limit on F. If no plan is stable even then, the workers run as
    fast as they can. In each of these cases, the plan's `reason` says what was infeasible and what is done instead.
    """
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
    """Return the plan in which each worker stays on the lane that `lanes` gives it.

    `p` is the share of the batches that the user has fixed for each lane, which the lane's workers split evenly. If `p`
    is empty, the cheapest shares (p*) are solved for. The plan's `reason`, its message about what is wrong, is set if
    `p` overloads a worker or gives a share to a lane that no worker runs.
    """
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
