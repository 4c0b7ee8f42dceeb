"""A local optimum for any problem: several streams, priorities, arrivals that are not Poisson."""

import numpy as np

from queueing_models.single import Floats
from routing.problem import Problem

_MOST_UTILISATION = 1 - 1e-6
_NUDGE = 1e-8


def balanced_shares(problem: Problem) -> Floats:
    """The routing that keeps the busiest server least busy. If this one is unstable, all are."""
    from scipy import sparse
    from scipy.optimize import linprog

    streams, groups = problem.mean.shape
    if streams == 1:
        capacity = problem.counts / problem.mean
        return capacity / capacity.sum()
    work = problem.flows(np.ones((streams, groups))) * problem.mean
    load = sparse.hstack([*(sparse.diags(line / work.max()) for line in work), -np.ones((groups, 1))])
    total = sparse.hstack([sparse.kron(sparse.eye(streams), np.ones((1, groups))), np.zeros((streams, 1))])
    busiest = np.append(np.zeros(work.size), 1)
    shares = linprog(busiest, load, np.zeros(groups), total, np.ones(streams)).x[:-1].reshape(streams, groups)
    return shares / shares.sum(axis=1, keepdims=True)


def descend(problem: Problem, start: Floats, stable: Floats) -> Floats:
    """Go downhill from `start`, which is first pulled toward the `stable` routing until it is stable too."""
    from scipy.optimize import minimize

    streams, groups = start.shape
    safe, wanted = problem.utilisation(stable), problem.utilisation(start)
    room = 0.9 * (1 - safe) / np.maximum(wanted - safe, 1e-12)
    start = stable + room.min(initial=1) * (start - stable)
    # A server's time depends on its own flows alone, so one nudge of a stream gives its slope at all servers.
    nudges = np.concatenate([np.zeros((1, streams, 1)), _NUDGE * np.eye(streams)[:, :, None]])

    def time_and_slope(flat: Floats, weights: Floats) -> tuple[float, Floats]:
        shares = flat.reshape(streams, groups) + nudges
        by_group = (shares * np.minimum(problem.times(shares), 1e30) * weights[:, None]).sum(axis=1)
        return float(by_group[0].sum()), ((by_group[1:] - by_group[0]) / _NUDGE).ravel()

    repair = (problem.mix[:, None] * (1 - problem.failure)).ravel()  # F = 1 - repair @ shares
    floor = 1e-3 * float(problem.mean.min() * problem.weights.min())
    least_failure = 1 - float(problem.mix @ (1 - problem.failure.min(axis=1)))

    def log_cost(flat: Floats) -> tuple[float, Floats]:
        # The logarithm of the avoidable cost is about as steep near saturation as anywhere, and has no unit.
        time, slope = time_and_slope(flat, problem.mix * problem.weights)
        cost = time + problem.beta * max(1 - float(repair @ flat) - least_failure, 0) + floor
        return np.log(cost), (slope - problem.beta * repair) / cost

    def time_to_spare(flat: Floats) -> tuple[float, Floats]:
        time, slope = time_and_slope(flat, problem.mix)
        return np.log((problem.max_response_time + floor) / (time + floor)), -slope / (time + floor)

    total = np.kron(np.eye(streams), np.ones(groups))
    load = np.hstack([np.diag(line) for line in problem.flows(np.ones(start.shape)) * problem.mean])
    constraints = [
        {"type": "ineq" if problem.discard else "eq", "fun": lambda x: 1 - total @ x, "jac": lambda _: -total},
        {"type": "ineq", "fun": lambda x: _MOST_UTILISATION - load @ x, "jac": lambda _: -load},
    ]
    if np.isfinite(problem.max_failure):
        constraints += [
            {"type": "ineq", "fun": lambda x: problem.max_failure - 1 + repair @ x, "jac": lambda _: repair}
        ]
    if np.isfinite(problem.max_response_time):
        constraints += [{"type": "ineq", "fun": lambda x: time_to_spare(x)[0], "jac": lambda x: time_to_spare(x)[1]}]
    options = {"maxiter": 200, "ftol": 1e-10}
    bounds = [(0, 1)] * start.size
    found = minimize(
        log_cost, start.ravel(), jac=True, method="SLSQP", bounds=bounds, constraints=constraints, options=options
    )
    shares = np.where(found.x > 1e-9, found.x, 0.0).reshape(streams, groups)
    routed = shares.sum(axis=1, keepdims=True)
    if not problem.discard and not routed.all():
        return start
    shares /= np.maximum(routed, 1) if problem.discard else routed
    return shares if problem.utilisation(shares).max() < 1 else start
