"""Putting a batch's numbers in order for the steps, and holding their repairs to the schema's limits."""

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.faults import Flag
from cleanlane.io.table import Table
from cleanlane.pipeline.history.last_readings import Context, with_split_rows_joined
from cleanlane.pipeline.trace import Trace
from cleanlane.schema.batch_reader import sensor_columns
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings
from cleanlane.steps.series import Series, Timeline

_SHORTEST_HISTORY = 3  # readings; a key with fewer has only just begun


def arrange(readings: Readings, interval: float | None, context: Context | None = None) -> tuple[Series, Ints]:
    """The readings after their history, in order of key and time, and where each row of the batch went."""
    values = readings.values
    times = readings.times
    key_of_row = readings.key_of_row
    if context is not None:
        held = ~np.isnan(context.times)
        if readings.sources is not None and times is not None and held.size:
            values, is_joined = with_split_rows_joined(readings, context.times[:, -1], context.values[:, -1])
            held[is_joined, -1] = False
        values = np.concatenate([context.values[held].T, values], axis=1)
        key_of_row = np.concatenate([np.nonzero(held)[0], key_of_row])
        times = None if times is None else np.concatenate([context.times[held], times])
    order = np.argsort(key_of_row, kind="stable") if times is None else np.lexsort((times, key_of_row))
    timeline = Timeline.of_sorted(None if times is None else times[order], key_of_row[order], readings.keys, interval)
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return Series(values.take(order, axis=1), timeline), places[len(order) - len(readings) :]


def open_cells(table: Table, readings: Readings, schema: Schema, series: Series) -> Mask:
    """The cells of the batch that may be repaired."""
    names = schema.locate(table)
    if schema.long:
        is_sent = np.full(len(table), schema.long.value in names)
        if is_sent.any() and (omitted := table.omitted(names[schema.long.value])) is not None:
            is_sent = ~omitted
        is_cleaned = np.array([column.clean for column in schema.numbers])
        return is_cleaned[:, None] & (readings.table_rows >= 0) & is_sent[readings.table_rows]
    allowed = np.array([column.clean and column.name in names for column in schema.numbers])
    cells = allowed[:, None].repeat(len(readings), axis=1)
    for line, number in enumerate(schema.numbers):
        if allowed[line] and (omitted := table.omitted(names[number.name])) is not None:
            # In a mixed fleet, a sensor that shows no sign of a field does not have it.
            has_it = np.bincount(series.timeline.key_of_row, ~np.isnan(series.values[line])) > 0
            cells[line] = ~omitted | (has_it[readings.key_of_row] & table.takes_new_fields)
    return cells


def conform(values: Floats, column: Ints, schema: Schema) -> Floats:
    """Repairs at their columns' precision, and within their declared ranges."""
    scale, low, high, _ = schema.rules.take(column, axis=1)
    with np.errstate(over="ignore"):
        rounded = np.round(values * scale) / scale + 0.0  # adding 0.0 turns -0.0 into 0.0
    values = np.minimum(np.maximum(np.where(np.isinf(rounded), values, rounded), low), high)
    for line, number in enumerate(schema.numbers):
        if number.allowed:
            own = (column == line) & ~np.isnan(values)
            allowed = np.array(number.allowed, dtype=np.float64)
            values[own] = allowed[np.abs(values[own, None] - allowed).argmin(axis=1)]
    return values


def outgoing(new: Floats, given: Floats, is_open: Mask, line: int, schema: Schema) -> Floats:
    """One column as it will come out: with those repairs that are made, at its precision."""
    is_repaired = is_open & schema.is_repaired[line] & (new != given)
    return np.where(is_repaired, conform(new, np.full(len(new), line), schema), given)


def conform_to_sensors(values: Floats, column: Ints, row: Ints, readings: Readings, schema: Schema) -> Floats:
    """The same for a precision or a range that is one sensor's own. `values` are changed in place."""
    for line, rows, own in sensor_columns(readings, schema):
        if (is_own := (column == line) & (readings.key_of_row[row] == readings.key_of_row[rows[0]])).any():
            rounded = values[is_own] if own.decimals is None else values[is_own].round(own.decimals) + 0.0
            low = -np.inf if own.min is None else own.min
            values[is_own] = rounded.clip(low, own.max)
    return values


def beyond_repair(trace: Trace, places: Ints, schema: Schema, context: Context | None) -> Ints:
    """The cells of the gaps that may not be filled.

    Such a gap is longer than `max_fill`, or may be because it began before the history, or has no reading to go by.
    """
    track, first, lengths = trace.gaps
    column, row = track.column[first], track.row[first]
    _, _, _, max_fill = schema.rules
    is_beyond = _in_intervals(trace.given.timeline, row, lengths, schema.is_on_change[column]) > max_fill[column]
    if context is None or not len(first):
        return track.cells[is_beyond.repeat(lengths)]
    key_of_row = trace.given.timeline.key_of_row
    key = key_of_row[row]
    rows_of_key = np.bincount(key_of_row)
    history = (rows_of_key - np.bincount(key_of_row[places]))[key]  # for each gap, its key's earlier readings
    rows_before = row - (rows_of_key.cumsum() - rows_of_key)[key]  # and its key's rows before it

    # A gap that reaches a key's oldest row here may have begun earlier still. The context has counted what was
    # missing, but not what steps have doubted. A stuck run keeps its first reading, so it shows from the second.
    earlier = np.where(rows_before == 0, np.maximum(context.gaps[key, column] - history, 0), 0)
    is_beyond |= (earlier > 0) & (lengths + earlier > max_fill[column])
    is_doubted = ~np.isnan(trace.given.values[column, row])
    is_beyond |= is_doubted & (rows_before <= 1) & (history >= _SHORTEST_HISTORY) & (rows_before + lengths > history)

    # A column that a sensor has never given is not filled for it.
    if context.verdicts is not None:
        batch_row = np.zeros(len(key_of_row), dtype=np.int64)
        batch_row[places] = np.arange(len(places))
        is_whole = (rows_before == 0) & (lengths == rows_of_key[key])
        has_never_read = context.verdicts.flag[column, batch_row[row + lengths - 1]] == Flag.MISSING
        is_beyond |= is_whole & has_never_read
        # Nor is a row that has no reading at all, and none near it in time.
        timeline = trace.given.timeline
        is_alone = timeline.starts[row] & (timeline.last[row] < row + lengths) & (rows_before > 0)
        is_beyond |= is_alone & trace.refilled[:, row].all(axis=0)
        # Where a column is regularly blank, only a much shorter gap between two readings is a loss.
        usual_blank = context.verdicts.norms["usual_blank"][column]
        is_open = timeline.starts[row] | (timeline.last[row] < row + lengths)
        is_beyond |= (usual_blank > 0) & (is_open | (2 * lengths >= usual_blank))
    return track.cells[is_beyond.repeat(lengths)]


def _in_intervals(timeline: Timeline, row: Ints, lengths: Ints, is_held: Mask) -> Floats:
    """The length of each gap in usual readings, by the time that it spans. A value that `is_held` waits any time."""
    if timeline.interval is None:
        return lengths.astype(np.float64)
    before = np.maximum(row - 1, timeline.first[row])
    after = np.minimum(row + lengths, timeline.last[row])
    ticks = (timeline.times[after] - timeline.times[before]) / timeline.interval
    by_time = np.round(ticks) - (after - before - lengths)
    # Jitter must not decide, and a stuck clock says nothing.
    is_uneven = (ticks > 0) & ((by_time > 1.5 * lengths + 1) | (by_time < lengths / 2))
    return np.where(is_uneven & ~is_held, np.maximum(by_time, 1), lengths)
