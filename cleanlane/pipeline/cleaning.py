"""Cleans one batch on a lane, turning its readings, its history and health's judgements into a change log."""

from dataclasses import replace

from cleanlane.io.table import Table
from cleanlane.pipeline.changelog.changes import Changes, Remark
from cleanlane.pipeline.changelog.number_log import log_of_numbers
from cleanlane.pipeline.changelog.text_entries import log_of_text
from cleanlane.pipeline.changelog.untuned_log import untuned_log
from cleanlane.pipeline.evidence.user_labels import with_labels_applied
from cleanlane.pipeline.evidence.weighing import run_steps
from cleanlane.pipeline.history.last_readings import Context
from cleanlane.pipeline.lane import Lane
from cleanlane.pipeline.preparing import prepare
from cleanlane.pipeline.repair_limits import with_signs_restored, within_limits, without_lasting_repairs
from cleanlane.pipeline.text_repairs import with_allowed_words
from cleanlane.pipeline.user_rules.checks import checked, redone_where_broken
from cleanlane.pipeline.user_rules.handlers import handled
from cleanlane.pipeline.user_rules.repeated_rows import repeated_rows
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings
from cleanlane.stream_names import is_no_tuning


def clean_batch(
    lane: Lane, table: Table, readings: Readings, schema: Schema, context: Context | None = None, model: str = ""
) -> Changes:
    """Clean a batch's numbers, text and repeated rows on a lane, and return the change log.

    `readings` is `schema.read(table)`. `context` has the sensors' earlier readings, health's judgements and the labels.
    `model` is the version of the tuning, which the log records.
    """
    if is_no_tuning(model):
        return untuned_log(readings, schema, model)
    changes = clean_numbers(lane, table, readings, schema, context) if schema.numbers else Changes.none()
    if text := with_allowed_words(lane.text, schema):
        changes = changes.followed_by(log_of_text(text, table, schema))
    changes = changes.with_remarks(repeated_rows(table, schema, context.repeated if context else None))
    return replace(changes, model=model)


def clean_numbers(lane: Lane, table: Table, readings: Readings, schema: Schema, context: Context | None) -> Changes:
    """Clean a batch's numeric columns on a lane, and return their change log.

    The stages hand on a trace, which records the step that doubted each cell and the step that set it.
    """
    # 1. Join the batch to its sensors' earlier readings, and hide the readings that health or the user has rejected.
    batch = prepare(table, readings, schema, context, lane.history_for(schema))

    # 2. Run the lane's steps, and keep the changes that are proven.
    trace = run_steps(lane, schema, batch.judgements, batch.visible, batch.matters if lane.is_cascading else None)

    # 3. Take back the repairs that go too far, redo the rows that break a check, and mend unsigned numbers.
    trace = within_limits(without_lasting_repairs(trace, batch), batch)
    if schema.has_checks and lane.better:
        trace = within_limits(redone_where_broken(trace, lane.better, batch), batch)
    trace = with_signs_restored(trace, batch)

    # 4. Apply the user's handlers, checks and labels. Each overrules what came before it.
    remarks: list[Remark] = []
    for handler in schema.handlers:
        trace, own_remarks = handled(trace, handler, batch.places, batch.matters, schema)
        remarks += own_remarks
    if schema.has_checks:
        trace, own_remarks = checked(trace, batch.places, batch.matters, schema)
        remarks += own_remarks
    trace = with_labels_applied(trace, batch)

    # 5. Write the log.
    return log_of_numbers(trace, batch, remarks)
