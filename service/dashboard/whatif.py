"""Answers the dashboard's "What if" form with the plan under other conditions, and the edits to get there."""

import os
import tomllib
from collections import Counter
from typing import Any, NamedTuple

from routing.assignment import Assignment
from routing.choice import best_plan
from routing.plan import Plan
from routing.planner import Planner, Policy
from routing.scenario import DISCARD, Scenario
from routing.solver import QUICK
from service.settings.live import LiveConfig

_BETA_FOR_QUALITY = 1000.0  # so large that only a limit holds the plan back from the best lane


class Supposition(NamedTuple):
    """The conditions that a user has entered in the dashboard's "What if" form.

    They are a rate of batches, a number of workers, and what to optimise. `beta` is the seconds of response time that a
    perfect repair is worth. If `within` is given, the plan instead seeks the best quality within that mean response
    time.
    """

    rate: float  # batches a second
    workers: int
    beta: float
    # A limit on the mean response time, in seconds. If it is given, the aim is the best quality within the limit.
    within: float | None


def what_if(present: Scenario, policy: Policy, config: LiveConfig, asked: Supposition, local: int) -> dict[str, Any]:
    """Return the routing plan for the conditions that a user asked about, and how to bring those conditions about.

    The answer has the `plan`, each lane's `shares` of the batches, the `toml` lines to put into the settings, and other
    `remarks`. `local` is the number of workers that this `serve` process runs itself.
    """
    aim = {"beta": asked.beta}
    if asked.within is not None:
        aim = {"beta": _BETA_FOR_QUALITY, "max_mean_response_time": asked.within}
    plan, shares = _solved(present.at_rate(asked.rate).model_copy(update={"workers": asked.workers, **aim}), policy)
    edits = {key: value for key, value in aim.items() if value != getattr(present, key)}
    remarks = []
    if edits and (policy.p or len(set(policy.lanes)) == 1):
        remarks.append("The lanes are pinned, so this aim changes nothing until you remove --lane, lanes and p.")
        edits = {}
    if edits and not plan.feasible:
        edits = {}
    remote = (present.workers or 0) - local
    if asked.workers < max(remote, 1):
        remarks.append("Stop some of the workers on other machines.")
    elif asked.workers != present.workers:
        remarks.append(f"Start serve again with --workers {asked.workers - max(remote, 0)}.")
    if overridden := [name for key in edits if (name := f"CLEANLANE_ROUTING_{key}".upper()) in os.environ]:
        remarks.append(f"Unset {' and '.join(overridden)} and restart, since a variable overrides the file.")
    return {"plan": plan.to_json(), "shares": shares, "toml": _edit(config.workspace.text, edits), "remarks": remarks}


def _solved(scenario: Scenario, policy: Policy) -> tuple[Plan, dict[str, float]]:
    """Return the best routing plan for a given load and workers, and each lane's share of all batches under it.

    If the user's routing settings (`policy`) fix the workers' lanes or the lanes' shares, the plan keeps to them.
    """
    if not (policy.lanes or policy.p):
        plan = best_plan(scenario, effort=QUICK)
        return plan, _shares(plan, {})
    workers = list(map(str, range(scenario.workers or 1)))
    decision = Planner().decide(scenario, policy, workers, Assignment(), now=0)
    return decision.plan, _shares(decision.plan, decision.assignment.lanes)


def _shares(plan: Plan, lanes: dict[str, str]) -> dict[str, float]:
    """Return each lane's share of all batches under a plan, summed over the streams.

    If the plan routes to individual workers, `lanes` maps each worker's name to its lane.
    """
    shares: Counter[str] = Counter()
    for mix, routing in zip(plan.problem.mix.tolist(), plan.routing.values(), strict=True):
        for name in (*(option.name for option in plan.scenario.options), DISCARD):
            shares.update({lanes.get(name, name): mix * routing[name]})
    return dict(shares)


def _edit(text: str, edits: dict[str, float]) -> str:
    """Return TOML lines that set these `[routing]` keys, under a comment that says where to put the lines.

    `text` is the current content of the settings file. The result is empty if there are no edits.
    """
    if not edits:
        return ""
    lines = "\n".join(f"{key} = {value:g}" for key, value in edits.items())
    settings = tomllib.loads(text).get("routing", {})
    if replaced := [key for key in edits if key in settings]:
        return f"# Under [routing], in place of the line that sets {' and '.join(replaced)}:\n{lines}"
    try:
        tomllib.loads(f"{text}\n[routing]")
    except tomllib.TOMLDecodeError:  # the file has that table already
        return f"# Just under [routing]:\n{lines}"
    return f"# At the end of the file:\n[routing]\n{lines}"
