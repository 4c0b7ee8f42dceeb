"""Reading and writing Parquet, in which a few bytes can stand for a great many cells."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cleanlane.errors import InputError, quoted
from cleanlane.tables.columns import ColumnTable
from cleanlane.tables.limits import Limits
from cleanlane.tables.table import Table, as_text


def read_parquet(body: bytes, limits: Limits) -> ColumnTable:
    """Read a file, once its own account of its size is within the limits."""
    import pyarrow.parquet as parquet

    try:
        about = parquet.read_metadata(pa.BufferReader(body))
        leaves = [about.schema.column(index) for index in range(about.num_columns)]
        _check_account(about, leaves, limits)
        # Text stays in its dictionaries until its full length is known.
        text = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"]
        packed = parquet.ParquetFile(pa.BufferReader(body), read_dictionary=text).read(use_threads=False)
        packed.validate(full=True)
        size = sum(_text_bytes(chunk, limits) for column in packed.columns for chunk in column.chunks)
        limits.check("max_body_bytes", size)
        table = packed.cast(about.schema.to_arrow_schema()) if any("." in path for path in text) else packed
        if len(set(table.column_names)) < table.num_columns:
            raise ValueError("two columns have one name")
        return ColumnTable.from_arrow(table)
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"this is not valid Parquet ({quoted(error, 120)}). Write the file again.") from None


def write_parquet(table: Table) -> bytes:
    """The table as a file."""
    import pyarrow.parquet as parquet

    columns, sink = pa.table(table.to_arrow()), pa.BufferOutputStream()
    for index, field in enumerate(columns.schema):
        if "struct<>" in str(field.type):  # Parquet cannot hold an empty object
            columns = columns.set_column(index, field.name, as_text(table.column(field.name)))
    parquet.write_table(columns, sink)
    return sink.getvalue().to_pybytes()


def _check_account(about: Any, leaves: list[Any], limits: Limits) -> None:
    groups = [about.row_group(index) for index in range(about.num_row_groups)]
    limits.check_shape(max(about.num_rows, sum(group.num_rows for group in groups)), len(leaves))
    limits.check("max_nesting", max((leaf.max_definition_level / 2 for leaf in leaves), default=0))
    chunks = [(group.column(index), leaf) for group in groups for index, leaf in enumerate(leaves)]
    limits.check("max_cells", sum(chunk.num_values for chunk, _ in chunks))
    sizes = (max(chunk.total_uncompressed_size, chunk.num_values * leaf.length) for chunk, leaf in chunks)
    limits.check("max_body_bytes", sum(sizes))


def _text_bytes(cells: pa.Array, limits: Limits) -> int:
    if pa.types.is_struct(cells.type):
        return sum(_text_bytes(field, limits) for field in cells.flatten())
    if pa.types.is_nested(cells.type):
        return _text_bytes(cells.values, limits)
    if not pa.types.is_dictionary(cells.type) or pa.types.is_primitive(cells.type.value_type):
        return 0
    lengths = pc.binary_length(cells.dictionary)
    limits.check("max_cell_bytes", pc.max(lengths).as_py() or 0)
    return pc.sum(lengths.take(cells.indices)).as_py() or 0
