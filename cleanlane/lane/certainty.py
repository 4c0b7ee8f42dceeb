"""Which of a pipeline's findings are sure enough to act on. The others are suspect, and stay as they came.

Steps are tuned where one cell in twenty is faulty. Real data has far fewer short faults, so the same finding is
far more often a real event. Where a batch shows that faults are common, the steps are believed. Elsewhere a
finding must be evident by itself.
"""

from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Bytes, Floats, Ints, Mask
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
_BEYOND_DOUBT = 20  # widths of the sensor's range, outside it
_LEAP_ALLOWANCE = 5  # times that, for a rise in a column that leaps upward by nature
_LONGEST_SPIKE = 3  # readings
_EVIDENT_REPEATS = 10  # readings


@dataclass(frozen=True)
class _Surroundings:
    """The undoubted readings around each span. A figure is NaN where there are none."""

    level: Floats  # their median
    step: Floats  # their median step
    small_step: Floats  # the lower quartile of their steps


@dataclass(frozen=True)
class _DoubtedRuns:
    """The runs of cells that steps doubted. Each array has an entry for each run."""

    lengths: Ints
    fault: Bytes
    mean: Floats  # of the values as they came
    size: Floats  # the mean distance from those to their repairs
    is_closed: Mask  # has a reading on either side
    is_undone: Mask  # was rescaled or shifted back, and not blanked and filled
    silence: Floats  # the longer of the times to the rows on either side, in intervals; at least 1
    around: _Surroundings
    own: Records  # the norms of its column

    def is_in_lively_signal(self) -> Mask:
        """Whether the readings around it keep moving, and its repair is larger than their step."""
        return (self.around.small_step > 0) & (self.size > self.around.step)

    def is_evident(self) -> Mask:
        """Whether it is a fault even where faults are rare. docs/cleaning.md gives these rules in words."""
        own = self.own
        width = np.where(own["scale"] > 0, own["high"] - own["low"], np.inf)
        outside = np.maximum(own["low"] - self.mean, self.mean - own["high"]) / width
        is_frozen = self.fault == Fault.FROZEN
        may_be_a_leap = own["leaps"] & (self.mean > self.around.level)

        is_large = self.size > _EVIDENT_STEPS * np.fmax(self.around.step, own["step"]) * np.sqrt(self.silence)
        is_large &= self.size > _EVIDENT_SCALES * own["scale"]
        is_brief_or_outside = np.where(self.is_closed, (self.lengths <= _LONGEST_SPIKE) | (outside > 0), outside > 1)
        is_stuck = is_frozen & (self.lengths >= _EVIDENT_REPEATS) & self.is_in_lively_signal()
        is_evident = (is_large & is_brief_or_outside) | is_stuck
        is_evident &= self.is_undone | (self.lengths <= DEFAULT_MAX_FILL)  # health decides on emptying a longer run
        is_evident &= is_frozen | ~may_be_a_leap

        is_too_fast = (self.fault == Fault.TOO_FAST) & self.is_closed
        is_far_outside = outside > _BEYOND_DOUBT * np.where(may_be_a_leap, _LEAP_ALLOWANCE, 1)
        has_own_rules = (self.fault == Fault.OTHER) | (own["scale"] == 0)  # users' steps, and counters
        return is_evident | is_too_fast | is_far_outside | has_own_rules


def with_sure_changes(trace: Trace, norms: Records) -> Trace:
    """The trace with only its sure changes; its other findings become suspect. `norms` has an entry a line.

    A short flat line in a calm or coarse signal is not even suspect: whether it is stuck makes no difference.
    """
    track, values = trace.given.known()
    is_found = trace.found_by.take(track.cells) != UNTOUCHED
    if not is_found.any():
        return trace
    spans = Spans.of_runs(track, is_found)
    cells = track.cells[spans.positions]
    first_cells = track.cells[spans.first]
    given = values[spans.positions]
    repaired = trace.values.take(cells)
    readings_around = spans.surroundings(np.where(is_found, np.nan, values), _AROUND)
    level_around = _quantile(readings_around, 0.5)
    level = level_around.repeat(spans.lengths)

    def mean(figures: Floats) -> Floats:
        return spans.each(np.add, figures) / spans.lengths

    def cells_of(chosen_spans: Mask) -> Ints:
        return cells[chosen_spans.repeat(spans.lengths)]

    # A wrong reading beside a run can make the run look wrong. The readings further out settle which it is.
    is_undone = ~trace.refilled.take(first_cells)
    is_made_worse = is_undone & (mean(np.abs(repaired - level)) > mean(np.abs(given - level)))
    if _are_common(spans, len(values), len(trace.values)):
        return trace.with_suspects(cells_of(is_made_worse))

    before, after = spans.banks(values)
    steps = np.abs(readings_around[:, 1:] - readings_around[:, :-1])
    runs = _DoubtedRuns(
        lengths=spans.lengths,
        fault=trace.faults()[trace.found_by.take(first_cells)],
        mean=mean(given),
        size=mean(np.abs(given - np.where(np.isnan(repaired), level, repaired))),
        is_closed=~np.isnan(before) & ~np.isnan(after),
        is_undone=is_undone,
        silence=_silence_beside(trace.given, spans),
        around=_Surroundings(level_around, step=_quantile(steps, 0.5), small_step=_quantile(steps, 0.25)),
        own=norms[spans.column],
    )
    is_evident = runs.is_evident()
    is_harmless = (runs.fault == Fault.FROZEN) & ~is_evident & ~runs.is_in_lively_signal()
    return trace.with_suspects(cells_of(is_made_worse | ~is_evident)).without_doubts_of(cells_of(is_harmless))


def _are_common(spans: Spans, cells: int, columns: int) -> bool:
    """Whether the batch has many faults. The column with the most counts only as many as the next, if there is one."""
    by_column = np.sort(np.bincount(spans.column, minlength=columns))
    findings = by_column.sum() if columns == 1 else by_column[:-1].sum() + by_column[-2]
    return bool(findings >= max(_FEWEST_FINDINGS, _COMMON * cells))


def _silence_beside(series: Series, spans: Spans) -> Floats:
    timeline = series.timeline
    before_row = np.where(timeline.starts, 0, np.diff(timeline.times, prepend=0)) / (timeline.interval or 1)
    first, last = spans.track.row[spans.first], spans.track.row[spans.stop - 1]
    return np.maximum(np.maximum(before_row[first], np.append(before_row, 0)[last + 1]), 1)


def _quantile(rows: Floats, share: float) -> Floats:
    """The quantile of each row's known figures. NumPy's `nanquantile` would warn of a row that has none."""
    known = rows.shape[1] - np.isnan(rows).sum(axis=1)
    return np.sort(rows, axis=1)[np.arange(len(rows)), (known * share).astype(np.int64)]
