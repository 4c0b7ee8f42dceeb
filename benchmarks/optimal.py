"""Compares dispatch by the queues with random dispatch by p*, and with the best possible policy, in simulation.

Run it with `python -m benchmarks.optimal`.

p* is the workers' probabilities that give the lowest cost. The best policy for two workers is found by value iteration.
It chooses each batch's worker and lane as the batch arrives, and knows exactly how much work both workers have left.
The router knows only the mean service times.
"""

import numpy as np
from scipy.stats import gamma

from routing.choice import best_plan
from routing.scenario import ArrivalStream, Scenario, Server
from simulation.steady import simulate_plan

LANES = [
    Server(name="fast", mean=0.006, scv=0.15, failure=0.32),
    Server(name="thorough", mean=0.025, scv=0.15, failure=0.19),
]
BETA = 1.0
LOADS = 0.3, 0.6, 0.8, 1.2, 2.0  # multiples of what the workers can carry on `thorough`
JOBS = 60_000
_STEP = 0.001  # the seconds between two levels of a worker's remaining work
_LEVELS = 200


def scenario(workers: int, load: float, dispatch: str) -> Scenario:
    """Return a routing scenario with one Poisson stream, at `load` times what the workers can carry on `thorough`."""
    stream = ArrivalStream(name="readings", rate=load * workers / LANES[-1].figure("mean", ""))
    return Scenario(beta=BETA, streams=[stream], lanes=LANES, workers=workers, downgrade=True, dispatch=dispatch)


def least_cost(rate: float) -> float:
    """Return a batch's mean cost, in seconds, under the best policy for two workers at `rate` batches a second.

    The cost is the response time plus β times the share of the error that the lane leaves. It is found by relative
    value iteration, whose state is the work that an arriving batch finds at each worker.
    """
    levels = np.arange(_LEVELS)
    additions = []
    for lane in LANES:
        mean = lane.figure("mean", "")
        service = gamma(1 / lane.scv, scale=mean * lane.scv)
        reached = service.cdf(_STEP * (levels[None] - levels[:, None] + 0.5))
        reached[:, -1] = 1
        cost = _STEP * levels[:, None] + mean + BETA * lane.figure("failure", "")
        additions.append((cost, np.diff(reached, prepend=0, axis=1)))  # chances, indexed [from level, to level]

    stays = 1 / (1 + rate * _STEP)  # the chance that a step passes with no arrival
    value = np.zeros((_LEVELS, _LEVELS))
    while True:
        # `after` is the value just after an arrival. Both workers' work falls until the next arrival.
        after = value.copy()
        for level in levels[1:]:
            lower = np.maximum(levels[: level + 1] - 1, 0)
            after[level, : level + 1] = (1 - stays) * value[level, : level + 1] + stays * after[level - 1, lower]
            after[: level + 1, level] = after[level, : level + 1]
        to_the_first = np.min([cost + chances @ after for cost, chances in additions], axis=0)
        gains = np.minimum(to_the_first, to_the_first.T) - value
        if np.ptp(gains) < 1e-5:
            return float(gains.mean())
        value += gains - gains[0, 0]


def main() -> None:
    """Print the simulated cost of random dispatch and of dispatch by the queues, for each load and number of workers.

    With two workers, the line also gives the cost of the best possible policy.
    """
    for workers in (2, 8, 64):
        for load in LOADS:
            plans = [best_plan(scenario(workers, load, dispatch)) for dispatch in ("random", "queues")]
            random, queues = (simulate_plan(plan, JOBS).figures.cost for plan in plans)
            line = f"{workers:2} workers, load {load}: random {random:.4f}, "
            line += f"queues {queues:.4f} ({queues / random - 1:+.1%})"
            if workers == 2:
                best = least_cost(plans[0].scenario.rate)
                line += f", the best policy {best:.4f} ({queues / best - 1:+.1%})"
            print(line, flush=True)


if __name__ == "__main__":
    main()
