"""A day's rise and fall of load, with bursts, compressed and sent to a live service under each policy.

No batch is refused: the queues may grow as long as they like. F is the true one, of the faults that were planted.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median

import numpy as np
from matplotlib.figure import Figure

from benchmarks.common import spread
from benchmarks.live import capacity
from benchmarks.processes import LocalServe
from service.cli.plots import BLUE, GREEN, GREY, ORANGE
from service.loadtest.traffic import SpoiledBatch, poisson_ticks
from service.loadtest.trial import Errors, run_trial
from simulation.trace import Timing

ROUNDS, SECONDS, BURSTS = 3, 24, (6.5, 13, 20)  # an hour a second
PICTURE = Path(__file__).resolve().parents[1] / "docs/images/day.png"
_BOTH = {"LANES": '["thorough", "fast"]'}
POLICIES = {
    "cleanlane": {},
    "always fast": {"LANES": '["fast"]'},
    "always thorough": {"LANES": '["thorough"]'},
    "even split": _BOTH | {"P": "{thorough=0.5, fast=0.5}"},
    "shortest queue": _BOTH,
    "shortest, ties to thorough": _BOTH,
}
_COLOURS = dict(zip(POLICIES, (BLUE, "#E69F00", ORANGE, GREEN, "#CC79A7", GREY), strict=True))


@dataclass(frozen=True)
class Day:
    """One run."""

    timings: list[Timing]
    failure: float
    beta: float

    @property
    def times(self) -> list[float]:
        """From each request to its durable result."""
        return [timing.finished - timing.received for timing in self.timings]

    @property
    def p95(self) -> float:
        """Of the response times."""
        return float(np.quantile(self.times, 0.95))

    @property
    def prompt(self) -> float:
        """The share of batches that were answered within a second."""
        return fmean(time <= 1 for time in self.times)

    @property
    def cost(self) -> float:
        """What the router minimises."""
        return fmean(self.times) + self.beta * self.failure


def load(second: float) -> float:
    """Over what two workers on `thorough` can carry: a tenth at night, 1.2 at noon, and 0.6 more in a burst."""
    return 0.1 + 1.1 * math.sin(math.pi * second / SECONDS) ** 4 + 0.6 * any(0 <= second - at < 1 for at in BURSTS)


def live(workspace: Path, batches: Sequence[SpoiledBatch], policy: str, carried: float, seed: int) -> Day:
    """Each policy gets the same arrivals."""
    settings = {f"CLEANLANE_ROUTING_{key}": value for key, value in POLICIES[policy].items()}
    serve = LocalServe(workspace, None, settings | {"CLEANLANE_SERVICE_MAX_QUEUE_SECONDS": "600"})
    if policy.startswith("shortest"):
        serve.command[1] = "benchmarks.shortest_queue"
        serve.variables = {**serve.variables, "TIES_TO_THOROUGH": "1" * ("ties" in policy)}
    with serve:
        trial = run_trial(serve.client, batches, poisson_ticks(lambda t: carried * load(t), SECONDS, seed))
        failure = trial.score(serve.client, Errors(), most=2000).failure()
    assert failure is not None and not trial.refused
    return Day([timing for timing in trial.timings if not timing.is_probe], failure, trial.scenario.beta)


def report(workspace: Path, batches: Sequence[SpoiledBatch]) -> None:
    """Print the figures, and draw them."""
    carried, days = [], {policy: list[Day]() for policy in POLICIES}
    for seed in range(ROUNDS):
        carried.append(capacity(workspace, batches, "thorough"))  # anew each round, since the machine's speed drifts
        for policy, runs in days.items():
            runs.append(live(workspace, batches, policy, carried[-1], seed))
    print(f"A day of load; thorough carries {spread(carried, 0)} batches/s, and β is {days['cleanlane'][0].beta}:")
    for policy, runs in days.items():
        costs = [run.cost / ours.cost for run, ours in zip(runs, days["cleanlane"], strict=True)]
        print(
            f"  {policy:26} cost over cleanlane's {spread(costs)}; "
            f"planted error left {spread([r.failure for r in runs], 3)}; "
            f"p95 {spread([r.p95 for r in runs], 3)} s; "
            f"within a second {spread([100 * r.prompt for r in runs], 1)}%",
            flush=True,
        )
    draw(days)


def draw(days: dict[str, list[Day]]) -> None:
    """The first day hour by hour, and the medians of all."""
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    axes = figure.subplot_mosaic([["lanes", "both"], ["times", "both"]], width_ratios=[3, 2])
    hours = np.arange(SECONDS)
    for policy, runs in days.items():
        first, colour = runs[0], _COLOURS[policy]
        hour = np.array([timing.received - first.timings[0].received for timing in first.timings]).astype(int)
        slow = [np.quantile(own, 0.95) if len(own := np.array(first.times)[hour == h]) else np.nan for h in hours]
        axes["times"].plot(hours + 0.5, slow, color=colour, linewidth=2.5 if policy == "cleanlane" else 1.2)
        place = 100 * median(run.failure for run in runs), median(run.p95 for run in runs)
        label = f"{policy}: {median(run.prompt for run in runs):.0%} within 1 s"
        axes["both"].plot(*place, "o", color=colour, markersize=12 if policy == "cleanlane" else 8, label=label)
        if policy == "cleanlane":
            is_fast, bottom = np.array([timing.lane == "fast" for timing in first.timings]), 0
            for name, own, shade in (("thorough", ~is_fast, BLUE), ("fast", is_fast, "#9CCBE8")):
                counts = np.bincount(hour[own], minlength=SECONDS)[:SECONDS]
                axes["lanes"].bar(hours + 0.5, counts, 0.9, bottom, color=shade, label=name)
                bottom = counts
    axes["lanes"].set(ylabel="batches a second", title="cleanlane moves to the fast lane as load rises")
    axes["lanes"].legend(frameon=False, loc="upper left")
    axes["times"].set(yscale="log", ylabel="p95 response (s)", xlabel="hour of the day, each compressed to a second")
    axes["times"].sharex(axes["lanes"])
    axes["times"].set_xticks(range(0, SECONDS + 1, 3), map(str, range(0, SECONDS + 1, 3)))
    axes["both"].set(
        yscale="log",
        xlabel="planted error left (%)",
        ylabel="p95 response (s)",
        title="The whole day: lower left is better",
    )
    axes["both"].margins(0.1, 0.12)
    figure.legend(*axes["both"].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    for one in axes.values():
        one.spines[["top", "right"]].set_visible(False)
        one.tick_params(color=GREY)
        one.yaxis.set_major_formatter("{x:g}")
    figure.savefig(PICTURE, dpi=110)
