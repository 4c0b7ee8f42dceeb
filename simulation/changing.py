"""Simulates the live router's own code under a changing load, as it estimates, moves workers and downgrades jobs."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from routing.scenario import Scenario
from simulation.service import SimulatedService
from simulation.sources import NONE_RECORDED, Phase, Recordings, Seeds, arrivals
from simulation.station import Visit


@dataclass(frozen=True)
class RouterRun:
    """The outcome of simulating the router under a changing load.

    `visits` holds the accepted batches in order of arrival. `refused` counts the batches that found every queue full.
    """

    visits: list[Visit]
    refused: int


def simulate_router(
    scenario: Scenario,
    phases: Sequence[Phase],
    seed: int = 0,
    recorded: Recordings = NONE_RECORDED,
    *,
    knows_rate: bool = False,
) -> RouterRun:
    """Simulate the live router on a scenario's workers through `phases` of load, and return each batch's outcome.

    Each phase is a period with a constant total rate, so the scenario's own rates give only the mix of streams. Each
    lane's F is taken as known, so no jobs are sent to measure it. With `knows_rate`, the router is told the true rate
    instead of estimating it, which gives a baseline. `recorded` supplies measured times in place of random times.
    """
    seeds = Seeds.of(seed)
    service = SimulatedService(scenario, seeds, recorded.service)
    source = arrivals(scenario, phases, random.Random(seeds.arrivals), recorded.gaps)
    service.env.process(service.keep_planning(phases, knows_rate))
    service.env.process(service.take_in(source))
    service.env.run()
    return RouterRun(visits=service.visits, refused=service.refused)
