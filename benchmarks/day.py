"""Compares routing policies on a live service, over a day of load that is compressed into two minutes.

Run it with `python -m benchmarks day`.

The load rises and falls, and has bursts. No batch is refused, because the queues may grow as long as they like. F, the
share of the error that cleaning leaves, is the true one: it is scored on the faults that were planted in the batches.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.common import routing_settings
from benchmarks.processes import LocalServe
from cleanlane.arrays import Ints
from routing.scenario import Scenario
from service.cli.plots import BLUE, GREEN, GREY, ORANGE
from service.loadtest.client import local_service
from service.loadtest.traffic import SpoiledBatch, poisson_ticks
from service.loadtest.trial import Errors, run_trial
from simulation.trace import Timing

HOURS = 24
SECONDS_IN_AN_HOUR = 5
BURSTS = (6.5, 13, 20)  # the hour at which each burst starts; a burst lasts a fifth of an hour
PICTURE = Path(__file__).resolve().parents[1] / "docs/images/day.png"
LONG_QUEUES = {"CLEANLANE_SERVICE_MAX_QUEUE_SECONDS": "600"}
POLICIES = {
    "queues": routing_settings(dispatch="queues"),
    "the default": {},
    "shortest queue, ties to thorough": routing_settings(lanes='["thorough", "fast"]'),
    "always fast": routing_settings(lanes='["fast"]'),
    "always thorough": routing_settings(lanes='["thorough"]'),
}
_COLOURS = {
    "queues": BLUE,
    "the default": GREEN,
    "shortest queue, ties to thorough": "#CC79A7",
    "always fast": "#E69F00",
    "always thorough": ORANGE,
}


@dataclass(frozen=True)
class Day:
    """The measurements from one compressed day of load on a live service, under one routing policy."""

    timings: list[Timing]
    errors: Errors
    scenario: Scenario  # the router's estimates at the end of the day

    @property
    def failure(self) -> float:
        """The day's true F: the share of the error planted in its batches that cleaning left."""
        failure = self.errors.failure()
        assert failure is not None
        return failure

    @property
    def times(self) -> list[float]:
        """Each batch's response time in seconds, from its request until its result was durable."""
        return [timing.finished - timing.received for timing in self.timings]

    @property
    def hours(self) -> Ints:
        """The hour of the compressed day in which each batch was received, counted from 0."""
        seconds = np.array([timing.received - self.timings[0].received for timing in self.timings])
        return (seconds / SECONDS_IN_AN_HOUR).astype(int)

    @property
    def p95(self) -> float:
        """The 95th percentile of the day's response times, in seconds."""
        return float(np.quantile(self.times, 0.95))

    @property
    def within_a_second(self) -> float:
        """The share of the day's batches that were answered within a second."""
        return fmean(time <= 1 for time in self.times)

    @property
    def cost(self) -> float:
        """The cost that the router minimises, in seconds: the mean response time plus β times F.

        F is the share of the planted error that is left, and β is the seconds that one unit of F is worth.
        """
        return fmean(self.times) + self.scenario.beta * self.failure


def load(second: float) -> float:
    """Return the load at a second of the compressed day, as a multiple of what two workers on `thorough` can carry.

    The load is 0.1 at night and 1.2 at noon. A burst adds 0.6.
    """
    hour = second / SECONDS_IN_AN_HOUR
    usual = 0.1 + 1.1 * math.sin(math.pi * hour / HOURS) ** 4
    is_burst = any(0 <= hour - start < 0.2 for start in BURSTS)
    return usual + 0.6 if is_burst else usual


def capacity(workspace: Path, batches: Sequence[SpoiledBatch], lane: str) -> float:
    """Return the batches a second that two workers on `lane` can finish, as measured on a live service.

    The service refuses batches beyond half a second of queued work, so the queues stay short but full.
    """
    settings = routing_settings(lanes=f'["{lane}"]') | {"CLEANLANE_SERVICE_MAX_QUEUE_SECONDS": "0.5"}
    with local_service(workspace, settings=settings) as client:
        rate = 2 / batches[0].stream.lanes[lane].seconds_per_batch
        for seed in range(3):  # each round offers a little more load than the last round carried
            trial = run_trial(client, batches, poisson_ticks(rate, 3, seed))
            finishes = [timing.finished for timing in trial.batch_timings]
            carried = len(finishes) / (max(finishes) - min(finishes))
            rate = 1.15 * carried
    return carried


def live(workspace: Path, batches: Sequence[SpoiledBatch], policy: str, seed: int) -> Day:
    """Send one compressed day of load to a live service under the named routing policy, and return the measurements.

    The machine's speed drifts, so the load is scaled to the capacity that is measured just before the day.
    """
    carried = capacity(workspace, batches, "thorough")
    settings = POLICIES[policy] | LONG_QUEUES
    module = "benchmarks.shortest_queue" if policy.startswith("shortest") else "service"
    with LocalServe(workspace, None, settings, module) as serve:
        trial = run_trial(
            serve.client, batches, poisson_ticks(lambda t: carried * load(t), HOURS * SECONDS_IN_AN_HOUR, seed)
        )
        errors = trial.score(serve.client, Errors(), most=len(trial.sent) + 1)
    assert not trial.refused
    return Day(timings=trial.batch_timings, errors=errors, scenario=trial.scenario)


def report(workspace: Path, batches: Sequence[SpoiledBatch]) -> None:
    """Run one live day of load under each of five routing policies, print their figures, and draw the chart."""
    days: dict[str, Day] = {}
    for policy in POLICIES:
        days[policy] = live(workspace, batches, policy, seed=0)
        _print_day(policy, days[policy], days["queues"])
    draw(days)


def _print_day(policy: str, day: Day, by_queues: Day) -> None:
    served = [timing.service for timing in day.timings if timing.lane == "thorough"]
    print(
        f"  {policy:52} cost {day.cost:.4f} at β = {day.scenario.beta}, {day.cost / by_queues.cost:.3f} of queues'; "
        f"planted error left {day.failure:.3f}; mean {fmean(day.times):.3f} s; p95 {day.p95:.3f} s; "
        f"{len(day.timings):,} batches; thorough took {1000 * fmean(served or [0]):.0f} ms",
        flush=True,
    )


def draw(days: dict[str, Day]) -> None:
    """Save a chart of each routing policy's day, hour by hour and as a whole, to `docs/images/day.png`."""
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    axes = figure.subplot_mosaic([["lanes", "both"], ["times", "both"]], width_ratios=[3, 2])
    _draw_lanes(axes["lanes"], days["queues"])
    _draw_hourly_times(axes["times"], days)
    axes["times"].sharex(axes["lanes"])
    axes["times"].set_xticks(range(0, HOURS + 1, 3), map(str, range(0, HOURS + 1, 3)))
    _draw_whole_days(axes["both"], days)
    figure.legend(*axes["both"].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    for one in axes.values():
        one.spines[["top", "right"]].set_visible(False)
        one.tick_params(color=GREY)
        one.yaxis.set_major_formatter("{x:g}")
    figure.savefig(PICTURE, dpi=110)


def _draw_lanes(axes: Axes, day: Day) -> None:
    is_fast = np.array([timing.lane == "fast" for timing in day.timings])
    thorough = np.bincount(day.hours[~is_fast], minlength=HOURS)[:HOURS]
    fast = np.bincount(day.hours[is_fast], minlength=HOURS)[:HOURS]
    middles = np.arange(HOURS) + 0.5
    axes.bar(middles, thorough, width=0.9, bottom=0, color=BLUE, label="thorough")
    axes.bar(middles, fast, width=0.9, bottom=thorough, color="#9CCBE8", label="fast")
    axes.set(ylabel="batches an hour", title="By the queues, batches move to the fast lane as load rises")
    axes.legend(frameon=False, loc="upper left")


def _draw_hourly_times(axes: Axes, days: dict[str, Day]) -> None:
    for policy, day in days.items():
        by_hour = [np.array(day.times)[day.hours == hour] for hour in range(HOURS)]
        p95 = [np.quantile(times, 0.95) if len(times) else np.nan for times in by_hour]
        width = 2.5 if policy == "queues" else 1.2
        axes.plot(np.arange(HOURS) + 0.5, p95, color=_COLOURS[policy], linewidth=width)
    axes.set(yscale="log", ylabel="p95 response (s)", xlabel="hour of the day, each compressed to five seconds")


def _draw_whole_days(axes: Axes, days: dict[str, Day]) -> None:
    for policy, day in days.items():
        label = f"{policy}: {day.within_a_second:.0%} within 1 s"
        size = 12 if policy == "queues" else 8
        axes.plot(100 * day.failure, day.p95, "o", color=_COLOURS[policy], markersize=size, label=label)
    axes.set(
        yscale="log",
        xlabel="planted error left (%)",
        ylabel="p95 response (s)",
        title="The whole day: lower left is better",
    )
    axes.margins(0.1, 0.12)
