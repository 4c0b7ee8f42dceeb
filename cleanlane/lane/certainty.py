"""Which of a pipeline's findings are sure enough to act on. The others are suspect, and stay as they came.

Steps are tuned where one cell in twenty is faulty. Real data has far fewer short faults, so the same finding is
far more often a real event. Where a batch shows that faults are common, the steps are believed. Elsewhere a
finding must be evident by itself.
"""

import numpy as np

from cleanlane.arrays import Floats, Mask
from cleanlane.faults import Fault
from cleanlane.health.records import Records
from cleanlane.lane.trace import UNTOUCHED, Trace
from cleanlane.steps.series import Series
from cleanlane.steps.spans import Spans
from cleanlane.tables.schema import DEFAULT_MAX_FILL

_COMMON = 0.003  # findings for each cell; the six labelled sets have under 0.002, and planted faults give 0.02
_FEWEST_FINDINGS = 3
_AROUND = 12  # readings on either side, which show where a series is and how it moves
_EVIDENT_STEPS = 10  # times the step of those readings
_EVIDENT_SCALES = 1.0
_BEYOND_DOUBT = 20  # spans outside the range
_LONGEST_SPIKE = 3  # readings
_EVIDENT_REPEATS = 10  # readings


def with_sure_changes(trace: Trace, yardsticks: Records) -> Trace:
    """The trace with its other findings only suspect. `yardsticks` has one entry for each of its lines.

    A short flat line in a calm or coarse signal is not even that: whether it is stuck makes no difference.
    """
    track, values = trace.given.known()
    is_found = trace.found_by.take(track.cells) != UNTOUCHED
    if not is_found.any():
        return trace
    spans = Spans.of_runs(track, is_found)
    cells = track.cells[spans.positions]
    given, repaired, own = values[spans.positions], trace.values.take(cells), yardsticks[spans.column]
    fault = trace.faults()[trace.found_by.take(track.cells[spans.first])]
    level, step, small_step = _surroundings(trace.given, spans, is_found)

    def mean(figures: Floats) -> Floats:
        return spans.each(np.add, figures) / spans.lengths

    # A wrong reading beside a run can make the run look wrong. The readings further out settle which it is.
    before, after = (mean(np.abs(version - level.repeat(spans.lengths))) for version in (given, repaired))
    is_undone = ~trace.refilled.take(track.cells[spans.first])
    is_misled = is_undone & (after > before)
    if _are_common(spans, len(values), len(trace.values)):
        return trace.sparing(cells[is_misled.repeat(spans.lengths)])

    size = mean(np.abs(given - np.where(np.isnan(repaired), level.repeat(spans.lengths), repaired)))
    is_large = (size > _EVIDENT_STEPS * np.fmax(step, own["step"])) & (size > _EVIDENT_SCALES * own["scale"])
    is_closed = ~np.isnan(spans.banks(values)).any(axis=0)
    span = np.where(own["scale"] > 0, own["high"] - own["low"], np.inf)
    outside = np.maximum(own["low"] - mean(given), mean(given) - own["high"]) / span
    is_rise = mean(given) > level
    is_evident = is_large & np.where(is_closed, (spans.lengths <= _LONGEST_SPIKE) | (outside > 0), outside > 1)
    is_evident |= (fault == Fault.FROZEN) & (spans.lengths >= _EVIDENT_REPEATS) & (small_step > 0) & (size > step)
    is_evident &= is_undone | (spans.lengths <= DEFAULT_MAX_FILL)  # a longer run would be emptied; health decides that
    is_evident &= ~(own["leaps"] & is_rise & (fault != Fault.FROZEN))
    is_evident |= (fault == Fault.TOO_FAST) & is_closed
    is_evident |= outside > _BEYOND_DOUBT * np.where(own["leaps"] & is_rise, 5, 1)
    is_evident |= (fault == Fault.OTHER) | (own["scale"] == 0)  # users' steps and counters have their own rules
    is_harmless = (fault == Fault.FROZEN) & ~is_evident & ~((small_step > 0) & (size > step))
    trace = trace.sparing(cells[(is_misled | ~is_evident).repeat(spans.lengths)])
    return trace.clearing(cells[is_harmless.repeat(spans.lengths)])


def _are_common(spans: Spans, cells: int, columns: int) -> bool:
    """Whether the batch is riddled with faults. One restless column among several does not make it so."""
    by_column = np.sort(np.bincount(spans.column, minlength=columns))
    findings = by_column.sum() if columns == 1 else by_column[:-1].sum() + by_column[-2]
    return bool(findings >= max(_FEWEST_FINDINGS, _COMMON * cells))


def _surroundings(series: Series, spans: Spans, is_found: Mask) -> tuple[Floats, Floats, Floats]:
    """Of the undoubted readings around each span: their median, their median step, and the lower quartile of steps.

    Each is NaN where there are none.
    """
    track, values = series.known()
    bounds = np.append(track.starts, True).nonzero()[0]
    stretch = bounds.searchsorted(spans.first, side="right")
    reach = np.arange(_AROUND)
    places = np.hstack([spans.first[:, None] - _AROUND + reach, spans.stop[:, None] + reach])
    is_inside = (places >= bounds[stretch - 1, None]) & (places < bounds[stretch, None])
    places = places.clip(0, len(values) - 1)
    around = np.where(is_inside & ~is_found[places], values[places], np.nan)
    steps = np.abs(np.diff(around, axis=1))
    return _quantile(around, 0.5), _quantile(steps, 0.5), _quantile(steps, 0.25)


def _quantile(rows: Floats, share: float) -> Floats:
    """Of each row's known figures. NumPy's own warns of a row that has none."""
    known = np.count_nonzero(~np.isnan(rows), axis=1)
    return np.sort(rows, axis=1)[np.arange(len(rows)), (known * share).astype(np.int64)]
