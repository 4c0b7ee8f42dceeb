"""Assembles the change log of a batch's numeric columns from its parts."""

from collections.abc import Sequence

import numpy as np

from cleanlane.pipeline.changelog.changes import Changes, Remark
from cleanlane.pipeline.changelog.long_tables import by_table_row
from cleanlane.pipeline.changelog.number_entries import entries_of
from cleanlane.pipeline.evidence.exempt_cells import with_exemptions
from cleanlane.pipeline.output.missing_rows import with_missing_rows
from cleanlane.pipeline.preparing import PreparedBatch
from cleanlane.pipeline.trace import Trace


def log_of_numbers(trace: Trace, batch: PreparedBatch, remarks: Sequence[Remark]) -> Changes:
    """Return the whole change log of a batch's numeric columns, numbered by the raw table's own rows.

    The log has the cells that were changed or doubted, and the cells that no step may repair, such as unknown text. It
    also has the `remarks`, which drop or flag whole rows, and the rows that sensors did not send.
    """
    schema = batch.schema
    readings = batch.readings
    sent_names = schema.locate(batch.table)
    names = {column.name: column.name for column in schema.numbers} if schema.long else sent_names
    is_present = np.array([column.name in names for column in schema.numbers])
    changes = entries_of(trace, batch, names, is_present)
    if batch.why_exempt is not None:
        changes = with_exemptions(changes, batch.why_exempt, batch.may_be_logged, readings, schema, is_present)
    changes = changes.with_remarks(remarks)
    if schema.long:
        changes = by_table_row(changes, readings, sent_names.get(schema.long.value, schema.long.value))
    return with_missing_rows(changes, trace, batch.places, readings, schema, is_present.nonzero()[0])
