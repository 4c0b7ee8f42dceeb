"""Dispatch by the queues against the best policy and against p*, in simulation: python -m benchmarks.optimal

The best policy for two workers is found by value iteration. It chooses each batch's worker and lane as the batch comes,
and knows the exact work of both workers. The router knows only the mean times.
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
LOADS = 0.3, 0.6, 0.8, 1.2, 2.0  # over what thorough carries
JOBS = 60_000
_STEP = 0.001  # seconds, between two levels of work
_LEVELS = 200


def scenario(workers: int, load: float, dispatch: str) -> Scenario:
    """One Poisson stream."""
    stream = ArrivalStream(name="readings", rate=load * workers / LANES[-1].figure("mean", ""))
    return Scenario(beta=BETA, streams=[stream], lanes=LANES, workers=workers, downgrade=True, dispatch=dispatch)


def least_cost(rate: float) -> float:
    """The mean cost of a batch under the best policy, by relative value iteration on the work that an arrival finds."""
    levels = np.arange(_LEVELS)
    additions = []
    for lane in LANES:
        mean = lane.figure("mean", "")
        service = gamma(1 / lane.scv, scale=mean * lane.scv)
        reached = service.cdf(_STEP * (levels[None] - levels[:, None] + 0.5))
        reached[:, -1] = 1
        cost = _STEP * levels[:, None] + mean + BETA * lane.figure("failure", "")
        additions.append((cost, np.diff(reached, prepend=0, axis=1)))  # the second is [from, to]

    stays = 1 / (1 + rate * _STEP)  # the chance that a step passes with no arrival
    value = np.zeros((_LEVELS, _LEVELS))
    while True:
        # `after` is the value just after an arrival. Both workers' work falls until the next.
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
    """A line for each number of workers and each load."""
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
