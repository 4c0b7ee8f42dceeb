"""`cleanlane validate`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from service.commands import terminal

from cleanlane.errors import InputError
from cleanlane.tables.delimited import read_delimited
from cleanlane.workspace.folder import open_workspace
from routing import analysis
from routing.plan import Plan
from routing.scenario import ArrivalStream, Scenario, Server
from routing.solver import solve
from service.loadtest.client import Client, local_service
from service.loadtest.traffic import SpoiledBatch, poisson_ticks, spoiled_batches
from service.loadtest.trial import Errors, Trial, read_scenario, read_timings, run_trial
from service.settings.routing import HANDLING_SECONDS
from simulation.comparison import Comparison, compare
from simulation.steady import simulate_plan
from simulation.trace import Timing

_WORKERS = 2
_FEWEST_BATCHES = 10
_MODELS = ("live", "replay", "simulation", "formula")
_SWEPT = (0.0, 0.2, 0.4, 0.6, 0.75, 0.9)
_SWEEP_LOAD = 0.9  # of what the thorough worker could carry alone: enough for a p* below 1


@dataclass(frozen=True)
class Options:
    """How to validate."""

    seconds: float
    sweep: bool
    stream: str | None
    utilisation: float


@dataclass(frozen=True)
class _Sweep:
    plan: Plan
    best: float  # p*
    points: list[tuple[float, float, float]]  # p, simulated cost, live cost

    @property
    def regret(self) -> float:
        """How much more p* cost, live, than the best p that was tried."""
        return next(live for p, _, live in self.points if p == self.best) / min(point[2] for point in self.points) - 1


def run_validate(path: Path, url: str | None, options: Options, as_json: bool, plot: Path | None) -> None:
    """Measure, compare and print."""
    from service.commands import plots

    if plot:
        plots.check_plot_name(plot)
    if url and options.sweep:
        raise InputError(
            "--sweep pins p, which needs a service of its own, and --url only reads one. Give one of them."
        )
    workspace, sweep = open_workspace(path), None
    if url:
        client = Client(url)
        comparison = _compare(read_timings(client, options.seconds), read_scenario(client), None)
    else:
        stream = workspace.stream(options.stream or next(iter(workspace.streams)))
        batches = spoiled_batches(read_delimited(stream.excerpt, stream.schema.names), stream, 200, seed=7919)
        comparison, trial = _load_and_compare(path, batches, options)
        if options.sweep:
            sweep = _sweep(path, batches, trial, options.seconds)
    if plot:
        plots.draw_sweep(sweep.plan, sweep.points, plot) if sweep else plots.draw_comparison(comparison, plot)
    terminal.print_json(_as_json(comparison, sweep)) if as_json else _print(comparison, sweep)


def _load_and_compare(path: Path, batches: Sequence[SpoiledBatch], options: Options) -> tuple[Comparison, Trial]:
    service = batches[0].stream.lanes["thorough"].seconds_per_batch + HANDLING_SECONDS
    with local_service(path, workers=_WORKERS) as client, terminal.notes.status("Warming up") as status:
        # Service times lengthen as the machine gets busier, so the rate for a utilisation is found by trying.
        for turn, seconds in enumerate([*[min(options.seconds / 4, 2.5)] * 2, options.seconds]):
            rate = options.utilisation * _WORKERS / service
            status.update(f"Sending {rate:.0f} batches/s for {seconds:g} s")
            trial = run_trial(client, batches, poisson_ticks(rate, seconds, turn))
            service = trial.mean_service() or service
        status.update("Scoring the results")
        return _compare(trial.timings, trial.scenario, trial.score(client, Errors()).failure()), trial


def _compare(timings: list[Timing], scenario: Scenario, failure: float | None) -> Comparison:
    if (count := sum(not timing.is_probe for timing in timings)) < _FEWEST_BATCHES:
        raise InputError(f"{count} batches finished in that time, too few to compare. Send more, or raise --seconds.")
    return compare(timings, scenario, failure)


def _sweep(path: Path, batches: Sequence[SpoiledBatch], earlier: Trial, seconds: float) -> _Sweep:
    """One worker on each lane, at one rate, with p pinned to each value in turn and then to p*."""
    stream = batches[0].stream
    rate = _SWEEP_LOAD / (
        earlier.mean_service("thorough") or stream.lanes["thorough"].seconds_per_batch + HANDLING_SECONDS
    )
    errors, trials = Errors(), {}

    def measure(p: float) -> None:
        pins = {"LANES": '["thorough", "fast"]', "P": f"{{thorough = {p}, fast = {1 - p}}}"}
        settings = {f"CLEANLANE_ROUTING_{key}": value for key, value in pins.items()}
        with (
            terminal.notes.status(f"Pinning p to {p:g}"),
            local_service(path, workers=_WORKERS, settings=settings) as client,
        ):
            trials[p] = run_trial(client, batches, poisson_ticks(rate, max(seconds / 4, 1), seed=0))
            trials[p].score(client, errors, 100)

    def lane(name: str) -> Server:
        times = [t.service for trial in trials.values() for t in trial.timings if t.lane == name and not t.is_probe]
        times = times or [stream.lanes[name].seconds_per_batch]
        failure = min(errors.failure(name) or stream.lanes[name].failure, 1.0)
        return Server(name=name, mean=fmean(times), scv=float(np.var(times)) / fmean(times) ** 2, failure=failure)

    for p in _SWEPT:
        measure(p)
    thorough, fast = lane("thorough"), lane("fast")
    plan = solve(
        Scenario(
            beta=earlier.scenario.beta, streams=[ArrivalStream(name=stream.name, rate=rate)], servers=[thorough, fast]
        )
    )
    measure(best := round(plan.routing[stream.name]["thorough"], 3))
    points = []
    for p, trial in sorted(trials.items()):
        failure = p * thorough.figure("failure", "") + (1 - p) * fast.figure("failure", "")
        live = fmean(t.response_time for t in trial.timings if not t.is_probe) + plan.scenario.beta * failure
        towards_best = p if analysis.best_quality_option(plan) == 0 else 1 - p
        points.append((p, simulate_plan(analysis.with_p(plan, towards_best), 20_000).figures.cost, live))
    return _Sweep(plan, best, points)


def _as_json(comparison: Comparison, sweep: _Sweep | None) -> dict[str, Any]:
    if sweep is None:
        return vars(comparison)
    points = [{"p": p, "simulated_cost": simulated, "live_cost": live} for p, simulated, live in sweep.points]
    return vars(comparison) | {
        "sweep": {"rate": sweep.plan.scenario.rate, "p_star": sweep.best, "regret": sweep.regret, "points": points}
    }


def _print(comparison: Comparison, sweep: _Sweep | None) -> None:
    show, live = terminal.results.print, comparison.live.response_time
    show(
        f"{comparison.batches:,} batches, {comparison.rate:.3g} a second; workers {comparison.utilisation:.0%} busy.\n"
    )
    rows = (
        [
            name,
            terminal.duration(f.response_time),
            f"{f.response_time / live - 1:+.1%}" if live and name != "live" else "",
            f"{f.failure:.3f}",
            f"{f.cost:.4g}",
        ]
        for name, f in ((name, getattr(comparison, name)) for name in _MODELS)
    )
    show(terminal.table(["", ">response time", ">against live", ">planted error left", ">cost"], rows), "")
    for finding in comparison.findings:
        change = f"{'added' if finding.effect > 0 else 'saved'} {terminal.duration(abs(finding.effect))}"
        show(f"{finding.assumption.capitalize()} {change}: {finding.detail}.", soft_wrap=True)
    if not comparison.findings:
        show("No assumption of the formula was off by more than 5% of the response time.")
    if sweep:
        show(f"\nOne worker on each lane, at {sweep.plan.scenario.rate:.3g} batches a second:\n")
        points = (
            [f"{p:g}" + " (p*)" * (p == sweep.best), f"{simulated:.4g}", f"{cost:.4g}"]
            for p, simulated, cost in sweep.points
        )
        show(terminal.table(["share sent to thorough", ">simulated cost", ">live cost"], points))
        show(f"\nLive, p* cost {sweep.regret:.1%} more than the best p that was tried.")
