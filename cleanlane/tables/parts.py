"""Reading and writing a file in parts, so that it may be larger than memory."""

import codecs
import gzip
import io
import sys
import tempfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from cleanlane.errors import InputError, quoted
from cleanlane.tables.columns import ColumnTable
from cleanlane.tables.encodings import utf16_kind
from cleanlane.tables.formats import Format, read_body, sniff_format, write_table
from cleanlane.tables.layout import header_of
from cleanlane.tables.limits import FileLimits, Limits
from cleanlane.tables.packing import is_workbook
from cleanlane.tables.table import Table, as_arrow

PART_BYTES = 8 * 2**20
_PARQUET_CELLS = 1_500_000


def read_parts(path: Path, expected: Collection[str], limits: Limits, part_bytes: int = PART_BYTES) -> Iterator[Table]:
    """A file's rows, some at a time. A JSON array, a workbook, and Parquet that is packed or piped come whole."""
    limits = FileLimits.of(limits)
    try:
        with ExitStack() as stack:
            source: Any = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
            if source.peek(2).startswith(b"\x1f\x8b"):
                source = gzip.GzipFile(fileobj=source)
            elif source.peek(4).startswith(b"PAR1") and path.is_file() and path.stat().st_size > part_bytes:
                yield from _parquet_parts(source, limits)
                return
            chunks = iter(lambda: source.read(part_bytes), b"")
            if len(first := next(chunks, b"")) < part_bytes:
                yield read_body(first, None, expected, limits)
            elif is_workbook(first) or (format := sniff_format(first)) in (Format.JSON, Format.PARQUET):
                yield read_body(_joined(chain([first], chunks), limits), None, expected, limits)
            else:
                yield from _text_parts(_in_utf8(first, chunks), format, expected, limits)
    except (OSError, EOFError, zlib.error, UnicodeError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or f"it cannot be read to its end ({quoted(error, 120)})"
        raise InputError(f"{cause}. Give the path of a whole CSV, JSON, Parquet or .xlsx file.") from None


def _joined(chunks: Iterator[bytes], limits: Limits) -> bytes:
    whole = io.BytesIO()
    for chunk in chunks:
        limits.check("max_body_bytes", whole.tell() + whole.write(chunk))
    return whole.getvalue()


def _in_utf8(first: bytes, rest: Iterator[bytes]) -> Iterator[bytes]:
    if encoding := utf16_kind(first):
        return (text.encode() for text in codecs.iterdecode(chain([first], rest), encoding))
    return chain([first], rest)


def _text_parts(chunks: Iterator[bytes], format: Format, expected: Collection[str], limits: Limits) -> Iterator[Table]:
    """Cut between rows, and give each part of a CSV file the lines above its first row."""
    header, rest = None, b""
    for chunk in chunks:
        limits.check("max_body_bytes", len(text := rest + chunk))
        cut = _last_row_end(text, format)
        if header is None and format is Format.CSV and cut:
            header = header_of(text[:cut], expected)
            text, cut = text[len(header) :], cut - len(header)
        if text[:cut].strip():
            yield read_body((header or b"") + text[:cut], format, expected, limits)
        rest = text[cut:]
    if rest.strip():
        yield read_body((header or b"") + rest, format, expected, limits)


def _last_row_end(text: bytes, format: Format) -> int:
    """In CSV, a line that ends inside quotes is no row's end."""
    newline = b"\n" if b"\n" in text else b"\r"
    cut = text.rfind(newline) + 1
    quotes = text.count(b'"', 0, cut) if format is Format.CSV else 0
    while quotes % 2:
        earlier = text.rfind(newline, 0, cut - 1) + 1
        cut, quotes = earlier, quotes - text.count(b'"', earlier, cut)
    return cut


def _parquet_parts(source: IO[bytes], limits: Limits) -> Iterator[Table]:
    import pyarrow.parquet as parquet

    file = parquet.ParquetFile(source, buffer_size=2**20, pre_buffer=False)
    limits.check("max_columns", file.metadata.num_columns)
    for batch in file.iter_batches(_PARQUET_CELLS // max(file.metadata.num_columns, 1), use_threads=False):
        yield ColumnTable.from_arrow(batch)


class PartWriter:
    """Writes tables one after another as one file. In CSV and Parquet, the first settles the columns."""

    def __init__(self, file: IO[bytes], format: Format) -> None:
        self._file, self._format = file, format
        self._names: list[str] | None = None
        self._has_rows = False
        self._parquet: list[Path] = []

    def write(self, table: Table) -> None:
        """Add the rows."""
        is_first, self._names = self._names is None, self._names or table.names
        if self._format in (Format.CSV, Format.PARQUET) and table.names != self._names:
            table = self._in_order(table)
        body = write_table(table, self._format)
        if self._format is Format.PARQUET:
            self._parquet.append(part := Path(self._scratch.name, str(len(self._parquet))))
            part.write_bytes(body)
        elif self._format is Format.JSON:
            self._file.write((b"[" if is_first else b"," * (self._has_rows and len(table) > 0)) + body[1:-1])
        else:
            self._file.write(body if is_first or self._format is Format.JSON_LINES else body[len(self._header) :])
        self._has_rows |= len(table) > 0

    def finish(self) -> None:
        """Complete the file."""
        if self._format is Format.JSON:
            self._file.write(b"]")
        elif self._parquet:
            with self._scratch:
                self._join_parquet()

    @cached_property
    def _scratch(self) -> "tempfile.TemporaryDirectory[str]":
        return tempfile.TemporaryDirectory(prefix="cleanlane-")

    @cached_property
    def _header(self) -> bytes:
        return write_table(ColumnTable(dict.fromkeys(self._names or (), pa.array([], pa.string()))), Format.CSV)

    def _in_order(self, table: Table) -> Table:
        if new := [name for name in table.names if name not in (self._names or ())]:
            raise InputError(f"the field {quoted(new[0])} first comes far into the file. Write the result as .jsonl.")
        cells = {name: as_arrow(table.column(name)) for name in table.names}
        return ColumnTable({name: cells.get(name, pa.nulls(len(table))) for name in self._names or ()})

    def _join_parquet(self) -> None:
        """A column's type is known only when all parts have been seen: whole numbers may end, and text may begin."""
        import pyarrow.parquet as parquet

        fields = zip(*(parquet.read_schema(part) for part in self._parquet), strict=True)
        schema = pa.schema([_common(list(versions)) for versions in fields])
        with parquet.ParquetWriter(self._file, schema) as writer:
            for part in self._parquet:
                writer.write_table(parquet.ParquetFile(part).read().cast(schema))


def _common(versions: list[pa.Field]) -> pa.Field:
    try:
        return pa.unify_schemas([pa.schema([field]) for field in versions], promote_options="permissive").field(0)
    except pa.ArrowException:
        return pa.field(versions[0].name, pa.string())
