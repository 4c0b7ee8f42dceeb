"""`cleanlane simulate`."""

import math
from itertools import pairwise
from pathlib import Path
from typing import Any

from service.commands import terminal
from service.commands.plan import print_plan, read_scenario

from cleanlane.errors import InputError, quoted
from routing.plan import bounded
from routing.problem import Figures
from routing.scenario import Scenario
from routing.solver import solve
from simulation.changing import simulate_router
from simulation.sources import Phase, Recordings
from simulation.steady import simulate_plan
from simulation.summary import SimulationSummary, summarise

_MOST_JOBS, _MOST_SECONDS = 10_000_000, 86_400


def read_recordings(arrivals: Path | None, service_times: Path | None) -> Recordings:
    """The recorded figures, where files of them are given."""
    gaps = [later - earlier for earlier, later in pairwise(sorted(_numbers(arrivals)))]
    service = _numbers(service_times)
    for path, figures in ((arrivals, gaps), (service_times, service)):
        if path and not any(figures):
            raise InputError(f"{path} holds no time that passes. Give numbers of seconds, one a line, at least two.")
    return Recordings(gaps, service)


def run_simulate(path: Path, jobs: int, seed: int, load: str | None, recorded: Recordings, as_json: bool) -> int:
    """Simulate, and print the result. Returns the exit status."""
    scenario = read_scenario(path)
    if load:
        _under_load(scenario, _phases(load), seed, recorded, as_json)
        return 0
    if not scenario.rate:
        raise InputError(f"{path}: every stream's rate is 0, so nothing would arrive. Give one a rate.")
    plan = solve(scenario)
    if not plan.feasible:
        terminal.print_json(plan.to_json()) if as_json else print(
            terminal.printable(f"No feasible plan: {plan.reason}")
        )
        return 1
    with terminal.notes.status("Simulating"):
        summary = simulate_plan(plan, jobs, seed, recorded)
    if as_json:
        routing = {key: value for key, value in plan.to_json().items() if key in ("routing", "staffing")}
        terminal.print_json(_as_json(summary) | routing | {"formula": plan.figures})
    else:
        print_plan(plan)
        _print_summary(summary, plan.figures)
    return 0


def _under_load(scenario: Scenario, phases: list[Phase], seed: int, recorded: Recordings, as_json: bool) -> None:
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
    lines = (
        ("response time", "response_time", terminal.duration),
        ("planted error left", "failure", "{:.4f}".format),
        ("cost", "cost", "{:.4g}".format),
    )
    sources = summary.figures, summary.margins, *([formula] if formula else [])
    rows = ([label, *(show(getattr(source, field)) for source in sources)] for label, field, show in lines)
    headings = [f"{summary.jobs:,} jobs", ">simulated", ">95% margin", ">formula"][: 1 + len(sources)]
    terminal.results.print("", terminal.table(headings, rows))
    terminal.results.print(
        f"\n95% of jobs took under {terminal.duration(summary.p95)}, the slowest {terminal.duration(summary.longest)}."
    )


def _phases(load: str) -> list[Phase]:
    phases = []
    for part in load.split(","):
        try:
            seconds, rate = map(float, part.split(":"))
        except ValueError:
            seconds = rate = math.nan
        if not (seconds > 0 and rate >= 0):
            raise InputError(f"--load: {quoted(part)} is not SECONDS:RATE. Give phases such as 20:10,20:120.")
        phases.append(Phase(seconds, rate))
    if sum(p.seconds for p in phases) > _MOST_SECONDS or sum(p.seconds * p.rate for p in phases) > _MOST_JOBS:
        raise InputError(f"--load: that is over a day, or over {_MOST_JOBS:,} jobs. Shorten it.")
    return phases


def _numbers(path: Path | None) -> list[float]:
    try:
        lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines() if path else []
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give a file of numbers, one a line.") from None
    numbers = []
    for number, line in ((number, line) for number, line in enumerate(lines, start=1) if line.strip()):
        try:
            numbers.append(float(line))
        except ValueError:
            numbers.append(math.nan)
        if not 0 <= numbers[-1] < math.inf:
            raise InputError(
                f"{path}, line {number}: {quoted(line)} is no number of seconds. Give one such as 0.25 a line."
            )
    return numbers
