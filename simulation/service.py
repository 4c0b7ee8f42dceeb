"""Runs the live router's own code in front of simulated workers, in a SimPy environment."""

import random
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from functools import partial

import simpy

from routing.assignment import Assignment, lane_after_wait
from routing.estimates import LanePrior
from routing.plan import Plan
from routing.planner import Planner, Policy
from routing.router import REPLAN_SECONDS, Router, StreamProfile
from routing.scenario import DISCARD, Scenario
from simulation.sources import Phase, Seeds, ServiceTimes
from simulation.station import Station, Visit

_LEAST_QUEUE_JOBS = 100  # A queue holds at least this many of the slowest jobs, whatever the unit of time.


class SimulatedService:
    """A SimPy model of the service, in which the real router and planner send jobs to simulated workers.

    The caller either fixes a plan with `follow` or starts the `keep_planning` process. It then starts the `take_in`
    process and runs `env`. Afterwards `visits` holds the accepted jobs, and `refused` counts the others.
    """

    def __init__(
        self, scenario: Scenario, seeds: Seeds, recorded_service: Sequence[float], policy: Policy | None = None
    ) -> None:
        self.env = simpy.Environment()
        self.visits: list[Visit] = []
        self.refused = 0
        self._scenario = scenario
        self._learns = False
        self._service_times = ServiceTimes(scenario, random.Random(seeds.service), recorded_service)
        self._jitters = random.Random(f"jitter {seeds.service}")
        self._workers = [f"worker-{number + 1:06}" for number in range(scenario.workers or len(scenario.options))]
        self._router = Router(policy or policy_of(scenario), _profiles(scenario), seeds.routing)
        self._router.note_backlogs({worker: {} for worker in self._workers})
        preemptive = scenario.discipline == "preemptive"
        station = partial(Station, self.env, self._start, self._finish, preemptive)
        self._stations: defaultdict[str, Station] = defaultdict(station)  # by worker

    def follow(self, plan: Plan) -> None:
        """Make the router use one fixed plan for the whole simulation, with no replanning."""
        self._router.scenario({stream.name: stream.rate for stream in self._scenario.streams})
        if self._scenario.servers:
            self._workers = [server.name for server in self._scenario.servers]
            self._router.note_backlogs({worker: {} for worker in self._workers})
        self._router.assignment = Assignment.of(plan, self._workers, {})

    def keep_planning(self, phases: Sequence[Phase], knows_rate: bool) -> Generator[simpy.Event, None, None]:
        """Replan the routing throughout the `phases` of load, as a SimPy process.

        A plan is solved every quarter of a simulated second, as in the live service, and at the start of each phase.
        With `knows_rate`, the planner gets each phase's true rate instead of the router's estimate.
        """
        env = self.env
        router = self._router
        self._learns = True
        planner = Planner()
        end = 0.0
        for phase in phases:
            end += phase.seconds
            true_demand = {stream.name: stream.rate for stream in self._scenario.at_rate(phase.rate).streams}
            while env.now < end:
                estimates = router.scenario(true_demand if knows_rate else router.demand(env.now))
                decision = planner.decide(estimates, router.policy, self._workers, router.assignment, env.now)
                router.assignment = decision.assignment
                yield env.timeout(min(REPLAN_SECONDS, end - env.now + 1e-9))

    def take_in(self, source: Iterator[tuple[float, str]]) -> Generator[simpy.Event, None, None]:
        """Route each arriving batch to a simulated worker, as a SimPy process.

        `source` yields the time and the stream of each arrival, in time order. A batch is counted as refused if every
        queue is full.
        """
        env = self.env
        for time, stream in source:
            yield env.timeout(max(time - env.now, 0))
            self._router.note_demand(stream, env.now)
            route = self._router.route(stream, env.now, rows=1)
            if route is None:
                self.refused += 1
                continue
            visit = Visit(
                stream=stream,
                arrived=env.now,
                worker=route.worker,
                lane=route.lane,
                priority=route.priority,
                downgrades=route.downgrades,
            )
            self.visits.append(visit)
            if route.worker == DISCARD:
                visit.finished = env.now
            elif delay := self._scenario.delay:
                env.timeout(delay).callbacks.append(partial(self._reach_worker, visit))
            else:
                self._stations[route.worker].arrive(visit)

    def _reach_worker(self, visit: Visit, _: simpy.Event) -> None:
        self._stations[visit.worker].arrive(visit)

    def _start(self, visit: Visit) -> float:
        """Start a simulated job, and return its randomly drawn service time in seconds.

        A job that has waited too long is first downgraded to a faster lane, which changes `visit.lane`.
        """
        visit.lane = lane_after_wait(visit.lane, visit.downgrades, self.env.now - visit.arrived)
        return self._service_times.draw(visit.worker, visit.lane, visit.stream)

    def _finish(self, visit: Visit) -> None:
        self._router.note_finished(visit.stream, visit.worker, self.env.now)
        if jitter := self._scenario.random_delay:  # the job has had the mean delay, so only the difference is left
            visit.finished += self._jitters.expovariate(1 / jitter) - jitter
        if self._learns:
            self._router.estimates[visit.stream].add_cleaning(self.env.now, visit.lane, 1, visit.service or 0.0)


def policy_of(scenario: Scenario) -> Policy:
    """Return the router policy that has a scenario's objective, limits, discipline and dispatch mode.

    The discipline is the order in which a queue is served, and the dispatch mode is how a batch's worker is picked. If
    the scenario lists `servers`, which are workers of fixed speed and quality, each becomes a worker that always runs a
    lane of the server's name. Each queue has room for at least 100 of the slowest jobs.
    """
    slowest = max(option.figure("mean", stream.name) for option in scenario.options for stream in scenario.streams)
    return Policy(
        beta=scenario.beta,
        discard=scenario.discard,
        discipline=scenario.discipline,
        dispatch=scenario.dispatch,
        max_p95_response_time=scenario.max_p95_response_time,
        max_failure=scenario.max_failure,
        max_mean_response_time=scenario.max_mean_response_time,
        lanes=tuple(server.name for server in scenario.servers or ()),  # a server is a worker pinned to its own lane
        max_queue_seconds=max(Policy.max_queue_seconds, _LEAST_QUEUE_JOBS * slowest),
    )


def _profiles(scenario: Scenario) -> list[StreamProfile]:
    profiles = []
    for stream in scenario.streams:
        lanes = {
            option.name: LanePrior(
                seconds=option.figure("mean", stream.name), failure=option.figure("failure", stream.name)
            )
            for option in scenario.options
        }
        profiles.append(
            StreamProfile(
                name=stream.name,
                lanes=lanes,
                weight=stream.weight,
                arrival_scv=stream.arrival_scv,
                limits=stream.limits,
            )
        )
    return profiles
