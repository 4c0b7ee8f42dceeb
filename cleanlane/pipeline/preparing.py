"""Prepares a batch for the steps, by sorting its numbers and deciding which cells the steps may see and change."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cleanlane.arrays import Bytes, Ints, Mask, true_cells
from cleanlane.faults import Flag
from cleanlane.health.judgements import Judgements
from cleanlane.io.table import Table
from cleanlane.labels.marks import Marks
from cleanlane.pipeline.evidence.exempt_cells import exemptions
from cleanlane.pipeline.evidence.lasting_faults import lasting_cells
from cleanlane.pipeline.history.last_readings import Context, with_split_rows_joined
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Places, Readings
from cleanlane.steps.series import Series, Timeline


@dataclass(frozen=True, kw_only=True)
class PreparedBatch:
    """A batch joined to its sensors' history, with the masks that the stages of cleaning need.

    A mask is [column, row of the batch], unless its description says otherwise.
    """

    table: Table
    readings: Readings
    schema: Schema
    context: Context | None
    series: Series  # each key's earlier readings and then the batch's, in order of key and time
    places: Ints  # each row's position in the series
    judgements: Judgements | None  # health's judgement of each cell, after the user's labels have overruled it
    marks: Marks | None  # the cells of the series that the labels cover
    may_be_logged: Mask  # the cells of columns that are cleaned, and that the batch has
    why_exempt: Bytes | None  # for each cell, the reason why no step may repair it, or 0
    hidden: Ints  # the cells of the series that are in a lasting fault, or that a label rejects. They are never filled

    @cached_property
    def is_open(self) -> Mask:
        """A [column, row of the batch] mask of the cells that a lane may repair."""
        return self.may_be_logged if self.why_exempt is None else self.may_be_logged & (self.why_exempt == 0)

    @cached_property
    def visible(self) -> Series:
        """The batch and its history as the steps see them, with NaN in the cells that are known to be wrong.

        The cells of lasting faults, and those that a user has labelled faulty or in maintenance, are never filled.
        Other cells that health calls `bad` may be filled.
        """
        blanked = self.hidden
        if self.judgements:
            blanked = np.append(blanked, cells_of(self.judgements.flag == Flag.BAD.value, self.places, self.series))
        return self.series.with_values(self.series.changed(blanked))

    @cached_property
    def matters(self) -> Mask:
        """A [column, series row] mask of the batch's repairable cells, less lasting faults and rejected cells.

        The series is the batch joined to its sensors' history. A cell is rejected if a user has labelled it faulty or
        in maintenance. Only the marked cells can cause a slower lane to clean their row again, or be edited by a user's
        dataflow handler.
        """
        matters = np.zeros(self.series.values.shape, dtype=bool)
        matters[:, self.places] = self.is_open
        matters.put(self.hidden, False)
        return matters


def prepare(table: Table, readings: Readings, schema: Schema, context: Context | None, history: int) -> PreparedBatch:
    """Return a batch ready for the steps: sorted, and joined to up to `history` earlier readings of each sensor.

    The users' labels are applied to health's judgements, and the cells that the steps may not see or change are marked.
    """
    judgements = context.judgements if context else None
    series, places = arrange(readings, schema.interval, context and context.last(history))
    why_exempt = exemptions(table, readings, schema)
    hidden = np.empty(0, dtype=np.int64)
    marks = _marks_of(series, readings, schema, context)
    if marks:
        own_marks = marks.at(places)
        judgements = judgements and own_marks.overruling(judgements, readings.times, schema.interval)
        hidden = np.flatnonzero(marks.is_rejected)
        if why_exempt is not None:
            why_exempt[own_marks.is_judged & ~np.isnan(readings.values)] = 0
    if judgements and (is_lasting := lasting_cells(judgements, readings, schema)) is not None:
        hidden = np.append(hidden, cells_of(is_lasting, places, series))
    return PreparedBatch(
        table=table,
        readings=readings,
        schema=schema,
        context=context,
        series=series,
        places=places,
        judgements=judgements,
        marks=marks,
        may_be_logged=_cleaned_cells(table, readings, schema, series),
        why_exempt=why_exempt,
        hidden=hidden,
    )


def cells_of(chosen: Mask, places: Ints, series: Series) -> Ints:
    """Return the flat indexes into the series' matrix of the batch cells that the [column, row] mask `chosen` marks.

    The series is the batch joined to its sensors' history, sorted by sensor and time. `places` has each batch row's
    index in the series.
    """
    column, row = true_cells(chosen)
    return column * len(series) + places[row]


def _marks_of(series: Series, readings: Readings, schema: Schema, context: Context | None) -> Marks | None:
    """Return the cells of the series that the users' labels cover, or None if no label bears on the batch.

    The history is covered too, so that nothing is estimated from an earlier reading that a user has since rejected.
    """
    if context is None or not context.labels:
        return None
    timeline = series.timeline
    times = None if readings.times is None else timeline.times
    return Marks.of(context.labels, Places(timeline.key_of_row, readings.keys, times), schema)


def arrange(readings: Readings, interval: float | None, context: Context | None = None) -> tuple[Series, Ints]:
    """Return the history and the batch as one series sorted by sensor and time, and each batch row's index in it.

    `interval` is the usual time between readings, in seconds.
    """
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


def _cleaned_cells(table: Table, readings: Readings, schema: Schema, series: Series) -> Mask:
    """Return a [column, row] mask of the batch's cells that belong to columns that are cleaned.

    Columns that the batch lacks are not marked. A field that a row leaves out is marked only if the row's sensor has
    sent that field elsewhere in the series, and the table can take new fields.
    """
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
