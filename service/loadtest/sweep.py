"""Whether p* is best in a live service: pin p to several values, and compare their costs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np

from cleanlane.workspace.state import TunedStream
from routing import analysis
from routing.plan import Plan
from routing.scenario import ArrivalStream, Scenario, Server
from routing.solver import solve
from service.loadtest.client import local_service
from service.loadtest.traffic import SpoiledBatch, poisson_ticks
from service.loadtest.trial import Errors, Trial, run_trial
from service.settings.routing import HANDLING_SECONDS
from simulation.steady import simulate_plan

_PINNED_SHARES = (0.0, 0.2, 0.4, 0.6, 0.75, 0.9)
_LOAD = 0.9  # of what the thorough worker could carry alone: enough for a p* below 1
_SCORED_BATCHES = 100  # at most, of each trial
_SIMULATED_JOBS = 20_000


@dataclass(frozen=True)
class SweepPoint:
    """The cost with the share `p` of the batches sent to thorough."""

    p: float
    simulated_cost: float
    live_cost: float


@dataclass(frozen=True)
class Sweep:
    """The plan for the lanes as they were measured, and the cost at each pinned p, of which p* is one."""

    plan: Plan
    p_star: float
    points: list[SweepPoint]

    @property
    def regret(self) -> float:
        """How much more p* cost, live, than the best p that was tried, as a share of that."""
        live_costs = {point.p: point.live_cost for point in self.points}
        return live_costs[self.p_star] / min(live_costs.values()) - 1


def run_sweep(
    workspace: Path, batches: Sequence[SpoiledBatch], earlier: Trial, seconds: float, on_pin: Callable[[float], None]
) -> Sweep:
    """With one worker on each lane and at one rate, pin p to each value in turn and then to p*, for `seconds` each.

    The `earlier` trial gives beta and thorough's service time. `on_pin` is told each p before its trial.
    """
    stream = batches[0].stream
    service_time = earlier.mean_service("thorough") or stream.lanes["thorough"].seconds_per_batch + HANDLING_SECONDS
    rate = _LOAD / service_time
    errors = Errors()

    def trial_at(p: float) -> Trial:
        on_pin(p)
        settings = {
            "CLEANLANE_ROUTING_LANES": '["thorough", "fast"]',
            "CLEANLANE_ROUTING_P": f"{{thorough = {p}, fast = {1 - p}}}",
        }
        with local_service(workspace, workers=2, settings=settings) as client:
            trial = run_trial(client, batches, poisson_ticks(rate, seconds, seed=0))
            trial.score(client, errors, most=_SCORED_BATCHES)
        return trial

    trials = {p: trial_at(p) for p in _PINNED_SHARES}
    servers = [_measured_lane(stream, lane, trials.values(), errors) for lane in ("thorough", "fast")]
    arrivals = ArrivalStream(name=stream.name, rate=rate)
    plan = solve(Scenario(beta=earlier.scenario.beta, streams=[arrivals], servers=servers))
    p_star = round(plan.routing[stream.name]["thorough"], 3)
    trials[p_star] = trial_at(p_star)
    return Sweep(plan=plan, p_star=p_star, points=[_point(plan, p, trials[p]) for p in sorted(trials)])


def _measured_lane(stream: TunedStream, lane: str, trials: Iterable[Trial], errors: Errors) -> Server:
    """A lane with the service times and the F of the trials, or else with the tuner's."""
    tuned = stream.lanes[lane]
    times = [timing.service for trial in trials for timing in trial.batch_timings if timing.lane == lane]
    times = times or [tuned.seconds_per_batch]
    mean = fmean(times)
    failure = min(errors.failure(lane) or tuned.failure, 1.0)
    return Server(name=lane, mean=mean, scv=float(np.var(times)) / mean**2, failure=failure)


def _point(plan: Plan, p: float, trial: Trial) -> SweepPoint:
    stream = plan.scenario.streams[0].name
    thorough, fast = plan.scenario.options
    failure = p * thorough.figure("failure", stream) + (1 - p) * fast.figure("failure", stream)
    live_cost = fmean(timing.response_time for timing in trial.batch_timings) + plan.scenario.beta * failure
    # `with_p` takes the share of the lane with the lower F, and fast may have been measured as that one.
    is_thorough_best = analysis.best_quality_option(plan) == 0
    pinned = analysis.with_p(plan, p if is_thorough_best else 1 - p)
    return SweepPoint(p=p, simulated_cost=simulate_plan(pinned, _SIMULATED_JOBS).figures.cost, live_cost=live_cost)
