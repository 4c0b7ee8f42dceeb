"""Control: it feeds the router what happens, and plans for it."""

import logging
import threading
import time
from collections import Counter, OrderedDict, deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, Protocol

from routing.assignment import Assignment
from routing.planner import Planner, Policy
from routing.router import Route, Router, StreamProfile
from service.jobs import Completion, Status, Ticket
from service.transports import Backlogs
from simulation.trace import Timing

log = logging.getLogger(__name__)

_TIMINGS_KEPT = 20_000
_REPORTS_OVERTAKE = 5  # seconds
_PLANNING_SHARE = 0.05  # of one core, at most; several streams take longer to solve, and are solved less often


@dataclass(frozen=True)
class Ruling:
    """A plan in force: its assignment, and its scenario and figures as `/v1/routing` shows them."""

    assignment: Assignment
    scenario: dict[str, Any]
    plan: dict[str, Any]


@dataclass(frozen=True)
class Report:
    """What one `serve` tells the others on the same workers. The one that has run longest plans for all."""

    name: str
    started: float
    demand: dict[str, float]
    ruling: Ruling | None  # from the one that plans


class Peers(Protocol):
    """The other `serve` processes."""

    def exchange(self, own: Report) -> list[Report]:
        """Tell them of us, and return what each has said lately."""
        ...


class Control:
    """The router behind a lock."""

    def __init__(self, router: Router, name: str, origin: str) -> None:
        """`name` is this process's; `origin` marks its jobs, and stays the same when it is restarted."""
        self.origin = origin
        self.ruling: Ruling | None = None
        self.estimates = router.scenario(dict.fromkeys(router.profiles, 0.0))  # of lanes, even if workers are pinned
        self._router, self._planner, self._name = router, Planner(), name
        self._lock = threading.Lock()
        self._started, self._next_plan, self._leads = time.time(), 0.0, True
        self._routers, self._last_turn = 1, 0.0
        self._timings: deque[tuple[str, Timing]] = deque(maxlen=_TIMINGS_KEPT)
        self._durable_at: OrderedDict[str, float] = OrderedDict()

    def lags(self) -> dict[str, float]:
        """The batches of each stream that wait unread in Kafka."""
        return {stream: estimates.lag for stream, estimates in self._router.estimates.items()}

    def reconfigure(self, policy: Policy, streams: Sequence[StreamProfile]) -> None:
        """Change the objective or the streams. The new router has its plan before any batch reaches it."""
        with self._lock:
            now, router = time.monotonic(), self._router.successor(policy, streams)
            self.estimates = router.scenario(router.demand(now))
            ruling = self._decide(router, now) if router.backlogs else None
            router.assignment = ruling.assignment if ruling else Assignment()
            self._router = router
        if ruling:
            self._adopt(ruling)

    @property
    def is_current(self) -> bool:
        """Whether the queue has answered lately."""
        return time.monotonic() - self._last_turn < 5

    def note_demand(self, stream: str) -> None:
        """A batch was offered for the first time."""
        with self._lock:
            self._router.note_demand(stream, time.monotonic())

    def note_lag(self, stream: str, batches: float) -> None:
        """This many batches wait in the stream's topic."""
        with self._lock:
            self._router.note_lag(stream, time.monotonic(), batches)

    def has_room(self, stream: str) -> bool:
        """Whether any worker can take a job of this stream."""
        with self._lock:
            return self._router.has_room(stream)

    def route(self, stream: str, rows: int) -> list[Route]:
        """The batch's route, followed by those of any probes of it; nothing if all queues are full."""
        with self._lock:
            now = time.monotonic()
            route = self._router.route(stream, now, rows)
            return [route, *self._router.route_probes(stream, now, self._routers)] if route else []

    def route_to_idle(self, stream: str, lane: str, besides: Collection[str]) -> Route | None:
        """A route for work that can wait, if some other worker has time for it."""
        with self._lock:
            return self._router.route_to_idle(stream, lane, time.monotonic(), besides)

    def note_queued(self, tickets: Sequence[Ticket]) -> None:
        """These jobs have just become durable, and visible to their workers."""
        now = time.time()
        with self._lock:
            self._durable_at.update((ticket.id, now) for ticket in tickets)
            while len(self._durable_at) > _TIMINGS_KEPT:
                self._durable_at.popitem(last=False)

    def note_completion(self, done: Completion) -> None:
        """Learn from a finished job, whoever queued it."""
        ticket, now = done.ticket, time.monotonic()
        if ticket.stream not in self._router.estimates:
            return
        with self._lock:
            self._timings.append((ticket.id, _timing(done)))
            self._router.note_finished(ticket.stream, done.worker or "")
            estimates = self._router.estimates[ticket.stream]
            if done.status is not Status.CLEANED or done.lane not in estimates.cleaning:
                return
            estimates.cleaning[done.lane].add(now, ticket.rows, done.cleaning_seconds)
            if ticket.probe_seed is None:
                estimates.handling.add(now, ticket.rows, max(done.finished - done.started - done.cleaning_seconds, 0))
            else:
                estimates.failures[done.lane].add(now, done.planted, done.left)

    def timings(self, since: float) -> list[Timing]:
        """The jobs that finished after this time, as far as they are still held, in order of enqueueing."""
        with self._lock:
            # Reports come in about the order of finishing, but one worker's may overtake another's.
            latest = takewhile(lambda entry: entry[1].finished > since - _REPORTS_OVERTAKE, reversed(self._timings))
            recent = [(timing, self._durable_at.get(id)) for id, timing in latest if timing.finished > since]
        # The intake may hear that a job is durable only after its worker has begun.
        timings = (replace(t, available=max(min(at or t.enqueued, t.started), t.enqueued)) for t, at in recent)
        return sorted(timings, key=lambda timing: timing.enqueued)

    def queues(self) -> dict[str, tuple[int, float]]:
        """Each worker's unfinished jobs, and the seconds of work in them."""
        with self._lock:
            return {
                w: (sum(jobs), self._router.queued_seconds(w, len(jobs))) for w, jobs in self._router.backlogs.items()
            }

    def replan(self, backlogs: Backlogs, peers: Peers | None) -> None:
        """Bring the estimates up to date, and the plan with them."""
        now = self._last_turn = time.monotonic()
        with self._lock:
            self._router.note_backlogs(backlogs)
            demand = self._router.demand(now)
        own = Report(self._name, self._started, demand, self.ruling if self._leads else None)
        reports = [own, *(peers.exchange(own) if peers else ())]
        leader = min(reports, key=lambda report: (report.started, report.name))
        self._leads, self._routers = leader is own, len(reports)
        with self._lock:
            self.estimates = self._router.scenario({s: sum(r.demand.get(s, 0) for r in reports) for s in demand})
        if not self._leads and leader.ruling and _fits(leader.ruling.assignment, self._router):
            self._adopt(leader.ruling)
        elif backlogs and (now >= self._next_plan or set(backlogs) != set(self._router.assignment.lanes)):
            self._adopt(self._decide(self._router, now))

    def _decide(self, router: Router, now: float) -> Ruling:
        spent = time.thread_time()
        decision = self._planner.decide(self.estimates, router.policy, sorted(router.backlogs), router.assignment, now)
        self._next_plan = now + min((time.thread_time() - spent) / _PLANNING_SHARE, 3)
        return Ruling(decision.assignment, decision.plan.scenario.to_json(), decision.plan.to_json())

    def _adopt(self, ruling: Ruling) -> None:
        with self._lock:
            self._router.assignment = ruling.assignment
        before, self.ruling = self.ruling, ruling
        if before is None or before.assignment.lanes != ruling.assignment.lanes:
            lanes = ", ".join(f"{n} on {lane}" for lane, n in Counter(ruling.assignment.lanes.values()).items())
            log.info(
                "workers at %.3g batches/s: %s", sum(stream["rate"] for stream in ruling.scenario["streams"]), lanes
            )
        if ruling.plan["feasible"] != (before is None or before.plan["feasible"]):
            log.warning(
                "the plan is feasible again"
                if ruling.plan["feasible"]
                else f"no feasible plan: {ruling.plan['reason']}"
            )


def _fits(assignment: Assignment, router: Router) -> bool:
    """Whether another server's assignment speaks of our streams and lanes."""
    return set(router.profiles) <= set(assignment.shares) and set(assignment.lanes.values()) <= set(router.lanes)


def _timing(done: Completion) -> Timing:
    ticket = done.ticket
    times = ticket.received, ticket.enqueued, ticket.enqueued, done.started, done.finished
    return Timing(
        ticket.stream, done.worker, done.lane, ticket.priority, ticket.is_extra, *times, done.processor_seconds
    )
