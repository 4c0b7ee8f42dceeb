"""`cleanlane plan`."""

import json
import sys
from pathlib import Path

from cleanlane.errors import InputError
from cleanlane.validation import validate
from routing import analysis
from routing.plan import Plan
from routing.scenario import DISCARD, Scenario
from routing.solver import solve
from service.commands import terminal

_MOST_OPTIONS_TO_TRACE = 12


def read_scenario(path: Path) -> Scenario:
    """A scenario file; or what `/v1/routing` returns, which holds one."""
    try:
        content = json.loads(sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a scenario in JSON.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Correct the file.") from None
    if isinstance(content, dict) and "scenario" in content:
        content = content["scenario"]
    return validate(Scenario, content, path)


def run_plan(path: Path, as_json: bool, plot: Path | None) -> int:
    """Print the best plan. Returns the exit status."""
    plan = solve(read_scenario(path))
    if plot:
        from service.commands.plots import draw_plan

        draw_plan(plan, plot)
    if as_json:
        terminal.print_json(plan.to_json())
    elif plan.feasible:
        print_plan(plan)
        _print_handovers(plan.scenario)
    else:
        terminal.results.print(terminal.printable(f"No feasible plan: {plan.reason}"), soft_wrap=True)
    return 0 if plan.feasible else 1


def print_plan(plan: Plan) -> None:
    """The routing as a table, and what it achieves."""
    scenario, routing, staffing, busy = plan.scenario, plan.routing, plan.staffing, plan.utilisation
    rows = [
        [name, count, f"{busy[name]:.0%}", *(f"{p[name]:.4f}" for p in routing.values())]
        for name, count in staffing.items()
    ]
    if scenario.discard:
        rows.append([DISCARD, "", "", *(f"{p[DISCARD]:.4f}" for p in routing.values())])
    headings = ["lane" if scenario.lanes else "server", ">workers", ">busy", *(f">p* for {name}" for name in routing)]
    terminal.results.print(terminal.table(headings, rows), "")
    figures = plan.to_json()["streams"]
    streams = [
        [s.name, f"{s.rate:g}", terminal.duration(f["response_time"]), f"{f['failure']:.4f}", f"{f['in_system']:.3g}"]
        for s, f in zip(scenario.streams, figures.values(), strict=True)
    ]
    terminal.results.print(
        terminal.table(["stream", ">batches/s", ">response time", ">planted error left", ">in the system"], streams)
    )
    overall = (
        f"response time {terminal.duration(plan.figures.response_time)}, planted error left {plan.figures.failure:.4f}"
    )
    terminal.results.print(f"\nCost {plan.figures.cost:.5g} at beta {scenario.beta:g}: {overall}.")


def _print_handovers(scenario: Scenario) -> None:
    if len(scenario.options) > _MOST_OPTIONS_TO_TRACE:
        return
    terminal.results.print("\nAs load rises:")
    for handover in analysis.handovers(scenario):
        starts = f"from {handover.starts:.3g} batches/s" if handover.starts else "from the start"
        ends = f", and gives way at {handover.ends:.3g}" if handover.ends else ""
        terminal.results.print(terminal.printable(f"  {handover.option} is used {starts}{ends}"))
    terminal.results.print(f"  the workers are full at {analysis.capacity(scenario):.3g}")
