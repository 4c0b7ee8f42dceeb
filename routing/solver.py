"""The best plan for a scenario."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from queueing_models.single import Floats
from routing import convex, layouts
from routing.descent import balanced_shares, descend
from routing.layouts import Layout, Pool
from routing.plan import Plan
from routing.problem import Ints, Problem
from routing.scenario import Scenario

EFFORT = 300  # layouts to try
QUICK = 24  # where a plan must come within a fraction of a second, or is one of many
_UNSTABLE, _OVER_LIMITS, _FEASIBLE = 2, 1, 0


@dataclass(frozen=True)
class _Candidate:
    rank: tuple[int, float]  # lower is better: how it fails and by how much, or else its cost
    kinds: Ints
    counts: Ints
    shares: Floats


def solve(scenario: Scenario, staffing: Mapping[str, int] | None = None, effort: int = EFFORT) -> Plan:
    """p*, and the staffing unless it is given. An infeasible scenario gets its nearest miss, with the reason."""
    whole = Problem.of(scenario)
    # A stream without traffic cannot shape the plan. It is given the best of what the others leave.
    active = np.flatnonzero(whole.rates) if whole.rates.any() else np.array([0])
    problem = whole.of_streams(active)
    if not whole.rates.any():
        problem = replace(problem, rates=1e-6 / problem.mean.max(axis=1))

    kind_of_option = np.arange(len(scenario.options))
    if scenario.servers:
        figures = np.concatenate([whole.mean, whole.scv, whole.failure])
        _, examples, kind_of_option, counts = np.unique(figures, True, True, True, axis=1)
        best = _best_candidate(problem.grouped(examples, counts), None, effort)
        # Identical servers were solved for together; now each gets its part under its own name.
        options, counts = np.argsort(kind_of_option, kind="stable"), np.ones(len(kind_of_option), dtype=np.int64)
        found = np.repeat(best.shares / best.counts, best.counts, axis=1)
    else:
        fixed = np.array([staffing.get(lane.name, 0) if staffing else 0 for lane in scenario.options])
        best = _best_candidate(replace(problem, counts=fixed), None if staffing else scenario.workers, effort)
        options, counts, found = best.kinds, best.counts, best.shares

    whole = whole.grouped(options, counts)
    shares = np.zeros(whole.mean.shape)
    shares[active] = found
    for idle in np.setdiff1d(np.arange(len(shares)), active):
        shares[idle] = _best_for_idle_stream(whole, shares, idle)
    plan = Plan(scenario, whole, options, shares)
    return plan if best.rank[0] == _FEASIBLE else replace(plan, reason=_reason(plan, best.rank, staffing, effort))


def _best_candidate(problem: Problem, free_workers: int | None, effort: int) -> _Candidate:
    """The best layout of the problem's kinds: with their own counts, or with `free_workers` to share out."""
    streams, kinds = problem.mean.shape
    is_convex = streams == 1 and problem.is_poisson
    roles = 1 if is_convex else streams + 1

    @cache
    def balanced(counts: tuple[int, ...]) -> Floats:
        staffed = np.flatnonzero(counts)
        shares = np.zeros(problem.mean.shape)
        shares[:, staffed] = balanced_shares(problem.grouped(staffed, np.array(counts)[staffed]))
        return shares

    @cache
    def candidate(layout: Layout) -> _Candidate:
        table = np.reshape(layout, (kinds, roles))
        kind, role = np.nonzero(table)
        grouped, of_kind = problem.grouped(kind, table[kind, role]), table.sum(axis=1)
        stable = balanced(tuple(of_kind.tolist()))[:, kind] * grouped.counts / of_kind[kind]
        if (busiest := float(grouped.utilisation(stable).max())) >= 1 - 1e-6:
            if not problem.discard:
                return _Candidate((_UNSTABLE, busiest), kind, grouped.counts, stable)
            stable = stable / (2 * busiest)
        shares = convex.best_shares(grouped) if is_convex else descend(grouped, _start(grouped, role), stable)
        figures = grouped.figures(shares)
        excess = grouped.excess(figures)
        return _Candidate((_OVER_LIMITS, excess) if excess else (_FEASIBLE, figures.cost), kind, grouped.counts, shares)

    if free_workers is None:
        if is_convex:
            return candidate(tuple(problem.counts.tolist()))
        pools, staffings = [Pool(count, roles) for count in problem.counts.tolist()], [problem.counts]
        # One descent takes time in about the cube of its variables.
        effort = max(3, min(effort, int(effort * (24 / (streams * kinds)) ** 2)))
    else:
        even = np.diff(np.linspace(0, free_workers, kinds + 1).round()).astype(np.int64)
        pools, staffings = [Pool(free_workers, kinds * roles)], [*(free_workers * np.eye(kinds, dtype=np.int64)), even]
    starts = [layout for counts in staffings for layout in _first_layouts(replace(problem, counts=counts), roles)]
    return candidate(layouts.search(pools, starts, lambda layout: candidate(layout).rank, effort))


def _first_layouts(problem: Problem, roles: int) -> list[Layout]:
    """All workers serving all streams; and each stream with workers of its own, in proportion to its work."""
    kinds = len(problem.counts)
    shared = np.zeros((kinds, roles), dtype=np.int64)
    shared[:, -1] = problem.counts
    tables = [shared]
    if roles > 1:
        kind_of_worker = np.repeat(np.arange(kinds), problem.counts)
        kind_of_worker = kind_of_worker[np.argsort((problem.mean[0] / problem.mean[-1])[kind_of_worker], kind="stable")]
        work = np.cumsum(problem.rates * problem.mean.mean(axis=1))
        role = np.searchsorted(work / work[-1], (np.arange(len(kind_of_worker)) + 0.5) / len(kind_of_worker))
        for order in (kind_of_worker, kind_of_worker[::-1]):
            tables.append(np.bincount(order * roles + role, minlength=kinds * roles).reshape(kinds, roles))
    return [tuple(table.ravel().tolist()) for table in tables]


def _start(problem: Problem, role: Ints) -> Floats:
    streams = np.arange(len(problem.rates))[:, None]
    pull = np.where(role == streams, 1.0, np.where(role == len(streams), 0.3, 0.003)) * problem.counts / problem.mean
    return pull / pull.sum(axis=1, keepdims=True)


def _best_for_idle_stream(problem: Problem, shares: Floats, stream: int) -> Floats:
    costs = problem.weights[stream] * problem.times(shares)[stream] + problem.beta * problem.failure[stream]
    if problem.discard and costs.min() > problem.beta:
        return np.zeros(len(costs))
    chosen = np.isclose(costs, costs.min()) * problem.counts
    return chosen / chosen.sum()


def _reason(plan: Plan, rank: tuple[int, float], staffing: Mapping[str, int] | None, effort: int) -> str:
    scenario = plan.scenario
    if rank[0] == _UNSTABLE:
        return (
            f"unstable: {scenario.rate:.6g} batches/s arrive, and the most that would be stable is just under "
            f'{scenario.rate / rank[1]:.6g}. Add workers, lower the rate, or set "discard": true.'
        )
    too_dirty, too_slow = scenario.max_failure, scenario.max_mean_response_time
    if too_slow is not None:
        quickest = solve(scenario.model_copy(update={"beta": 0, "max_mean_response_time": None}), staffing, effort)
        if quickest.reason:
            return quickest.reason
        given = "" if too_dirty is None else f" with F at most {too_dirty:g}"
        return (
            f"max_mean_response_time is {too_slow:g} s, but the least that can be reached{given} is "
            f"{quickest.figures.response_time:.4g} s. Raise the limit, or add workers."
        )
    careful = {"beta": 1e6 * float(plan.problem.mean.max()), "max_failure": None}
    least = solve(scenario.model_copy(update=careful), staffing, effort).figures.failure
    return f"max_failure is {too_dirty:g}, but the least that can be reached is {least:.4g}. Raise it, or add workers."
