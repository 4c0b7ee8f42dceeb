"""Times the solver of one stream's best routing probabilities (p*), against SciPy's SLSQP and as the workers grow.

Run it with `python -m benchmarks.solver`.
"""

import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import minimize

from routing.convex import best_shares
from routing.problem import Problem
from routing.scenario import ArrivalStream, Scenario, Server
from routing.solver import solve


def unlike_workers(count: int) -> Scenario:
    """Return a routing scenario with `count` workers that all differ, loaded to 70% of their total capacity.

    The slower workers tend to clean better.
    """
    rng = np.random.default_rng(0)
    means = rng.uniform(0.003, 0.05, count).tolist()
    servers = [
        Server(name=str(n), mean=mean, scv=rng.uniform(0, 1), failure=0.5 - 7 * mean + rng.uniform(0, 0.1))
        for n, mean in enumerate(means)
    ]
    capacity = sum(1 / mean for mean in means)
    return Scenario(beta=1, streams=[ArrivalStream(name="all", rate=0.7 * capacity)], servers=servers)


def slsqp(problem: Problem, *, with_gradient: bool) -> np.ndarray:
    """Return the routing probabilities that SciPy's SLSQP finds for a one-stream problem, as an array of one row.

    The problem is posed as a user of SciPy would pose it, and the search starts with all workers equally busy. With
    `with_gradient`, SLSQP is given the exact gradient of the cost.
    """
    rate = problem.rates[0]
    mean = problem.mean[0]
    failure = problem.failure[0]
    second_moment = mean**2 * (1 + problem.scv[0])

    def cost(p: np.ndarray) -> float:
        return p @ (mean + rate * p * second_moment / (2 * (1 - rate * p * mean)) + problem.beta * failure)

    def gradient(p: np.ndarray) -> np.ndarray:
        load = rate * p * mean
        return mean + rate * p * second_moment * (2 - load) / (2 * (1 - load) ** 2) + problem.beta * failure

    adds_to_one = {"type": "eq", "fun": lambda p: p.sum() - 1, "jac": np.ones_like}
    bounds = [(0, 0.9999 / (rate * m)) for m in mean]
    start = 1 / mean / (1 / mean).sum()
    options = {"maxiter": 1000, "ftol": 1e-9}
    jac = gradient if with_gradient else None
    found = minimize(cost, start, jac=jac, method="SLSQP", bounds=bounds, constraints=adds_to_one, options=options)
    return found.x[None]


def milliseconds(work: Callable[[], object], repeat: int = 15) -> float:
    """Call `work` `repeat` times, and return the time of the fastest call in milliseconds."""
    return 1000 * min(timeit.repeat(work, number=1, repeat=repeat))


def beside_slsqp() -> None:
    """Print how long our solver and SciPy's SLSQP take to route to 100 workers, and the cost of each one's routing."""
    problem = Problem.of(unlike_workers(100))
    ours = milliseconds(partial(best_shares, problem))
    print(f"100 workers: {ours:.2f} ms, cost {problem.figures(best_shares(problem)).cost:.6f}")
    for name, with_gradient in (("SLSQP", False), ("SLSQP with the exact gradient", True)):
        by_slsqp = partial(slsqp, problem, with_gradient=with_gradient)
        theirs = milliseconds(by_slsqp, repeat=3)
        print(f"{name}: {theirs / ours:.0f} times as long, cost {problem.figures(by_slsqp()).cost:.6f}")


def growth() -> None:
    """Print the solver's time for 100, 1,000 and 10,000 workers: for its root finding alone, and for a whole plan."""
    for workers in (100, 1000, 10_000):
        scenario = unlike_workers(workers)
        root = milliseconds(partial(best_shares, Problem.of(scenario)))
        whole = milliseconds(partial(solve, scenario), repeat=5)
        print(f"{workers:>6} workers: the root {root:.2f} ms; from scenario to plan {whole:.1f} ms")


if __name__ == "__main__":
    beside_slsqp()
    growth()
