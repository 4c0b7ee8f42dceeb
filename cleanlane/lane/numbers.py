"""From what a pipeline made of a batch's numbers to their change log: the promises that hold whatever steps do."""

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.lane.changes import Changes
from cleanlane.lane.history import Context
from cleanlane.lane.trace import CODE, MISSING, OUTSIDE, UNREADABLE, UNTOUCHED, Trace
from cleanlane.steps.series import Series, Timeline
from cleanlane.tables.schema import Readings, Schema
from cleanlane.tables.table import Table


def arrange(readings: Readings, interval: float | None, context: Context | None = None) -> tuple[Series, Ints]:
    """The readings after their history, in order of key and time, and where each row of the batch went."""
    values, times, key_of_row = readings.values, readings.times, readings.key_of_row
    if context is not None:
        held = ~np.isnan(context.times)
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
    allowed = np.array([column.clean and column.name in names for column in schema.numbers])
    cells = allowed[:, None].repeat(len(readings), axis=1)
    for line, number in enumerate(schema.numbers):
        if allowed[line] and (omitted := table.omitted(names[number.name])) is not None:
            # In a mixed fleet, a sensor that shows no sign of a field does not have it.
            has_it = np.bincount(series.timeline.key_of_row, ~np.isnan(series.values[line])) > 0
            cells[line] = ~omitted | has_it[readings.key_of_row]
    return cells


def log_of(
    trace: Trace, places: Ints, is_open: Mask, readings: Readings, schema: Schema, names: dict[str, str]
) -> Changes:
    """The changes to the open cells. `names` are the batch's own."""
    column, row = np.nonzero((np.isnan(readings.values) | (trace.found_by[:, places] != UNTOUCHED)) & is_open)
    place = column, places[row]
    old, new = readings.as_sent[column, row], conform(trace.values[place], column, schema)
    finding, is_empty = _findings(readings, schema, column, row, trace.found_by[place]), np.isnan(new)
    changed = (old != new) & ~(is_empty & (finding == MISSING))
    confidence = np.where(is_empty, np.nan, np.nan if trace.confidence is None else trace.confidence[place])
    causes, cause = _causes(trace, finding[changed], np.where(is_empty, UNTOUCHED, trace.set_by[place])[changed])
    own_names = [names[number.name] for number in schema.numbers if number.name in names]
    own_column = (np.cumsum([number.name in names for number in schema.numbers]) - 1)[column[changed]]
    cells = row[changed], own_column, old[changed], new[changed], cause, confidence[changed]
    return Changes(own_names, causes, *cells, schema.is_repaired[column[changed]], int(is_empty.sum()))


def _causes(trace: Trace, finding: Ints, setter: Ints) -> tuple[list[tuple[str, str]], Ints]:
    actors = trace.actors
    codes = finding * (len(actors) + 1) + setter + 1
    pairs = np.bincount(codes).nonzero()[0]
    causes = []
    for first, last in (divmod(pair, len(actors) + 1) for pair in pairs.tolist()):
        finder, problem = actors[first]
        if last == 0:
            causes.append((finder, f"{problem}; left missing, as no credible repair was found"))
        else:
            fixer, remedy = actors[last - 1]
            causes.append((fixer, problem if last - 1 == first else f"{problem}; {remedy}"))
    return causes, pairs.searchsorted(codes)


def conform(values: Floats, column: Ints, schema: Schema) -> Floats:
    """Repairs at their columns' precision, and within their declared ranges."""
    scale, low, high, _ = schema.rules.take(column, axis=1)
    with np.errstate(over="ignore"):
        rounded = np.round(values * scale) / scale + 0.0  # adding 0.0 turns -0.0 into 0.0
    values = np.minimum(np.maximum(np.where(np.isinf(rounded), values, rounded), low), high)
    for line, number in enumerate(schema.numbers):
        if number.allowed:
            own, allowed = (column == line) & ~np.isnan(values), np.array(number.allowed, dtype=np.float64)
            values[own] = allowed[np.abs(values[own, None] - allowed).argmin(axis=1)]
    return values


def beyond_repair(trace: Trace, places: Ints, schema: Schema, context: Context | None) -> Ints:
    """The cells of gaps that are longer than their column may be filled for."""
    track, first, lengths = trace.gaps
    column, row = track.column[first], track.row[first]
    whole = lengths
    if context is not None:
        # A gap that reaches a key's oldest row here may have begun earlier still; the context has counted it.
        key_of_row = trace.given.timeline.key_of_row
        key = key_of_row[row]
        history = np.bincount(key_of_row) - np.bincount(key_of_row[places])
        at_start = (row == 0) | (key_of_row[row - 1] != key)
        whole = lengths + at_start * np.maximum(context.gaps[key, column] - history[key], 0).astype(np.int64)
    return track.cells[np.repeat(whole > schema.rules[3, column], lengths)]


def _findings(readings: Readings, schema: Schema, column: Ints, row: Ints, found_by: Ints) -> Ints:
    """What was wrong with each of these cells: a finding of reading it, or else the first stage to change it."""
    sent = readings.as_sent[column, row]
    finding = np.where(np.isnan(readings.values[column, row]), np.where(np.isnan(sent), MISSING, OUTSIDE), found_by)
    finding[readings.unreadable[column, row]] = UNREADABLE
    for line in set(column[finding == OUTSIDE].tolist()):
        for code in schema.numbers[line].missing:
            finding[(column == line) & (sent == code)] = CODE
    return finding
