"""Revising a finished batch for labels that came later. Only the affected rows are cleaned again."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cleanlane.io.table import Table
from cleanlane.labels.label import Label
from cleanlane.pipeline.changelog.by_row import log_by_row, with_rows_of
from cleanlane.pipeline.changelog.changes import Changes
from cleanlane.pipeline.cleaning import clean_numbers
from cleanlane.pipeline.history.last_readings import Context
from cleanlane.pipeline.lane import Lane
from cleanlane.pipeline.revision.affected_rows import affected_rows, with_neighbours
from cleanlane.schema.model import DEFAULT_MAX_FILL, Schema
from cleanlane.schema.readings import Readings


class Earlier(NamedTuple):
    """The result that is to be revised, and the labels that it was made under."""

    changes: Changes
    labels: tuple[Label, ...]


def revise_batch(
    lane: Lane, table: Table, readings: Readings, schema: Schema, context: Context, earlier: Earlier
) -> Changes:
    """The earlier log, with the rows that the context's labels affect cleaned again. Dropped rows stay dropped."""
    reach = max(lane.history_for(schema), DEFAULT_MAX_FILL)
    is_affected = affected_rows(readings, schema, context, earlier.labels, reach)
    if not is_affected.any():
        return earlier.changes
    is_outdated = is_affected[readings.row_of_table_row]
    is_outdated[earlier.changes.dropped] = False
    outdated = np.flatnonzero(is_outdated)
    if not len(outdated):
        return earlier.changes

    rows, has_history = with_neighbours(readings.row_of_table_row[outdated], readings, reach)
    seen = np.flatnonzero(np.isin(readings.row_of_table_row, rows))
    part = context.of_rows(rows, readings, has_history)
    fresh = clean_numbers(lane, table.take(seen), readings.take(rows), schema, part)

    estimates = {(int(seen[one.row]), one.seconds): one.values for one in fresh.inserted}
    inserted = [
        one._replace(values=estimates.get((one.row, one.seconds), one.values)) if is_outdated[one.row] else one
        for one in earlier.changes.inserted
    ]
    log = replace(
        earlier.changes, causes=list(dict.fromkeys([*earlier.changes.causes, *fresh.causes])), inserted=inserted
    )
    before = log_by_row(earlier.changes, log, len(is_outdated))
    after = {name: cells.copy() for name, cells in before.items()}
    for name, cells in log_by_row(fresh, log, len(seen)).items():
        after[name][outdated] = cells[seen.searchsorted(outdated)]
    return with_rows_of(log, before, after)
