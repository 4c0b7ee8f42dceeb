"""Spelling a cleaned table's numbers as its output format wants them. This changes no value, and is not logged."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from cleanlane.tables.columns import ColumnTable
from cleanlane.tables.numbers import Numbers, read_numbers, read_together
from cleanlane.tables.schema import Column, Kind, Schema
from cleanlane.tables.table import Patch, Table


def with_respellings(table: Table, repairs: dict[str, Patch], schema: Schema) -> dict[str, Patch]:
    """The repairs, and a patch with the same number for each cell that is spelled like "21,5"."""
    patches = dict(repairs)
    names = schema.locate(table)
    for column in schema.numbers:
        if column.name not in names or not schema.repairs(column):
            continue
        name = names[column.name]
        numbers = schema.read_column(table, name)
        if numbers.respelled is None or not numbers.respelled.any():
            continue
        values = numbers.values.copy()
        is_rewritten = numbers.respelled.copy()
        if name in repairs:
            values[repairs[name].rows] = repairs[name].values
            is_rewritten[repairs[name].rows] = True
        patches[name] = Patch(np.flatnonzero(is_rewritten), values[is_rewritten])
    return patches


def typed_and_patched(table: ColumnTable, repairs: dict[str, Patch], schema: Schema) -> Table:
    """The repaired table for a format that has types: numeric columns that came as text become numbers."""
    names = schema.locate(table)
    columns = table.columns
    numeric = {names[c.name]: c for c in schema.columns if c.name in names and c.decimals is not None}
    sent_as_text = {name: column for name, column in numeric.items() if pa.types.is_string(columns[name].type)}
    cleaned = [name for name, column in sent_as_text.items() if column.name in schema.number_names]
    plain = read_together(table, cleaned, schema.decimal)
    numbers = {} if plain is None else dict(zip(cleaned, map(Numbers, plain), strict=True))
    typed = {
        name: _typed(columns[name], numbers.get(name), column, repairs.get(name), schema)
        for name, column in sent_as_text.items()
    }
    other_repairs = {name: patch for name, patch in repairs.items() if name not in typed}
    return ColumnTable(columns | typed).patched(other_repairs)


def _typed(cells: pa.Array, numbers: Numbers | None, column: Column, repair: Patch | None, schema: Schema) -> pa.Array:
    """A column of text as numbers. It stays text if that would lose a cell which the log does not hold."""
    if column.name not in schema.number_names:
        with suppress(pa.ArrowInvalid):
            typed = cells.cast(pa.float64() if column.decimals else pa.int64())
            if column.kind is not Kind.IDENTIFIER or typed.cast(pa.string()).equals(cells):  # 007 keeps its zeros
                return typed
        return cells
    numbers = numbers or read_numbers(cells, schema.decimal)
    if repair is None and numbers.unreadable is not None and numbers.unreadable.any():
        return cells
    values = numbers.values.copy()
    if repair is not None:
        values[repair.rows] = repair.values
    floats = pa.array(values, mask=np.isnan(values))
    with suppress(pa.ArrowInvalid):
        return floats if column.decimals else floats.cast(pa.int64())
    return floats
