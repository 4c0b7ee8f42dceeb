"""Compares routing policies on a simulated day of load, with the lanes' times and quality taken from one live day.

Run it with `python -m benchmarks simulated-day`.

Unlike in live runs, each policy gets a machine of the same speed.
"""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

from benchmarks.common import spread
from benchmarks.day import HOURS, LONG_QUEUES, POLICIES, SECONDS_IN_AN_HOUR, Day, live, load
from benchmarks.shortest_queue import route_to_shortest
from cleanlane.workspace.folder import open_workspace
from routing.router import Router
from routing.scenario import Server
from service.loadtest.sweep import measured_lane
from service.loadtest.traffic import SpoiledBatch
from service.settings.loading import read_settings
from service.settings.routing import policy_of
from simulation.changing import simulate_router
from simulation.sources import Phase

_DAYS = 3
_PHASES_IN_A_SECOND = 2


def report(workspace: Path, batches: Sequence[SpoiledBatch]) -> None:
    """Print each routing policy's mean cost over three simulated days, and its ratio to that of the policy "queues".

    All the policies get the same arrivals.
    """
    measured = live(workspace, batches, "queues", seed=0)
    lanes = [measured_lane(batches[0].stream, name, measured.timings, measured.errors) for name in ("fast", "thorough")]
    print(f"A simulated day; {'; '.join(f'{lane.name} {lane.mean:.4f} s, F {lane.failure:.3f}' for lane in lanes)}:")
    costs: dict[str, list[float]] = {}
    for policy in POLICIES:
        costs[policy] = [_cost(workspace, measured, lanes, policy, seed) for seed in range(_DAYS)]
        ratios = [own / by_queues for own, by_queues in zip(costs[policy], costs["queues"], strict=True)]
        print(f"  {policy:52} cost {fmean(costs[policy]):.4f}, {spread(ratios, 3)} of queues'", flush=True)


def _cost(workspace: Path, measured: Day, lanes: list[Server], policy: str, seed: int) -> float:
    """Return a batch's mean cost in seconds, over one simulated day under the named routing policy.

    The cost is the response time plus β times the share of the error that the lane leaves. The simulator leaves out the
    time from receiving a batch to queueing it, so the live day's mean of that time is added.
    """
    opened = open_workspace(workspace)
    aims = policy_of(opened, read_settings(opened, POLICIES[policy] | LONG_QUEUES))
    scenario = measured.scenario.model_copy(update={"lanes": lanes})
    length = 1 / _PHASES_IN_A_SECOND
    middles = (length * (phase + 0.5) for phase in range(HOURS * SECONDS_IN_AN_HOUR * _PHASES_IN_A_SECOND))
    phases = [Phase(seconds=length, rate=measured.carried * load(middle)) for middle in middles]
    router = patch.object(Router, "route", route_to_shortest) if policy.startswith("shortest") else nullcontext()
    with router, patch.dict(os.environ, POLICIES[policy]):
        visits = simulate_router(scenario, phases, seed, policy=aims).visits

    failures = {lane.name: lane.figure("failure", "") for lane in lanes}
    intake = fmean(timing.enqueued - timing.received for timing in measured.timings)
    return intake + fmean(visit.finished - visit.arrived + aims.beta * failures[visit.lane] for visit in visits)
