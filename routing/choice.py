"""Chooses the best plan for the cases that the closed-form queueing formulas do not cover.

Those cases are downgrades, sending each batch to a worker by the state of the queues, a limit on the 95th percentile of
the response time, and a limit on the time or the quality of one stream alone. In them, the closed-form solver only
proposes the number of workers on each lane and the routing probabilities (p*). The numerical model then compares that
proposal with putting all workers on one lane. Each candidate gets its own best downgrade thresholds, which are the
waits after which a job takes a faster lane.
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
# The first factor by which the weight of a stream that breaks a limit is changed. Each later factor is the square root
# of the one before.
_FIRST_FACTOR = 100
_TOLERANCE = 1e-6


class _Breach(NamedTuple):
    """A record of one limit on response time or F that a plan breaks, with the allowed and the reached value.

    Breaches sort by their relative excess over the limit.
    """

    excess: float  # The excess over the limit, as a share of the limit.
    stream: int | None  # The stream's index, or None for a limit on all streams together.
    limit: str
    allowed: float
    reached: float


def best_plan(scenario: Scenario, staffing: Mapping[str, int] | None = None, effort: int = EFFORT) -> Plan:
    """Return the cheapest plan for a scenario, allowing for downgrades, the dispatch mode and all limits.

    The dispatch mode says whether a batch's worker is drawn at random or picked by the state of the queues. `staffing`
    fixes the number of workers on each lane, and `effort` is roughly how many ways of dividing the workers to try. If
    no plan is stable and within the limits, the plan that comes nearest is returned, and its `reason` says what is
    wrong.

    A scenario with no downgrades, no p95 limit and no per-stream limit is simply passed to `solve`. Otherwise, limits
    are met by changing the streams' weights in the cost and solving again.
    """
    has_other_limits = scenario.max_p95_response_time or any(stream.limits for stream in scenario.streams)
    if not (_downgrades(scenario) or has_other_limits):
        return solve(scenario, staffing, effort)
    unweighted = np.ones(len(scenario.streams))
    tried = _candidates(scenario, unweighted, staffing, effort)
    if math.isinf(tried[0].figures.cost) or not _breaches(tried[0]):
        return tried[0]

    # A limit acts as a change of weight. A higher weight makes a stream quicker, and a lower one makes it cleaner.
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
        # The best staffing jumps as the weights change, and so skips plans with this staffing that are nearer to the
        # limit. Search again with the staffing fixed.
        refined = best_plan(scenario, within.staffing, effort)
        return refined if refined.feasible and refined.figures.cost < within.figures.cost else within
    nearest = min(stable, key=lambda plan: sum(breach.excess for breach in _breaches(plan)))
    return replace(nearest, reason=_reason(scenario, max(_breaches(nearest), key=lambda breach: breach.excess)))


def under_other_dispatch(scenario: Scenario) -> Plan:
    """Return the best plan for a scenario of lanes if its dispatch were switched between "random" and "queues".

    Under "random", each batch's worker is drawn by fixed probabilities. Under "queues", the batch goes to the worker
    where it costs least, given the work that is waiting there.
    """
    other = "queues" if scenario.dispatch == "random" else "random"
    return best_plan(scenario.model_copy(update={"dispatch": other, "downgrade": _downgrades(scenario)}), effort=QUICK)


def _downgrades(scenario: Scenario) -> bool:
    return bool(scenario.lanes) and (scenario.downgrade or scenario.dispatch == "queues")


def _candidates(scenario: Scenario, factors: Floats, staffing: Mapping[str, int] | None, effort: int) -> list[Plan]:
    """Return candidate plans for a scenario, which are found without regard to its limits on time and F.

    Each stream's weight in the cost is multiplied by its entry in `factors` for the search, and the first plan is the
    cheapest under those weights. The returned plans carry the original scenario, with its own weights and limits.
    """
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
    """Yield the plans whose downgrade thresholds are worth optimising, given the solver's `proposed` plan.

    A downgrade threshold is the wait after which a job takes a faster lane. Unless `staffing` fixes the number of
    workers on each lane, one plan puts all workers on the best-quality lane. If the proposal has workers on only one
    lane, one plan sends every batch to that lane. The proposal itself comes last, if it is feasible and differs from
    those plans, or if there is no other plan.
    """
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
    """Return the direction in which each stream's weight should move for the plan to meet its limits.

    A stream's weight multiplies its response time in the cost. A stream's entry is 1 if the worst limit that the stream
    breaks is on response time, -1 if that limit is on F, and 0 if the stream breaks none. A broken limit of the whole
    scenario counts for every stream.
    """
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
