"""Revises a finished batch for labels or faults that came later.

Only the affected rows get a new result.
"""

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
from cleanlane.pipeline.revision.affected_rows import affected_rows
from cleanlane.schema.model import DEFAULT_MAX_FILL, Schema
from cleanlane.schema.readings import Readings


class Earlier(NamedTuple):
    """A batch's earlier result that is to be revised, with the labels that it was made under."""

    changes: Changes
    labels: tuple[Label, ...]
    # The sensors for which health's judgements have changed since. None means that the whole batch is to be cleaned.
    sensors: tuple[str, ...] | None = ()


def revise_batch(
    lane: Lane, table: Table, readings: Readings, schema: Schema, context: Context, earlier: Earlier
) -> Changes:
    """Return a batch's earlier change log, with the rows that new labels or newly found faults affect cleaned again.

    Rows that were dropped stay dropped.
    """
    reach = max(lane.history_for(schema), DEFAULT_MAX_FILL)
    is_affected = affected_rows(readings, schema, context, earlier.labels, reach)
    if sensors := set(earlier.sensors or ()):
        is_affected |= np.array([key in sensors for key in readings.keys])[readings.key_of_row]
    if not is_affected.any():
        return earlier.changes
    is_outdated = is_affected[readings.row_of_table_row]
    is_outdated[earlier.changes.dropped] = False

    # The whole batch is cleaned, since an estimate also depends on what the other sensors read at the time.
    fresh = clean_numbers(lane, table, readings, schema, context)
    estimates = {(one.row, one.seconds): one.values for one in fresh.inserted}
    inserted = [
        one._replace(values=estimates.get((one.row, one.seconds), one.values)) if is_outdated[one.row] else one
        for one in earlier.changes.inserted
    ]
    log = replace(
        earlier.changes, causes=list(dict.fromkeys([*earlier.changes.causes, *fresh.causes])), inserted=inserted
    )
    before = log_by_row(earlier.changes, log, len(is_outdated))
    redone = log_by_row(fresh, log, len(is_outdated))
    after = {name: np.where(is_outdated[:, None], redone[name], cells) for name, cells in before.items()}
    return with_rows_of(log, before, after)
