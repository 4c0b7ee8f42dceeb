"""Checks on a live service whether the router's own split between the lanes (p*) has the lowest cost.

The share p of batches that go to the thorough lane is pinned to several values in turn, and the costs are compared.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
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
from simulation.trace import Timing

_PINNED_SHARES = (0.0, 0.2, 0.4, 0.6, 0.75, 0.9)
_LOAD = 0.9  # The load, as a share of what the thorough worker could carry alone. It is enough for a p* below 1.
_WARM_UP_SHARE = 0.2  # Each trial is preceded by a warm-up that lasts this share of the trial's time.
_SIMULATED_JOBS = 20_000


@dataclass(frozen=True)
class SweepPoint:
    """The simulated and the live routing cost when the share `p` of the batches is sent to the thorough lane.

    A cost is in seconds. It is the mean response time plus beta times F, where F is the share of planted error that
    cleaning leaves, and beta is the seconds of waiting that a perfect repair is worth.
    """

    p: float
    simulated_cost: float
    live_cost: float


@dataclass(frozen=True)
class Sweep:
    """The result of measuring a live service's cost at several shares p of batches sent to the thorough lane.

    `points` holds the costs at each p. One of those values is `p_star`, the share that the router chose by itself.
    `plan` is the solver's plan for the lanes as they were measured.
    """

    plan: Plan
    p_star: float
    points: list[SweepPoint]

    @property
    def regret(self) -> float:
        """The relative amount by which the measured cost of the router's own split exceeded that of the best split.

        A split is the share of the batches that go to the thorough lane. The regret is 0 if the router's split,
        `p_star`, was the best of those tried, and 0.1 if it cost 10% more than the best.
        """
        live_costs = {point.p: point.live_cost for point in self.points}
        return live_costs[self.p_star] / min(live_costs.values()) - 1


def run_sweep(
    workspace: Path,
    batches: Sequence[SpoiledBatch],
    earlier: Trial,
    seconds: float,
    settings: Mapping[str, str],
    on_trial: Callable[[str], object],
) -> Sweep:
    """Measure a live service's cost at the router's own share of batches for the thorough lane, and at six others.

    The cost is the mean response time plus beta times the share of planted error that cleaning leaves.

    Each trial starts a local service with one worker on each lane. It sends the same batches at the same rate for
    `seconds`. The `earlier` trial supplies beta, and the thorough lane's service time, which sets that rate. `settings`
    holds the service's environment variables, and `on_trial` is called with a progress message before each trial.
    """
    stream = batches[0].stream
    service_time = earlier.mean_service("thorough") or stream.lanes["thorough"].seconds_per_batch + HANDLING_SECONDS
    rate = _LOAD / service_time
    beta = earlier.scenario.beta
    by_lane = Errors()
    trials = []

    def measure(p: float | None) -> tuple[float, float]:
        """Run one trial, and return the share of batches that the thorough lane got and the measured cost.

        That share is pinned to `p`, or is left to the router if `p` is None.
        """
        on_trial("The router chooses p" if p is None else f"Pinning p to {p:g}")
        own = {"LANES": '["thorough", "fast"]', "DISPATCH": "random", "DOWNGRADE": "false"}
        own["P"] = "{}" if p is None else f"{{thorough = {p}, fast = {1 - p}}}"
        variables = {**settings, **{f"CLEANLANE_ROUTING_{key}": value for key, value in own.items()}}
        with local_service(workspace, workers=2, settings=variables) as client:
            run_trial(client, batches, poisson_ticks(rate, _WARM_UP_SHARE * seconds, seed=1))
            trials.append(trial := run_trial(client, batches, poisson_ticks(rate, seconds, seed=0)))
            errors = trial.score(client, Errors())
        by_lane.include(errors)
        timings = trial.batch_timings
        cost = fmean(timing.response_time for timing in timings) + beta * (errors.failure() or 0)
        return fmean(timing.lane == "thorough" for timing in timings), cost

    share, own_cost = measure(None)
    p_star = round(share, 3)
    costs = {p: measure(p)[1] for p in _PINNED_SHARES} | {p_star: own_cost}
    timings = [timing for trial in trials for timing in trial.batch_timings]
    servers = [measured_lane(stream, lane, timings, by_lane) for lane in ("thorough", "fast")]
    arrivals = ArrivalStream(name=stream.name, rate=rate)
    plan = solve(Scenario(beta=beta, delay=trials[0].scenario.delay, streams=[arrivals], servers=servers))
    return Sweep(plan=plan, p_star=p_star, points=[_point(plan, p, costs[p]) for p in sorted(costs)])


def measured_lane(stream: TunedStream, lane: str, timings: Iterable[Timing], errors: Errors) -> Server:
    """Return a lane's measured speed and quality as a `Server`, the queueing models' description of one worker.

    The service times come from `timings`. The lane's F, the share of planted error that it leaves, comes from `errors`.
    If either was not measured for the lane, the figure from the stream's tuning is used.
    """
    tuned = stream.lanes[lane]
    times = [timing.service for timing in timings if timing.lane == lane]
    times = times or [tuned.seconds_per_batch]
    mean = fmean(times)
    measured = errors.failure(lane)
    failure = min(tuned.failure if measured is None else measured, 1.0)
    return Server(name=lane, mean=mean, scv=float(np.var(times)) / mean**2, failure=failure)


def _point(plan: Plan, p: float, live_cost: float) -> SweepPoint:
    # `with_p` takes the share of the lane with the lower F, and fast may have been measured as that one.
    is_thorough_best = analysis.best_quality_option(plan) == 0
    pinned = analysis.with_p(plan, p if is_thorough_best else 1 - p)
    return SweepPoint(p=p, simulated_cost=simulate_plan(pinned, _SIMULATED_JOBS).figures.cost, live_cost=live_cost)
