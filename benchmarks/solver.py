"""The time to solve for p* with one stream: beside SciPy's SLSQP, and as the workers grow."""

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
    """Workers that all differ, the slower ones cleaning better, at 70% of their capacity."""
    rng = np.random.default_rng(0)
    means = rng.uniform(0.003, 0.05, count).tolist()
    servers = [
        Server(name=str(n), mean=mean, scv=rng.uniform(0, 1), failure=0.5 - 7 * mean + rng.uniform(0, 0.1))
        for n, mean in enumerate(means)
    ]
    capacity = sum(1 / mean for mean in means)
    return Scenario(beta=1, streams=[ArrivalStream(name="all", rate=0.7 * capacity)], servers=servers)


def slsqp(problem: Problem, *, with_gradient: bool) -> np.ndarray:
    """The same problem as one would hand it to SciPy, started from equal utilisation."""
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
    """The best of some runs."""
    return 1000 * min(timeit.repeat(work, number=1, repeat=repeat))


def beside_slsqp() -> None:
    """The time and the cost of each, for 100 workers."""
    problem = Problem.of(unlike_workers(100))
    ours = milliseconds(partial(best_shares, problem))
    print(f"100 workers: {ours:.2f} ms, cost {problem.figures(best_shares(problem)).cost:.6f}")
    for name, with_gradient in (("SLSQP", False), ("SLSQP with the exact gradient", True)):
        by_slsqp = partial(slsqp, problem, with_gradient=with_gradient)
        theirs = milliseconds(by_slsqp, repeat=3)
        print(f"{name}: {theirs / ours:.0f} times as long, cost {problem.figures(by_slsqp()).cost:.6f}")


def growth() -> None:
    """The time of the root alone, and of a whole solve."""
    for workers in (100, 1000, 10_000):
        scenario = unlike_workers(workers)
        root = milliseconds(partial(best_shares, Problem.of(scenario)))
        whole = milliseconds(partial(solve, scenario), repeat=5)
        print(f"{workers:>6} workers: the root {root:.2f} ms; from scenario to plan {whole:.1f} ms")


if __name__ == "__main__":
    beside_slsqp()
    growth()
