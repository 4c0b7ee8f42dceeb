"""The time to solve for p* with one stream: beside SciPy's SLSQP, and as the workers grow."""

import timeit
from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from routing.convex import best_shares
from routing.problem import Problem
from routing.scenario import ArrivalStream, Scenario, Server
from routing.solver import solve


def unlike_workers(count: int) -> Scenario:
    """Workers that all differ, the slower ones cleaning better, at 70% of their capacity."""
    rng = np.random.default_rng(0)
    means = rng.uniform(0.003, 0.05, count).tolist()
    servers = [
        Server(name=str(n), mean=mean, scv=rng.uniform(0, 1), failure=0.5 - 7 * mean + rng.uniform(0, 0.1))
        for n, mean in enumerate(means)
    ]
    return Scenario(
        beta=1, streams=[ArrivalStream(name="all", rate=0.7 * sum(1 / mean for mean in means))], servers=servers
    )


def slsqp(problem: Problem, *, with_gradient: bool) -> np.ndarray:
    """The same problem as one would hand it to SciPy, started from equal utilisation."""
    rate, mean, failure = problem.rates[0], problem.mean[0], problem.failure[0]
    second = mean**2 * (1 + problem.scv[0])

    def cost(p: np.ndarray) -> float:
        return p @ (mean + rate * p * second / (2 * (1 - rate * p * mean)) + problem.beta * failure)

    def gradient(p: np.ndarray) -> np.ndarray:
        load = rate * p * mean
        return mean + rate * p * second * (2 - load) / (2 * (1 - load) ** 2) + problem.beta * failure

    whole = {"type": "eq", "fun": lambda p: p.sum() - 1, "jac": np.ones_like}
    bounds, start = [(0, 0.9999 / (rate * m)) for m in mean], 1 / mean / (1 / mean).sum()
    options = {"maxiter": 1000, "ftol": 1e-9}
    jac = gradient if with_gradient else None
    return minimize(cost, start, jac=jac, method="SLSQP", bounds=bounds, constraints=whole, options=options).x[None]


def milliseconds(work: Callable[[], object], repeat: int = 15) -> float:
    """The best of some runs."""
    return 1000 * min(timeit.repeat(work, number=1, repeat=repeat))


if __name__ == "__main__":
    hundred = Problem.of(unlike_workers(100))
    ours = milliseconds(lambda: best_shares(hundred))
    print(f"100 workers: {ours:.2f} ms, cost {hundred.figures(best_shares(hundred)).cost:.6f}")
    for exact in (False, True):
        theirs = milliseconds(lambda exact=exact: slsqp(hundred, with_gradient=exact), 3)
        cost = hundred.figures(slsqp(hundred, with_gradient=exact)).cost
        print(f"SLSQP{' with the exact gradient' * exact}: {theirs / ours:.0f} times as long, cost {cost:.6f}")
    for workers in (100, 1000, 10_000):
        scenario = unlike_workers(workers)
        problem = Problem.of(scenario)
        root, whole = milliseconds(lambda p=problem: best_shares(p)), milliseconds(lambda s=scenario: solve(s), 5)
        print(f"{workers:>6} workers: the root {root:.2f} ms; from scenario to plan {whole:.1f} ms")
