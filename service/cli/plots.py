"""Draws the plots that `cleanlane plan` and `cleanlane validate` save with `--plot`."""

import io
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cleanlane.errors import InputError
from routing import analysis
from routing.plan import Plan
from routing.solver import solve
from service.cli import terminal
from service.loadtest.sweep import Sweep
from simulation.comparison import Comparison

# From the Okabe-Ito set, which colour-blind people can tell apart.
BLUE = "#0072B2"
ORANGE = "#D55E00"
GREEN = "#009E73"
GREY = "#777777"
_FORMATS = ("png", "svg", "pdf")


def check_plot_name(path: Path) -> None:
    """Raise `InputError` unless the path names a .png, .svg or .pdf file in a folder that exists.

    Call this check before long work, so that a bad path does not waste that work.
    """
    if path.suffix[1:].lower() not in _FORMATS or not path.parent.is_dir():
        raise InputError(f"{path} cannot hold a plot. Give a .png, .svg or .pdf file in a folder that exists.")


def draw_plan(plan: Plan, path: Path) -> None:
    """Save two plots of a routing plan to one file: cost against p, and response time against unrepaired error.

    p is the share of batches that is sent to the lane, or the scenario's fixed server, with the best quality. The cost
    is the mean response time plus β times the share of the error that is left unrepaired.
    """
    check_plot_name(path)
    if plan.downgrades or plan.is_pooled:  # the curves are those of p alone
        plan = solve(plan.scenario)
    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    _cost_against_p(left, plan)
    _time_against_quality(right, plan)
    _save(figure, path)


def _time_against_quality(axes: Axes, plan: Plan) -> None:
    frontier = [figures for _, figures in analysis.frontier(plan.scenario)]
    if frontier:
        percents = [100 * figures.failure for figures in frontier]
        times = [figures.response_time for figures in frontier]
        axes.plot(percents, times, ".-", color=BLUE, label="attainable, as β changes")
    planned = plan.figures
    if np.isfinite(planned.response_time):
        axes.plot(100 * planned.failure, planned.response_time, "*", color=ORANGE, markersize=14, label="this plan")
        axes.set_ylim(0, 5 * planned.response_time or None)
        axes.legend(frameon=False)
    axes.set(title="Response time against quality", xlabel="planted error left (%)", ylabel="mean response time (s)")


def draw_comparison(comparison: Comparison, path: Path) -> None:
    """Save a bar chart of a live service's mean response time, beside the times that three models give.

    The bar "replay" sends the recorded arrivals and service times through ideal queues. The bars "simulation" and
    "formula" use only the recorded rates and moments.
    """
    figure = Figure(figsize=(6, 3), layout="constrained")
    axes = figure.subplots()
    models = dict(reversed(comparison.models().items()))  # bars are drawn from the bottom up
    milliseconds = [1000 * figures.response_time for figures in models.values()]
    bars = axes.barh(list(models), np.nan_to_num(milliseconds, posinf=0), color=[BLUE, GREEN, GREY, ORANGE])
    axes.bar_label(bars, [terminal.duration(time / 1000) for time in milliseconds], padding=3)
    axes.set(title=f"At utilisation {comparison.utilisation:.2f}", xlabel="mean response time (ms)")
    axes.margins(x=0.15)
    _save(figure, path)


def draw_sweep(sweep: Sweep, path: Path) -> None:
    """Save a plot of the queueing formula's cost against p, with the simulated and the live cost at each p tried.

    p is the share of batches that is sent to the lane with the best quality. The cost is the mean response time plus β
    times the share of the error that is left unrepaired.
    """
    figure = Figure(figsize=(6.5, 4), layout="constrained")
    axes = figure.subplots()
    shares = [point.p for point in sweep.points]
    simulated = [point.simulated_cost for point in sweep.points]
    live = [point.live_cost for point in sweep.points]
    axes.plot(shares, simulated, "s", color=GREEN, fillstyle="none", label="simulation")
    axes.plot(shares, live, "o", color=ORANGE, label="live")
    _cost_against_p(axes, sweep.plan, highest=max(live))
    _save(figure, path)


def _cost_against_p(axes: Axes, plan: Plan, highest: float = 0.0) -> None:
    """Draw the queueing formula's cost against p on these axes, with a star at p*, where the cost is lowest.

    p is the share of batches that is sent to the lane, or the scenario's fixed server, with the best quality. The cost
    axis reaches at least `highest`.
    """
    option = analysis.best_quality_option(plan)
    shares = np.linspace(0, 1, 401)
    costs = np.array([analysis.with_p(plan, p).figures.cost for p in shares.tolist()])
    axes.plot(shares, np.where(np.isfinite(costs), costs, np.nan), color=BLUE, label="formula")
    best = plan.figures.cost
    if np.isfinite(best):
        p = float(plan.problem.mix @ plan.shares[:, plan.options == option].sum(axis=1))
        axes.plot(p, best, "*", color="black", markersize=12, label=f"p* = {p:.2f}")
        # Show the costs at p = 0 and p = 1 too, unless they would flatten the curve near p*.
        ends = [min(cost, 3 * best) for cost in (costs[0], costs[-1]) if np.isfinite(cost)]
        top = 1.1 * max(highest, 1.2 * best, *ends)
        axes.set_ylim(0.8 * min(best, costs.min()), top or None)
    name = terminal.printable(plan.scenario.options[option].name).replace("$", r"\$")  # $ would start a formula
    axes.set(
        title="Cost against p",
        xlabel=f"p, the share sent to {name}",
        ylabel="cost: time + β × planted error left (s)",
        xlim=(-0.02, 1.02),
    )
    axes.legend(frameon=False)


def _save(figure: Figure, path: Path) -> None:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    image = io.BytesIO()
    figure.savefig(image, format=path.suffix[1:].lower(), dpi=110)
    terminal.write_output(path, image.getvalue())
