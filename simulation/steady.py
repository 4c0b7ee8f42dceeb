"""Simulates one fixed plan under a steady load, as a check on the queueing models' predictions."""

import math
import random
from dataclasses import replace
from itertools import islice

from routing.plan import Plan
from simulation.service import SimulatedService, policy_of
from simulation.sources import NONE_RECORDED, Phase, Recordings, Seeds, arrivals
from simulation.summary import SimulationSummary, summarise

_WARM_UP = 0.1  # Queues start empty, so this share of extra jobs is run first and is not counted.


def simulate_plan(plan: Plan, jobs: int, seed: int = 0, recorded: Recordings = NONE_RECORDED) -> SimulationSummary:
    """Simulate `jobs` batches that are routed by a fixed plan, and return a summary of the measured figures.

    A warm-up of a tenth as many batches runs first, and is not counted. Queues have no size limit, so no batch is
    refused. `recorded` supplies measured times in place of random times.
    """
    scenario = plan.scenario
    seeds = Seeds.of(seed)
    service = SimulatedService(
        scenario, seeds, recorded.service, replace(policy_of(scenario), max_queue_seconds=math.inf)
    )
    service.follow(plan)
    warm_up = int(_WARM_UP * jobs)
    source = arrivals(scenario, [Phase(math.inf, scenario.rate)], random.Random(seeds.arrivals), recorded.gaps)
    service.env.process(service.take_in(islice(source, warm_up + jobs)))
    service.env.run()
    return summarise(service.visits[warm_up:], scenario)
