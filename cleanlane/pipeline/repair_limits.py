"""Takes back the repairs that a lane may not make: in lasting faults, in long gaps, and where no reading was due."""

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
_OF_THE_HISTORY = -1  # stands for the batch row of a row that comes from the history


def without_lasting_repairs(trace: Trace, batch: PreparedBatch) -> Trace:
    """Return the steps' result (the trace) without its repairs to faults that have lasted too long to repair.

    A fault or a repeated value is too long once it exceeds both the column's `max_fill` and 48 readings. Health has
    counted its length, including the readings in earlier batches. The cells stay suspect.
    """
    if batch.judgements is None:
        return trace
    cells = cells_of(batch.judgements.age > longest_short_fault(batch.schema), batch.places, trace.given)
    return trace.with_suspects(cells[trace.found_by.take(cells) != UNTOUCHED])


def within_limits(trace: Trace, batch: PreparedBatch) -> Trace:
    """Return the steps' result (the trace) without the changes that a label overrules, and without forbidden fills.

    No fill is allowed in a lasting fault, or in a cell that a user has labelled faulty or in maintenance. Nor is one
    allowed in a gap that is or may be longer than `max_fill`, or in which no reading was expected. The given trace's
    values may be changed in place.
    """
    if batch.marks:
        trace = without_rejected_findings(trace, batch.marks)
    empty_unfillable_gaps(trace, batch.places, batch.schema, batch.context)
    trace.values.put(batch.hidden, np.nan)
    return trace


def with_signs_restored(trace: Trace, batch: PreparedBatch) -> Trace:
    """Return the trace with the true values of negative readings that were sent as unsigned 16-bit numbers.

    A reading that a user's label rejects is not restored.
    """
    if batch.judgements is None or not batch.judgements.norms["wraps_at"].any():
        return trace
    wraps_at = batch.judgements.norms["wraps_at"][:, None]
    true = batch.series.values - wraps_at
    is_wrapped = (true < 0) & (-true < wraps_at / 2)
    cells = np.flatnonzero(is_wrapped & ~batch.marks.is_rejected if batch.marks else is_wrapped)
    return trace.with_cells_set(cells, true.take(cells), (HEALTH, "read again as a signed 16-bit number"))


class _SeriesRows(NamedTuple):
    """The arrays of a series that the compiled check of gaps reads.

    `given` and `refilled` are [column, row], and the other arrays have one entry for each row.
    """

    starts: Mask
    ticks: Floats  # the time in intervals; 0 throughout if the stream has no time
    key: Ints
    batch_row: Ints
    given: Floats
    refilled: Mask


class _Past(NamedTuple):
    """What the compiled check of gaps knows of the time before the batch, from the history and from health."""

    missing: Floats  # [key, column]: how many consecutive readings were missing just before the batch
    has_never_read: Mask  # [column, row of the batch]
    usual_blank: Floats  # for each column, the rows for which it is regularly blank; 0 if it is not
    has_health: bool


def empty_unfillable_gaps(trace: Trace, places: Ints, schema: Schema, context: Context | None) -> None:
    """Set a trace's values back to NaN in the gaps that may not be filled, in place.

    A gap may not be filled if it is longer than `max_fill`, or might be because it began before the history. Nor is it
    filled if nothing shows that a reading was due there. `places` has each batch row's index in the trace's series.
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
    judgements = context.judgements if context else None
    past = _Past(
        missing=contiguous(context.gaps) if context else np.zeros((len(timeline.keys), columns)),
        has_never_read=contiguous(judgements.flag == Flag.MISSING.value) if judgements else np.empty((0, 0), bool),
        usual_blank=judgements.norms["usual_blank"].copy() if judgements else np.zeros(columns),
        has_health=judgements is not None,
    )
    _, _, _, max_fill = schema.rules
    _empty_gaps(rows, past, contiguous(max_fill), schema.is_on_change, trace.values)


@compiled
def _empty_gaps(rows: _SeriesRows, past: _Past, max_fill: Floats, is_on_change: Mask, values: Floats) -> None:
    oldest = 0
    while oldest < len(rows.key):
        end, history = oldest, 0  # the row after this key's last, and how many earlier readings the key has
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
    """Return the length of the gap from row `first` up to `stop`, as the number of readings that were due in it.

    That is the number of rows, unless the time that the gap spans clearly disagrees. The time then decides.
    """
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
    """Return whether a gap at the start of a sensor's rows may have begun so much earlier that it is too long to fill.

    The gap runs from row `first` up to `stop`. `oldest` is the sensor's first row in the series, and `history` is how
    many of its rows precede the batch.

    `past` describes the time before the batch. It has counted the earlier readings that were missing, but not those
    that steps doubted. So a gap of doubted readings that covers the whole history is taken to be too long. Such a gap
    may also start at the second row, because steps keep the first reading of a stuck sensor.
    """
    earlier = past.missing[rows.key[first], column] - history
    if first == oldest and earlier > 0 and stop - first + earlier > max_fill:
        return True
    is_doubted = not math.isnan(rows.given[column, first])
    return is_doubted and first - oldest <= 1 and _SHORTEST_HISTORY <= history < stop - oldest


@shared
def _was_not_due(rows: _SeriesRows, past: _Past, column: int, first: int, stop: int, oldest: int, end: int) -> bool:
    """Return whether a gap should stay empty because nothing shows that any readings were lost in it.

    The gap runs from row `first` up to `stop`, and its sensor's rows run from `oldest` up to `end`.

    That is so for a column that the sensor has never sent, and for an empty row with no other row near it in time. In a
    column that is regularly blank, as at night, it is so unless the gap lies between two readings and is under half the
    usual length.
    """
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
