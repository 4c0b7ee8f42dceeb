"""Chooses the downgrade thresholds, which are the waits after which a queued job takes a faster lane."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from queueing_models.single import shedding_wait
from routing.plan import Plan
from routing.prediction import AllDowngrades, Downgrades
from routing.scenario import Scenario

_SCALES = 0.02, 3  # The best thresholds are sought between these multiples of the first guess.
_GOLDEN = (math.sqrt(5) - 1) / 2
_NARROWINGS = 5
# Other thresholds must save this share of the cost to replace the first guess, which has the advantage of being ready
# for more load than is planned for.
_WORTH_A_CHANGE = 0.002
_LEAST_WAIT = 0.3  # The shortest threshold that the first guess gives, in mean service times.


class _LaneFigures(NamedTuple):
    """A lane's name, with the mean and the variability of its service time, and its F, for one stream.

    `scv` is the service time's squared coefficient of variation, and `failure` is F, the share of the error that the
    lane leaves. These records sort by the mean service time.
    """

    mean: float
    scv: float
    failure: float
    name: str


def first_guess(scenario: Scenario, utilisation: dict[str, float], servers: int = 1) -> AllDowngrades:
    """Return a closed-form estimate of the waits after which a job should switch to each faster lane.

    The result maps each stream, and each lane that has workers, to (wait in seconds, faster lane) pairs, with the
    fastest lane last. Each wait is the point at which waiting costs more than the slower lane's quality is worth.
    `utilisation` maps each such lane to how busy its workers are, and `servers` is the number of workers that share one
    queue.
    """
    guesses: dict[str, dict[str, Downgrades]] = {}
    for stream in scenario.streams:
        lanes = [
            _LaneFigures(
                mean=lane.figure("mean", stream.name),
                scv=lane.figure("scv", stream.name),
                failure=lane.figure("failure", stream.name),
                name=lane.name,
            )
            for lane in scenario.options
        ]
        for lane in (lane for lane in lanes if lane.name in utilisation):
            # A long wait suggests more load than was estimated, so the load is taken to be halfway to full.
            load = (1 + min(utilisation[lane.name], 1)) / 2
            waits = []
            for faster in sorted((other for other in lanes if other.mean < lane.mean), reverse=True):
                # `at_stake` is the worth, in seconds, of the quality that a downgrade would lose. In return, the
                # downgrade sheds only a part of the job's work.
                at_stake = scenario.beta * max(faster.failure - lane.failure, 0) / stream.weight
                worth_of_whole_job = at_stake * lane.mean / (lane.mean - faster.mean)
                wait = min(shedding_wait(load, lane.mean / servers, lane.scv, worth_of_whole_job), at_stake)
                waits.append((scenario.delay + max(wait, _LEAST_WAIT * lane.mean), faster.name))
            if waits:
                guesses.setdefault(stream.name, {})[lane.name] = tuple(waits)
    return guesses


def with_downgrades(plan: Plan, aims: Scenario, cost_of: Callable[[Plan], float]) -> list[Plan]:
    """Return copies of a plan with each set of downgrade thresholds that was tried, the best copy first.

    A downgrade threshold is the wait after which a job takes a faster lane. The thresholds are first guessed by a
    formula, with the beta and the streams' weights of the scenario `aims`. One factor scales all the guessed
    thresholds, and a golden-section search finds the factor that minimises `cost_of`. The first guess stays the best
    unless another factor saves at least 0.2% of the cost. The list ends with the unchanged plan.
    """
    busy = dict(zip(plan.options.tolist(), plan.problem.utilisation(plan.shares).tolist(), strict=True))
    utilisation = {plan.scenario.options[option].name: share for option, share in busy.items()}
    guess = first_guess(aims, utilisation, int(plan.problem.counts[0]) if plan.is_pooled else 1)
    if not guess:
        return [plan]
    tried: dict[float, Plan] = {}

    def cost_at(log_scale: float) -> float:
        if log_scale not in tried:
            tried[log_scale] = replace(plan, downgrades=_scaled(guess, math.exp(log_scale), aims.delay))
        return cost_of(tried[log_scale])

    cost_of_the_guess = cost_at(0)
    low, high = np.log(_SCALES).tolist()
    left = high - _GOLDEN * (high - low)
    right = low + _GOLDEN * (high - low)
    for _ in range(_NARROWINGS):
        if cost_at(left) < cost_at(right) or math.isinf(cost_at(right)):
            high, right = right, left
            left = high - _GOLDEN * (high - low)
        else:
            low, left = left, right
            right = low + _GOLDEN * (high - low)
    best = min(tried, key=cost_at)
    if cost_at(best) > (1 - _WORTH_A_CHANGE) * cost_of_the_guess:
        best = 0
    return [tried.pop(best), *tried.values(), plan]


def _scaled(downgrades: AllDowngrades, scale: float, delay: float) -> AllDowngrades:
    """Return the downgrade thresholds with the part of each wait beyond `delay` multiplied by `scale`.

    A downgrade threshold is the wait after which a job takes a faster lane. Every job waits `delay` seconds even at an
    idle worker, so that part of a threshold is not scaled.
    """
    return {
        stream: {
            lane: tuple((delay + scale * (wait - delay), faster) for wait, faster in own)
            for lane, own in by_lane.items()
        }
        for stream, by_lane in downgrades.items()
    }
