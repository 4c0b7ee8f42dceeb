"""Questions about a scenario beyond its one best plan: what other loads, betas and routings would give."""

from dataclasses import dataclass

import numpy as np

from queueing_models.single import mg1_marginal_time
from routing.descent import balanced_shares
from routing.plan import Plan
from routing.problem import Figures, Problem
from routing.scenario import DISCARD, Scenario
from routing.solver import QUICK, solve

THOROUGH_UNTIL = 0.7


@dataclass(frozen=True)
class Handover:
    """At which total rate an option starts to get batches, and at which it gets none any more."""

    option: str
    starts: float
    ends: float | None


def suggested_beta(fast_mean: float, thorough_mean: float, failure_saved: float, scv: float = 0.2) -> float:
    """The beta at which the thorough lane is worth its wait until its workers are 70% busy."""
    if failure_saved <= 1e-3 or thorough_mean <= fast_mean:
        return 1.0
    marginal = mg1_marginal_time(THOROUGH_UNTIL / thorough_mean, thorough_mean, scv)
    return float(f"{(marginal - fast_mean) / failure_saved:.3g}")


def capacity(scenario: Scenario) -> float:
    """The total rate that the workers could just carry without discarding, each on its quickest lane."""
    problem = Problem.of(scenario.at_rate(1))
    if scenario.workers:
        return scenario.workers / float(problem.mix @ problem.mean.min(axis=1))
    return 1 / float(problem.utilisation(balanced_shares(problem)).max())


def handovers(scenario: Scenario) -> list[Handover]:
    """The loads at which options come into use and give way, from no load up to capacity. Limits are left out."""
    free = scenario.model_copy(update={"max_failure": None, "max_mean_response_time": None})
    top = capacity(free) * (1.5 if free.discard else 0.995)

    def in_use(rate: float) -> set[str]:
        routing = solve(free.at_rate(rate), effort=QUICK).routing
        return {name for shares in routing.values() for name, share in shares.items() if share > 1e-4}

    def change(name: str, low: float, high: float, used_below: bool) -> float:
        while high - low > 0.003 * high:
            middle = (low + high) / 2
            low, high = (middle, high) if (name in in_use(middle)) == used_below else (low, middle)
        return high

    rates = np.geomspace(top / 2000, top, 14).tolist()
    uses = [in_use(rate) for rate in rates]
    found = []
    for name in (*(option.name for option in free.options), DISCARD):
        if used := [index for index, names in enumerate(uses) if name in names]:
            first, last = used[0], used[-1]
            starts = change(name, rates[first - 1], rates[first], False) if first else 0.0
            ends = change(name, rates[last], rates[last + 1], True) if last + 1 < len(rates) else None
            found.append(Handover(name, starts, ends))
    return sorted(found, key=lambda handover: handover.starts)


def frontier(scenario: Scenario, points: int = 30) -> list[tuple[float, Figures]]:
    """Response time against quality as beta rises: what is attainable at this load, each with its beta."""
    mean = Problem.of(scenario).mean
    staffings: list[dict[str, int] | None] = [None]
    if scenario.workers and scenario.workers > 1 and len(mean[0]) > 1:
        # As beta rises the best staffing jumps, over mixed plans that are attainable all the same.
        quickest, slowest = (scenario.options[index].name for index in np.argsort(mean[0], kind="stable")[[0, -1]])
        staffings.append({quickest: 1, slowest: scenario.workers - 1})
    found = []
    for beta in np.geomspace(mean.min() / 3, mean.max() * 3000, points).tolist():
        free = scenario.model_copy(update={"beta": beta, "max_failure": None, "max_mean_response_time": None})
        found += [(beta, plan.figures) for staffing in staffings if (plan := solve(free, staffing, QUICK)).feasible]
    curve: list[tuple[float, Figures]] = []
    for beta, figures in sorted(found, key=lambda point: point[1].response_time):
        if not curve or figures.failure < curve[-1][1].failure - 1e-6:
            curve.append((beta, figures))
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
    chosen = plan.options == best_quality_option(plan)
    capacity = plan.problem.counts / plan.problem.mean
    rest = np.column_stack([plan.shares * ~chosen, plan.problem.discarded(plan.shares)])
    spare = np.column_stack([capacity * ~chosen, np.full(len(rest), float(chosen.all()))])
    rest = np.where(rest.sum(axis=1, keepdims=True) > 1e-9, rest, spare)
    shares = (1 - p) * (rest / rest.sum(axis=1, keepdims=True))[:, :-1]
    shares += p * capacity * chosen / (capacity * chosen).sum(axis=1, keepdims=True)
    return Plan(plan.scenario, plan.problem, plan.options, shares)
