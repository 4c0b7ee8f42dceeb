"""Finds the number of workers on each lane and the routing probabilities with the lowest cost, by closed formulas."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from queueing_models.single import Floats
from routing import convex, layouts
from routing.descent import MAX_UTILISATION, balanced_shares, descend
from routing.layouts import Layout, LayoutPart
from routing.plan import Plan
from routing.problem import Ints, Problem
from routing.scenario import Scenario
from routing.stream_classes import classes_of, merged

EFFORT = 300  # The number of layouts that a full search tries.
QUICK = 24  # The effort to use where a plan must come within a fraction of a second, or is one of many.
_VARIABLES_AT_FULL_EFFORT = 24  # streams × kinds of server; larger problems try fewer layouts
_LEAST_EFFORT = 3
_MOST_CLASSES = 8  # The most classes of streams that are planned separately, at full effort.
_MOST_CLASSES_WHEN_QUICK = 4

# How strongly the start of a descent sends a stream to a group, by the group's role.
_PULL_OF_OWN_GROUP = 1.0
_PULL_OF_SHARED_GROUP = 0.3
_PULL_OF_OTHERS_GROUP = 0.003


class _Feasibility(IntEnum):
    """Says whether a candidate routing is feasible, breaks a limit, or overloads a server. Lower is better."""

    FEASIBLE = 0
    OVER_LIMITS = 1
    UNSTABLE = 2


class _Rank(NamedTuple):
    """The sort key by which the solver compares candidate routings, where a lower key is better.

    Candidates are ordered by feasibility first. `amount` then orders them by cost if they are feasible, by the excess
    over the limits if they break a limit, and by the highest utilisation if they are unstable.
    """

    feasibility: _Feasibility
    amount: float  # the cost if feasible; else the excess over the limits, or the highest utilisation


@dataclass(frozen=True)
class _Candidate:
    """One way of dividing the workers into groups, with the best routing found for it and that routing's rank.

    `kinds` and `counts` give each group's lane or kind of server, and its number of workers. `shares` is the routing,
    indexed [stream, group].
    """

    rank: _Rank
    kinds: Ints  # for each group, its column in the problem
    counts: Ints
    shares: Floats


def solve(scenario: Scenario, staffing: Mapping[str, int] | None = None, effort: int = EFFORT) -> Plan:
    """Return the plan with the cheapest routing probabilities (p*) for a scenario, by the closed-form models.

    For a scenario of lanes, the plan also chooses how many workers run each lane, unless `staffing` fixes that.
    `effort` is roughly how many ways of dividing the workers to try. If no plan is stable and within the limits, the
    plan that comes nearest is returned, and its `reason` says what is wrong. Downgrades, p95 limits and per-stream
    limits are ignored here, and `best_plan` handles them.
    """
    whole = Problem.of(scenario)
    # A stream without traffic cannot shape the plan. It is given the best of what the others leave.
    if whole.rates.any():
        active = np.flatnonzero(whole.rates)
        problem = whole.of_streams(active)
    else:  # plan for a trickle of the first stream
        active = np.array([0])
        problem = whole.of_streams(active)
        problem = replace(problem, rates=1e-6 / problem.mean.max(axis=1))
    classes = classes_of(problem, _MOST_CLASSES if effort > QUICK else _MOST_CLASSES_WHEN_QUICK)
    problem = merged(problem, classes)

    if scenario.servers:
        best = _best_for_servers(whole, problem, effort)
    elif staffing:
        counts = np.array([staffing.get(lane.name, 0) for lane in scenario.options])
        best = _LayoutSearch(replace(problem, counts=counts)).with_own_counts(effort)
    else:
        assert scenario.workers is not None
        best = _LayoutSearch(problem).with_free_workers(scenario.workers, effort)

    whole = whole.grouped(best.kinds, best.counts)
    shares = np.zeros(whole.mean.shape)
    shares[active] = best.shares[classes]
    for idle in np.setdiff1d(np.arange(len(shares)), active):
        shares[idle] = _best_for_idle_stream(whole, shares, idle)
    plan = Plan(scenario=scenario, problem=whole, options=best.kinds, shares=shares)
    if best.rank.feasibility is _Feasibility.FEASIBLE:
        return plan
    return replace(plan, reason=_reason(plan, best.rank, staffing, effort))


def _best_for_servers(whole: Problem, problem: Problem, effort: int) -> _Candidate:
    """Return the best routing for a scenario that lists servers, which are workers of fixed speed and quality.

    Identical servers are solved for together, and their share of the batches is then split evenly, so the result has a
    share for each server. `problem` has only the streams with traffic, and similar streams may be merged in it. `whole`
    has all streams, and servers count as identical only if their figures agree for every stream of `whole`.
    """
    figures = np.concatenate([whole.mean, whole.scv, whole.failure])
    _, first_of_kind, kind_of_server, counts = np.unique(
        figures, return_index=True, return_inverse=True, return_counts=True, axis=1
    )
    best = _LayoutSearch(problem.grouped(first_of_kind, counts)).with_own_counts(effort)
    return _Candidate(
        rank=best.rank,
        kinds=np.argsort(kind_of_server, kind="stable"),
        counts=np.ones(len(kind_of_server), dtype=np.int64),
        shares=np.repeat(best.shares / best.counts, best.counts, axis=1),
    )


class _LayoutSearch:
    """Searches for the way of dividing a problem's workers (a layout) whose best routing has the lowest cost.

    A layout counts the workers of each kind that are meant for each stream, or for all streams. A kind is a lane, or a
    set of identical fixed workers. The streams that workers are meant for only set the routing from which the optimiser
    starts. The result for each layout is cached.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._streams, self._kinds = problem.mean.shape
        self._is_convex = self._streams == 1 and problem.is_poisson
        # There is one role for each stream, and a last role for serving all streams.
        self._roles = 1 if self._is_convex else self._streams + 1
        self._candidates: dict[Layout, _Candidate] = {}
        self._balanced: dict[tuple[int, ...], Floats] = {}  # Keyed by the number of workers of each kind.

    def with_own_counts(self, effort: int) -> _Candidate:
        """Return the best division of the workers among the streams, with its routing, if no worker may change lane.

        The number of workers on each lane, or of each fixed type, stays as in the problem. At most about `effort`
        divisions are tried, and fewer for a large problem.
        """
        counts = self._problem.counts
        if self._is_convex:
            return self._candidate(tuple(counts.tolist()))
        # One descent takes time in about the cube of its variables.
        affordable = int(effort * (_VARIABLES_AT_FULL_EFFORT / (self._streams * self._kinds)) ** 2)
        parts = [LayoutPart(workers=count, places=self._roles) for count in counts.tolist()]
        return self._search(parts, [counts], max(_LEAST_EFFORT, min(effort, affordable)))

    def with_free_workers(self, workers: int, effort: int) -> _Candidate:
        """Return the best division of this many workers among the lanes and streams, with its routing.

        Each worker may run any lane. At most about `effort` divisions are tried.
        """
        all_of_one_kind = workers * np.eye(self._kinds, dtype=np.int64)
        even = np.diff(np.linspace(0, workers, self._kinds + 1).round()).astype(np.int64)
        part = LayoutPart(workers=workers, places=self._kinds * self._roles)
        return self._search([part], [*all_of_one_kind, even], effort)

    def _search(self, parts: list[LayoutPart], staffings: list[Ints], effort: int) -> _Candidate:
        starts = []
        for counts in staffings:
            starts += _first_layouts(replace(self._problem, counts=counts), self._roles)
        best = layouts.search(parts, starts, lambda layout: self._candidate(layout).rank, effort)
        return self._candidate(best)

    def _candidate(self, layout: Layout) -> _Candidate:
        if layout not in self._candidates:
            self._candidates[layout] = self._solve_layout(layout)
        return self._candidates[layout]

    def _solve_layout(self, layout: Layout) -> _Candidate:
        """Return the best routing that is found for one layout of workers, with a rank for comparing it with others.

        The layout counts workers by kind (a lane, or a set of identical workers) and by role, which is the stream that
        they serve when the optimiser starts. Workers with the same kind and role form a group. If a worker must be
        overloaded and no batch may be passed on uncleaned, the most evenly loaded routing is returned, ranked as
        unstable.
        """
        table = np.reshape(layout, (self._kinds, self._roles))
        kinds, roles = np.nonzero(table)
        grouped = self._problem.grouped(kinds, table[kinds, roles])
        workers_of_kind = table.sum(axis=1)
        stable = self._balanced_shares(workers_of_kind)[:, kinds] * grouped.counts / workers_of_kind[kinds]
        busiest = float(grouped.utilisation(stable).max())
        if busiest >= MAX_UTILISATION:
            if not grouped.discard:
                rank = _Rank(_Feasibility.UNSTABLE, busiest)
                return _Candidate(rank=rank, kinds=kinds, counts=grouped.counts, shares=stable)
            stable = stable / (2 * busiest)  # discard enough to leave the busiest half idle
        shares = convex.best_shares(grouped) if self._is_convex else descend(grouped, _start(grouped, roles), stable)
        figures = grouped.figures(shares)
        excess = grouped.excess(figures)
        rank = _Rank(_Feasibility.OVER_LIMITS, excess) if excess else _Rank(_Feasibility.FEASIBLE, figures.cost)
        return _Candidate(rank=rank, kinds=kinds, counts=grouped.counts, shares=shares)

    def _balanced_shares(self, workers_of_kind: Ints) -> Floats:
        """Return the routing that keeps the busiest worker least busy, for the given number of workers of each kind.

        A kind is a lane, or a set of identical workers. The routing is the share of each stream's batches that each
        kind gets, indexed [stream, kind], and is cached.
        """
        key = tuple(workers_of_kind.tolist())
        if key not in self._balanced:
            staffed = np.flatnonzero(workers_of_kind)
            shares = np.zeros(self._problem.mean.shape)
            shares[:, staffed] = balanced_shares(self._problem.grouped(staffed, workers_of_kind[staffed]))
            self._balanced[key] = shares
        return self._balanced[key]


def _first_layouts(problem: Problem, roles: int) -> list[Layout]:
    """Return the layouts from which the search for the best division of the workers starts.

    A layout counts workers by kind (a lane, or a set of identical workers) and by role, which is to serve one
    particular stream or all streams. In the first layout, all workers serve all streams. If there are several `roles`,
    two more layouts give each stream workers of its own, in proportion to the stream's work.
    """
    kinds = len(problem.counts)
    shared = np.zeros((kinds, roles), dtype=np.int64)
    shared[:, -1] = problem.counts
    tables = [shared]
    if roles > 1:
        # Line the workers up from the one that suits the first stream best to the one that suits the last best.
        kind_of_worker = np.repeat(np.arange(kinds), problem.counts)
        first_over_last = problem.mean[0] / problem.mean[-1]
        kind_of_worker = kind_of_worker[np.argsort(first_over_last[kind_of_worker], kind="stable")]
        # Cut that line among the streams by their work, and also the line in reverse.
        work = np.cumsum(problem.rates * problem.mean.mean(axis=1))
        positions = (np.arange(len(kind_of_worker)) + 0.5) / len(kind_of_worker)
        role_of_worker = np.searchsorted(work / work[-1], positions)
        for order in (kind_of_worker, kind_of_worker[::-1]):
            tables.append(np.bincount(order * roles + role_of_worker, minlength=kinds * roles).reshape(kinds, roles))
    return [tuple(table.ravel().tolist()) for table in tables]


def _start(problem: Problem, roles: Ints) -> Floats:
    """Return the optimiser's first guess at the share of each stream's batches for each group of identical workers.

    The result is indexed [stream, group]. `roles` gives the index of the stream that each group is meant for, or the
    number of streams for a group that serves all. Each stream is split by the groups' capacities. It favours its own
    groups most, shared groups less, and other streams' groups hardly at all.
    """
    streams = np.arange(len(problem.rates))[:, None]
    is_shared = roles == len(streams)
    pull = np.where(
        roles == streams, _PULL_OF_OWN_GROUP, np.where(is_shared, _PULL_OF_SHARED_GROUP, _PULL_OF_OTHERS_GROUP)
    )
    weights = pull * problem.counts / problem.mean
    return weights / weights.sum(axis=1, keepdims=True)


def _best_for_idle_stream(problem: Problem, shares: Floats, stream: int) -> Floats:
    """Return the share of a stream's batches that each group of workers should get, if the stream has no traffic yet.

    The stream's first batch goes where it would cost least, given the other streams' routing in `shares`. Workers that
    tie share evenly. All shares are 0 if passing the batch on uncleaned is allowed and is cheaper.
    """
    costs = problem.weights[stream] * problem.times(shares)[stream] + problem.beta * problem.failure[stream]
    if problem.discard and costs.min() > problem.beta:
        return np.zeros(len(costs))
    cheapest_workers = np.where(np.isclose(costs, costs.min()), problem.counts, 0)
    return cheapest_workers / cheapest_workers.sum()


def _reason(plan: Plan, rank: _Rank, staffing: Mapping[str, int] | None, effort: int) -> str:
    """Return the message that tells the user why a plan is infeasible, and what to do about it.

    The message names the highest stable load, or the nearest value of the broken limit that can be met.
    """
    scenario = plan.scenario
    if rank.feasibility is _Feasibility.UNSTABLE:
        return (
            f"unstable: {scenario.rate:.6g} batches/s arrive, and the most that would be stable is just under "
            f"{scenario.rate / rank.amount:.6g}. Add workers, lower the rate, or turn on the setting discard."
        )
    max_failure = scenario.max_failure
    max_time = scenario.max_mean_response_time
    if max_time is not None:
        only_time = {"beta": 0, "max_mean_response_time": None}
        quickest = solve(scenario.model_copy(update=only_time), staffing, effort)
        if quickest.reason:
            return quickest.reason
        given = "" if max_failure is None else f" with F at most {max_failure:g}"
        return (
            f"max_mean_response_time is {max_time:g} s, but the least that can be reached{given} is "
            f"{quickest.figures.response_time:.4g} s. Raise the limit, or add workers."
        )
    only_quality = {"beta": 1e6 * float(plan.problem.mean.max()), "max_failure": None}
    least = solve(scenario.model_copy(update=only_quality), staffing, effort).figures.failure
    remedy = remedy_for_failure(max_failure or 0.0, plan.problem.least_failure)
    return f"max_failure is {max_failure:g}, but the least that can be reached is {least:.4g}. {remedy}"


def remedy_for_failure(allowed: float, least_of_any_lane: float) -> str:
    """Return the advice that is shown to the user when a plan breaks the limit `allowed` on F.

    If the limit is below `least_of_any_lane`, the lowest F of any lane, the advice says that more workers would not
    help.
    """
    if allowed < least_of_any_lane:
        return f"No lane leaves less than {least_of_any_lane:.4g}, so more workers would not help. Raise the limit."
    return "Raise the limit, or add workers."
