"""Solves the routing plan again and again from the router's latest estimates.

One background thread does the solving, so no request waits for a plan.
"""

import logging
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from routing.assignment import Assignment
from routing.planner import Planner, Policy
from routing.router import StreamProfile
from routing.scenario import Scenario
from routing.sharing import Sharing
from routing.sizing import workers_needed
from service.control.dispatch import Dispatcher

log = logging.getLogger(__name__)

# Solving may take this share of a core, so slow plans (of several streams) are solved less often.
_SHARE_OF_A_CORE = 0.05


@dataclass(frozen=True)
class ActivePlan:
    """The routing plan that is in force, with the routing table (`assignment`) that applies it to the workers.

    `assignment` gives each worker's lane and share of the batches. `scenario` and `figures` are the plan's input and
    its predictions, as the JSON that `/v1/routing` shows.
    """

    assignment: Assignment
    scenario: dict[str, Any]
    figures: dict[str, Any]


class Planning:
    """Solves the routing plan from the router's latest estimates, and sets each worker's lane and share of batches.

    `plan` is the plan in force, and is None until a worker has joined. `estimates` is the planner's latest input: each
    stream's rate, each lane's speed and quality, and the number of workers.
    """

    def __init__(self, dispatcher: Dispatcher, others_demands: Callable[[], list[dict[str, float]]]) -> None:
        """Set up planning for a dispatcher, without solving a plan yet.

        `others_demands` returns the batches per second that arrive at each other `serve` process, by stream.
        """
        self.plan: ActivePlan | None = None  # None until a worker has joined.
        with dispatcher.router() as router:
            self.estimates = router.scenario(dict.fromkeys(router.profiles, 0.0))
            """The scenario of lanes, even if workers are pinned."""
        self._dispatcher = dispatcher
        self._others_demands = others_demands
        self._own_demand: dict[str, float] = {}
        self._probe_demand: dict[str, float] = {}
        self._planner = Planner()
        self._next_solve = 0.0
        self._last_solve_seconds = 0.0
        self._needed: int | None = None
        self._next_sizing = 0.0

    def replan(self) -> None:
        """Refresh the estimates from the router, and solve and adopt a new routing plan if one is due.

        Solves are spaced so that they take about 5% of a core at most. A plan is solved at once if the set of workers
        has changed, and none is solved while there is no worker.
        """
        now = time.monotonic()
        others = self._others_demands()
        with self._dispatcher.router() as router:
            self._own_demand = router.demand(now)
            self._probe_demand = router.probe_demand(now)
            workers = sorted(router.backlogs)
            remote = set(router.remote)
            sharing = Sharing.of(self._own_demand, others, len(workers) - len(remote), len(remote))
            self.estimates = router.scenario(sharing.demand)
        self._dispatcher.routers = 1 + len(others) if remote else 1
        if workers and (now >= self._next_solve or set(workers) != set(router.assignment.lanes)):
            plan = self._solve(self.estimates, router.policy, workers, router.assignment)
            self._adopt(replace(plan, assignment=sharing.applied_to(plan.assignment, remote)))

    @property
    def without_probes(self) -> Scenario:
        """The planner's latest input (rates, speeds and quality), with the probes taken out of each stream's rate.

        A probe is a job that the service adds to measure a lane's quality. What remains is the batches that users send,
        which is the load that users recognise.
        """
        estimates = self.estimates
        streams = [
            stream.model_copy(update={"rate": max(stream.rate - self._probe_demand.get(stream.name, 0.0), 0.0)})
            for stream in estimates.streams
        ]
        return estimates.model_copy(update={"streams": streams})

    def own_demand(self) -> dict[str, float]:
        """Return the batches per second that arrive at this `serve` process, by stream, as of the last `replan`."""
        return self._own_demand

    def workers_needed(self) -> int | None:
        """Return how many workers the present load needs, or None if no number of workers meets the routing limits.

        The limits are the user's settings for the largest response time and unrepaired error. If none is set, the
        result is the number of workers that could clean every batch on the best-quality lane while at most 70% busy.

        The answer is cached. A slow search is repeated less often, so that searching takes about 5% of a core at most.
        """
        if time.monotonic() >= self._next_sizing:
            started = time.thread_time()
            self._needed = workers_needed(self.estimates)
            self._next_sizing = time.monotonic() + (time.thread_time() - started) / _SHARE_OF_A_CORE
        return self._needed

    def reconfigure(self, policy: Policy, streams: list[StreamProfile]) -> None:
        """Switch the dispatcher to a new routing policy or new streams, together with a plan that is solved for them.

        The old settings and the old plan stay in force until the new plan is solved.
        """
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
        seconds = time.thread_time() - started
        # One slow solve, such as the first with its imports, does not make a long pause.
        self._next_solve = now + min(seconds, self._last_solve_seconds) / _SHARE_OF_A_CORE
        self._last_solve_seconds = seconds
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
