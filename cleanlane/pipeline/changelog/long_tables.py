"""Converts the change log of a long table, which has one row for each value, between its two layouts.

Steps produce the log with one column for each quantity. Users get it by the table's own rows.
"""

from dataclasses import replace

import numpy as np

from cleanlane.pipeline.changelog.changes import Changes
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings


def by_table_row(changes: Changes, readings: Readings, value: str) -> Changes:
    """Return a long table's change log renumbered by the table's own rows, with one column named `value`.

    `changes` must have one column for every quantity. `value` is the table's name for its column of values.
    """
    assert readings.sources
    line, row = readings.sources
    is_checked = np.array([changes.checked(name, len(readings)) for name in changes.names])
    is_unchecked = (line < 0) | ~is_checked[line, row]
    remarks = [
        remark._replace(row=own)
        for remark in changes.remarks
        for own in readings.table_rows[:, remark.row].tolist()
        if own >= 0
    ]
    return replace(
        changes,
        names=[value],
        row=readings.table_rows[changes.column, changes.row],
        column=np.zeros(len(changes), dtype=np.int64),
        remarks=remarks,
        unchecked=np.packbits(is_unchecked).tobytes() if is_unchecked.any() else b"",
    ).in_order()


def by_quantity(changes: Changes, readings: Readings, schema: Schema) -> Changes:
    """Return a long table's change log with one column for each quantity, which undoes `by_table_row`.

    The log of a wide table, or of a table that was not cleaned, is returned as it is.
    """
    if readings.sources is None or not changes.names:
        return changes
    line, row = readings.sources
    is_unchecked = ~changes.checked(changes.names[0], len(row))[readings.table_rows]
    return replace(
        changes,
        names=[column.name for column in schema.numbers],
        row=row[changes.row],
        column=line[changes.row],
        remarks=[remark._replace(row=int(row[remark.row])) for remark in changes.remarks],
        unchecked=np.packbits(is_unchecked).tobytes(),
    ).in_order()
