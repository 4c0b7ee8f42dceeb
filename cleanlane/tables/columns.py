"""A table in Arrow columns: text from CSV, typed from Parquet."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cleanlane.arrays import Ints
from cleanlane.tables.numbers import read_numbers
from cleanlane.tables.records import RecordTable
from cleanlane.tables.table import Patch, Table, as_text


class ColumnTable(Table):
    """Named Arrow arrays of one length."""

    def __init__(self, columns: Mapping[str, pa.Array]) -> None:
        self.columns = dict(columns)
        self.names = list(columns)

    @staticmethod
    def from_arrow(table: pa.Table | pa.RecordBatch) -> "ColumnTable":
        """Wrap an Arrow table."""
        if isinstance(table, pa.Table) and len(batches := table.to_batches()) == 1:
            table = batches[0]
        return ColumnTable(dict(zip(table.schema.names, map(_plain, table.columns), strict=True)))

    def __len__(self) -> int:
        return len(self.columns[self.names[0]]) if self.names else 0

    def column(self, name: str) -> pa.Array:
        return self.columns[name]

    def end_to_end(self, names: Sequence[str]) -> "pa.Array | None":
        columns = [self.columns[name] for name in names]
        return pa.concat_arrays(columns) if all(isinstance(cells, pa.StringArray) for cells in columns) else None

    def has_plain_numbers(self, names: Collection[str]) -> bool:
        """Whether these columns are free of what makes a number need respelling: commas, spaces and the like."""
        return all(_is_plain(self.columns[name]) for name in names)

    def take(self, rows: Ints) -> "ColumnTable":
        return ColumnTable({name: column.take(rows) for name, column in self.columns.items()})

    def renamed(self, names: Mapping[str, str]) -> "ColumnTable":
        return ColumnTable({names.get(name, name): column for name, column in self.columns.items()})

    def with_companions(self, suffix: str, companions: Mapping[str, pa.Array]) -> "ColumnTable":
        columns = {}
        for name, cells in self.columns.items():
            columns[name] = cells
            if name in companions:
                columns[name + suffix] = companions[name]
        return ColumnTable(columns)

    def patched(self, patches: Mapping[str, Patch]) -> "ColumnTable":
        texts = {name: patch for name, patch in patches.items() if isinstance(self.columns[name], pa.StringArray)}
        changed = {name: _apply(self.columns[name], patch) for name, patch in patches.items() if name not in texts}
        if texts:
            size = len(self)
            rows = np.concatenate([patch.rows + index * size for index, patch in enumerate(texts.values())])
            values = np.concatenate([patch.values for patch in texts.values()])
            joined = _apply(self.end_to_end(list(texts)), Patch(rows, values))
            changed |= {name: joined.slice(index * size, size) for index, name in enumerate(texts)}
        return ColumnTable(self.columns | changed)

    def with_cells(self, name: str, cells: pa.Array) -> "ColumnTable":
        old = self.columns[name]
        old, cells = (as_text(old), as_text(cells)) if pa.types.is_string(cells.type) else (old, cells.cast(old.type))
        return ColumnTable(self.columns | {name: pc.coalesce(cells, old)})


def joined_end_to_end(tables: Sequence[Table]) -> Table:
    """The rows of all, with every column that any has. Records stay records, and other cells become text."""
    if all(isinstance(table, RecordTable) for table in tables):
        return RecordTable([record for table in tables for record in table.to_records()])
    names = dict.fromkeys(name for table in tables for name in table.names)

    def cells(table: Table, name: str) -> pa.Array:
        return as_text(table.column(name)) if name in table.names else pa.nulls(len(table), pa.string())

    return ColumnTable({name: pa.concat_arrays([cells(table, name) for table in tables]) for name in names})


def _plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.StringArray):
        return column
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    is_other_text = pa.types.is_large_string(column.type) or pa.types.is_string_view(column.type)
    return column.cast(pa.string()) if is_other_text else column


def _is_plain(cells: pa.Array) -> bool:
    if not pa.types.is_string(cells.type) or cells.buffers()[2] is None:
        return True
    _, offsets, data = cells.buffers()  # which other columns may share
    start, stop = np.frombuffer(offsets, np.int32)[[cells.offset, cells.offset + len(cells)]].tolist()
    text = data[start:stop].to_pybytes()
    return text.isascii() and not (b"," in text or b" " in text or b"'" in text)


def _apply(column: pa.Array, patch: Patch) -> pa.Array:
    mask = np.zeros(len(column), dtype=bool)
    mask[patch.rows] = True
    values = pa.array(patch.values, mask=np.isnan(patch.values))
    with suppress(pa.ArrowException):
        return pc.replace_with_mask(column, pa.array(mask), values.cast(column.type))
    # The column's type cannot hold the repair: 21.5 among integers, or any number among nulls or lists.
    numbers = read_numbers(column).values
    return pc.replace_with_mask(pa.array(numbers, mask=np.isnan(numbers)), pa.array(mask), values)
