"""Answers what-if questions about a scenario: what other loads, betas and routings would give.

A scenario describes the streams, the workers and the cost to minimise. Beta is the seconds of response time that one
unit of F, the share of the error left unrepaired, is worth.
"""

from dataclasses import dataclass

import numpy as np

from queueing_models.single import mg1_marginal_time
from routing.descent import balanced_shares
from routing.plan import Plan
from routing.problem import NEGLIGIBLE_SHARE, Figures, Problem
from routing.scenario import DISCARD, Scenario
from routing.solver import QUICK, solve

THOROUGH_UNTIL = 0.7  # The suggested beta keeps every batch on the thorough lane up to this utilisation.
_LEAST_FAILURE_SAVED = 1e-3  # If thorough lowers F by no more than this, it counts as no better than fast.
_LEAST_SHARE_IN_USE = 1e-4
_HANDOVER_PRECISION = 0.003  # The relative precision of a handover's rate, which is printed with three digits.
_COARSE_RATES = 14  # The number of rates in the grid that is solved before the bisections.


@dataclass(frozen=True)
class RateRange:
    """The range of total load, in batches per second, over which the best plan sends batches to one `option`.

    An option is a lane, a fixed worker, or discarding, which passes batches on uncleaned. The option first gets batches
    at the rate `starts`, and gets none from the rate `ends` on. `ends` is None if the option is still in use at the
    highest rate that was examined.
    """

    option: str
    starts: float
    ends: float | None


def suggested_beta(fast_mean: float, thorough_mean: float, failure_saved: float, scv: float = 0.2) -> float:
    """Return the beta at which the thorough lane is worth its wait until its workers are 70% busy.

    Beta is the seconds of response time that one unit of F is worth. `fast_mean` and `thorough_mean` are the lanes'
    mean service times in seconds, and `failure_saved` is how much lower thorough's F is than fast's. At 70% load, one
    more batch then costs the same on either lane: the seconds that it adds to the response times on thorough equal
    `fast_mean` + beta·`failure_saved`.

    The result is rounded to three digits. It is 1 if thorough is hardly better than fast, or is not slower.
    """
    if failure_saved <= _LEAST_FAILURE_SAVED or thorough_mean <= fast_mean:
        return 1.0
    marginal = mg1_marginal_time(THOROUGH_UNTIL / thorough_mean, thorough_mean, scv)
    return float(f"{(marginal - fast_mean) / failure_saved:.3g}")


def capacity(scenario: Scenario) -> float:
    """Return the most batches per second that a scenario's workers could clean, with none passed on uncleaned.

    Workers that may choose their lane are assumed to run the quickest lane for each stream. If the scenario lists
    `servers`, which are workers of a fixed speed, they are assumed to share the load as evenly as possible.
    """
    problem = Problem.of(scenario.at_rate(1))
    if scenario.workers:
        return scenario.workers / float(problem.mix @ problem.mean.min(axis=1))
    return 1 / float(problem.utilisation(balanced_shares(problem)).max())


def handovers(scenario: Scenario) -> list[RateRange]:
    """Return the range of total load over which the best plan uses each lane or server, or discards batches.

    A server is a worker of fixed speed and quality, and to discard a batch is to pass it on uncleaned. The ranges are
    sorted by the rate at which they start, and a choice that is never used is left out. The loads that are examined run
    from nearly 0 up to the scenario's capacity, or to 1.5 times the capacity if the scenario may discard. The
    scenario's limits on time and F are ignored. The function solves on a coarse grid of rates, and then bisects where
    the use of a choice changes.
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
    """Return the total rate between `low` and `high` at which the best plan starts or stops using an option.

    The option is a lane, a fixed worker, or passing batches on uncleaned. Rates are in batches per second, and the
    search is by bisection. `is_used_below` says whether the option is in use at `low`.
    """
    while high - low > _HANDOVER_PRECISION * high:
        middle = (low + high) / 2
        is_used = option in _options_in_use(scenario, middle)
        if is_used == is_used_below:
            low = middle
        else:
            high = middle
    return high


def frontier(scenario: Scenario, points: int = 30) -> list[tuple[float, Figures]]:
    """Return the Pareto frontier of response time against F at a scenario's load, as (beta, figures) pairs.

    The scenario is solved without its limits for `points` values of beta. The pairs are sorted with the quickest first.
    A pair is dropped if a quicker pair has an F that is at least as low.
    """
    mean = Problem.of(scenario).mean
    staffings: list[dict[str, int] | None] = [None]
    if scenario.workers and scenario.workers > 1 and len(mean[0]) > 1:
        # As beta rises, the best staffing jumps past mixed staffings. Those are attainable too, so one is added.
        quickest, slowest = (scenario.options[index].name for index in np.argsort(mean[0], kind="stable")[[0, -1]])
        staffings.append({quickest: 1, slowest: scenario.workers - 1})
    found = []
    # The betas run from one at which only time matters to one at which only quality matters.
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
    """Return the plan that sends every batch to the lane or server at the index `option` in the scenario.

    If the option is a lane, all workers run that lane.
    """
    counts = np.zeros(len(scenario.options), dtype=np.int64)
    counts[option] = scenario.workers or 1
    return Plan.with_shares(scenario, counts, np.tile(counts / counts.sum(), (len(scenario.streams), 1)))


def best_quality_option(plan: Plan) -> int:
    """Return the index in `scenario.options` of the lane or fixed worker that leaves the least error (F).

    Only options that have workers in the plan count. The share of batches that this option gets is what Maccio, Chiang
    and Down call p.
    """
    return int(plan.options[np.argmin(plan.problem.mix @ plan.problem.failure)])


def with_p(plan: Plan, p: float) -> Plan:
    """Return a copy of the plan that sends the share `p` of the batches to its best-quality lane or fixed worker.

    The other batches go to the other lanes or workers, or are passed on uncleaned, in the plan's own proportions. If
    the plan sends batches nowhere else, they are split among the other workers in proportion to their speed. If there
    are no other workers, they are passed on uncleaned.
    """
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
