"""The `cleanlane simulate` command, which checks a scenario's plan against a simulation."""

import math
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from cleanlane.errors import InputError, quoted
from routing.choice import best_plan
from routing.plan import Plan, bounded
from routing.problem import Figures
from routing.scenario import Scenario
from service.cli import terminal
from service.cli.options import (
    Json,
    ScenarioFile,
    Seed,
)
from service.cli.plan import print_plan, read_scenario
from simulation.changing import simulate_router
from simulation.sources import Phase, Recordings
from simulation.steady import simulate_plan
from simulation.summary import SimulationSummary, summarise

_MAX_JOBS = 10_000_000
_MAX_SECONDS = 86_400  # a day


def simulate(
    scenario: ScenarioFile,
    jobs: Annotated[
        int, Option(metavar="N", min=1, max=_MAX_JOBS, help="How many to count, after a warm-up.")
    ] = 100_000,
    seed: Seed = 0,
    load: Annotated[
        str | None,
        Option(metavar="SECONDS:RATE,...", help="Run the live router under a load that changes: 20:10,20:120."),
    ] = None,
    arrivals: Annotated[
        Path | None, Option(metavar="FILE", help="Recorded arrival times in seconds, one a line.")
    ] = None,
    service_times: Annotated[Path | None, Option(metavar="FILE", help="Recorded service times, one a line.")] = None,
    json: Json = False,
) -> None:
    """Simulate a scenario under its best plan, beside the formula.

    The simulated response time, error and cost are printed next to those that the queueing formula predicts. The
    command exits with 1 if no plan is feasible.
    """
    recorded = _read_recordings(arrivals, service_times)
    given = read_scenario(scenario)
    if load:
        _under_changing_load(given, _parse_phases(load), seed, recorded, json)
        return
    if not given.rate:
        raise InputError(f"{scenario}: every stream's rate is 0, so nothing would arrive. Give one a rate.")
    plan = best_plan(given)
    if not plan.feasible:
        if json:
            terminal.print_json(plan.to_json())
        else:
            print(terminal.printable(f"No feasible plan: {plan.reason}"))
        raise typer.Exit(1)
    _under_steady_load(plan, jobs, seed, recorded, json)


def _under_steady_load(plan: Plan, jobs: int, seed: int, recorded: Recordings, as_json: bool) -> None:
    with terminal.notes.status("Simulating"):
        summary = simulate_plan(plan, jobs, seed, recorded)
    if as_json:
        planned = {key: value for key, value in plan.to_json().items() if key in ("routing", "staffing")}
        terminal.print_json(_as_json(summary) | planned | {"formula": plan.figures})
    else:
        print_plan(plan)
        _print_summary(summary, plan.figures)


def _under_changing_load(
    scenario: Scenario, phases: list[Phase], seed: int, recorded: Recordings, as_json: bool
) -> None:
    with terminal.notes.status("Simulating"):
        run = simulate_router(scenario, phases, seed, recorded)
    if not run.visits:
        raise InputError("no batch arrived under this load. Give it more seconds or a higher rate.")
    summary = summarise(run.visits, scenario)
    if as_json:
        terminal.print_json(_as_json(summary) | {"refused": run.refused})
        return
    for stream, shares in summary.routing.items():
        used = ", ".join(f"{name} {share:.1%}" for name, share in shares.items() if share)
        terminal.results.print(terminal.printable(f"{stream}: {used}"))
    _print_summary(summary, None)
    terminal.results.print(f"Refused because every queue was full: {run.refused:,}.")


def _as_json(summary: SimulationSummary) -> dict[str, Any]:
    return {
        "feasible": True,
        "routing": summary.routing,
        **vars(summary.figures),
        "confidence": {name: bounded(margin) for name, margin in vars(summary.margins).items()},
        "jobs": summary.jobs,
        "p95_response_time": summary.p95,
        "max_response_time": summary.longest,
        "streams": {stream: {"response_time": time} for stream, time in summary.stream_times.items()},
    }


def _print_summary(summary: SimulationSummary, formula: Figures | None) -> None:
    columns = {">simulated": summary.figures, ">95% margin": summary.margins}
    if formula:
        columns[">formula"] = formula
    rows = [
        ["response time", *(terminal.duration(figures.response_time) for figures in columns.values())],
        ["planted error left", *(f"{figures.failure:.4f}" for figures in columns.values())],
        ["cost", *(f"{figures.cost:.4g}" for figures in columns.values())],
    ]
    terminal.results.print("", terminal.table([f"{summary.jobs:,} jobs", *columns], rows))
    terminal.results.print(
        f"\n95% of jobs took under {terminal.duration(summary.p95)}, the slowest {terminal.duration(summary.longest)}."
    )


def _parse_phases(load: str) -> list[Phase]:
    phases = []
    for part in load.split(","):
        try:
            seconds, rate = map(float, part.split(":"))
        except ValueError:
            seconds = rate = math.nan
        if not (seconds > 0 and rate >= 0):
            raise InputError(f"--load: {quoted(part)} is not SECONDS:RATE. Give phases such as 20:10,20:120.")
        phases.append(Phase(seconds, rate))
    total_seconds = sum(phase.seconds for phase in phases)
    expected_jobs = sum(phase.seconds * phase.rate for phase in phases)
    if total_seconds > _MAX_SECONDS or expected_jobs > _MAX_JOBS:
        raise InputError(f"--load: that is over a day, or over {_MAX_JOBS:,} jobs. Shorten it.")
    return phases


def _read_recordings(arrivals: Path | None, service_times: Path | None) -> Recordings:
    """Return the gaps between recorded arrival times, and the recorded service times, both in seconds.

    Each list is read from its own file, and is empty if that file is not given.
    """
    arrival_times = _read_seconds(arrivals) if arrivals else []
    gaps = [later - earlier for earlier, later in pairwise(sorted(arrival_times))]
    service = _read_seconds(service_times) if service_times else []
    for path, durations in ((arrivals, gaps), (service_times, service)):
        if path and not any(durations):
            raise InputError(f"{path} holds no time that passes. Give numbers of seconds, one a line, at least two.")
    return Recordings(gaps=gaps, service=service)


def _read_seconds(path: Path) -> list[float]:
    """Return the numbers of seconds in a text file that has one on each line, skipping blank lines.

    Raises `InputError` for a line that is not a finite number of at least 0.
    """
    try:
        lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give a file of numbers, one a line.") from None
    numbers = []
    for line_number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            seconds = float(line)
        except ValueError:
            seconds = math.nan
        if not 0 <= seconds < math.inf:
            raise InputError(
                f"{path}, line {line_number}: {quoted(line)} is no number of seconds. Give one such as 0.25 a line."
            )
        numbers.append(seconds)
    return numbers
