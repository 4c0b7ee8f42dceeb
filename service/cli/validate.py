"""`cleanlane validate`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from rich.table import Table
from typer import Option

from cleanlane.errors import InputError
from cleanlane.tables.delimited import read_delimited
from cleanlane.workspace.folder import open_workspace
from routing.scenario import Scenario
from service.cli import plots, terminal
from service.cli.options import (
    AnyStream,
    Directory,
    Json,
    Plot,
)
from service.loadtest.client import Client, local_service
from service.loadtest.sweep import Sweep, run_sweep
from service.loadtest.traffic import SpoiledBatch, poisson_ticks, spoiled_batches
from service.loadtest.trial import Errors, Trial, read_scenario, read_timings, run_trial
from service.settings.routing import HANDLING_SECONDS
from simulation.comparison import NOTABLE_EFFECT, Comparison, compare
from simulation.trace import Timing

_WORKERS = 2
_FEWEST_BATCHES = 10  # for a comparison to mean anything
_DISTINCT_BATCHES = 200  # these are sent over and over
_FAULT_SEED = 7919  # one that a tuning is unlikely to have had
_WARM_UPS = 2
_MAX_WARM_UP_SECONDS = 2.5


def validate(
    workspace: Directory,
    url: Annotated[str | None, Option("--url", metavar="URL", help="Only read this running service's records.")] = None,
    seconds: Annotated[float, Option(metavar="N", min=1, max=3600, help="How long to measure for.")] = 60,
    sweep: Annotated[bool, Option("--sweep", help="Also pin a range of p, and compare each with p*.")] = False,
    stream: AnyStream = None,
    utilisation: Annotated[
        float, Option(metavar="SHARE", min=0.01, max=0.95, help="How busy to keep the workers.")
    ] = 0.5,
    json: Json = False,
    plot: Plot = None,
) -> None:
    """Check the models against a live service. Live, replay, simulation and formula stand side by side."""
    if plot:
        plots.check_plot_name(plot)
    if url and sweep:
        raise InputError(
            "--sweep pins p, which needs a service of its own, and --url only reads one. Give one of them."
        )
    opened = open_workspace(workspace)
    swept = None
    if url:
        client = Client(url)
        comparison = _compare(read_timings(client, seconds), read_scenario(client), None)
    else:
        tuned = opened.stream(stream or next(iter(opened.streams)))
        excerpt = read_delimited(tuned.excerpt, tuned.schema.names)
        batches = spoiled_batches(excerpt, tuned, _DISTINCT_BATCHES, seed=_FAULT_SEED)
        comparison, trial = _load_and_compare(workspace, batches, seconds, utilisation)
        if sweep:
            swept = _sweep(workspace, batches, trial, max(seconds / 4, 1))

    if plot and swept:
        plots.draw_sweep(swept, plot)
    elif plot:
        plots.draw_comparison(comparison, plot)
    if json:
        terminal.print_json(_as_json(comparison, swept))
        return
    _print_comparison(comparison)
    if swept:
        _print_sweep(swept)


def _load_and_compare(
    workspace: Path, batches: Sequence[SpoiledBatch], seconds: float, utilisation: float
) -> tuple[Comparison, Trial]:
    """Start a service, keep its workers this busy for `seconds`, and compare that trial with the models."""
    service_time = batches[0].stream.lanes["thorough"].seconds_per_batch + HANDLING_SECONDS
    warm_up_seconds = min(seconds / 4, _MAX_WARM_UP_SECONDS)
    durations = [warm_up_seconds] * _WARM_UPS + [seconds]
    with local_service(workspace, workers=_WORKERS) as client, terminal.notes.status("Warming up") as status:
        # Service times lengthen as the machine gets busier, so each trial takes its rate from the one before.
        for seed, duration in enumerate(durations):
            rate = utilisation * _WORKERS / service_time
            status.update(f"Sending {rate:.0f} batches/s for {duration:g} s")
            trial = run_trial(client, batches, poisson_ticks(rate, duration, seed))
            service_time = trial.mean_service() or service_time
        status.update("Scoring the results")
        true_failure = trial.score(client, Errors()).failure()
        return _compare(trial.timings, trial.scenario, true_failure), trial


def _compare(timings: list[Timing], scenario: Scenario, failure: float | None) -> Comparison:
    count = sum(not timing.is_probe for timing in timings)
    if count < _FEWEST_BATCHES:
        raise InputError(f"{count} batches finished in that time, too few to compare. Send more, or raise --seconds.")
    return compare(timings, scenario, failure)


def _sweep(workspace: Path, batches: Sequence[SpoiledBatch], earlier: Trial, seconds: float) -> Sweep:
    with terminal.notes.status("Pinning p") as status:
        return run_sweep(workspace, batches, earlier, seconds, on_pin=lambda p: status.update(f"Pinning p to {p:g}"))


def _as_json(comparison: Comparison, sweep: Sweep | None) -> dict[str, Any]:
    if sweep is None:
        return vars(comparison)
    swept = {"rate": sweep.plan.scenario.rate, "p_star": sweep.p_star, "regret": sweep.regret, "points": sweep.points}
    return vars(comparison) | {"sweep": swept}


def _print_comparison(comparison: Comparison) -> None:
    show = terminal.results.print
    load = f"{comparison.batches:,} batches, {comparison.rate:.3g} a second"
    show(f"{load}; workers {comparison.utilisation:.0%} busy.\n")
    show(_models_table(comparison), "")
    for finding in comparison.findings:
        verb = "added" if finding.effect > 0 else "saved"
        effect = terminal.duration(abs(finding.effect))
        show(f"{finding.assumption.capitalize()} {verb} {effect}: {finding.detail}.", soft_wrap=True)
    if not comparison.findings:
        show(f"No assumption of the formula was off by more than {NOTABLE_EFFECT:.0%} of the response time.")


def _models_table(comparison: Comparison) -> Table:
    live_time = comparison.live.response_time
    rows = []
    for name, figures in comparison.models().items():
        time = figures.response_time
        against_live = f"{time / live_time - 1:+.1%}" if live_time and name != "live" else ""
        rows.append([name, terminal.duration(time), against_live, f"{figures.failure:.3f}", f"{figures.cost:.4g}"])
    return terminal.table(["", ">response time", ">against live", ">planted error left", ">cost"], rows)


def _print_sweep(sweep: Sweep) -> None:
    show = terminal.results.print
    show(f"\nOne worker on each lane, at {sweep.plan.scenario.rate:.3g} batches a second:\n")
    rows = []
    for point in sweep.points:
        share = f"{point.p:g} (p*)" if point.p == sweep.p_star else f"{point.p:g}"
        rows.append([share, f"{point.simulated_cost:.4g}", f"{point.live_cost:.4g}"])
    show(terminal.table(["share sent to thorough", ">simulated cost", ">live cost"], rows))
    show(f"\nLive, p* cost {sweep.regret:.1%} more than the best p that was tried.")
