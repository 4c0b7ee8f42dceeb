"""The router: it keeps the estimates and the backlogs, and draws each batch's worker.

It is told the time, so the service and the simulator run the same code. It is not thread-safe.
"""

import math
import random
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from routing.assignment import Assignment
from routing.estimates import LanePrior, MovingTime, StreamEstimates, Travel
from routing.planner import Policy
from routing.prediction import Downgrades
from routing.scenario import DISCARD, ArrivalStream, ByStream, Scenario, Server
from routing.workloads import Sent, Workloads

REPLAN_SECONDS = 0.25
PROBE_SHARE = 0.02  # of the workers' time
_BATCHES_PER_PROBE = 20  # at least; an idle service has time for more probes than it has use for
PROBE_RUNS = 2  # a probe cleans its batch as it is, and again with faults
_DRAIN_SECONDS = 5.0  # in which a backlog is planned to be worked off
_USUAL_QUEUE = 5  # jobs for each worker; only what exceeds this is a backlog to plan for
_OUTSIZE = 20  # times the tuned rows; other batches keep clear of the worker that has such a one
_OUTSIZE_SECONDS = 60  # after which it is taken for lost


@dataclass(frozen=True)
class StreamProfile:
    """What is known of a stream before its first batch."""

    name: str
    lanes: dict[str, LanePrior]
    rows: float = 1
    handling_seconds: float = 1e-9
    weight: float = 1
    arrival_scv: float = 1
    limits: dict[str, float] = field(default_factory=dict)  # as a scenario's stream has them
    copies: frozenset[str] = frozenset()  # lanes that only repeat another. A job may name one, but no plan uses it


@dataclass(frozen=True)
class Route:
    """Where a job goes. A discarded batch has `DISCARD` for worker and lane."""

    worker: str
    lane: str
    priority: int = 0
    downgrades: Downgrades = ()


class Router:
    """Routes the batches of some streams, given in priority order, by the assignment that it was last given."""

    def __init__(self, policy: Policy, streams: Sequence[StreamProfile], seed: int | None = None) -> None:
        self.policy = policy
        self.assignment = Assignment()
        self.profiles = {stream.name: stream for stream in streams}
        self._ranks = {name: rank for rank, name in enumerate(self.profiles)}
        self.lanes = [
            lane for lane in streams[0].lanes if all(lane in one.lanes.keys() - one.copies for one in streams)
        ]
        self.estimates = {
            stream.name: StreamEstimates(stream.lanes, stream.rows, stream.handling_seconds) for stream in streams
        }
        self.backlogs: dict[str, list[int]] = {}  # each worker's unfinished jobs, by priority
        self.remote: Collection[str] = ()  # the workers on other machines
        self.local_travel = Travel()
        self.remote_travel = Travel()
        self.intake = MovingTime()  # as a scenario has it
        self.changeover = MovingTime()  # a worker's, from one job to the next that waits. It counts as service
        self._delay = 0.0  # as of the last scenario
        self._workloads = Workloads()  # followed only under dispatch by the queues
        self._mean_service: dict[tuple[str, str], float] = {}  # by stream and lane, as of the last scenario
        self._rng = random.Random(seed)
        self._job_seconds: dict[str, list[float]] = {}  # on each lane, by priority
        self._probes_due = 0.0  # the earliest time for the next probes
        self._last_routed: dict[str, float] = {}  # when each worker last got a batch
        self._outsize_until: dict[str, float] = {}  # for the workers that have an outsize batch
        self._batches_since_probe = dict.fromkeys(self.profiles, _BATCHES_PER_PROBE // 2)

    def successor(self, policy: Policy, streams: Sequence[StreamProfile]) -> "Router":
        """A router for changed settings. It keeps what was learned of each stream, unless its lanes are new."""
        router = Router(policy, streams)
        router.assignment = self.assignment
        router._last_routed = self._last_routed
        router.local_travel = self.local_travel
        router.remote_travel = self.remote_travel
        router.intake = self.intake
        router.changeover = self.changeover
        router.note_backlogs({worker: dict(enumerate(jobs)) for worker, jobs in self.backlogs.items()}, self.remote)
        for name in self.profiles.keys() & router.profiles.keys():
            if self.profiles[name].lanes == router.profiles[name].lanes:
                router.estimates[name] = self.estimates[name]
            else:
                router.estimates[name].demand = self.estimates[name].demand
                router.estimates[name].lag = self.estimates[name].lag
        return router

    def priority(self, stream: str) -> int:
        """0 for the most urgent, and for all where there are no priorities."""
        return 0 if self.policy.discipline == "fifo" else self._ranks[stream]

    def note_demand(self, stream: str, now: float) -> None:
        """A batch was offered, whether or not there is room for it."""
        self.estimates[stream].demand.add(now)

    def note_lag(self, stream: str, now: float, batches: float) -> None:
        """This many batches wait outside, unread. Growth is demand not yet offered; shrinkage was counted before."""
        estimates = self.estimates[stream]
        estimates.demand.add(now, batches - estimates.lag)
        estimates.lag = batches

    def note_backlogs(self, backlogs: Mapping[str, Mapping[int, int]], remote: Collection[str] = ()) -> None:
        """Take the count of each worker's jobs by priority. It says which workers there are, and which are `remote`."""
        self.remote = remote
        levels = range(len(self.profiles))
        self._last_routed = {worker: time for worker, time in self._last_routed.items() if worker in backlogs}
        self._outsize_until = {worker: time for worker, time in self._outsize_until.items() if worker in backlogs}
        self.backlogs = {worker: [jobs.get(level, 0) for level in levels] for worker, jobs in backlogs.items()}

    def note_finished(self, stream: str, worker: str, now: float) -> None:
        """A worker has one job fewer."""
        self._workloads.finish(worker, self.priority(stream), now)
        jobs = self.backlogs.get(worker)
        if jobs and jobs[self.priority(stream)]:
            jobs[self.priority(stream)] -= 1

    def note_outsize_finished(self, stream: str, worker: str, rows: int) -> None:
        """A batch that was routed to this worker is done. If it was outsize, others may go there again."""
        if self._is_outsize(stream, rows):
            self._outsize_until.pop(worker, None)

    def queued_seconds(self, worker: str, priority: int) -> float:
        """The work that a new job of this priority would wait behind."""
        job_seconds = self._job_seconds.get(self._last_lane(self.assignment.lanes.get(worker, "")), ())
        jobs_ahead = self.backlogs.get(worker, ())[: priority + 1]
        return sum(jobs * seconds for jobs, seconds in zip(jobs_ahead, job_seconds, strict=False))

    def full_workers(self, stream: str) -> set[str]:
        """The workers that cannot take a job of this stream, or have left."""
        priority = self.priority(stream)
        limit = self.policy.max_queue_seconds
        if math.isinf(limit):  # as in a simulation
            return set()
        return {
            worker
            for worker in self.assignment.lanes
            if worker not in self.backlogs or self.queued_seconds(worker, priority) >= limit
        }

    def has_room(self, stream: str) -> bool:
        """Whether any worker can take a job of this stream."""
        return len(self.full_workers(stream)) < len(self.assignment.lanes)

    def route(self, stream: str, now: float, rows: int) -> Route | None:
        """Draw a batch's worker; None if all are full."""
        is_outsize = self._is_outsize(stream, rows)
        avoided = self.full_workers(stream)
        if self._outsize_until and not is_outsize:
            held_up = {worker for worker, until in self._outsize_until.items() if until > now}
            if self.assignment.lanes.keys() - avoided - held_up:
                avoided |= held_up
        if self.assignment.prices:
            worker = self.assignment.cheapest(stream, self._work_ahead(stream, now, avoided))
        else:
            worker = self.assignment.draw(stream, self._rng, avoided)
        if worker is None:
            return None
        self.estimates[stream].add_batch(now, rows)
        if worker == DISCARD:
            return Route(worker=DISCARD, lane=DISCARD)
        lane = self.assignment.lanes[worker]
        priority = self.priority(stream)
        self.backlogs[worker][priority] += 1
        self._last_routed[worker] = now
        if is_outsize:
            self._outsize_until[worker] = now + _OUTSIZE_SECONDS
        if self.assignment.prices:
            self._workloads.add(worker, Sent(priority, now, stream, lane, self._planned_downgrades(stream, lane)))
        return Route(worker=worker, lane=lane, priority=priority, downgrades=self.downgrades(stream, lane, worker))

    def downgrades(self, stream: str, lane: str, worker: str) -> Downgrades:
        """Return the planned downgrades as this worker's clock will see them.

        A plan's limits include the mean delay, of both ways and of all workers. A worker sees only the way to itself.
        The models also count the changeover as service, while on a worker's clock it is waiting.
        """
        changeover = self.changeover.seconds
        shift = changeover + self.travel_of(worker).there_beyond(changeover) - self._delay
        return tuple((wait + shift, faster) for wait, faster in self._planned_downgrades(stream, lane))

    def travel_of(self, worker: str) -> Travel:
        """Return the estimates for this worker's kind."""
        return self.remote_travel if worker in self.remote else self.local_travel

    def route_to_idle(self, stream: str, lane: str, now: float, besides: Collection[str]) -> Route | None:
        """A worker with an empty queue that has had no batch for as long as this job will take.

        In a burst a queue is empty now and then too, but the next batch would have to wait.
        """
        since = now - self.estimates[stream].mean_service(lane)
        priority = self.priority(stream)
        for worker, jobs in self.backlogs.items():
            if worker not in besides and not any(jobs) and self._last_routed.get(worker, since) <= since:
                jobs[priority] += 1
                return Route(worker=worker, lane=lane, priority=priority)
        return None

    def route_to_shortest(self, stream: str, lane: str, besides: Collection[str]) -> Route | None:
        """For work that is outside the plan, and must go on under any load."""
        others = [worker for worker in self.backlogs if worker not in besides]
        if not others:
            return None
        worker = min(others, key=lambda worker: sum(self.backlogs[worker]))
        self.backlogs[worker][self.priority(stream)] += 1
        return Route(worker=worker, lane=lane, priority=self.priority(stream))

    def route_probes(self, stream: str, now: float, routers: int = 1) -> list[Route]:
        """Usually nothing; when time allows, a probe of the latest batch for each lane.

        All lanes get the same batch and faults, so that their difference in F is less noisy than each F.
        `routers` is how many share the allowance.
        """
        self._batches_since_probe[stream] += 1
        is_due = self._batches_since_probe[stream] >= _BATCHES_PER_PROBE and now >= self._probes_due
        if not is_due or self.full_workers(stream):
            return []
        estimates = self.estimates[stream]
        priority = self.priority(stream)
        probe_seconds = sum(PROBE_RUNS * estimates.mean_service(lane) for lane in self.lanes)
        self._probes_due = now + probe_seconds * routers / (PROBE_SHARE * len(self.assignment.lanes))
        self._batches_since_probe[stream] = 0

        # The probes count as load: as so many batches of the usual work.
        shares = self.assignment.shares[stream]
        batch_seconds = sum(
            shares[worker] * estimates.mean_service(lane) for worker, lane in self.assignment.lanes.items()
        )
        estimates.probe_work.add(now, min(probe_seconds / batch_seconds, _BATCHES_PER_PROBE) if batch_seconds else 0.0)

        routes = []
        for lane in self.lanes:
            # A slow probe would hold up a worker that is kept fast, so it goes to one of its own lane if it can.
            own = [worker for worker, runs in self.assignment.lanes.items() if runs == lane]
            worker = self._rng.choice(own or list(self.assignment.lanes))
            self.backlogs[worker][priority] += 1
            if self.assignment.prices:
                self._workloads.add(worker, Sent(priority, now, stream, lane, runs=PROBE_RUNS))
            routes.append(Route(worker=worker, lane=lane, priority=priority))
        return routes

    def demand(self, now: float) -> dict[str, float]:
        """The batches per second that this router's own intake needs: offers, probes, and its lag worked off."""
        self._workloads.keep_to({worker: sum(jobs) for worker, jobs in self.backlogs.items()}, now)
        return {
            name: estimates.demand.rate(now) + estimates.probe_work.rate(now) + estimates.lag / _DRAIN_SECONDS
            for name, estimates in self.estimates.items()
        }

    def probe_demand(self, now: float) -> dict[str, float]:
        """Return the part of each stream's `demand` that its probes make."""
        return {name: estimates.probe_work.rate(now) for name, estimates in self.estimates.items()}

    def scenario(self, demand: Mapping[str, float]) -> Scenario:
        """The current estimates as a scenario of lanes, with the workers' backlog added to the demand.

        It also renews the job times by which `queued_seconds` turns a backlog into seconds.
        """
        mix = self._shares_of_their_priority(demand)
        streams = []
        for name, profile in self.profiles.items():
            usual = _USUAL_QUEUE + demand[name] * self._longest_wait(name) / max(len(self.backlogs), 1)
            excess = sum(max(jobs[self.priority(name)] - usual, 0) for jobs in self.backlogs.values())
            rate = demand[name] + mix[name] * excess / _DRAIN_SECONDS
            own = {"weight": profile.weight, "arrival_scv": profile.arrival_scv, **profile.limits}
            streams.append(ArrivalStream(name=name, rate=rate, **own))
        lanes = [self._lane(lane) for lane in self.lanes]
        self._mean_service = {(name, lane.name): lane.figure("mean", name) for lane in lanes for name in mix}
        for lane in lanes:
            self._job_seconds[lane.name] = [0.0] * len(self.profiles)
            for name, share in mix.items():
                self._job_seconds[lane.name][self.priority(name)] += share * self._mean_service[name, lane.name]
        self._delay, jitter = self._delay_and_jitter()
        return Scenario(
            beta=self.policy.beta,
            discard=self.policy.discard,
            discipline=self.policy.discipline,
            dispatch=self.policy.dispatch,
            downgrade=self.policy.downgrade is not False,
            delay=self._delay,
            jitter=jitter,
            intake=self.intake.seconds,
            max_p95_response_time=self.policy.max_p95_response_time,
            max_failure=self.policy.max_failure,
            max_mean_response_time=self.policy.max_mean_response_time,
            streams=streams,
            lanes=lanes,
            workers=max(len(self.backlogs), 1),
        )

    def _delay_and_jitter(self) -> tuple[float, float]:
        """Return the delay's mean and standard deviation. Each kind of worker counts by its share of the batches."""
        rows = self.assignment.shares.values()
        shares = {worker: sum(row.get(worker, 0.0) for row in rows) for worker in self.backlogs}
        remote = sum(shares[worker] for worker in self.remote) / (sum(shares.values()) or 1)
        travels = self.local_travel, self.remote_travel
        near, far = (travel.there_beyond(self.changeover.seconds) + travel.back.seconds for travel in travels)
        within_kinds = (1 - remote) * self.local_travel.variance + remote * self.remote_travel.variance
        between_kinds = max(remote * (1 - remote), 0) * (far - near) ** 2
        return (1 - remote) * near + remote * far, math.sqrt(max(within_kinds, 0) + between_kinds)

    def _planned_downgrades(self, stream: str, lane: str) -> Downgrades:
        return self.assignment.downgrades.get(stream, {}).get(lane, ())

    def _last_lane(self, lane: str) -> str:
        """The one that a long queue of a worker on this lane is worked off on."""
        downgrades = next(iter(self.assignment.downgrades.values()), {}).get(lane)
        return downgrades[-1][1] if downgrades else lane

    def _longest_wait(self, stream: str) -> float:
        """That of its last downgrade. A queue which that wait holds is no backlog."""
        by_lane = self.assignment.downgrades.get(stream, {})
        return min(max((own[-1][0] for own in by_lane.values()), default=0.0), 1.0)

    def _work_ahead(self, stream: str, now: float, avoided: Collection[str]) -> dict[str, float]:
        """For each other worker. Those with the fewest jobs of any priority come first, and else chance decides."""
        priority = self.priority(stream)
        workers = [worker for worker in self.assignment.lanes if worker not in avoided]
        workers.sort(key=lambda worker: (sum(self.backlogs[worker]), self._rng.random()))
        work = {}
        for worker in workers:
            work[worker] = self._workloads.seconds(worker, priority, now, lambda *job: self._mean_service.get(job, 0.0))
            # The queue's own count lags by a job. What it has beyond that came from other routers.
            others = sum(self.backlogs[worker][: priority + 1]) - self._workloads.count(worker, priority) - 1
            work[worker] += max(others, 0) * self._mean_service.get((stream, self.assignment.lanes[worker]), 0.0)
            if worker in self.remote:  # its longer way costs as much as work ahead
                work[worker] += max(self.remote_travel.seconds - self.local_travel.seconds, 0)
        return work

    def _is_outsize(self, stream: str, rows: int) -> bool:
        return rows >= _OUTSIZE * self.profiles[stream].rows

    def _shares_of_their_priority(self, demand: Mapping[str, float]) -> dict[str, float]:
        """Return each stream's share of the demand at its priority. A backlog of that priority is split by these."""
        if self.policy.discipline != "fifo":
            return dict.fromkeys(self.profiles, 1.0)
        total = sum(demand.values())
        return {name: demand[name] / total if total else 1 / len(demand) for name in self.profiles}

    def _lane(self, lane: str) -> Server:
        mean = {}
        scv = {}
        failure = {}
        for stream, estimates in self.estimates.items():
            mean[stream], scv[stream] = estimates.service(lane, self.changeover.seconds)
            failure[stream] = estimates.failure(lane)
        return Server(name=lane, mean=_by_stream(mean), scv=_by_stream(scv), failure=_by_stream(failure))


def _by_stream(figures: dict[str, float]) -> ByStream:
    """As a scenario gives it: a plain number if there is only one stream."""
    return figures if len(figures) > 1 else next(iter(figures.values()))
