"""Writes a cleaned table's numbers in the form that its output format needs.

This changes no value, and is not logged.
"""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from cleanlane.arrays import Floats, Mask
from cleanlane.io.arrow_table import ColumnTable
from cleanlane.io.cells.numbers import Numbers
from cleanlane.io.record_table import RecordTable
from cleanlane.io.table import Patch, Table, plain_numbers
from cleanlane.schema.batch_reader import lines_of_rows, read_columns
from cleanlane.schema.column import Column, Kind
from cleanlane.schema.model import Schema


def with_respellings(table: Table, repairs: dict[str, Patch], schema: Schema) -> dict[str, Patch]:
    """Return the `repairs` by column, extended to rewrite cells such as "21,5" or "20.6 °C" as plain numbers."""
    patches = dict(repairs)
    names = schema.locate(table)
    columns = read_columns(table, schema)
    for column in schema.sent_numbers:
        if column.name not in names or not schema.repairs(column):
            continue
        name = names[column.name]
        numbers = columns[name]
        is_rewritten = np.zeros(len(table), dtype=bool) if numbers.respelled is None else numbers.respelled.copy()
        if column.kind is Kind.NUMBER:  # its "N/A" becomes an empty cell
            is_rewritten |= np.isnan(numbers.values) & ~_unreadable(numbers)
        if not is_rewritten.any():
            continue
        if schema.long:
            is_rewritten &= np.append(schema.is_repaired, False)[lines_of_rows(table, schema)[0]]
        values = numbers.values.copy()
        if name in repairs:
            values[repairs[name].rows] = repairs[name].values
            is_rewritten[repairs[name].rows] = True
        patches[name] = Patch(np.flatnonzero(is_rewritten), values[is_rewritten])
    return patches


def typed_and_patched(table: ColumnTable, repairs: dict[str, Patch], schema: Schema, *, may_mix: bool) -> Table:
    """Return the table with its repairs applied, and with numeric columns that came as text converted to numbers.

    This is for output formats that have types. Unreadable text that is kept in a numeric column stays text. Its whole
    column then stays text too, unless `may_mix` says that the format allows several types in one column.
    """
    names = schema.locate(table)
    columns = table.columns
    numeric = {names[c.name]: c for c in schema.columns if c.name in names and c.decimals is not None}
    sent_as_text = {name: column for name, column in numeric.items() if pa.types.is_string(columns[name].type)}
    read = read_columns(table, schema) if sent_as_text else {}
    typed = {}
    mixed = {}
    for name, column in sent_as_text.items():
        if name not in read:
            typed[name] = _typed_whole(columns[name], column)
            continue
        values = read[name].values.copy()
        is_text = _unreadable(read[name]).copy()
        if name in repairs:
            values[repairs[name].rows] = repairs[name].values
            is_text[repairs[name].rows] = False
        if not is_text.any():
            typed[name] = _typed(values, column)
        elif may_mix:
            mixed[name] = np.where(
                is_text, columns[name].to_numpy(zero_copy_only=False), np.array(plain_numbers(values), dtype=object)
            )
    other_repairs = {name: patch for name, patch in repairs.items() if name not in typed}
    result = ColumnTable(columns | typed).patched(other_repairs)
    if not mixed:
        return result
    records = result.to_records()
    for name, cells in mixed.items():
        for record, cell in zip(records, cells.tolist(), strict=True):
            record[name] = cell
    return RecordTable(records)


def _unreadable(numbers: Numbers) -> Mask:
    return np.zeros(len(numbers.values), dtype=bool) if numbers.unreadable is None else numbers.unreadable


def _typed_whole(cells: pa.Array, column: Column) -> pa.Array:
    """Convert a text column that is not cleaned to numbers, or return it unchanged if that would lose anything.

    Something is lost if a cell is no number of the column's type, or if an identifier such as 007 would change.
    """
    with suppress(pa.ArrowInvalid):
        typed = cells.cast(pa.float64() if column.decimals else pa.int64())
        if column.kind is not Kind.IDENTIFIER or typed.cast(pa.string()).equals(cells):  # 007 keeps its zeros
            return typed
    return cells


def _typed(values: Floats, column: Column) -> pa.Array:
    floats = pa.array(values, mask=np.isnan(values))
    with suppress(pa.ArrowInvalid):
        return floats if column.decimals else floats.cast(pa.int64())
    return floats
