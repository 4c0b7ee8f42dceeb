"""Counts the rows that a sensor on a regular clock did not send, and inserts them if `insert_missing` is set."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from cleanlane.arrays import Floats, Ints
from cleanlane.faults import Flag
from cleanlane.io.table import Patch, Table, companion_name, plain_numbers
from cleanlane.pipeline.changelog.changes import Changes, Inserted
from cleanlane.pipeline.counters_and_states import between
from cleanlane.pipeline.output.flags import SUFFIX, flag_spellings
from cleanlane.pipeline.output.inserted_times import with_earlier_times
from cleanlane.pipeline.precision import conform
from cleanlane.pipeline.trace import UNTOUCHED, Trace
from cleanlane.schema.column import Kind
from cleanlane.schema.column_names import of_the_envelope
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings
from cleanlane.steps.series import Timeline, runs
from cleanlane.steps.spans import spread_out

_LONGEST_GAP = 10_000  # rows. A longer gap is counted, but its rows are not inserted
_CLOCK_JUMP = 366 * 86_400  # seconds. A longer gap is a clock that was reset or set, and is not counted
_MISSED = 1.5  # a time step of this many ticks of the sensor's clock has missed a row
_MOST_ROWS = 100_000  # the most rows that are inserted into one batch
_COPIED = (Kind.KEY, Kind.TIME, Kind.CATEGORY)


def with_missing_rows(
    changes: Changes, trace: Trace, places: Ints, readings: Readings, schema: Schema, lines: Ints
) -> Changes:
    """Return the change log with a count of the rows that sensors did not send before or between the batch's rows.

    If the schema has `insert_missing`, the log also gets those rows, with estimated values. `places` has each batch
    row's index in the trace's series. `lines` has the indexes of the numeric columns that a wide table holds.
    """
    timeline = trace.given.timeline
    if schema.tick is None or timeline.interval is None:
        return changes
    if not schema.long and _longest_step(timeline) < _MISSED * schema.tick:
        return changes
    table_row = np.full((len(trace.values) if schema.long else 1, len(timeline.times)), -1)
    table_row[:, places] = readings.table_rows[: len(table_row)]
    is_earlier = np.ones(len(timeline.times), dtype=bool)
    is_earlier[places] = False
    line, row = np.nonzero((table_row >= 0) | is_earlier)

    # A sensor that is slower than the stream's clock has a tick of its own.
    starts = np.append(True, (np.diff(line) != 0) | (np.diff(timeline.key_of_row[row]) != 0))
    steps = np.where(starts, 0, np.diff(timeline.times[row], prepend=0))
    if steps.max(initial=0) < _MISSED * schema.tick:
        return changes
    first, lengths = runs(starts)
    is_measured = (steps > schema.tick / 2) & ~(bool(schema.long) & np.roll(is_earlier[row], 1))
    tick = np.minimum.reduceat(np.where(is_measured, steps, np.inf), first).repeat(lengths)
    tick = schema.tick * np.maximum(np.round(tick / schema.tick), 1)
    counts = np.maximum(np.round(steps / tick) - 1, 0).astype(np.int64) * ~is_earlier[row]
    counts[(steps > _CLOCK_JUMP) & (counts > _LONGEST_GAP)] = 0
    changes = replace(changes, missing_rows=int(counts.sum()))
    if not schema.insert_missing or schema.flag_only:
        return changes

    counts[(counts > _LONGEST_GAP) | np.isin(table_row[line, row], changes.dropped)] = 0
    counts[counts.cumsum() > _MOST_ROWS] = 0
    after = np.arange(len(counts)).repeat(counts)
    share = (spread_out(np.ones(len(counts), dtype=np.int64), counts)) / (counts[after] + 1)
    columns = line[after][None] if schema.long else lines[:, None].repeat(len(after), axis=1)
    values = _estimates(trace, columns, row[after - 1], row[after], share, counts[after], schema)
    cells = zip(table_row[line, row][after].tolist(), ((1 - share) * steps[after]).tolist(), values.T, strict=True)
    inserted = [Inserted(own, seconds, plain_numbers(new)) for own, seconds, new in cells]
    return replace(changes, inserted=sorted(inserted, key=lambda one: (one.row, -one.seconds)))


def with_inserted_rows(cleaned: Table, raw: Table, changes: Changes, schema: Schema) -> Table:
    """Return the cleaned table without the rows that the log drops, and with the rows that the log inserts.

    Each inserted row goes just before the sent row that follows it in time, and copies that row's key and categories.
    """
    kept = np.delete(np.arange(len(cleaned)), changes.dropped)
    sources = np.concatenate([np.array([one.row for one in changes.inserted], dtype=np.int64), kept])
    order = np.argsort(sources, kind="stable")
    table = cleaned.take(sources[order])
    if not changes.inserted:
        return table
    rows = np.flatnonzero(order < len(changes.inserted))
    names = schema.locate(table)
    numbers = changes.names[: len(changes.names) - changes.text_columns]
    values = dict(zip(numbers, np.array([one.values for one in changes.inserted], dtype=np.float64).T, strict=True))
    copied = {names.get(column.name) for column in schema.columns if column.kind in _COPIED or schema.long}
    flagged = {name: own for name in raw.names if (own := companion_name(name, SUFFIX, raw.names)) in table.names}
    emptied = set(table.names) - copied - set(flagged.values()) - set(of_the_envelope(table.names))
    values = dict.fromkeys(emptied, np.full(len(rows), np.nan)) | values

    seconds = np.array([one.seconds for one in changes.inserted])
    table = with_earlier_times(table, schema, rows, seconds)
    for name, own_flags in flagged.items():
        flags = np.full(len(table), -1)
        flags[rows] = np.where(np.isnan(values.get(name, 0)), Flag.MISSING, Flag.REPAIRED)
        table = table.with_cells(own_flags, flag_spellings(schema).take(pa.array(flags, mask=flags < 0)))
    patches = {}
    for name, own in values.items():
        omitted = table.omitted(name)
        has_field = np.ones(len(rows), dtype=bool) if omitted is None else ~omitted[rows]
        patches[name] = Patch(rows[has_field], own[has_field])
    return table.patched(patches)


def _longest_step(timeline: Timeline) -> float:
    """Return the longest time, in seconds, between two consecutive rows of one sensor."""
    is_one_sensor = timeline.key_of_row[1:] == timeline.key_of_row[:-1]
    return float((timeline.times[1:] - timeline.times[:-1]).max(where=is_one_sensor, initial=0))


def _estimates(
    trace: Trace, columns: Ints, before: Ints, after: Ints, share: Floats, lengths: Ints, schema: Schema
) -> Floats:
    """Return the [column, row] values of inserted rows, interpolated between the cleaned rows around them.

    `before` and `after` index those rows in the trace, and `share` says how far between them each inserted row lies.
    `lengths` has the length of its gap, in rows. A value is NaN if either side is missing or suspect, if the gap is
    longer than `max_fill`, or if its column is not repaired.
    """
    is_doubted = (trace.found_by != UNTOUCHED) & (trace.set_by == UNTOUCHED)
    values = np.where(is_doubted, np.nan, trace.values)
    start, end = values[columns, before], values[columns, after]
    kinds = np.array([column.kind for column in schema.numbers])[columns]
    fills = np.where(
        kinds == Kind.MEASUREMENT,
        start + share * (end - start),
        between(start, end, share, kinds)[0],
    )
    _, _, _, max_fill = schema.rules
    fills[np.isnan(end) | (lengths > max_fill[columns]) | ~schema.is_repaired[columns]] = np.nan
    return conform(fills.ravel(), columns.ravel(), schema).reshape(fills.shape)
