"""The `cleanlane plan` command, which solves a scenario for the best routing or sizes a deployment."""

import math
import sys
from dataclasses import replace
from json import loads
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table
from typer import Argument, Option

from cleanlane.errors import InputError
from cleanlane.validation import validate
from routing import analysis
from routing.choice import best_plan, under_other_dispatch
from routing.plan import Plan
from routing.scenario import DISCARD, Scenario
from service.cli import terminal
from service.cli.options import (
    AnyStream,
    Json,
    Plot,
)

_MAX_OPTIONS_FOR_HANDOVERS = 12  # finding an option's handovers takes many solves
_SIMULATED_JOBS = 10_000


def plan(
    scenario: Annotated[
        Path,
        Argument(metavar="SCENARIO", help="A JSON file of streams and servers; - for standard input; or a workspace."),
    ],
    json: Json = False,
    plot: Plot = None,
    sensors: Annotated[
        int | None, Option(metavar="N", min=1, max=10**9, help="For a workspace: the fleet's size.")
    ] = None,
    interval: Annotated[
        float | None, Option(metavar="SECONDS", min=1e-6, help="Between two readings of a sensor.")
    ] = None,
    batch_rows: Annotated[
        int | None, Option(metavar="N", min=1, help="If they come in batches, and not singly from a topic.")
    ] = None,
    mean: Annotated[float | None, Option(metavar="SECONDS", min=1e-6, help="A target for the response time.")] = None,
    p95: Annotated[float | None, Option(metavar="SECONDS", min=1e-6, help="One for its 95th percentile.")] = None,
    max_failure: Annotated[
        float | None, Option(metavar="F", min=0, max=1, help="One for the share of planted error left.")
    ] = None,
    stream: AnyStream = None,
    kafka: Annotated[str | None, Option(metavar="BOOTSTRAP", help="Measure with this cluster as the queue.")] = None,
) -> None:
    """Solve a scenario for p*, the best routing.

    Given a workspace in place of a scenario, with --sensors and --interval, the command works out how many workers that
    fleet needs. It exits with 1 if no plan is feasible.
    """
    targets = {"max_mean_response_time": mean, "max_p95_response_time": p95, "max_failure": max_failure}
    limits = {name: limit for name, limit in targets.items() if limit is not None}
    if not all(map(math.isfinite, (interval or 0, *limits.values()))):
        raise InputError("an interval or a target is not a number. Give seconds, such as 0.5.")
    if scenario.is_dir():
        if not (sensors and interval) or plot:
            raise InputError(
                f"{scenario} is a folder. To size a workspace, give --sensors and --interval, and no --plot."
            )
        from service.cli.sizing import size_fleet  # it loads the whole library

        is_feasible = size_fleet(scenario, stream, sensors, interval, batch_rows, limits, kafka, json=json)
        raise typer.Exit(0 if is_feasible else 1)
    if sensors or interval or batch_rows or stream or kafka:
        raise InputError("a scenario has its own rates. To size a fleet, give the folder of a workspace in its place.")

    best = best_plan(read_scenario(scenario).model_copy(update=limits))
    if plot:
        from service.cli.plots import draw_plan  # Matplotlib is slow to load

        draw_plan(best, plot)
    if json:
        terminal.print_json(best.to_json() | {"other_dispatch": _other_dispatch(best)})
    elif best.feasible:
        print_plan(best)
        _print_other_dispatch(best)
        _print_handovers(best.scenario)
    else:
        terminal.results.print(terminal.printable(f"No feasible plan: {best.reason}"), soft_wrap=True)
    if not best.feasible:
        raise typer.Exit(1)


def read_scenario(path: Path) -> Scenario:
    """Return the scenario in a JSON file, or on standard input if the path is `-`.

    A scenario is the routing planner's input: the streams, the workers, and the cost to minimise. The JSON may also be
    a response of `/v1/routing`, which contains a scenario.
    """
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
    """Print a routing plan: where it sends batches, each stream's response time and error, and its cost.

    Any downgrades are printed too. A downgrade is a wait after which a queued batch takes a faster lane.
    """
    terminal.results.print(_routing_table(best), "")
    terminal.results.print(_streams_table(best))
    figures = best.figures
    parts = f"response time {terminal.duration(figures.response_time)}, planted error left {figures.failure:.4f}"
    terminal.results.print(f"\nCost {figures.cost:.5g} at beta {best.scenario.beta:g}: {parts}.")
    for stream, by_lane in best.downgrades.items():
        for lane, downgrades in by_lane.items():
            steps = ", and ".join(f"{faster} after {terminal.duration(wait)}" for wait, faster in downgrades)
            terminal.results.print(terminal.printable(f"A batch of {stream} that waits for {lane} takes {steps}."))


def _other_dispatch(best: Plan) -> dict[str, Any] | None:
    """Return the response time, error and cost that a plan's scenario would have under the other dispatch mode.

    The mode "random" draws each batch's worker by fixed probabilities, and "queues" chooses by the workers' backlogs.
    The key `gain` is the share of the cost that switching would save. If the scenario lists fixed `servers` in place of
    `lanes`, no formula applies, so both modes are simulated.

    The result is None if either plan is infeasible, if there is no load or no cost, or if the scenario has too many
    lanes or servers.
    """
    scenario = best.scenario
    if (
        not (best.feasible and scenario.rate and best.figures.cost)
        or len(scenario.options) > _MAX_OPTIONS_FOR_HANDOVERS
    ):
        return None
    if scenario.lanes:
        other = under_other_dispatch(scenario)
        ours, theirs = best.figures, other.figures
    else:
        from simulation.steady import simulate_plan

        dispatch = "queues" if scenario.dispatch == "random" else "random"
        other = replace(best, scenario=scenario.model_copy(update={"dispatch": dispatch}))
        ours, theirs = (simulate_plan(one, _SIMULATED_JOBS).figures for one in (best, other))
    if not other.feasible:
        return None
    return {"dispatch": other.scenario.dispatch, **vars(theirs), "gain": 1 - theirs.cost / ours.cost}


def _print_other_dispatch(best: Plan) -> None:
    if other := _other_dispatch(best):
        change = f"{abs(other['gain']):.1%} {'less' if other['gain'] >= 0 else 'more'}"
        parts = f"response time {terminal.duration(other['response_time'])}, planted error left {other['failure']:.4f}"
        terminal.results.print(f'With "dispatch": "{other["dispatch"]}" it would cost {change}: {parts}.')


def _routing_table(best: Plan) -> Table:
    routing = best.drawn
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
        times = map(terminal.duration, (figures["response_time"], figures["p95_response_time"]))
        rows.append(
            [stream.name, f"{stream.rate:g}", *times, f"{figures['failure']:.4f}", f"{figures['in_system']:.3g}"]
        )
    return terminal.table(
        ["stream", ">batches/s", ">response time", ">p95", ">planted error left", ">in the system"], rows
    )


def _print_handovers(scenario: Scenario) -> None:
    if len(scenario.options) > _MAX_OPTIONS_FOR_HANDOVERS:
        return
    terminal.results.print("\nAs load rises, by p* alone:" if scenario.downgrade else "\nAs load rises:")
    for handover in analysis.handovers(scenario):
        starts = f"from {handover.starts:.3g} batches/s" if handover.starts else "from the start"
        ends = f", and gives way at {handover.ends:.3g}" if handover.ends else ""
        terminal.results.print(terminal.printable(f"  {handover.option} is used {starts}{ends}"))
    terminal.results.print(f"  the workers are full at {analysis.capacity(scenario):.3g}")
