"""Defines the router, which picks each batch's worker and keeps the load estimates and workers' backlogs.

Callers pass the current time in, so the service and the simulator run the same code. The router is not thread-safe.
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
PROBE_SHARE = 0.02  # The share of the workers' time that probes may take.
_BATCHES_PER_PROBE = 20  # The fewest batches between probes. An idle service has time for more probes than it needs.
PROBE_RUNS = 2  # A probe cleans its batch twice: once as it is, and once with planted faults.
_DRAIN_SECONDS = 5.0  # The plan aims to work off a backlog within this time.
_USUAL_QUEUE = 5  # Only the jobs beyond this many in a worker's queue are a backlog to plan for.
_OUTSIZE = 20  # A batch with this many times the tuned rows is outsize, and other batches avoid its worker.
_OUTSIZE_SECONDS = 60  # After this long, an unfinished outsize batch is assumed to be lost.


@dataclass(frozen=True)
class StreamProfile:
    """The facts that the router is given about a stream before its first batch: tuned figures and settings.

    `lanes` holds the tuner's time and F for each lane. `rows` is the tuned batch size, and `handling_seconds` is a
    worker's time on a batch apart from cleaning. `weight` multiplies the stream's response time in the cost.
    `arrival_scv` is the squared coefficient of variation of the gaps between batches. `limits` holds the stream's own
    limits on response time and F.
    """

    name: str
    lanes: dict[str, LanePrior]
    rows: float = 1
    handling_seconds: float = 1e-9
    weight: float = 1
    arrival_scv: float = 1
    limits: dict[str, float] = field(default_factory=dict)  # The limits, by their field names in `ArrivalStream`.
    # The lanes that only repeat another lane. A job may name such a lane, but no plan uses it.
    copies: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Route:
    """The router's decision for one job: its worker, its lane, its priority and its downgrades.

    Priority 0 is the most urgent. `downgrades` lists the waits, in seconds, after which the job takes a faster lane. A
    batch that is to be passed on uncleaned has `DISCARD` as both its worker and its lane.
    """

    worker: str
    lane: str
    priority: int = 0
    downgrades: Downgrades = ()


class Router:
    """Picks a worker for each batch, and keeps the estimates from which the next plan is solved.

    The router does not solve plans. It follows the routing table that was last stored in its `assignment` attribute.
    The `streams` are given in priority order, with the most urgent first.
    """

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
        self.intake = MovingTime()  # The time for which a batch keeps its stream's intake busy.
        # A worker's time from the end of one job to the start of a waiting job. The models count it as service time.
        self.changeover = MovingTime()
        self._delay = 0.0  # as of the last scenario
        self._workloads = Workloads()  # Jobs are recorded here only under dispatch by the queues.
        self._mean_service: dict[tuple[str, str], float] = {}  # by stream and lane, as of the last scenario
        self._rng = random.Random(seed)
        self._job_seconds: dict[str, list[float]] = {}  # A job's mean seconds, by lane and then by priority.
        self._probes_due = 0.0  # the earliest time for the next probes
        self._last_routed: dict[str, float] = {}  # when each worker last got a batch
        self._outsize_until: dict[str, float] = {}  # Until when to avoid each worker that has an outsize batch.
        self._batches_since_probe = dict.fromkeys(self.profiles, _BATCHES_PER_PROBE // 2)

    def successor(self, policy: Policy, streams: Sequence[StreamProfile]) -> "Router":
        """Return a new router for a changed policy or changed streams, which inherits what this router has learned.

        The new router keeps the routing table, the counts of the workers' unfinished jobs, the estimated delays, and
        each stream's estimates. A stream whose lanes have changed keeps only its arrival rate and its count of unread
        batches.
        """
        router = Router(policy, streams)
        router.assignment = self.assignment
        router._last_routed = self._last_routed
        router._outsize_until = self._outsize_until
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
        """Return the priority of a stream's jobs, where 0 is the most urgent.

        Under the "fifo" discipline, every stream has priority 0.
        """
        return 0 if self.policy.discipline == "fifo" else self._ranks[stream]

    def note_demand(self, stream: str, now: float) -> None:
        """Count one offered batch toward the stream's arrival rate, whether or not a worker has room for it."""
        self.estimates[stream].demand.add(now)

    def note_lag(self, stream: str, now: float, batches: float) -> None:
        """Record the stream's lag, which is the number of batches that wait unread outside the service.

        Growth of the lag is added to the stream's arrivals, because it is demand that has not been offered yet.
        Shrinkage is subtracted, because those batches were already counted when the lag grew.
        """
        estimates = self.estimates[stream]
        estimates.demand.add(now, batches - estimates.lag)
        estimates.lag = batches

    def note_backlogs(self, backlogs: Mapping[str, Mapping[int, int]], remote: Collection[str] = ()) -> None:
        """Replace the router's list of workers and its counts of their unfinished jobs.

        `backlogs[worker][priority]` is a number of jobs, and a worker that is absent from `backlogs` counts as gone.
        `remote` names the workers that run on other machines.
        """
        self.remote = remote
        levels = range(len(self.profiles))
        self._last_routed = {worker: time for worker, time in self._last_routed.items() if worker in backlogs}
        self._outsize_until = {worker: time for worker, time in self._outsize_until.items() if worker in backlogs}
        self.backlogs = {worker: [jobs.get(level, 0) for level in levels] for worker, jobs in backlogs.items()}

    def note_finished(self, stream: str, worker: str, now: float) -> None:
        """Record that a worker has finished a job of the stream, and take that job off the worker's backlog."""
        self._workloads.finish(worker, self.priority(stream), now)
        jobs = self.backlogs.get(worker)
        if jobs and jobs[self.priority(stream)]:
            jobs[self.priority(stream)] -= 1

    def note_outsize_finished(self, stream: str, worker: str, rows: int) -> None:
        """Record that a worker has finished a batch, and stop avoiding that worker if the batch was huge.

        A batch is huge (outsize) if its `rows` are at least 20 times the stream's tuned batch size. While a worker has
        such a batch, ordinary batches go to other workers where possible. A smaller batch changes nothing.
        """
        if self._is_outsize(stream, rows):
            self._outsize_until.pop(worker, None)

    def queued_seconds(self, worker: str, priority: int) -> float:
        """Return the estimated seconds of work that a new job of this priority would wait behind at a worker.

        Less urgent jobs do not count. Each job counts with its time on the fastest lane that the worker may downgrade
        to.
        """
        job_seconds = self._job_seconds.get(self._last_lane(self.assignment.lanes.get(worker, "")), ())
        jobs_ahead = self.backlogs.get(worker, ())[: priority + 1]
        return sum(jobs * seconds for jobs, seconds in zip(jobs_ahead, job_seconds, strict=False))

    def full_workers(self, stream: str) -> set[str]:
        """Return the assigned workers that cannot take a job of this stream, because they are full or have left.

        A worker is full when the job would wait behind at least the policy's `max_queue_seconds` of work.
        """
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
        """Return whether at least one worker has room in its queue for a job of this stream."""
        return len(self.full_workers(stream)) < len(self.assignment.lanes)

    def route(self, stream: str, now: float, rows: int) -> Route | None:
        """Pick the worker and the lane for a batch of `rows` rows, and return the route, or None if all are full.

        The worker is drawn at random by the planned probabilities (p*). If the dispatch mode is "queues", it is instead
        the worker where the batch costs least, given the work waiting there. The job is counted among that worker's
        unfinished jobs. The route may also say to pass the batch on uncleaned. If another worker has room, an ordinary
        batch avoids a worker that has a batch of at least 20 times the tuned size.
        """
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
        """Return the (wait in seconds, faster lane) pairs by which a worker decides to move a job to a faster lane.

        The planned waits are shifted to match the wait that this worker can measure. They include the mean transit time
        to a worker and back, averaged over all workers, whereas a worker sees only the transit to itself. The models
        also count a worker's time between two jobs as service, whereas the worker sees that time as waiting.
        """
        changeover = self.changeover.seconds
        shift = changeover + self.travel_of(worker).there_beyond(changeover) - self._delay
        return tuple((wait + shift, faster) for wait, faster in self._planned_downgrades(stream, lane))

    def travel_of(self, worker: str) -> Travel:
        """Return the estimates of transit time that apply to a worker, which differ for local and remote workers."""
        return self.remote_travel if worker in self.remote else self.local_travel

    def route_to_idle(self, stream: str, lane: str, now: float, besides: Collection[str]) -> Route | None:
        """Return a route on `lane` to an idle worker that is not in `besides`, or None if there is no such worker.

        A worker is idle if its queue is empty, and it has been sent no batch for as long as this job will take. An
        empty queue alone is not enough: in a burst a queue is empty now and then too, but the next batch would have to
        wait. The job is added to the worker's backlog.
        """
        since = now - self.estimates[stream].mean_service(lane)
        priority = self.priority(stream)
        for worker, jobs in self.backlogs.items():
            if worker not in besides and not any(jobs) and self._last_routed.get(worker, since) <= since:
                jobs[priority] += 1
                return Route(worker=worker, lane=lane, priority=priority)
        return None

    def route_to_shortest(self, stream: str, lane: str, besides: Collection[str]) -> Route | None:
        """Return a route on `lane` to the worker with the fewest unfinished jobs, even if its queue is full.

        This is for work that is outside the plan and must go on under any load. The job is added to the worker's
        backlog. Workers in `besides` are skipped, and the result is None if no worker is left.
        """
        others = [worker for worker in self.backlogs if worker not in besides]
        if not others:
            return None
        worker = min(others, key=lambda worker: sum(self.backlogs[worker]))
        self.backlogs[worker][self.priority(stream)] += 1
        return Route(worker=worker, lane=lane, priority=self.priority(stream))

    def route_probes(self, stream: str, now: float, routers: int = 1) -> list[Route]:
        """Return one route for each lane if the stream's latest batch is due to be probed, and otherwise no routes.

        A probe is a job that measures a lane's F on a copy of the batch with planted faults. Call this once for every
        batch, because the calls are counted. Probes are at least 20 batches apart, take at most 2% of the workers'
        time, and are not sent while any worker is full. `routers` is the number of routers that share that 2%.

        All lanes get the same batch and faults, so that their difference in F is less noisy than each F.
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

        # The probes count as load, measured as the number of ordinary batches that would take as long.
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
        """Return the batches per second that this router must plan for, by stream.

        The demand is the sum of three rates: the arriving batches, the probes (the jobs that measure F), and the rate
        that would read in 5 seconds the batches that still wait outside the service. The call also drops the router's
        records of sent jobs that the workers no longer report as unfinished.
        """
        self._workloads.keep_to({worker: sum(jobs) for worker, jobs in self.backlogs.items()}, now)
        return {
            name: estimates.demand.rate(now) + estimates.probe_work.rate(now) + estimates.lag / _DRAIN_SECONDS
            for name, estimates in self.estimates.items()
        }

    def probe_demand(self, now: float) -> dict[str, float]:
        """Return how much work each stream's probes make, counted in ordinary batches per second.

        A probe is a job that measures a lane's quality on a copy of a batch.
        """
        return {name: estimates.probe_work.rate(now) for name, estimates in self.estimates.items()}

    def scenario(self, demand: Mapping[str, float]) -> Scenario:
        """Return the router's current estimates as a `Scenario`: the arrival rates, and each lane's time and F.

        The planner solves this scenario. `demand` is in batches per second, by stream. If the workers' queues are
        longer than usual, the rate that would work off the excess in 5 seconds is added. The call also refreshes the
        mean job times with which the router turns a count of queued jobs into seconds of work.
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
        """Return the mean and the standard deviation of the seconds that a job and its reply spend in transit.

        Local and remote workers each count by their share of the batches.
        """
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
        """Return the fastest lane that jobs on `lane` are downgraded to, or `lane` itself if it has no downgrades.

        A worker with a long queue works that queue off on the returned lane.
        """
        downgrades = next(iter(self.assignment.downgrades.values()), {}).get(lane)
        return downgrades[-1][1] if downgrades else lane

    def _longest_wait(self, stream: str) -> float:
        """Return the longest wait after which a job of the stream is downgraded, in seconds and capped at 1.

        The plan expects queues of up to that wait, so the router plans no extra capacity to work off such a queue. The
        result is 0 if the stream has no downgrades.
        """
        by_lane = self.assignment.downgrades.get(stream, {})
        return min(max((own[-1][0] for own in by_lane.values()), default=0.0), 1.0)

    def _work_ahead(self, stream: str, now: float, avoided: Collection[str]) -> dict[str, float]:
        """Return the seconds of work that a new job of the stream would wait behind at each worker not `avoided`.

        A remote worker's extra transit time counts as work. The order of the result breaks ties between workers: those
        with the fewest jobs of any priority come first, and equals are in random order.
        """
        priority = self.priority(stream)
        workers = [worker for worker in self.assignment.lanes if worker not in avoided]
        workers.sort(key=lambda worker: (sum(self.backlogs[worker]), self._rng.random()))
        work = {}
        for worker in workers:
            work[worker] = self._workloads.seconds(worker, priority, now, lambda *job: self._mean_service.get(job, 0.0))
            # The worker's reported backlog may lag by one job. Any further excess was sent by other routers.
            others = sum(self.backlogs[worker][: priority + 1]) - self._workloads.count(worker, priority) - 1
            work[worker] += max(others, 0) * self._mean_service.get((stream, self.assignment.lanes[worker]), 0.0)
            if worker in self.remote:  # A remote worker's longer transit costs as much as work ahead.
                work[worker] += max(self.remote_travel.seconds - self.local_travel.seconds, 0)
        return work

    def _is_outsize(self, stream: str, rows: int) -> bool:
        return rows >= _OUTSIZE * self.profiles[stream].rows

    def _shares_of_their_priority(self, demand: Mapping[str, float]) -> dict[str, float]:
        """Return each stream's share of the batches per second among the streams that have the same priority.

        A worker's unfinished jobs are counted only by priority, and these shares split such a count among the streams.
        """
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
    """Return a figure by stream in the form that a scenario takes: a plain number for one stream, else the dict."""
    return figures if len(figures) > 1 else next(iter(figures.values()))
