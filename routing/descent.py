"""Finds a locally cheapest routing by numerical optimisation (SLSQP).

Unlike `routing.convex`, this module handles several streams, priorities, and arrivals that are not Poisson.
"""

from typing import Any

import numpy as np

from queueing_models.single import Floats
from routing.problem import NEGLIGIBLE_SHARE, Problem

MAX_UTILISATION = 1 - 1e-6  # A server that is busier than this counts as unstable.
_STEP = 1e-8  # The change in a share that is used for finite differences.
_UNSTABLE_SECONDS = 1e30  # Replaces an infinite response time, which would have no gradient.


def balanced_shares(problem: Problem) -> Floats:
    """Return the routing that minimises the utilisation of the busiest worker.

    A routing is the share of each stream's batches that each group of identical workers gets, indexed [stream, group].
    If this routing overloads a worker, so does every routing that cleans all batches. For several streams, the routing
    is the solution of a linear programme over the shares and one more variable, u. The programme minimises u, where
    each group's utilisation is at most u and each stream's shares add up to 1.
    """
    from scipy import sparse
    from scipy.optimize import linprog

    streams, groups = problem.mean.shape
    if streams == 1:
        capacity = problem.counts / problem.mean
        return capacity / capacity.sum()
    work = problem.flows(np.ones((streams, groups))) * problem.mean
    utilisation_less_u = sparse.hstack([*(sparse.diags(line / work.max()) for line in work), -np.ones((groups, 1))])
    share_sums = sparse.hstack([sparse.kron(sparse.eye(streams), np.ones((1, groups))), np.zeros((streams, 1))])
    only_u = np.append(np.zeros(work.size), 1)
    solution = linprog(only_u, A_ub=utilisation_less_u, b_ub=np.zeros(groups), A_eq=share_sums, b_eq=np.ones(streams))
    shares = solution.x[:-1].reshape(streams, groups)
    return shares / shares.sum(axis=1, keepdims=True)


def descend(problem: Problem, start: Floats, stable: Floats) -> Floats:
    """Return the locally cheapest routing that SciPy's optimiser SLSQP finds from the routing `start`.

    A routing is the share of each stream's batches that each group of identical workers gets, indexed [stream, group].
    `stable` is a routing that overloads no worker. The start is first moved toward `stable` until it overloads no
    worker either. If SLSQP ends at an invalid routing, that moved start is returned.
    """
    from scipy.optimize import minimize

    start = _made_stable(problem, start, stable)
    programme = _Programme(problem)
    found = minimize(
        programme.log_cost,
        start.ravel(),
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * start.size,
        constraints=programme.constraints(),
        options={"maxiter": 200, "ftol": 1e-10},
    )
    shares = np.where(found.x > NEGLIGIBLE_SHARE, found.x, 0.0).reshape(start.shape)
    routed = shares.sum(axis=1, keepdims=True)
    if not problem.discard and not routed.all():
        return start
    shares /= np.maximum(routed, 1) if problem.discard else routed
    return shares if problem.utilisation(shares).max() < 1 else start


def _made_stable(problem: Problem, shares: Floats, stable: Floats) -> Floats:
    """Return a weighted average of the routings `stable` and `shares` that overloads no worker.

    A routing is the share of each stream's batches that each group of identical workers gets. `stable` must overload no
    worker. The result is as near to `shares` as it can be, while each group gives up at most 90% of the idle time that
    it has under `stable`.
    """
    safe = problem.utilisation(stable)
    wanted = problem.utilisation(shares)
    fractions = 0.9 * (1 - safe) / np.maximum(wanted - safe, 1e-12)
    return stable + fractions.min(initial=1) * (shares - stable)


class _Programme:
    """A routing problem in the form that SciPy's `minimize` takes: an objective and constraints with gradients.

    Each function takes `x`, the share of each stream's batches that each group of identical workers gets. That array is
    indexed [stream, group], and then flattened to one dimension.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        streams = len(problem.rates)
        # The first entry is no step, and each other steps one stream. A server's time depends on its own flows alone,
        # so one step of a stream gives its gradient at all servers.
        self._steps = np.concatenate([np.zeros((1, streams, 1)), _STEP * np.eye(streams)[:, :, None]])
        self._repair = (problem.mix[:, None] * (1 - problem.failure)).ravel()  # F = 1 − repair @ x
        self._least_failure = 1 - float(problem.mix @ (1 - problem.failure.min(axis=1)))
        self._floor = 1e-3 * float(problem.mean.min() * problem.weights.min())  # keeps the logarithms finite

    def log_cost(self, x: Floats) -> tuple[float, Floats]:
        """Return the logarithm of the avoidable cost of the flattened routing shares `x`, and its gradient.

        The avoidable cost leaves out the F that even the best lanes leave. The logarithm is used because it has no
        unit, and is about as steep near saturation as anywhere else.
        """
        problem = self._problem
        time, gradient = self._weighted_time(x, problem.mix * problem.weights)
        avoidable_failure = max(1 - float(self._repair @ x) - self._least_failure, 0)
        cost = time + problem.beta * avoidable_failure + self._floor
        return np.log(cost), (gradient - problem.beta * self._repair) / cost

    def constraints(self) -> list[dict[str, Any]]:
        """Return the constraints on a routing, as the dictionaries that SciPy's SLSQP takes.

        Each stream's shares must add up to 1, or to at most 1 if batches may be passed on uncleaned. No worker may be
        overloaded. The limits on F and on the mean response time must be kept, if the problem has them.
        """
        problem = self._problem
        streams, groups = problem.mean.shape
        share_sums = np.kron(np.eye(streams), np.ones(groups))
        work = problem.flows(np.ones((streams, groups))) * problem.mean
        utilisation = np.hstack([np.diag(line) for line in work])
        constraints: list[dict[str, Any]] = [
            {
                "type": "ineq" if problem.discard else "eq",
                "fun": lambda x: 1 - share_sums @ x,
                "jac": lambda _: -share_sums,
            },
            {"type": "ineq", "fun": lambda x: MAX_UTILISATION - utilisation @ x, "jac": lambda _: -utilisation},
        ]
        if np.isfinite(problem.max_failure):
            repair = self._repair
            constraints.append(
                {"type": "ineq", "fun": lambda x: problem.max_failure - 1 + repair @ x, "jac": lambda _: repair}
            )
        if np.isfinite(problem.max_response_time):
            slack = self._time_slack
            constraints.append({"type": "ineq", "fun": lambda x: slack(x)[0], "jac": lambda x: slack(x)[1]})
        return constraints

    def _time_slack(self, x: Floats) -> tuple[float, Floats]:
        """Return log(time limit / mean response time) for the flattened routing shares `x`, and its gradient.

        The value is negative where the limit on the mean response time is broken.
        """
        time, gradient = self._weighted_time(x, self._problem.mix)
        limit = self._problem.max_response_time
        return np.log((limit + self._floor) / (time + self._floor)), -gradient / (time + self._floor)

    def _weighted_time(self, x: Floats, weights: Floats) -> tuple[float, Floats]:
        """Return the weighted sum of the streams' mean response times, and its gradient by finite differences.

        `x` holds the flattened routing shares, and `weights` has one entry for each stream.
        """
        shares = x.reshape(self._problem.mean.shape) + self._steps
        times = np.minimum(self._problem.times(shares), _UNSTABLE_SECONDS)
        by_group = (shares * times * weights[:, None]).sum(axis=1)
        at_x, stepped = by_group[0], by_group[1:]
        return float(at_x.sum()), ((stepped - at_x) / _STEP).ravel()
