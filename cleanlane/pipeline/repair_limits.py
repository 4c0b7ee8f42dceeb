"""The limits of what a lane may repair: no lasting fault, no long gap, and no cell in which nothing was due."""

import math
from typing import NamedTuple

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.compiled import compiled, contiguous, shared
from cleanlane.faults import Flag
from cleanlane.pipeline.evidence.lasting_faults import longest_short_fault
from cleanlane.pipeline.evidence.user_labels import without_rejected_findings
from cleanlane.pipeline.history.last_readings import Context
from cleanlane.pipeline.preparing import PreparedBatch, cells_of
from cleanlane.pipeline.trace import HEALTH, UNTOUCHED, Trace
from cleanlane.schema.model import Schema
from cleanlane.steps.gaps import end_of_gap
from cleanlane.steps.track import is_edge

_SHORTEST_HISTORY = 3  # readings; a key with fewer has only just begun
_OF_THE_HISTORY = -1  # in place of a row of the batch


def without_lasting_repairs(trace: Trace, batch: PreparedBatch) -> Trace:
    """Take back the changes in a run of one value that is too long, with its history, for a short fault."""
    if batch.verdicts is None:
        return trace
    cells = cells_of(batch.verdicts.age > longest_short_fault(batch.schema), batch.places, trace.given)
    return trace.with_suspects(cells[trace.found_by.take(cells) != UNTOUCHED])


def within_limits(trace: Trace, batch: PreparedBatch) -> Trace:
    """Take back the findings that a label rejects, and the fills of hidden cells and of gaps that may not be filled."""
    if batch.marks:
        trace = without_rejected_findings(trace, batch.marks)
    empty_unfillable_gaps(trace, batch.places, batch.schema, batch.context)
    trace.values.put(batch.hidden, np.nan)
    return trace


def with_signs_restored(trace: Trace, batch: PreparedBatch) -> Trace:
    """Return the trace with the true values of the negative readings that were sent as unsigned numbers."""
    if batch.verdicts is None or not batch.verdicts.norms["wraps_at"].any():
        return trace
    wraps_at = batch.verdicts.norms["wraps_at"][:, None]
    true = batch.series.values - wraps_at
    cells = np.flatnonzero((true < 0) & (-true < wraps_at / 2))
    return trace.with_cells_set(cells, true.take(cells), (HEALTH, "read again as a signed 16-bit number"))


class _SeriesRows(NamedTuple):
    """The rows of a series, and their cells as [column, row]."""

    starts: Mask
    ticks: Floats  # the time in intervals; 0 throughout if the stream has no time
    key: Ints
    batch_row: Ints
    given: Floats
    refilled: Mask


class _Past(NamedTuple):
    """What is known of the time before the batch."""

    missing: Floats  # [key, column]: how many readings in a row were missing at the end of it
    has_never_read: Mask  # [column, row of the batch]
    usual_blank: Floats  # for each column, the rows for which it is regularly blank; 0 if it is not
    has_health: bool


def empty_unfillable_gaps(trace: Trace, places: Ints, schema: Schema, context: Context | None) -> None:
    """Empty the gaps of a trace that may not be filled, in place.

    Such a gap is longer than `max_fill`, or may be because it began before the history, or has no reading to go by.
    """
    if not trace.refilled.any():
        return
    timeline = trace.given.timeline
    columns = len(trace.values)
    batch_row = np.full(len(trace.given), _OF_THE_HISTORY)
    batch_row[places] = np.arange(len(places))
    ticks = timeline.times / (timeline.interval or np.inf)
    rows = _SeriesRows(
        timeline.starts, ticks, timeline.key_of_row, batch_row, contiguous(trace.given.values), trace.refilled
    )
    verdicts = context.verdicts if context else None
    past = _Past(
        missing=contiguous(context.gaps) if context else np.zeros((len(timeline.keys), columns)),
        has_never_read=contiguous(verdicts.flag == Flag.MISSING.value) if verdicts else np.empty((0, 0), bool),
        usual_blank=verdicts.norms["usual_blank"].copy() if verdicts else np.zeros(columns),
        has_health=verdicts is not None,
    )
    _, _, _, max_fill = schema.rules
    _empty_gaps(rows, past, contiguous(max_fill), schema.is_on_change, trace.values)


@compiled
def _empty_gaps(rows: _SeriesRows, past: _Past, max_fill: Floats, is_on_change: Mask, values: Floats) -> None:
    oldest = 0
    while oldest < len(rows.key):
        end, history = oldest, 0  # of one key: the row after its last, and how many earlier readings it has
        while end < len(rows.key) and rows.key[end] == rows.key[oldest]:
            history += rows.batch_row[end] == _OF_THE_HISTORY
            end += 1
        for column in range(len(values)):
            first = oldest
            while first < end:
                stop = end_of_gap(rows.refilled[column], rows.starts, first)
                if stop > first and (
                    (stop - first if is_on_change[column] else _in_intervals(rows, first, stop)) > max_fill[column]
                    or _began_too_early(rows, past, column, first, stop, oldest, history, max_fill[column])
                    or (past.has_health and _was_not_due(rows, past, column, first, stop, oldest, end))
                ):
                    for row in range(first, stop):
                        values[column, row] = math.nan
                first = max(stop, first + 1)
        oldest = end


@shared
def _in_intervals(rows: _SeriesRows, first: int, stop: int) -> float:
    """Return the length of a gap in usual readings, by the time that it spans."""
    length = stop - first
    before = first - (not rows.starts[first])
    after = stop - is_edge(rows.starts, stop)
    ticks = rows.ticks[after] - rows.ticks[before]
    by_time = np.rint(ticks) - (after - before - length)
    # Jitter must not decide, and a stuck clock says nothing.
    is_uneven = ticks > 0 and (by_time > 1.5 * length + 1 or by_time < length / 2)
    return max(by_time, 1) if is_uneven else length


@shared
def _began_too_early(
    rows: _SeriesRows, past: _Past, column: int, first: int, stop: int, oldest: int, history: int, max_fill: float
) -> bool:
    """Return whether a gap that reaches its key's `oldest` row here may have begun too long before that.

    The context has counted what was missing, but not what steps have doubted. A stuck run keeps its first reading,
    so it shows from the second.
    """
    earlier = past.missing[rows.key[first], column] - history
    if first == oldest and earlier > 0 and stop - first + earlier > max_fill:
        return True
    is_doubted = not math.isnan(rows.given[column, first])
    return is_doubted and first - oldest <= 1 and _SHORTEST_HISTORY <= history < stop - oldest


@shared
def _was_not_due(rows: _SeriesRows, past: _Past, column: int, first: int, stop: int, oldest: int, end: int) -> bool:
    """Return whether nothing shows that readings were lost in a gap. Its key has the rows from `oldest` to `end`."""
    # A column that a sensor has never given is not filled for it.
    if first == oldest and stop == end and past.has_never_read[column, max(rows.batch_row[stop - 1], 0)]:
        return True
    # Nor is a row that has no reading at all, and none near it in time.
    begins_stretch, ends_stretch = rows.starts[first], is_edge(rows.starts, stop)
    is_alone = begins_stretch and ends_stretch and first > oldest
    for other in range(len(rows.refilled) if is_alone else 0):
        is_alone &= rows.refilled[other, first]
    # Where a column is regularly blank, only a much shorter gap between two readings is a loss.
    usual_blank = past.usual_blank[column]
    return is_alone or (usual_blank > 0 and (begins_stretch or ends_stretch or 2 * (stop - first) >= usual_blank))
