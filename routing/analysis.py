"""Questions about a scenario beyond its one best plan: what other loads, betas and routings would give."""

from dataclasses import dataclass

import numpy as np

from queueing_models.single import mg1_marginal_time
from routing.descent import balanced_shares
from routing.plan import Plan
from routing.problem import NEGLIGIBLE_SHARE, Figures, Problem
from routing.scenario import DISCARD, Scenario
from routing.solver import QUICK, solve

THOROUGH_UNTIL = 0.7  # the utilisation up to which the suggested beta keeps every batch on thorough
_LEAST_FAILURE_SAVED = 1e-3  # below this, thorough is no better than fast
_LEAST_SHARE_IN_USE = 1e-4
_HANDOVER_PRECISION = 0.003  # relative; handovers are printed with three digits
_COARSE_RATES = 14  # at which to solve, before the bisections


@dataclass(frozen=True)
class RateRange:
    """At which total rate an option starts to get batches, and at which it gets none any more."""

    option: str
    starts: float
    ends: float | None


def suggested_beta(fast_mean: float, thorough_mean: float, failure_saved: float, scv: float = 0.2) -> float:
    """The beta at which the thorough lane is worth its wait until its workers are 70% busy, to three digits.

    At that load one more batch costs the same on either lane: marginal time = `fast_mean` + beta·`failure_saved`.
    """
    if failure_saved <= _LEAST_FAILURE_SAVED or thorough_mean <= fast_mean:
        return 1.0
    marginal = mg1_marginal_time(THOROUGH_UNTIL / thorough_mean, thorough_mean, scv)
    return float(f"{(marginal - fast_mean) / failure_saved:.3g}")


def capacity(scenario: Scenario) -> float:
    """The total rate that the workers could just carry without discarding, each on its quickest lane."""
    problem = Problem.of(scenario.at_rate(1))
    if scenario.workers:
        return scenario.workers / float(problem.mix @ problem.mean.min(axis=1))
    return 1 / float(problem.utilisation(balanced_shares(problem)).max())


def handovers(scenario: Scenario) -> list[RateRange]:
    """The loads at which options come into use and give way, from no load up to capacity. Limits are left out.

    It solves on a coarse grid of rates, and then bisects where the use of an option changes.
    """
    unlimited = scenario.without_limits()
    # Only a scenario that discards has plans beyond its capacity.
    highest_rate = capacity(unlimited) * (1.5 if unlimited.discard else 0.995)
    rates = np.geomspace(highest_rate / 2000, highest_rate, _COARSE_RATES).tolist()
    in_use = [_options_in_use(unlimited, rate) for rate in rates]
    found = []
    for name in (*(option.name for option in unlimited.options), DISCARD):
        used_at = [index for index, names in enumerate(in_use) if name in names]
        if not used_at:
            continue
        first, last = used_at[0], used_at[-1]
        starts = 0.0
        if first > 0:
            starts = _rate_of_change(unlimited, name, rates[first - 1], rates[first], is_used_below=False)
        ends = None
        if last + 1 < len(rates):
            ends = _rate_of_change(unlimited, name, rates[last], rates[last + 1], is_used_below=True)
        found.append(RateRange(option=name, starts=starts, ends=ends))
    return sorted(found, key=lambda handover: handover.starts)


def _options_in_use(scenario: Scenario, rate: float) -> set[str]:
    routing = solve(scenario.at_rate(rate), effort=QUICK).routing
    return {name for shares in routing.values() for name, share in shares.items() if share > _LEAST_SHARE_IN_USE}


def _rate_of_change(scenario: Scenario, option: str, low: float, high: float, *, is_used_below: bool) -> float:
    """The rate between `low` and `high` at which an option comes into use or goes out of it."""
    while high - low > _HANDOVER_PRECISION * high:
        middle = (low + high) / 2
        is_used = option in _options_in_use(scenario, middle)
        if is_used == is_used_below:
            low = middle
        else:
            high = middle
    return high


def frontier(scenario: Scenario, points: int = 30) -> list[tuple[float, Figures]]:
    """The best figures for each of `points` betas at this load, quickest first, without those that another beats."""
    mean = Problem.of(scenario).mean
    staffings: list[dict[str, int] | None] = [None]
    if scenario.workers and scenario.workers > 1 and len(mean[0]) > 1:
        # As beta rises the best staffing jumps, over mixed plans that are attainable all the same.
        quickest, slowest = (scenario.options[index].name for index in np.argsort(mean[0], kind="stable")[[0, -1]])
        staffings.append({quickest: 1, slowest: scenario.workers - 1})
    found = []
    # From a beta at which only time matters, to one at which only quality does.
    for beta in np.geomspace(mean.min() / 3, mean.max() * 3000, points).tolist():
        unlimited = scenario.without_limits().model_copy(update={"beta": beta})
        plans = [solve(unlimited, staffing, QUICK) for staffing in staffings]
        found += [(beta, plan.figures) for plan in plans if plan.feasible]
    curve = []
    least_failure = np.inf
    for beta, figures in sorted(found, key=lambda point: point[1].response_time):
        if figures.failure < least_failure - 1e-6:
            curve.append((beta, figures))
            least_failure = figures.failure
    return curve


def all_on(scenario: Scenario, option: int) -> Plan:
    """Every batch on one lane, which all workers run; or on one server."""
    counts = np.zeros(len(scenario.options), dtype=np.int64)
    counts[option] = scenario.workers or 1
    return Plan.with_shares(scenario, counts, np.tile(counts / counts.sum(), (len(scenario.streams), 1)))


def best_quality_option(plan: Plan) -> int:
    """The staffed option with the lowest F: the one whose share is the paper's p."""
    return int(plan.options[np.argmin(plan.problem.mix @ plan.problem.failure)])


def with_p(plan: Plan, p: float) -> Plan:
    """The plan with the share `p` sent to its best-quality option, and the rest in the plan's own proportions."""
    is_chosen = plan.options == best_quality_option(plan)
    capacities = plan.problem.counts / plan.problem.mean

    # Where the rest goes, as weights [stream, group], with one more column for discarding. If the plan sends
    # nothing elsewhere, it goes to the other groups by their capacity; if there are none, it is discarded.
    as_planned = np.column_stack([plan.shares * ~is_chosen, plan.problem.discarded(plan.shares)])
    discard_weight = 1.0 if is_chosen.all() else 0.0
    by_capacity = np.column_stack([capacities * ~is_chosen, np.full(len(as_planned), discard_weight)])
    rest = np.where(as_planned.sum(axis=1, keepdims=True) > NEGLIGIBLE_SHARE, as_planned, by_capacity)

    shares = (1 - p) * (rest / rest.sum(axis=1, keepdims=True))[:, :-1]
    chosen_capacities = capacities * is_chosen
    shares += p * chosen_capacities / chosen_capacities.sum(axis=1, keepdims=True)
    return Plan(scenario=plan.scenario, problem=plan.problem, options=plan.options, shares=shares)
