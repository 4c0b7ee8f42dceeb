"""Simulating one plan under steady load: the check on the models."""

import math
import random
from dataclasses import replace
from itertools import islice

from routing.plan import Plan
from simulation.service import SimulatedService, policy_of
from simulation.sources import NONE_RECORDED, Phase, Recordings, Seeds, arrivals
from simulation.summary import SimulationSummary, summarise

_WARM_UP = 0.1  # of the jobs, run first and not counted: queues start empty


def simulate_plan(plan: Plan, jobs: int, seed: int = 0, recorded: Recordings = NONE_RECORDED) -> SimulationSummary:
    """Route this many jobs by the plan. No queue is ever full."""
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
