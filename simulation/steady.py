"""Simulating one plan under steady load: the check on the closed forms."""

import math
import random
from collections.abc import Generator
from itertools import islice

import simpy

from routing.assignment import Assignment
from routing.plan import Plan
from routing.scenario import DISCARD
from simulation.sources import Phase, Recordings, ServiceTimes, arrivals
from simulation.station import Station, Visit
from simulation.summary import Summary, summarise

_WARM_UP = 0.1  # of the jobs, run first and not counted: queues start empty
_NONE_RECORDED = Recordings()


def simulate_plan(plan: Plan, jobs: int, seed: int = 0, recorded: Recordings = _NONE_RECORDED) -> Summary:
    """Route this many jobs by the plan, with the router's own draw."""
    scenario, env = plan.scenario, simpy.Environment()
    # Apart, so that plans simulated with one seed meet the same arrivals.
    for_arrivals, for_routing, for_service = (random.Random(3 * seed + part) for part in range(3))
    names = [server.name for server in scenario.servers or ()] or [str(n) for n in range(plan.problem.counts.sum())]
    assignment = Assignment.of(plan, names, {})
    service = ServiceTimes(scenario, for_service, recorded.service)
    preemptive = scenario.discipline == "preemptive"
    stations = {
        name: Station(env, lambda v: service.draw(v.worker, v.lane, v.stream), preemptive=preemptive) for name in names
    }
    priorities = {s.name: index * (scenario.discipline != "fifo") for index, s in enumerate(scenario.streams)}
    warm_up, visits = int(_WARM_UP * jobs), []

    def arrive() -> Generator[simpy.Event, None, None]:
        source = arrivals(scenario, [Phase(math.inf, scenario.rate)], for_arrivals, recorded.gaps)
        for time, stream in islice(source, warm_up + jobs):
            yield env.timeout(max(time - env.now, 0))
            worker = assignment.draw(stream, for_routing) or DISCARD
            visits.append(Visit(stream, env.now, worker, assignment.lanes.get(worker, DISCARD), priorities[stream]))
            if worker == DISCARD:
                visits[-1].finished = env.now
            else:
                stations[worker].arrive(visits[-1])

    env.process(arrive())
    env.run()
    return summarise(visits[warm_up:], scenario)
