"""The `cleanlane validate` command, which compares the queueing models' predictions with a live service."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from loky import cpu_count
from rich.table import Table
from typer import Option

from cleanlane.errors import InputError
from cleanlane.io.csv.delimited import read_delimited
from cleanlane.workspace.folder import open_workspace
from routing.scenario import Scenario
from service.cli import plots, terminal
from service.cli.options import (
    AnyStream,
    Directory,
    Json,
    Plot,
)
from service.loadtest.calibration import calibrate
from service.loadtest.client import Client, for_measuring, local_service
from service.loadtest.forecast import Forecast, ResponseFigures
from service.loadtest.sweep import Sweep, run_sweep
from service.loadtest.traffic import SpoiledBatch, spoiled_batches
from service.loadtest.trial import Trial, read_scenario, read_timings
from service.settings.loading import read_settings
from simulation.comparison import NOTABLE_EFFECT, Comparison, compare
from simulation.trace import Timing

_UTILISATIONS = 0.3, 0.6, 0.8, 0.95
_FEWEST_BATCHES = 10  # a comparison on fewer batches would mean nothing
_DISTINCT_BATCHES = 200  # these batches are sent over and over
_FAULT_SEED = 7919  # a seed for the planted faults that a tuning is unlikely to have used
_CALIBRATION_LOADS = 0.9, 0.4
_CALIBRATION_SHARE = 0.25  # calibrating at each of those loads takes this share of `--seconds`, as extra time
_LEAST_CALIBRATION_SECONDS = 2


class _Checked(NamedTuple):
    """The queueing models' forecast for one rate of batches, with the figures measured live at that rate."""

    forecast: Forecast
    live: ResponseFigures
    trial: Trial

    @property
    def miss(self) -> float:
        """The relative error of the predicted mean response time: predicted divided by measured, minus 1."""
        return (self.forecast.predicted.response_time or math.inf) / (self.live.response_time or math.inf) - 1


def validate(
    workspace: Directory,
    url: Annotated[str | None, Option("--url", metavar="URL", help="Only read this running service's records.")] = None,
    seconds: Annotated[float, Option(metavar="N", min=1, max=3600, help="How long to measure for, in all.")] = 60,
    sweep: Annotated[bool, Option("--sweep", help="Also pin a range of p, and compare each with p*.")] = False,
    stream: AnyStream = None,
    utilisation: Annotated[
        list[float] | None,
        Option(
            metavar="SHARE",
            min=0.01,
            max=2,
            help="A load, over what thorough carries. May be repeated.  [default: 0.3, 0.6, 0.8, 0.95]",
        ),
    ] = None,
    workers: Annotated[
        int | None, Option(metavar="N", min=1, max=1024, help="Worker processes.  [default: 2, or 1 on two cores]")
    ] = None,
    kafka: Annotated[
        str | None, Option(metavar="BOOTSTRAP", help="Reach the workers through this cluster, in topics of its own.")
    ] = None,
    json: Json = False,
    plot: Plot = None,
) -> None:
    """Check the models against a live service.

    The command starts a service, predicts its response times at several loads, and then sends those loads and measures
    them. With --url, it sends nothing, and compares the models with a running service's recent timings.
    """
    if plot:
        plots.check_plot_name(plot)
    if url and (sweep or kafka or workers):
        raise InputError(
            "--sweep, --kafka and --workers need a service of their own, and --url only reads one. Give either."
        )
    opened = open_workspace(workspace)
    swept = None
    checked: list[_Checked] = []
    if url:
        client = Client(url)
        comparison = _compare(read_timings(client, seconds), read_scenario(client), None)
    else:
        tuned = opened.stream(stream or next(iter(opened.streams)))
        excerpt = read_delimited(tuned.excerpt, tuned.schema.names)
        batches = spoiled_batches(excerpt, tuned, _DISTINCT_BATCHES, seed=_FAULT_SEED)
        settings = for_measuring(kafka, read_settings(opened).kafka.prefix)
        workers = workers or (2 if cpu_count() > 2 else 1)  # `serve` and this command want a core too
        with local_service(workspace, workers=workers, settings=settings) as client:
            checked = _predict_and_measure(client, batches, seconds, utilisation or _UTILISATIONS)
        worst = max(checked, key=lambda one: (len(one.trial.sent) >= _FEWEST_BATCHES, abs(one.miss)))
        comparison = _compare(worst.trial.timings, worst.trial.scenario, worst.live.failure)
        if sweep:
            swept = _sweep(workspace, batches, worst.trial, max(seconds / 4, 1), settings)

    if plot and swept:
        plots.draw_sweep(swept, plot)
    elif plot:
        plots.draw_comparison(comparison, plot)
    if json:
        terminal.print_json(_as_json(checked, comparison, swept))
        return
    if checked:
        terminal.results.print(_predictions_table(checked), "\nIn hindsight, for the load that was missed most:")
    _print_comparison(comparison)
    if swept:
        _print_sweep(swept)


def _predict_and_measure(
    client: Client, batches: Sequence[SpoiledBatch], seconds: float, utilisations: Sequence[float]
) -> list[_Checked]:
    with terminal.notes.status("Calibrating"):
        each = max(_CALIBRATION_SHARE * seconds, _LEAST_CALIBRATION_SECONDS)
        heavy, light = (calibrate(client, batches, each, load) for load in _CALIBRATION_LOADS)
    forecasts = [Forecast.of(heavy, light, utilisation) for utilisation in utilisations]
    for forecast in forecasts:
        mean, p95 = map(terminal.duration, (forecast.predicted.response_time, forecast.predicted.p95_response_time))
        terminal.notes.print(f"Predicted for {forecast.rate:.3g} batches/s: a mean of {mean}, and a p95 of {p95}.")
    checked = []
    for forecast in forecasts:
        with terminal.notes.status(f"Sending {forecast.rate:.3g} batches/s"):
            checked.append(_Checked(forecast, *forecast.measure(client, batches, seconds / len(forecasts))))
    return checked


def _predictions_table(checked: Sequence[_Checked]) -> Table:
    rows = []
    for forecast, live, _ in checked:
        row = [f"{forecast.utilisation:.0%}", f"{forecast.rate:.3g}"]
        for figure in ("response_time", "p95_response_time", "service_time"):
            predicted, measured = getattr(forecast.predicted, figure), getattr(live, figure)
            miss = f" ({predicted / measured - 1:+.0%})" if predicted and measured else ""
            row += [terminal.duration(predicted) + miss, terminal.duration(measured) if measured else "none"]
        rows.append(row)
    headings = [
        "load",
        "batches/s",
        "mean: predicted",
        "live",
        "p95: predicted",
        "live",
        "thorough: calibrated",
        "live",
    ]
    return terminal.table([f">{heading}" for heading in headings], rows)


def _compare(timings: list[Timing], scenario: Scenario, failure: float | None) -> Comparison:
    count = sum(not timing.is_probe for timing in timings)
    if count < _FEWEST_BATCHES:
        raise InputError(f"{count} batches finished in that time, too few to compare. Send more, or raise --seconds.")
    return compare(timings, scenario, failure)


def _sweep(
    workspace: Path, batches: Sequence[SpoiledBatch], earlier: Trial, seconds: float, settings: dict[str, str]
) -> Sweep:
    with terminal.notes.status("Pinning p") as status:
        return run_sweep(workspace, batches, earlier, seconds, settings, on_trial=status.update)


def _as_json(checked: Sequence[_Checked], comparison: Comparison, sweep: Sweep | None) -> dict[str, Any]:
    figures = {"predictions": [vars(one.forecast) | {"live": one.live} for one in checked], **vars(comparison)}
    if sweep is None:
        return figures
    swept = {"rate": sweep.plan.scenario.rate, "p_star": sweep.p_star, "regret": sweep.regret, "points": sweep.points}
    return figures | {"sweep": swept}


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
    show(f"\nLive, the router's own p* cost {sweep.regret:.1%} more than the best p that was tried.")
