"""Works out how many workers a scenario of lanes needs to carry its load within its limits."""

import math
from functools import cache

from routing.analysis import THOROUGH_UNTIL, capacity
from routing.choice import best_plan
from routing.plan import Plan
from routing.problem import Problem
from routing.scenario import Scenario
from routing.solver import QUICK

# The search ends when workers on the slowest lane would be only this busy. If a limit is still broken then, more
# workers cannot help.
_LEAST_BUSY = 0.05


def with_workers(scenario: Scenario, workers: int) -> Plan:
    """Return the best plan that a quick search finds for a scenario of lanes with this number of workers."""
    return best_plan(scenario.model_copy(update={"workers": workers}), effort=QUICK)


def workers_needed(scenario: Scenario) -> int | None:
    """Return the fewest workers that keep a scenario's limits on time and F, or None if no number does.

    If the scenario has no limits, return the number of workers that can clean every batch on the best-quality lane
    while they are at most 70% busy.
    """
    problem = Problem.of(scenario)
    if not scenario.has_limits:
        best_lane = (problem.mix @ problem.failure).argmin()
        return max(math.ceil(float(problem.rates @ problem.mean[:, best_lane]) / THOROUGH_UNTIL), 1)

    @cache
    def is_enough(workers: int) -> bool:
        return with_workers(scenario, workers).feasible

    most = math.ceil(float(problem.rates @ problem.mean.max(axis=1)) / _LEAST_BUSY) or 1
    too_few = 0 if scenario.discard else int(scenario.rate / capacity(scenario.model_copy(update={"workers": 1})))
    enough = too_few + 1
    while not is_enough(enough):
        if enough >= most:
            return None
        too_few = enough
        enough = min(2 * enough, most)
    while enough - too_few > 1:
        middle = (enough + too_few) // 2
        if is_enough(middle):
            enough = middle
        else:
            too_few = middle
    return enough
