"""Cleaning one batch on a lane: from its readings, history and health to its change log."""

from dataclasses import replace
from functools import partial

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask, true_cells
from cleanlane.faults import Flag
from cleanlane.health.rescaling import rescaled, unscaled
from cleanlane.health.verdicts import Verdicts
from cleanlane.io.table import Table
from cleanlane.labels.marks import Marks
from cleanlane.pipeline.changelog.changes import Changes, Remark
from cleanlane.pipeline.changelog.long_tables import by_table_row
from cleanlane.pipeline.changelog.number_entries import HEALTH, log_of
from cleanlane.pipeline.changelog.text_entries import log_of_text
from cleanlane.pipeline.evidence.certainty import with_sure_changes
from cleanlane.pipeline.evidence.declared_settings import is_in_declared_range, without_ignored_findings
from cleanlane.pipeline.evidence.exempt_cells import exemptions, with_exemptions
from cleanlane.pipeline.evidence.lasting_faults import lasting_cells, longest_short_fault
from cleanlane.pipeline.evidence.timing import with_values_held, without_timely_findings
from cleanlane.pipeline.evidence.user_labels import with_labels_applied, without_rejected_findings
from cleanlane.pipeline.history.last_readings import Context
from cleanlane.pipeline.lane import Lane
from cleanlane.pipeline.output.missing_rows import with_missing_rows
from cleanlane.pipeline.repair_limits import arrange, beyond_repair, open_cells
from cleanlane.pipeline.text_repairs import with_allowed_words
from cleanlane.pipeline.trace import UNTOUCHED, Trace
from cleanlane.pipeline.user_rules.checks import checked, redone_where_broken
from cleanlane.pipeline.user_rules.handlers import handled
from cleanlane.pipeline.user_rules.repeated_rows import repeated_rows
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Places, Readings
from cleanlane.steps.series import Series


def clean_batch(
    lane: Lane, table: Table, readings: Readings, schema: Schema, context: Context | None = None, model: str = ""
) -> Changes:
    """The change log of a batch. `readings` is `schema.read(table)`, and `model` the version of the lane's tuning."""
    changes = clean_numbers(lane, table, readings, schema, context) if schema.numbers else Changes.none()
    if text := with_allowed_words(lane.text, schema):
        changes = changes.followed_by(log_of_text(text, table, schema))
    return replace(
        changes.with_remarks(repeated_rows(table, schema, context.repeated if context else None)), model=model
    )


def clean_numbers(lane: Lane, table: Table, readings: Readings, schema: Schema, context: Context | None) -> Changes:
    """Hide the lasting faults, run the lane, apply the limits and the user's checks and labels, and log the result."""
    verdicts = context.verdicts if context else None
    series, places = arrange(readings, schema.interval, context and context.last(lane.history_for(schema)))
    may_be_logged = open_cells(table, readings, schema, series)
    why_exempt = exemptions(table, readings, schema)
    marks = _marks_of(series, readings, schema, context)
    if marks:
        own_marks = marks.at(places)
        verdicts = verdicts and own_marks.overruling(verdicts, readings.times, schema.interval)
        if why_exempt is not None:
            why_exempt[own_marks.is_judged & ~np.isnan(readings.values)] = 0
    is_open = may_be_logged if why_exempt is None else may_be_logged & (why_exempt == 0)
    hidden = np.empty(0, dtype=np.int64)
    is_lasting = lasting_cells(verdicts, readings, schema) if verdicts else None
    if is_lasting is not None:
        hidden = _cells_of(is_lasting, places, series)
    if marks:
        hidden = np.union1d(hidden, np.flatnonzero(marks.is_rejected))
    # What health has proven bad is blanked for the steps too. Unlike a lasting fault, it may be filled.
    blanked = np.union1d(hidden, _cells_of(verdicts.flag == Flag.BAD, places, series)) if verdicts else hidden
    visible = series.with_values(series.changed(blanked))
    matters = np.zeros(series.values.shape, dtype=bool)  # the cells for whose sake a row may be redone
    if lane.is_cascading or schema.has_checks or schema.handlers:
        matters[:, places] = is_open
        matters.put(hidden, False)

    def within_limits(trace: Trace) -> Trace:
        if marks:
            trace = without_rejected_findings(trace, marks)
        trace.values.put(beyond_repair(trace, places, schema, context), np.nan)
        trace.values.put(hidden, np.nan)
        return trace

    trace = _trace(lane, schema, verdicts, visible, matters, wants_certainty=True)
    if verdicts:
        trace = trace.with_suspects(_held_too_long(trace, places, verdicts, schema))
    trace = within_limits(trace)
    if schema.has_checks and lane.better:  # a broken check is evidence enough, so the better lane is believed
        better = partial(_trace, lane.better, schema, verdicts)
        trace = within_limits(redone_where_broken(trace, better, places, matters, schema))
    if verdicts:
        trace = _unwrapped(trace, series, verdicts.norms["wraps_at"])
    remarks: list[Remark] = []
    for handler in schema.handlers:
        trace, own_remarks = handled(trace, handler, places, matters, schema)
        remarks += own_remarks
    if schema.has_checks:
        trace, own_remarks = checked(trace, places, matters, schema)
        remarks += own_remarks
    if marks:
        trace = without_rejected_findings(trace, marks)  # a verdict overrules a handler and a check too
        is_doubted = np.zeros(series.values.shape, dtype=bool)
        is_doubted[:, places] = verdicts.fault > 0 if verdicts else False
        trace = with_labels_applied(trace, marks, ~np.isnan(series.values), is_doubted)

    sent_names = schema.locate(table)
    names = {column.name: column.name for column in schema.numbers} if schema.long else sent_names
    changes = log_of(trace, places, is_open, readings, schema, names, verdicts)
    is_present = np.array([column.name in names for column in schema.numbers])
    if why_exempt is not None:
        changes = with_exemptions(changes, why_exempt, may_be_logged, readings, schema, is_present)
    changes = changes.with_remarks(remarks)
    if schema.long:
        changes = by_table_row(changes, readings, sent_names.get(schema.long.value, schema.long.value))
    return with_missing_rows(changes, trace, places, readings, schema, np.flatnonzero(is_present))


def sure_trace(lane: Lane, series: Series, places: Ints, schema: Schema, context: Context | None) -> Trace:
    """A series as `clean_numbers` would leave it, apart from the user's checks and labels."""
    trace = _trace(lane, schema, context.verdicts if context else None, series, wants_certainty=True)
    trace.values.put(beyond_repair(trace, places, schema, context), np.nan)
    return trace


def _marks_of(series: Series, readings: Readings, schema: Schema, context: Context | None) -> Marks | None:
    """For the history too, so that nothing is estimated from an earlier reading that has been rejected since."""
    if context is None or not context.labels:
        return None
    timeline = series.timeline
    times = None if readings.times is None else timeline.times
    return Marks.of(context.labels, Places(timeline.key_of_row, readings.keys, times), schema)


def _trace(
    lane: Lane,
    schema: Schema,
    verdicts: Verdicts | None,
    series: Series,
    matters: Mask | None = None,
    *,
    wants_certainty: bool = False,
) -> Trace:
    """Run the steps with each sensor rescaled, and give the result in the sensors' own units."""
    if verdicts is None:
        return lane.trace(series, schema.held_kinds, matters)
    rescalings = verdicts.rescalings
    key_of_row = series.timeline.key_of_row
    trace = lane.trace(series.with_values(rescaled(series.values, rescalings, key_of_row)), schema.held_kinds, matters)
    if wants_certainty:
        trace = _sure(trace, verdicts, schema, rescalings)
        if lane.second_opinion:
            second = lane.second_opinion.trace(trace.given, schema.held_kinds)
            second = _sure(second, verdicts, schema, rescalings)
            trace = trace.deferring_to(second).with_doubts_of(second)
    trace = with_values_held(trace, schema.is_on_change)
    if rescalings is None:
        return trace
    is_kept = trace.values == trace.given.values
    values = np.where(is_kept, series.values, unscaled(trace.values, rescalings, key_of_row))
    return replace(trace, given=series, values=values)


def _sure(trace: Trace, verdicts: Verdicts, schema: Schema, rescalings: Floats | None) -> Trace:
    trace = without_ignored_findings(without_timely_findings(trace, schema.is_on_change), schema)
    return with_sure_changes(trace, verdicts.norms, is_in_declared_range(trace.given, schema, rescalings))


def _unwrapped(trace: Trace, series: Series, wraps_at: Floats) -> Trace:
    """The trace with the true values of the negative readings that were sent as unsigned numbers."""
    if not wraps_at.any():
        return trace
    true = series.values - wraps_at[:, None]
    cells = np.flatnonzero((true < 0) & (-true < wraps_at[:, None] / 2))
    return trace.with_cells_set(cells, true.take(cells), (HEALTH, "read again as a signed 16-bit number"))


def _held_too_long(trace: Trace, places: Ints, verdicts: Verdicts, schema: Schema) -> Ints:
    """The cells that steps changed in a run of one value that is too long, with its history, for a short fault."""
    is_old = verdicts.age > longest_short_fault(schema)
    cells = _cells_of(is_old, places, trace.given)
    return cells[trace.found_by.take(cells) != UNTOUCHED]


def _cells_of(chosen: Mask, places: Ints, series: Series) -> Ints:
    """The flat positions in the series of the batch's `chosen` cells. `places` has each row's position."""
    column, row = true_cells(chosen)
    return column * len(series) + places[row]
