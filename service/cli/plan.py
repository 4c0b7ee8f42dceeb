"""`cleanlane plan`."""

import sys
from json import loads
from pathlib import Path

import typer
from rich.table import Table

from cleanlane.errors import InputError
from cleanlane.validation import validate
from routing import analysis
from routing.plan import Plan
from routing.scenario import DISCARD, Scenario
from routing.solver import solve
from service.cli import terminal
from service.cli.options import (
    Json,
    Plot,
    ScenarioFile,
)

_MAX_OPTIONS_FOR_HANDOVERS = 12  # finding an option's handovers takes many solves


def plan(scenario: ScenarioFile, json: Json = False, plot: Plot = None) -> None:
    """Solve a scenario for p*, the best routing. Exits with 1 if none is feasible."""
    best = solve(read_scenario(scenario))
    if plot:
        from service.cli.plots import draw_plan  # Matplotlib is slow to load

        draw_plan(best, plot)
    if json:
        terminal.print_json(best.to_json())
    elif best.feasible:
        print_plan(best)
        _print_handovers(best.scenario)
    else:
        terminal.results.print(terminal.printable(f"No feasible plan: {best.reason}"), soft_wrap=True)
    if not best.feasible:
        raise typer.Exit(1)


def read_scenario(path: Path) -> Scenario:
    """Read a scenario from a file. The file may also be an answer of `/v1/routing`, which holds one."""
    try:
        content = loads(sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a scenario in JSON.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Correct the file.") from None
    if isinstance(content, dict) and "scenario" in content:
        content = content["scenario"]
    return validate(Scenario, content, path)


def print_plan(best: Plan) -> None:
    """Print the routing, what each stream gets from it, and its cost."""
    terminal.results.print(_routing_table(best), "")
    terminal.results.print(_streams_table(best))
    figures = best.figures
    parts = f"response time {terminal.duration(figures.response_time)}, planted error left {figures.failure:.4f}"
    terminal.results.print(f"\nCost {figures.cost:.5g} at beta {best.scenario.beta:g}: {parts}.")


def _routing_table(best: Plan) -> Table:
    routing = best.routing
    utilisation = best.utilisation

    def shares(option: str) -> list[str]:
        return [f"{of_stream[option]:.4f}" for of_stream in routing.values()]

    rows = [[name, count, f"{utilisation[name]:.0%}", *shares(name)] for name, count in best.staffing.items()]
    if best.scenario.discard:
        rows.append([DISCARD, "", "", *shares(DISCARD)])
    option = "lane" if best.scenario.lanes else "server"
    return terminal.table([option, ">workers", ">busy", *(f">p* for {stream}" for stream in routing)], rows)


def _streams_table(best: Plan) -> Table:
    by_stream = best.to_json()["streams"]
    rows = []
    for stream in best.scenario.streams:
        figures = by_stream[stream.name]
        time = terminal.duration(figures["response_time"])
        rows.append([stream.name, f"{stream.rate:g}", time, f"{figures['failure']:.4f}", f"{figures['in_system']:.3g}"])
    return terminal.table(["stream", ">batches/s", ">response time", ">planted error left", ">in the system"], rows)


def _print_handovers(scenario: Scenario) -> None:
    if len(scenario.options) > _MAX_OPTIONS_FOR_HANDOVERS:
        return
    terminal.results.print("\nAs load rises:")
    for handover in analysis.handovers(scenario):
        starts = f"from {handover.starts:.3g} batches/s" if handover.starts else "from the start"
        ends = f", and gives way at {handover.ends:.3g}" if handover.ends else ""
        terminal.results.print(terminal.printable(f"  {handover.option} is used {starts}{ends}"))
    terminal.results.print(f"  the workers are full at {analysis.capacity(scenario):.3g}")
