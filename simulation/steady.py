"""Simulating one plan under steady load: the check on the closed forms."""

import math
import random
from collections.abc import Generator
from itertools import islice

import simpy

from routing.assignment import Assignment
from routing.plan import Plan
from routing.scenario import DISCARD
from simulation.sources import NONE_RECORDED, Phase, Recordings, Seeds, ServiceTimes, arrivals
from simulation.station import Station, Visit
from simulation.summary import SimulationSummary, summarise

_WARM_UP = 0.1  # of the jobs, run first and not counted: queues start empty


def simulate_plan(plan: Plan, jobs: int, seed: int = 0, recorded: Recordings = NONE_RECORDED) -> SimulationSummary:
    """Route this many jobs by the plan, with the router's own draw."""
    scenario = plan.scenario
    env = simpy.Environment()
    seeds = Seeds.of(seed)
    if scenario.servers:
        workers = [server.name for server in scenario.servers]
    else:
        workers = [str(number) for number in range(plan.problem.counts.sum())]
    assignment = Assignment.of(plan, workers, {})
    service = ServiceTimes(scenario, random.Random(seeds.service), recorded.service)

    def service_time(visit: Visit) -> float:
        return service.draw(visit.worker, visit.lane, visit.stream)

    preemptive = scenario.discipline == "preemptive"
    stations = {worker: Station(env, service_time, preemptive=preemptive) for worker in workers}
    is_fifo = scenario.discipline == "fifo"
    priorities = {stream.name: 0 if is_fifo else index for index, stream in enumerate(scenario.streams)}
    warm_up = int(_WARM_UP * jobs)
    visits = []

    def arrive() -> Generator[simpy.Event, None, None]:
        source = arrivals(scenario, [Phase(math.inf, scenario.rate)], random.Random(seeds.arrivals), recorded.gaps)
        routing_rng = random.Random(seeds.routing)
        for time, stream in islice(source, warm_up + jobs):
            yield env.timeout(max(time - env.now, 0))
            worker = assignment.draw(stream, routing_rng) or DISCARD
            lane = assignment.lanes.get(worker, DISCARD)
            visit = Visit(stream=stream, arrived=env.now, worker=worker, lane=lane, priority=priorities[stream])
            visits.append(visit)
            if worker == DISCARD:
                visit.finished = env.now
            else:
                stations[worker].arrive(visit)

    env.process(arrive())
    env.run()
    return summarise(visits[warm_up:], scenario)
