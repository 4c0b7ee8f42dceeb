"""A live day again in simulation, with its measured figures. All policies then have a machine of one speed."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean, pvariance

from routing.planner import Policy
from routing.scenario import Scenario, Server
from service.loadtest.trial import Errors
from simulation.changing import simulate_router
from simulation.service import policy_of
from simulation.sources import Phase
from simulation.trace import Timing

_DAYS = 5
_PHASE_SECONDS = 0.5


def costs_over_queues(
    scenario: Scenario, timings: Sequence[Timing], errors: Errors, rate: Callable[[float], float], seconds: float
) -> list[float]:
    """For each of several days: the cost of always thorough with the downgrade, over that of dispatch by the queues."""
    lanes = [_measured(lane, timings, errors) for lane in ("fast", "thorough")]
    scenario = scenario.model_copy(update={"lanes": lanes})
    failures = {lane.name: lane.figure("failure", "") for lane in lanes}
    intake = fmean(timing.enqueued - timing.received for timing in timings)
    middles = (_PHASE_SECONDS * (phase + 0.5) for phase in range(int(seconds / _PHASE_SECONDS)))
    phases = [Phase(seconds=_PHASE_SECONDS, rate=rate(middle)) for middle in middles]

    def cost(policy: Policy, seed: int) -> float:
        visits = simulate_router(scenario, phases, seed, policy=policy).visits
        return intake + fmean(visit.finished - visit.arrived + scenario.beta * failures[visit.lane] for visit in visits)

    queues = replace(policy_of(scenario), dispatch="queues")
    rival = replace(queues, dispatch="random", lanes=("thorough",), downgrade=True)
    return [cost(rival, seed) / cost(queues, seed) for seed in range(_DAYS)]


def _measured(lane: str, timings: Sequence[Timing], errors: Errors) -> Server:
    times = [timing.service for timing in timings if timing.lane == lane]
    failure = errors.failure(lane)
    assert failure is not None
    return Server(name=lane, mean=fmean(times), scv=pvariance(times) / fmean(times) ** 2, failure=failure)
