"""Simulating the live router itself, with its estimates, restaffing and downgrades, under a load that changes."""

import random
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace

import simpy

from routing.assignment import lane_after_wait
from routing.estimates import LanePrior
from routing.planner import Planner, Policy
from routing.router import REPLAN_SECONDS, Router, StreamProfile
from routing.scenario import DISCARD, Scenario
from simulation.sources import Phase, Recordings, ServiceTimes, arrivals
from simulation.station import Station, Visit

_NONE_RECORDED = Recordings()


@dataclass(frozen=True)
class Run:
    """The batches that were taken, in order of arrival, and how many were refused."""

    visits: list[Visit]
    refused: int


def simulate_router(
    scenario: Scenario,
    phases: Sequence[Phase],
    seed: int = 0,
    recorded: Recordings = _NONE_RECORDED,
    *,
    knows_rate: bool = False,
) -> Run:
    """Run the router on the scenario's workers. With `knows_rate` it is told the true rate, as a yardstick.

    The scenario's rates give only the mix of streams. F is taken as known, so there are no probes.
    """
    env, planner = simpy.Environment(), Planner()
    for_arrivals, for_service = random.Random(3 * seed), random.Random(3 * seed + 2)
    router = Router(_policy(scenario), _profiles(scenario), 3 * seed + 1)
    service = ServiceTimes(scenario, for_service, recorded.service)
    workers = [f"worker-{number + 1:06}" for number in range(scenario.workers or len(scenario.options))]
    router.note_backlogs({worker: {} for worker in workers})
    visits: list[Visit] = []
    refused = 0

    def serve(visit: Visit) -> float:
        visit.lane = lane_after_wait(visit.lane, visit.downgrades, env.now - visit.arrived)
        return service.draw(visit.worker, visit.lane, visit.stream)

    def finish(visit: Visit) -> None:
        router.note_finished(visit.stream, visit.worker)
        router.estimates[visit.stream].cleaning[visit.lane].add(env.now, 1, visit.service or 0.0)

    stations = {worker: Station(env, serve, finish, scenario.discipline == "preemptive") for worker in workers}

    def control() -> Generator[simpy.Event, None, None]:
        end = 0.0
        for phase in phases:
            end += phase.seconds
            true_demand = {stream.name: stream.rate for stream in scenario.at_rate(phase.rate).streams}
            while env.now < end:
                estimates = router.scenario(true_demand if knows_rate else router.demand(env.now))
                router.assignment = planner.decide(
                    estimates, router.policy, workers, router.assignment, env.now
                ).assignment
                yield env.timeout(min(REPLAN_SECONDS, end - env.now + 1e-9))

    def arrive() -> Generator[simpy.Event, None, None]:
        nonlocal refused
        for time, stream in arrivals(scenario, phases, for_arrivals, recorded.gaps):
            yield env.timeout(max(time - env.now, 0))
            router.note_demand(stream, env.now)
            if (route := router.route(stream, env.now, 1)) is None:
                refused += 1
                continue
            visits.append(Visit(stream, env.now, route.worker, route.lane, route.priority, route.downgrades))
            if route.worker == DISCARD:
                visits[-1].finished = env.now
            else:
                stations[route.worker].arrive(visits[-1])

    env.process(control())
    env.process(arrive())
    env.run()
    return Run(visits, refused)


def _policy(scenario: Scenario) -> Policy:
    limits = scenario.max_failure, scenario.max_mean_response_time
    policy = Policy(scenario.beta, scenario.discard, scenario.discipline, *limits)
    slowest = max(option.figure("mean", stream.name) for option in scenario.options for stream in scenario.streams)
    # Servers are workers pinned to lanes of their own. The queue bound keeps its meaning whatever the unit of time.
    pins = tuple(server.name for server in scenario.servers or ())
    return replace(policy, lanes=pins, max_queue_seconds=max(policy.max_queue_seconds, 100 * slowest))


def _profiles(scenario: Scenario) -> list[StreamProfile]:
    return [
        StreamProfile(
            stream.name,
            {
                o.name: LanePrior(o.figure("mean", stream.name), o.figure("failure", stream.name))
                for o in scenario.options
            },
            weight=stream.weight,
            arrival_scv=stream.arrival_scv,
        )
        for stream in scenario.streams
    ]
