"""Solving for the plan, again and again. One thread does this, and no request waits for it."""

import logging
import time
from collections import Counter

from routing.assignment import Assignment
from routing.planner import Planner, Policy
from routing.router import StreamProfile
from routing.scenario import Scenario
from routing.sizing import workers_needed
from service.control.dispatch import Dispatcher
from service.control.plans import ActivePlan, PeerReport, Peers

log = logging.getLogger(__name__)

_SHARE_OF_A_CORE = 0.05  # several streams take longer to solve, and are solved less often
_LONGEST_PAUSE = 3  # seconds


class Planning:
    """Keeps the dispatcher's assignment up to date with its estimates."""

    def __init__(self, dispatcher: Dispatcher, name: str, peers: Peers) -> None:
        """`name` tells this process from its peers."""
        self.plan: ActivePlan | None = None  # until a worker has joined
        with dispatcher.router() as router:
            self.estimates = router.scenario(dict.fromkeys(router.profiles, 0.0))
            """The scenario of lanes, even if workers are pinned."""
        self._dispatcher = dispatcher
        self._name = name
        self._peers = peers
        self._planner = Planner()
        self._started = time.time()
        self._next_solve = 0.0
        self._is_leader = True
        self._needed: int | None = None
        self._next_sizing = 0.0

    def replan(self) -> None:
        """Bring the estimates up to date, and the plan with them."""
        now = time.monotonic()
        with self._dispatcher.router() as router:
            demand = router.demand(now)
        own = PeerReport(self._name, self._started, demand, self.plan if self._is_leader else None)
        reports = [own, *self._peers.exchange(own)]
        leader = min(reports, key=lambda report: (report.started, report.name))
        self._is_leader = leader is own
        self._dispatcher.routers = len(reports)

        total = {stream: sum(report.demand.get(stream, 0) for report in reports) for stream in demand}
        with self._dispatcher.router() as router:
            self.estimates = router.scenario(total)
            workers = sorted(router.backlogs)
        if not self._is_leader and leader.plan and _covers(leader.plan.assignment, list(demand), router.lanes):
            self._adopt(leader.plan)
        elif workers and (now >= self._next_solve or set(workers) != set(router.assignment.lanes)):
            self._adopt(self._solve(self.estimates, router.policy, workers, router.assignment))

    def workers_needed(self) -> int | None:
        """For the present estimates. A search that is slow is repeated less often."""
        if time.monotonic() >= self._next_sizing:
            started = time.thread_time()
            self._needed = workers_needed(self.estimates)
            self._next_sizing = time.monotonic() + (time.thread_time() - started) / _SHARE_OF_A_CORE
        return self._needed

    def reconfigure(self, policy: Policy, streams: list[StreamProfile]) -> None:
        """Change the objective or the streams. The old plan stays in force until the new one is solved."""
        with self._dispatcher.router() as router:
            trial = router.successor(policy, streams)
            estimates = trial.scenario(trial.demand(time.monotonic()))
        workers = sorted(trial.backlogs)
        plan = self._solve(estimates, policy, workers, trial.assignment) if workers else None
        self._dispatcher.reconfigure(policy, streams, plan.assignment if plan else Assignment())
        self.estimates = estimates
        if plan:
            self._adopt(plan)

    def _solve(self, estimates: Scenario, policy: Policy, workers: list[str], present: Assignment) -> ActivePlan:
        now = time.monotonic()
        started = time.thread_time()
        decision = self._planner.decide(estimates, policy, workers, present, now)
        plan = ActivePlan(decision.assignment, decision.plan.scenario.to_json(), decision.plan.to_json())
        self._next_solve = now + min((time.thread_time() - started) / _SHARE_OF_A_CORE, _LONGEST_PAUSE)
        return plan

    def _adopt(self, plan: ActivePlan) -> None:
        with self._dispatcher.router() as router:
            router.assignment = plan.assignment
        before = self.plan
        self.plan = plan
        if before is None or before.assignment.lanes != plan.assignment.lanes:
            rate = sum(stream["rate"] for stream in plan.scenario["streams"])
            staffing = ", ".join(
                f"{count} on {lane}" for lane, count in Counter(plan.assignment.lanes.values()).items()
            )
            log.info("workers at %.3g batches/s: %s", rate, staffing)
        was_feasible = before is None or before.figures["feasible"]
        if was_feasible and not plan.figures["feasible"]:
            log.warning("no feasible plan: %s", plan.figures["reason"])
        elif plan.figures["feasible"] and not was_feasible:
            log.warning("the plan is feasible again")


def _covers(assignment: Assignment, streams: list[str], lanes: list[str]) -> bool:
    """Whether another server's assignment has all of our streams, and only lanes that we have."""
    return set(streams) <= set(assignment.shares) and set(assignment.lanes.values()) <= set(lanes)
