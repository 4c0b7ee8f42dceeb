"""The codec for Parquet.

A few bytes of Parquet can stand for a great many cells, so a body's size is checked before the body is expanded.

`pyarrow.parquet` is imported where it is used, since it is slow to load and most processes never need it.
"""

import tempfile
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from cleanlane.errors import InputError, quoted
from cleanlane.io.arrow_table import ColumnTable
from cleanlane.io.codecs.base import Codec, FileWriter, LargeFile
from cleanlane.io.codecs.streaming import with_columns
from cleanlane.io.limits import Limits
from cleanlane.io.table import Table, as_text

_CELLS_PER_PART = 1_500_000  # about as many as a part of a CSV file has


class ParquetCodec(Codec):
    """The codec for Parquet, whose columns keep their types when they are read."""

    name = "PARQUET"
    media_types = ("application/vnd.apache.parquet", "application/parquet", "application/x-parquet")
    suffixes = (".parquet",)

    def recognises(self, body: bytes) -> bool:
        return body.startswith(b"PAR1")

    def read(self, body: bytes, expected: Collection[str], limits: Limits) -> Table:
        try:
            return _table_of(_read_within_limits(body, limits))
        except InputError:
            raise
        except (pa.ArrowException, OSError, ValueError) as error:
            raise InputError(f"this is not valid Parquet ({quoted(error, 120)}). Write the file again.") from None

    def write(self, table: Table) -> bytes:
        import pyarrow.parquet as parquet

        columns = pa.table(table.to_arrow())
        for index, field in enumerate(columns.schema):
            if "struct<>" in str(field.type):  # Parquet cannot hold an empty object
                columns = columns.set_column(index, field.name, as_text(table.column(field.name)))
        sink = pa.BufferOutputStream()
        parquet.write_table(columns, sink)
        return sink.getvalue().to_pybytes()

    def read_parts(self, file: LargeFile, expected: Collection[str], limits: Limits) -> Iterator[Table] | None:
        """Return an iterator over a large Parquet file's rows as tables, or None if the file must be read whole.

        Parquet's index is at the end of the file, so only a file with random access can be read in parts.
        """
        return _read_batches(file.path, limits) if file.path else None

    def file_writer(self, file: IO[bytes]) -> FileWriter:
        return _ParquetWriter(self, file)


def _table_of(columns: pa.Table | pa.RecordBatch) -> ColumnTable:
    """Return Arrow data as a `ColumnTable`, and load pandas first if a column counts nanoseconds.

    Arrow needs pandas to convert nanosecond times to Python values, but a command starts without pandas.
    """
    if any("[ns" in str(field.type) for field in columns.schema):
        pa.array([]).to_pandas()
    return ColumnTable.from_arrow(columns)


def _read_within_limits(body: bytes, limits: Limits) -> pa.Table:
    import pyarrow.parquet as parquet

    metadata = parquet.read_metadata(pa.BufferReader(body))
    leaves = [metadata.schema.column(index) for index in range(metadata.num_columns)]
    _check_declared_size(metadata, leaves, limits)

    # Text stays dictionary-encoded until its full length has been checked.
    text_paths = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"]
    table = parquet.ParquetFile(pa.BufferReader(body), read_dictionary=text_paths).read(use_threads=False)
    table.validate(full=True)
    text_bytes = sum(_text_bytes(chunk, limits) for column in table.columns for chunk in column.chunks)
    limits.check("max_body_bytes", text_bytes)

    if any("." in path for path in text_paths):  # `ColumnTable` decodes only the dictionaries that are not nested
        table = table.cast(metadata.schema.to_arrow_schema())
    if len(set(table.column_names)) < table.num_columns:
        raise ValueError("two columns have one name")
    return table


def _check_declared_size(metadata: Any, leaves: list[Any], limits: Limits) -> None:
    """Raise `TooLargeError` if a Parquet file's metadata declares too many rows, columns, cells or bytes.

    Columns that are nested too deeply raise it too. `leaves` are the file's leaf columns, which are the ones that hold
    values.
    """
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    limits.check_shape(max(metadata.num_rows, sum(group.num_rows for group in groups)), len(leaves))
    # A nested list adds two definition levels.
    limits.check("max_nesting", max((leaf.max_definition_level / 2 for leaf in leaves), default=0))
    chunks = [(group.column(index), leaf) for group in groups for index, leaf in enumerate(leaves)]
    limits.check("max_cells", sum(chunk.num_values for chunk, _ in chunks))
    sizes = (max(chunk.total_uncompressed_size, chunk.num_values * leaf.length) for chunk, leaf in chunks)
    limits.check("max_body_bytes", sum(sizes))


def _text_bytes(cells: pa.Array, limits: Limits) -> int:
    """Return how many bytes the dictionary-encoded text in `cells` will take once it is decoded.

    Nested columns are searched too. Raises `TooLargeError` if one cell is longer than `max_cell_bytes`.
    """
    if pa.types.is_struct(cells.type):
        return sum(_text_bytes(field, limits) for field in cells.flatten())
    if pa.types.is_nested(cells.type):
        return _text_bytes(cells.values, limits)
    if not pa.types.is_dictionary(cells.type) or pa.types.is_primitive(cells.type.value_type):
        return 0
    lengths = pc.binary_length(cells.dictionary)
    limits.check("max_cell_bytes", pc.max(lengths).as_py() or 0)
    return pc.sum(lengths.take(cells.indices)).as_py() or 0


def _read_batches(path: Path, limits: Limits) -> Iterator[Table]:
    import pyarrow.parquet as parquet

    with path.open("rb") as source:
        file = parquet.ParquetFile(source, buffer_size=2**20, pre_buffer=False)
        width = file.metadata.num_columns
        limits.check("max_columns", width)
        for batch in file.iter_batches(_CELLS_PER_PART // max(width, 1), use_threads=False):
            yield _table_of(batch)


class _ParquetWriter:
    """Writes several tables into one Parquet file, by way of a temporary file for each table.

    The temporary files are joined in `finish`. A column's type is known only then, because a later table may have
    fractions or text where an earlier one had integers. The first table fixes the column names.
    """

    def __init__(self, codec: Codec, file: IO[bytes]) -> None:
        self._codec = codec
        self._file = file
        self._names: list[str] = []
        self._parts: list[Path] = []

    def write(self, table: Table) -> None:
        self._names = self._names or table.names
        body = self._codec.write(with_columns(table, self._names))
        part = Path(self._scratch.name, str(len(self._parts)))
        part.write_bytes(body)
        self._parts.append(part)

    def finish(self) -> None:
        import pyarrow.parquet as parquet

        if not self._parts:
            return
        with self._scratch:
            schemas = [parquet.read_schema(part) for part in self._parts]
            schema = pa.schema([_common_field(fields) for fields in zip(*schemas, strict=True)])
            with parquet.ParquetWriter(self._file, schema) as writer:
                for part in self._parts:
                    writer.write_table(parquet.ParquetFile(part).read().cast(schema))

    @cached_property
    def _scratch(self) -> "tempfile.TemporaryDirectory[str]":
        return tempfile.TemporaryDirectory(prefix="cleanlane-")


def _common_field(fields: tuple[pa.Field, ...]) -> pa.Field:
    """Return an Arrow field whose type can hold the values of all the given fields.

    The type is text if the fields have no other type in common.
    """
    try:
        return pa.unify_schemas([pa.schema([field]) for field in fields], promote_options="permissive").field(0)
    except pa.ArrowException:
        return pa.field(fields[0].name, pa.string())
