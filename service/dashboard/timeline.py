"""Computes the figures for the dashboard's charts and summary tiles from the stored totals.

The periods over which the figures are averaged adapt to how often batches arrive.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate, pairwise
from statistics import median
from typing import Any

from service.dashboard.recorder import BINS_IN_A_DECADE
from service.dashboard.totals import KEPT_SECONDS, RunningTotals

SPANS = {900: 1, 6 * 3600: 60, 7 * 86_400: 900}  # the seconds that a chart may cover, each with its step
_MOST_POINTS = 120
_FEWEST_POINTS = 15
_BATCHES_IN_A_POINT = 3  # where batches are rare, a chart's point is widened to cover this many
_LATEST_BATCHES = 6  # the pace is taken from this many of the latest time steps in which batches finished
_SHORTEST_PRESENT = 5  # seconds
_UNKNOWN_GAP = 20  # the seconds assumed between batches, until a second batch has come
_GAPS_TO_A_STOP = 3
_SHORTEST_OUTAGE = 4  # seconds
_REFUSALS_SECONDS = 60


@dataclass(frozen=True)
class PeriodFigures:
    """The service's throughput, backlog, response times and quality over one period, for a chart or a tile.

    The figures that describe batches, such as `response_time`, are None if no batch finished in the period.
    """

    time: float
    rate: float  # finished batches a second
    planned: float
    backlog: float
    lanes: dict[str, float]  # how many batches finished on each lane; "discard" and "failed" count as lanes
    flags: dict[str, float]  # how many values were output with each flag
    response_time: float | None
    p95: float | None
    predicted: float | None
    failure: float | None  # the lanes' F as probes measured it, weighted by the batches that each lane cleaned


@dataclass(frozen=True)
class Pace:
    """The times at which the latest batches finished, which show how often batches arrive.

    `times` are in seconds since 1970, oldest first, and are rounded down to a multiple of `step` seconds.
    """

    step: int
    times: list[int]

    @property
    def gap(self) -> float:
        """The median number of seconds between the latest batches' finishing times, or 0 with fewer than two times."""
        return median(later - earlier for earlier, later in pairwise(self.times)) if len(self.times) > 1 else 0


def pace_of(totals: RunningTotals) -> Pace:
    """Return the times at which the latest batches finished, as precisely as the stored counters still tell them.

    The counters are kept by the second for an hour, and by the minute or the quarter of an hour for longer.
    """
    paces = []
    for step in KEPT_SECONDS:
        paces.append(Pace(step, totals.times_with("timed", step, most=_LATEST_BATCHES)))
        if len(paces[-1].times) == _LATEST_BATCHES:
            break
    return max(paces, key=lambda pace: min(len(pace.times), 2))


def present(totals: RunningTotals, pace: Pace, now: float) -> dict[str, Any]:
    """Return the current figures for the dashboard's summary tiles.

    `figures` covers the last few seconds or the last few batches, and is None if batches have stopped coming. In that
    case `last_figures` describes the last batches that did come.
    """
    last_batch = pace.times[-1] if pace.times else None
    patience = _GAPS_TO_A_STOP * (pace.gap or _UNKNOWN_GAP) + pace.step
    figures = None
    rate = None
    start = now - _SHORTEST_PRESENT
    if last_batch and now - last_batch <= max(patience, _SHORTEST_PRESENT):
        earliest = now - _LATEST_BATCHES * max(pace.gap, 1) - patience  # those before a pause do not count
        times = [time for time in pace.times if time >= earliest]
        start = min(start, times[0])
        figures = _figures(now, totals.since(pace.step, start))
        if pace.gap <= 1 and len(times) > 1:
            rate = figures.rate
        elif len(times) > 1:
            rate = totals.since(pace.step, times[1])["timed"] / (times[-1] - times[0])
    lately = totals.since(1, now - _REFUSALS_SECONDS)
    return {
        "figures": figures,
        "last_figures": figures or (_figures(now, totals.since(pace.step, pace.times[0])) if pace.times else None),
        "rate": rate,
        "seconds": now - start,
        "quiet_seconds": last_batch and now - last_batch,
        "refused": lately["refused"],
        "set_aside": lately["set_aside"],
    }


def history(totals: RunningTotals, pace: Pace, now: float, span: int | None) -> dict[str, Any]:
    """Return the points of the dashboard's charts, and the outages in which the service was not running.

    `span` is the number of seconds to cover: 15 minutes, 6 hours or 7 days. For any other value, the one of those three
    is chosen that suits how often batches arrive.
    """
    if span not in SPANS:
        enough = _FEWEST_POINTS * pace.gap
        span = next((span for span in SPANS if span >= enough), max(SPANS))
    step = SPANS[span]
    running = totals.times_with("seconds", step, now - span)
    if not running:
        return {"span": span, "points": [], "outages": []}
    covered = now - running[0]
    width = max(
        covered / _MOST_POINTS, min(_BATCHES_IN_A_POINT * pace.gap if pace.gap > step else 0, span / _FEWEST_POINTS)
    )
    width = step * max(math.ceil(width / step), 1)
    groups = totals.grouped(step, running[0], width)
    outages = _outages(groups.values(), running, step)
    points = [_figures(_middle(start, width, running, outages), sums) for start, sums in sorted(groups.items())]
    return {"span": span, "width": width, "points": points, "outages": outages}


def _outages(groups: Iterable[Counter[str]], running: list[int], step: int) -> list[tuple[int, int]]:
    """Return the start and the end of each period in which the service was not running, in time order.

    `groups` has the summed counters of each point of the chart, among which the service records most outages to the
    second. Time is also divided into intervals of `step` seconds, and `running` has the start of each interval in which
    the service ran, even if it was idle. A long gap between two of those intervals is an outage too.
    """
    lengths = {int(start): int(length) for sums in groups for start, length in _under("outage:", sums).items()}
    outages = [(max(start, running[0]), start + length) for start, length in lengths.items()]
    gaps = [(one + step, other) for one, other in pairwise(running) if other - one > max(step, _SHORTEST_OUTAGE)]
    outages += [gap for gap in gaps if not any(start < gap[1] and gap[0] < end for start, end in outages)]
    return sorted((start, end) for start, end in outages if start < end)


def _middle(start: int, width: int, running: list[int], outages: list[tuple[int, int]]) -> float:
    """Return the time at which to draw the chart point for the `width` seconds from `start`.

    That time is the middle of the period, moved if necessary to a moment when the service was running.
    """
    middle = min(max(start + width / 2, running[0]), running[-1])
    for began, ended in outages:
        if began <= middle < ended:
            return ended if ended < start + width else began - 1
    return middle


def _figures(time: float, sums: Counter[str]) -> PeriodFigures:
    seconds = sums["seconds"] or 1
    batches = sums["timed"]
    return PeriodFigures(
        time=time,
        rate=batches / seconds,
        planned=sums["planned"] / seconds,
        backlog=sums["backlog"] / seconds,
        lanes=_under("lane:", sums),
        flags=_under("flag:", sums),
        response_time=sums["time"] / batches if batches else None,
        p95=_p95(_under("bin:", sums)),
        predicted=sums["predicted"] / sums["predictions"] if sums["predictions"] else None,
        failure=sums["failure"] / batches if batches else None,
    )


def _under(prefix: str, sums: Counter[str]) -> dict[str, float]:
    return {name.removeprefix(prefix): value for name, value in sums.items() if name.startswith(prefix)}


def _p95(bins: dict[str, float]) -> float | None:
    """Return the 95th percentile of a response time histogram, in seconds, or None if the histogram is empty.

    The value is the upper edge of the logarithmic bin that holds the percentile.
    """
    edges = sorted(bins, key=int)
    wanted = 0.95 * sum(bins.values())
    for edge, below in zip(edges, accumulate(bins[edge] for edge in edges), strict=True):
        if below >= wanted:
            return 10 ** (int(edge) / BINS_IN_A_DECADE)
    return None
