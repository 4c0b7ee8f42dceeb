"""The cleaned table: the raw one with its change log applied."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from cleanlane.arrays import Ints
from cleanlane.lane.changes import Changes
from cleanlane.lane.flags import with_flags
from cleanlane.tables.columns import ColumnTable
from cleanlane.tables.formats import Format
from cleanlane.tables.numbers import Numbers, read_numbers, read_together
from cleanlane.tables.schema import Column, Kind, Schema
from cleanlane.tables.table import Patch, Table, as_list


def cleaned_table(table: Table, changes: Changes, schema: Schema, format: Format | None = None) -> Table:
    """The raw table with its repairs, and with numbers spelled as the format that it is bound for spells them."""
    cleaned = _repaired(table, changes.made(), schema, format)
    if schema.flags:
        cleaned = with_flags(cleaned, table, changes, schema)
    return cleaned.take(np.delete(np.arange(len(table)), changes.dropped)) if changes.dropped else cleaned


def _repaired(table: Table, changes: Changes, schema: Schema, format: Format | None) -> Table:
    repairs = {}
    for name, part in changes.by_column():
        if changes.is_text(name):
            table = _reworded(table, name, changes.row[part], changes.spelled(changes.new[part]))
        else:
            repairs[name] = Patch(changes.row[part], changes.new[part])
    if not isinstance(table, ColumnTable):
        return table.patched(_with_respellings(table, repairs, schema))
    if format is Format.CSV:
        # Only a comma, a grouping point or a stray space needs respelling, and most batches have none.
        numbers = changes.names[: len(changes.names) - changes.text_columns]
        is_plain = schema.decimal != "," and table.has_plain_numbers(numbers)
        return table.patched(repairs if is_plain else _with_respellings(table, repairs, schema))
    names, columns = schema.locate(table), table.columns
    numeric = {
        names[column.name]: column for column in schema.columns if column.name in names and column.decimals is not None
    }
    texts = {name: column for name, column in numeric.items() if pa.types.is_string(columns[name].type)}
    measured = [name for name, column in texts.items() if column.name in schema.number_names]
    plain = read_together(table, measured, schema.decimal)
    read = {} if plain is None else dict(zip(measured, map(Numbers, plain), strict=True))
    typed = {n: _typed(columns[n], read.get(n), column, repairs.pop(n, None), schema) for n, column in texts.items()}
    return ColumnTable(columns | typed).patched(repairs)


def _reworded(table: Table, name: str, rows: Ints, words: list[str | None]) -> Table:
    """With repairs to text. A column of codes that came as whole numbers gets numbers."""
    cells = np.full(len(table), None)
    cells[rows] = words
    repairs, sent = pa.array(cells, pa.string()), as_list(table.column(name))
    if any(type(cell) in (int, float) for cell in sent) and not any(word and word[0] == "0" for word in words):
        with suppress(pa.ArrowInvalid):
            repairs = repairs.cast(pa.int64())
    return table.with_cells(name, repairs)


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


def _with_respellings(table: Table, repairs: dict[str, Patch], schema: Schema) -> dict[str, Patch]:
    """The repairs, and the same number again for each cell spelled like "21,5". That is no change to log."""
    patches, names = dict(repairs), schema.locate(table)
    for name in (names[column.name] for column in schema.numbers if column.name in names and schema.repairs(column)):
        numbers = schema.read_column(table, name)
        if numbers.respelled is not None and numbers.respelled.any():
            values, rewrite = numbers.values.copy(), numbers.respelled.copy()
            if name in repairs:
                values[repairs[name].rows], rewrite[repairs[name].rows] = repairs[name].values, True
            patches[name] = Patch(np.flatnonzero(rewrite), values[rewrite])
    return patches
