"""The best plan for the system as it runs: with downgrades, by the queues, and within every kind of limit.

The closed forms propose a staffing and p*. The numerical model then judges that, and all workers on one lane,
each with its best thresholds.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from queueing_models.single import Floats
from routing.analysis import all_on
from routing.downgrades import with_downgrades
from routing.plan import Plan
from routing.problem import Problem
from routing.scenario import Scenario
from routing.solver import EFFORT, QUICK, remedy_for_failure, solve

_REWEIGHTINGS = 8
_FIRST_FACTOR = 100  # on the weight of a stream that breaks a limit. Each later factor is the root of the one before
_TOLERANCE = 1e-6


class _Breach(NamedTuple):
    """A limit that a plan breaks. They sort by their size."""

    excess: float  # relative
    stream: int | None  # None for a limit on all streams
    limit: str
    allowed: float
    reached: float


def best_plan(scenario: Scenario, staffing: Mapping[str, int] | None = None, effort: int = EFFORT) -> Plan:
    """As `solve` does. For a scenario that the closed forms cover, it is just that."""
    has_other_limits = scenario.max_p95_response_time or any(stream.limits for stream in scenario.streams)
    if not (_downgrades(scenario) or has_other_limits):
        return solve(scenario, staffing, effort)
    unweighted = np.ones(len(scenario.streams))
    tried = _candidates(scenario, unweighted, staffing, effort)
    if math.isinf(tried[0].figures.cost) or not _breaches(tried[0]):
        return tried[0]

    # A limit acts as a change of weight: a higher one buys a stream time, and a lower one quality.
    factors = unweighted
    step = float(_FIRST_FACTOR)
    first_pulls = pulls = _pulls(tried[0])
    for _ in range(_REWEIGHTINGS):
        factors = factors * step ** np.where(pulls, pulls, -first_pulls)
        first_pulls = np.where(first_pulls, first_pulls, pulls)
        candidates = _candidates(scenario, factors, staffing, min(effort, QUICK))
        pulls = _pulls(candidates[0])
        tried += candidates
        step = math.sqrt(step)
    stable = sorted((plan for plan in tried if math.isfinite(plan.figures.cost)), key=lambda plan: plan.figures.cost)
    if within := next((plan for plan in stable if not _breaches(plan)), None):
        if staffing or not scenario.lanes or np.count_nonzero(list(within.staffing.values())) == 1:
            return within
        # The best staffing jumps as the weights change, over plans for this one that are nearer to the limit.
        refined = best_plan(scenario, within.staffing, effort)
        return refined if refined.feasible and refined.figures.cost < within.figures.cost else within
    nearest = min(stable, key=lambda plan: sum(breach.excess for breach in _breaches(plan)))
    return replace(nearest, reason=_reason(scenario, max(_breaches(nearest), key=lambda breach: breach.excess)))


def under_other_dispatch(scenario: Scenario) -> Plan:
    """The best plan by the queues, for a scenario of lanes that routes at random; and the reverse."""
    other = "queues" if scenario.dispatch == "random" else "random"
    return best_plan(scenario.model_copy(update={"dispatch": other, "downgrade": _downgrades(scenario)}), effort=QUICK)


def _downgrades(scenario: Scenario) -> bool:
    return bool(scenario.lanes) and (scenario.downgrade or scenario.dispatch == "queues")


def _candidates(scenario: Scenario, factors: Floats, staffing: Mapping[str, int] | None, effort: int) -> list[Plan]:
    """Plans that pay no heed to the limits. The first is the best, if each stream's weight is times its factor."""
    streams = [
        stream.model_copy(update={"weight": stream.weight * factor})
        for stream, factor in zip(scenario.streams, factors.tolist(), strict=True)
    ]
    aims = scenario.model_copy(update={"streams": streams}).without_limits()
    weighted = Problem.of(aims)

    def cost_of(plan: Plan) -> float:
        return weighted.figures_from(plan.stream_times, plan.stream_failures).cost

    proposed = solve(aims, staffing, effort)
    problem = Problem.of(scenario).grouped(proposed.options, proposed.problem.counts)
    proposed = replace(proposed, scenario=scenario, problem=problem)
    if not _downgrades(scenario) or (not proposed.feasible and not staffing):
        return [proposed]
    families = [with_downgrades(plan, aims, cost_of) for plan in _layouts(proposed, staffing)]
    families.sort(key=lambda family: cost_of(family[0]))
    return [proposed] if math.isinf(cost_of(families[0][0])) else [plan for family in families for plan in family]


def _layouts(proposed: Plan, staffing: Mapping[str, int] | None) -> Iterator[Plan]:
    """All workers on the lane with the best quality, or on the only one that is proposed; and the proposed plan."""
    scenario = proposed.scenario
    is_pooled = scenario.dispatch == "queues"
    staffed = {option for option, count in enumerate(proposed.staffing.values()) if count}
    whole = Problem.of(scenario)
    best_quality = int(np.argmin(whole.mix @ whole.failure))
    on_one_lane = (staffed if len(staffed) == 1 else set()) | (set() if staffing else {best_quality})
    for option in sorted(on_one_lane):
        yield replace(all_on(scenario, option), is_pooled=is_pooled)
    is_among_them = len(proposed.options) == 1 and not proposed.problem.discarded(proposed.shares).any()
    if not on_one_lane or (proposed.feasible and not is_among_them):
        yield proposed


def _breaches(plan: Plan) -> list[_Breach]:
    scenario = plan.scenario

    def reached(limit: str, stream: int | None) -> float:
        if limit == "max_p95_response_time":
            return plan.p95 if stream is None else plan.stream_p95s[stream]
        if limit == "max_failure":
            return plan.figures.failure if stream is None else float(plan.stream_failures[stream])
        return plan.figures.response_time if stream is None else float(plan.stream_times[stream])

    breaches = []
    for stream, limited in ((None, scenario), *enumerate(scenario.streams)):
        for limit, allowed in limited.limits.items():
            value = reached(limit, stream)
            if (excess := (value - allowed) / max(allowed, _TOLERANCE)) > _TOLERANCE:
                breaches.append(_Breach(excess, stream, limit, allowed, value))
    return breaches


def _pulls(plan: Plan) -> Floats:
    """For each stream: 1 if its worst breach is of time, -1 if it is of quality, and 0 if it has none."""
    pulls = np.zeros(len(plan.scenario.streams))
    for breach in sorted(_breaches(plan), key=lambda breach: breach.excess):
        pulls[slice(None) if breach.stream is None else breach.stream] = -1 if breach.limit == "max_failure" else 1
    return pulls


def _reason(scenario: Scenario, breach: _Breach) -> str:
    remedy = "Raise the limit, or add workers."
    if breach.limit == "max_failure":
        problem = Problem.of(scenario)
        least = problem.least_failure if breach.stream is None else float(problem.failure[breach.stream].min())
        remedy = remedy_for_failure(breach.allowed, least)
    whose = "" if breach.stream is None else f' of the stream "{scenario.streams[breach.stream].name}"'
    unit = "" if breach.limit == "max_failure" else " s"
    return (
        f"{breach.limit}{whose} is {breach.allowed:g}{unit}, but the nearest plan reaches {breach.reached:.4g}{unit}. "
        f"{remedy}"
    )
