"""Simulating the live router itself, with its estimates, restaffing and downgrades, under a load that changes."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from routing.planner import Policy
from routing.scenario import Scenario
from simulation.service import SimulatedService
from simulation.sources import NONE_RECORDED, Phase, Recordings, Seeds, arrivals
from simulation.station import Visit


@dataclass(frozen=True)
class RouterRun:
    """The batches that were taken, in order of arrival, and how many were refused."""

    visits: list[Visit]
    refused: int


def simulate_router(
    scenario: Scenario,
    phases: Sequence[Phase],
    seed: int = 0,
    recorded: Recordings = NONE_RECORDED,
    *,
    knows_rate: bool = False,
    policy: Policy | None = None,
) -> RouterRun:
    """Run the router on the scenario's workers. With `knows_rate` it is told the true rate, as a baseline.

    The scenario's rates give only the mix of streams. F is taken as known, so there are no probes.
    A `policy` takes the place of the scenario's objective.
    """
    seeds = Seeds.of(seed)
    service = SimulatedService(scenario, seeds, recorded.service, policy)
    source = arrivals(scenario, phases, random.Random(seeds.arrivals), recorded.gaps)
    service.env.process(service.keep_planning(phases, knows_rate))
    service.env.process(service.take_in(source))
    service.env.run()
    return RouterRun(visits=service.visits, refused=service.refused)
