"""Simulates the three routing experiments of Maccio, Chiang and Down, and the router under a sudden rise of load.

Run it with `python -m benchmarks.simulated`.

The paper does not print its experiments' parameters. Ours give a lightly loaded system, a heavily loaded one, and one
that may discard jobs.
"""

import numpy as np

from routing import analysis
from routing.scenario import ArrivalStream, Scenario, Server
from routing.solver import solve
from simulation.changing import simulate_router
from simulation.sources import Phase
from simulation.steady import simulate_plan
from simulation.summary import summarise

JOBS = 100_000
GOOD = Server(name="good", mean=1, failure=0.05)
QUICK = Server(name="quick", mean=0.5, failure=0.4)
EXPERIMENTS = {
    "light load": Scenario(beta=2, streams=[ArrivalStream(name="all", rate=0.8)], servers=[GOOD, QUICK]),
    "heavy load": Scenario(beta=5, streams=[ArrivalStream(name="all", rate=2.6)], servers=[GOOD, QUICK]),
    "discard": Scenario(beta=10, discard=True, streams=[ArrivalStream(name="all", rate=1)], servers=[GOOD]),
}
LANES = [
    Server(name="fast", mean=0.004, scv=0.2, failure=0.55),
    Server(name="thorough", mean=0.04, scv=0.2, failure=0.25),
]


def paper() -> None:
    """Print, for each of the paper's experiments, how the solved routing probability p* does in simulation.

    The cost at p* is compared with the lowest simulated cost on a grid of 13 probabilities. The grid spans those that
    cost under 1.5 times as much as p*, according to the formula.
    """
    for name, scenario in EXPERIMENTS.items():
        plan = solve(scenario)
        fine_grid = np.linspace(0, 1, 1001).tolist()
        near = [p for p in fine_grid if analysis.with_p(plan, p).figures.cost < 1.5 * plan.figures.cost]
        grid = np.linspace(near[0], near[-1], 13).tolist()
        costs = {p: simulate_plan(analysis.with_p(plan, p), JOBS).figures.cost for p in grid}
        best = min(grid, key=lambda p: costs[p])
        at_p_star = simulate_plan(plan, JOBS).figures.cost
        print(
            f"{name}: p* = {plan.routing['all']['good']:.3f}, and the best on the grid is {best:.3f}; "
            f"p* costs {at_p_star / costs[best] - 1:+.2%}"
        )


def step() -> None:
    """Print how much more the router costs under a sudden rise of load than a router that knows the arrival rate.

    Two simulated workers get 10, then 100, then 10 batches a second, for a minute each. The peak is twice what they can
    carry on `thorough`.
    """
    scenario = Scenario(beta=0.5, streams=[ArrivalStream(name="all", rate=1)], lanes=LANES, workers=2)
    phases = [Phase(60, 10), Phase(60, 100), Phase(60, 10)]
    for seed in range(5):
        ours = summarise(simulate_router(scenario, phases, seed).visits, scenario)
        informed = summarise(simulate_router(scenario, phases, seed, knows_rate=True).visits, scenario)
        extra = ours.figures.cost / informed.figures.cost - 1
        print(
            f"step, seed {seed}: {extra:+.2%} against a router that knows the rate; slowest batch {ours.longest:.2f} s"
        )


if __name__ == "__main__":
    paper()
    step()
