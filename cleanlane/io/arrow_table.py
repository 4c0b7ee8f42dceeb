"""Defines `ColumnTable`, a table of Arrow arrays, which hold text for CSV and typed values for Parquet."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cleanlane.arrays import Bytes, Ints, Mask
from cleanlane.io.cells.numbers import read_numbers
from cleanlane.io.record_table import RecordTable
from cleanlane.io.table import Patch, Table, as_text, companion_name, text_and_bounds


class ColumnTable(Table):
    """A `Table` that stores each column as an Arrow array. All the arrays have the same length."""

    def __init__(self, columns: Mapping[str, pa.Array]) -> None:
        self.columns = dict(columns)
        self.names = list(columns)

    @staticmethod
    def from_arrow(table: pa.Table | pa.RecordBatch) -> "ColumnTable":
        """Return a `ColumnTable` with the columns of an Arrow table or record batch."""
        if isinstance(table, pa.Table):
            batches = table.to_batches()
            if len(batches) == 1:  # its columns need no joining
                table = batches[0]
        return ColumnTable(dict(zip(table.schema.names, map(_as_simple_array, table.columns), strict=True)))

    def __len__(self) -> int:
        return len(self.columns[self.names[0]]) if self.names else 0

    def column(self, name: str) -> pa.Array:
        return self.columns[name]

    def end_to_end(self, names: Sequence[str]) -> "pa.Array | None":
        columns = [self.columns[name] for name in names]
        return pa.concat_arrays(columns) if all(isinstance(cells, pa.StringArray) for cells in columns) else None

    def has_plain_numbers(self, names: Collection[str]) -> bool:
        return all(_has_plain_numbers(self.columns[name]) for name in names)

    def take(self, rows: Ints) -> "ColumnTable":
        return ColumnTable({name: column.take(rows) for name, column in self.columns.items()})

    def renamed(self, names: Mapping[str, str]) -> "ColumnTable":
        return ColumnTable({names.get(name, name): column for name, column in self.columns.items()})

    def with_companions(self, suffix: str, companions: Mapping[str, pa.Array]) -> "ColumnTable":
        columns = {}
        for name, cells in self.columns.items():
            columns[name] = cells
            if name in companions:
                columns[companion_name(name, suffix, self.columns)] = companions[name]
        return ColumnTable(columns)

    def patched(self, patches: Mapping[str, Patch]) -> "ColumnTable":
        texts = {name: patch for name, patch in patches.items() if isinstance(self.columns[name], pa.StringArray)}
        changed = {name: _apply(self.columns[name], patch) for name, patch in patches.items() if name not in texts}
        if texts:
            changed |= self._patched_texts(texts)
        return ColumnTable(self.columns | changed)

    def _patched_texts(self, patches: Mapping[str, Patch]) -> dict[str, pa.Array]:
        """Write new numbers into some cells of several text columns, and return the new columns by name.

        `patches` maps each column's name to the rows to change and their new values. One call to Arrow does all the
        columns.
        """
        length = len(self)
        rows = np.concatenate([patch.rows + index * length for index, patch in enumerate(patches.values())])
        values = np.concatenate([patch.values for patch in patches.values()])
        joined = _apply(self.end_to_end(list(patches)), Patch(rows, values))
        return {name: joined.slice(index * length, length) for index, name in enumerate(patches)}

    def with_cells(self, name: str, cells: pa.Array) -> "ColumnTable":
        old = self.columns[name]
        if pa.types.is_string(cells.type):
            old = as_text(old)
        else:
            cells = cells.cast(old.type)
        return ColumnTable(self.columns | {name: pc.coalesce(cells, old)})


def joined_end_to_end(tables: Sequence[Table]) -> Table:
    """Concatenate the rows of several tables into one table, which has every column that any of them has.

    If all the tables are `RecordTable`s, so is the result. Otherwise every cell is converted to text.
    """
    of_records = [table for table in tables if isinstance(table, RecordTable)]
    if len(of_records) == len(tables):
        return RecordTable([record for table in of_records for record in table.records])
    names = dict.fromkeys(name for table in tables for name in table.names)

    def cells(table: Table, name: str) -> pa.Array:
        return as_text(table.column(name)) if name in table.names else pa.nulls(len(table), pa.string())

    return ColumnTable({name: pa.concat_arrays([cells(table, name) for table in tables]) for name in names})


def _as_simple_array(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return an Arrow column as a single chunk, without dictionary encoding, and with any text as `pa.string()`."""
    if isinstance(column, pa.StringArray):
        return column
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    is_other_text = pa.types.is_large_string(column.type) or pa.types.is_string_view(column.type)
    return column.cast(pa.string()) if is_other_text else column


def _starts_of_units(text: Bytes) -> Mask:
    """Return a mask of the bytes that follow a digit and may begin a unit, such as the "k" in "5kW"."""
    is_digit = (text >= ord("0")) & (text <= ord("9"))
    is_letter = ((text >= ord("A")) & (text != ord("e")) & (text != ord("E"))) | (text == ord("%"))
    return is_letter & np.roll(is_digit, 1)


def _has_plain_numbers(cells: pa.Array) -> bool:
    if not pa.types.is_string(cells.type):
        return True
    text, _ = text_and_bounds(cells)
    is_plain = text.isascii() and not (b"," in text or b" " in text or b"'" in text)
    return is_plain and not _starts_of_units(np.frombuffer(text, np.uint8)).any()


def _apply(column: pa.Array, patch: Patch) -> pa.Array:
    """Return a copy of an Arrow column with the patch's numbers written into it.

    The column keeps its type if that type can hold the new numbers. Otherwise the column is converted to floats.
    """
    mask = np.zeros(len(column), dtype=bool)
    mask[patch.rows] = True
    if np.isnan(patch.values).all():
        return column.take(pa.array(np.arange(len(column)), mask=mask))
    values = pa.array(patch.values, mask=np.isnan(patch.values))
    with suppress(pa.ArrowException):
        return pc.replace_with_mask(column, pa.array(mask), values.cast(column.type))
    # The type cannot hold the patch, as with 21.5 among integers, or any number among nulls or lists.
    numbers = read_numbers(column).values
    return pc.replace_with_mask(pa.array(numbers, mask=np.isnan(numbers)), pa.array(mask), values)
