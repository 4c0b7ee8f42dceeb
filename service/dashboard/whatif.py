"""The plan under other conditions, and how to bring them about."""

import os
from collections import Counter
from typing import Any

from cleanlane.workspace.folder import Workspace
from routing.assignment import Assignment
from routing.choice import best_plan
from routing.plan import Plan
from routing.planner import Planner, Policy
from routing.scenario import DISCARD, Scenario
from routing.solver import QUICK


def what_if(
    present: Scenario, policy: Policy, workspace: Workspace, beta: float, rate: float, workers: int
) -> dict[str, Any]:
    """Workers that are pinned stay so."""
    scenario = present.at_rate(rate).model_copy(update={"beta": beta, "workers": workers})
    if policy.lanes or policy.p:
        decision = Planner().decide(scenario, policy, list(map(str, range(workers))), Assignment(), now=0)
        plan = decision.plan
        shares = _shares(plan, decision.assignment.lanes)
    else:
        plan = best_plan(scenario, effort=QUICK)
        shares = _shares(plan, {})
    edits = []
    if beta != present.beta:
        edits.append(_edit(workspace, "routing", "beta", f"{beta:g}"))
    if workers != present.workers:
        edits.append(
            _edit(workspace, "service", "workers", f"{workers}  # at the next start, unless --workers is given")
        )
    return {"plan": plan.to_json(), "shares": shares, "toml": "\n\n".join(edits)}


def _shares(plan: Plan, lanes: dict[str, str]) -> dict[str, float]:
    """Each lane's share of all batches. `lanes` has that of each option that is a worker."""
    shares: Counter[str] = Counter()
    for mix, routing in zip(plan.problem.mix.tolist(), plan.routing.values(), strict=True):
        for name in (*(option.name for option in plan.scenario.options), DISCARD):
            shares.update({lanes.get(name, name): mix * routing[name]})
    return dict(shares)


def _edit(workspace: Workspace, table: str, key: str, value: str) -> str:
    """Lines of TOML, under a comment that says where they go in the file as it now is."""
    variable = f"CLEANLANE_{table}_{key}".upper()
    line = f"{key} = {value}"
    if variable in os.environ:
        return f"# {variable} overrides the file. Unset it, or change it and restart:\n# {variable}={value}"
    if key in getattr(workspace.settings, table):
        return f"# Under [{table}], in place of the line that sets {key}:\n{line}"
    if table in workspace.settings.model_fields_set:
        return f"# Just under [{table}]:\n{line}"
    return f"# At the end of the file:\n[{table}]\n{line}"
