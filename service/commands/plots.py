"""The figures of `plan` and `validate`."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cleanlane.errors import InputError
from routing import analysis
from routing.plan import Plan
from service.commands import terminal
from simulation.comparison import Comparison

# From the Okabe-Ito set, which colour-blind people can tell apart.
BLUE, ORANGE, GREEN, GREY = "#0072B2", "#D55E00", "#009E73", "#777777"
_FORMATS = ("png", "svg", "pdf")


def check_plot_name(path: Path) -> None:
    """Fail before the work, not after it."""
    if path.suffix[1:].lower() not in _FORMATS or not path.parent.is_dir():
        raise InputError(f"{path} cannot hold a plot. Give a .png, .svg or .pdf file in a folder that exists.")


def draw_plan(plan: Plan, path: Path) -> None:
    """Cost against p, and response time against quality."""
    check_plot_name(path)
    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    _cost_against_p(left, plan)
    if curve := analysis.frontier(plan.scenario):
        failures, times = [100 * f.failure for _, f in curve], [f.response_time for _, f in curve]
        right.plot(failures, times, ".-", color=BLUE, label="attainable, as β changes")
    if np.isfinite(plan.figures.response_time):
        right.plot(
            100 * plan.figures.failure, plan.figures.response_time, "*", color=ORANGE, markersize=14, label="this plan"
        )
        right.set_ylim(0, 5 * plan.figures.response_time or None)
        right.legend(frameon=False)
    right.set(title="Response time against quality", xlabel="planted error left (%)", ylabel="mean response time (s)")
    _save(figure, path)


def draw_comparison(comparison: Comparison, path: Path) -> None:
    """The four response times side by side."""
    figure = Figure(figsize=(6, 3), layout="constrained")
    axes, names = figure.subplots(), ("formula", "simulation", "replay", "live")
    times = [1000 * getattr(comparison, name).response_time for name in names]
    bars = axes.barh(names, np.nan_to_num(times, posinf=0), color=[BLUE, GREEN, GREY, ORANGE])
    axes.bar_label(bars, [terminal.duration(time / 1000) for time in times], padding=3)
    axes.set(title=f"At utilisation {comparison.utilisation:.2f}", xlabel="mean response time (ms)")
    axes.margins(x=0.15)
    _save(figure, path)


def draw_sweep(plan: Plan, points: Sequence[tuple[float, float, float]], path: Path) -> None:
    """The formula's cost against p, with the simulated and the live cost at each pinned p."""
    figure = Figure(figsize=(6.5, 4), layout="constrained")
    axes = figure.subplots()
    shares, simulated, live = zip(*points, strict=True)
    axes.plot(shares, simulated, "s", color=GREEN, fillstyle="none", label="simulation")
    axes.plot(shares, live, "o", color=ORANGE, label="live")
    _cost_against_p(axes, plan, max(live))
    _save(figure, path)


def _cost_against_p(axes: Axes, plan: Plan, highest: float = 0.0) -> None:
    option = analysis.best_quality_option(plan)
    shares = np.linspace(0, 1, 401)
    costs = np.array([analysis.with_p(plan, p).figures.cost for p in shares.tolist()])
    axes.plot(shares, np.where(np.isfinite(costs), costs, np.nan), color=BLUE, label="formula")
    if np.isfinite(best := plan.figures.cost):
        p = float(plan.problem.mix @ plan.shares[:, plan.options == option].sum(axis=1))
        axes.plot(p, best, "*", color="black", markersize=12, label=f"p* = {p:.2f}")
        top = 1.1 * max(highest, 1.2 * best, *(min(end, 3 * best) for end in costs[[0, -1]] if np.isfinite(end)))
        axes.set_ylim(0.8 * min(best, costs.min()), top or None)
    name = terminal.printable(plan.scenario.options[option].name).replace("$", r"\$")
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
