"""The four formats of files and messages: telling them apart, reading and writing them."""

import codecs
import json
import sys
from collections.abc import Collection
from enum import StrEnum
from pathlib import Path
from typing import Any

import pyarrow as pa

from cleanlane.errors import InputError, located, quoted
from cleanlane.tables import strict_json
from cleanlane.tables.columns import ColumnTable
from cleanlane.tables.delimited import read_delimited, to_utf8, write_delimited
from cleanlane.tables.records import RecordTable
from cleanlane.tables.table import Record, Table, as_text


class Format(StrEnum):
    """A format, by its media type."""

    CSV = "text/csv"
    JSON = "application/json"
    JSON_LINES = "application/x-ndjson"
    PARQUET = "application/vnd.apache.parquet"


_MEDIA_TYPES = {format.value: format for format in Format} | {
    "application/csv": Format.CSV,
    "text/tab-separated-values": Format.CSV,
    "text/json": Format.JSON,
    "application/jsonl": Format.JSON_LINES,
    "application/x-jsonl": Format.JSON_LINES,
    "application/ndjson": Format.JSON_LINES,
    "application/jsonlines": Format.JSON_LINES,
    "application/x-jsonlines": Format.JSON_LINES,
    "application/parquet": Format.PARQUET,
    "application/x-parquet": Format.PARQUET,
}
_SUFFIXES = {
    ".json": Format.JSON,
    ".jsonl": Format.JSON_LINES,
    ".ndjson": Format.JSON_LINES,
    ".parquet": Format.PARQUET,
}
MAX_NESTING = 32


def format_of_media_type(header: str) -> Format | None:
    """The format that a Content-Type names, if it is one of ours."""
    return _MEDIA_TYPES.get(header.partition(";")[0].strip().lower())


def format_of_name(path: Path) -> Format:
    """The format to write a file in."""
    return _SUFFIXES.get(path.suffix.lower(), Format.CSV)


def sniff_format(body: bytes) -> Format:
    """The format that the content shows."""
    if body.startswith(b"PAR1"):
        return Format.PARQUET
    start = body[:256].translate(None, b"\0\xff\xfe").removeprefix(codecs.BOM_UTF8).lstrip()
    if start.startswith(b"{"):
        first, _, rest = body.strip().replace(b"\r", b"\n", 1).partition(b"\n")
        return Format.JSON_LINES if rest and first.rstrip(b"\0\r\t ").endswith(b"}") else Format.JSON
    return Format.JSON if start.startswith(b"[") else Format.CSV


def read_table(body: bytes, format: Format, expected: Collection[str] = ()) -> Table:
    """Parse a body. `expected` are the column names that it probably has."""
    if format is Format.CSV:
        return read_delimited(body, expected)
    if format is Format.PARQUET:
        return _read_parquet(body)
    content = read_json(body, format)
    return RecordTable(content if isinstance(content, list) else [content])


def read_json(body: bytes, format: Format) -> Record | list[Record]:
    """One reading, or a list of them."""
    if body.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        body = to_utf8(body)
    if format is Format.JSON_LINES:
        lines = enumerate(body.splitlines(), start=1)
        content = [_parse_json(line, f"row {number}") for number, line in lines if line.strip()]
    else:
        content = _parse_json(body, "the text")
    rows = content if isinstance(content, list) else [content]
    for number, row in enumerate(rows, start=1):
        if not isinstance(row, dict):
            raise InputError(f'row {number} is {quoted(row)}, not an object. Send readings such as {{"t": 21.5}}.')
    if body.count(b"{") + body.count(b"[") > len(rows) + MAX_NESTING:
        _check_nesting(rows)
    return content


def write_table(table: Table, format: Format) -> bytes:
    """The table as the body of a file or a message."""
    if format is Format.CSV:
        return write_delimited(table)
    if format is Format.JSON:
        return strict_json.dumps(table.to_records())
    if format is Format.JSON_LINES:
        return b"".join(strict_json.dumps(record) + b"\n" for record in table.to_records())
    import pyarrow.parquet as parquet

    columns, sink = pa.table(table.to_arrow()), pa.BufferOutputStream()
    for index, field in enumerate(columns.schema):
        if "struct<>" in str(field.type):  # Parquet cannot hold an empty object
            columns = columns.set_column(index, field.name, as_text(table.column(field.name)))
    parquet.write_table(columns, sink)
    return sink.getvalue().to_pybytes()


def read_file(path: Path) -> Table:
    """Read a file in any of the formats; `-` is standard input."""
    with located(name_of(path)):
        try:
            body = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
        except OSError as error:
            raise InputError(f"{error.strerror}. Give the path of a CSV, JSON, JSON Lines or Parquet file.") from None
        table = read_table(body, sniff_format(body))
        if not len(table):
            raise InputError("it has no rows. Give a file with a header and at least one row.")
        return table


def name_of(path: Path) -> str:
    """What to call an input file in a message."""
    return "standard input" if str(path) == "-" else str(path)


def _parse_json(text: bytes, place: str) -> Any:
    try:
        return strict_json.loads(text)
    except json.JSONDecodeError as error:
        if error.doc.lstrip().startswith("["):
            place = f"row {_row_at(error.doc, error.pos)}"
        cause = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
    except UnicodeError:
        cause = "it is not UTF-8"
    except ValueError as error:
        cause = str(error)
    raise InputError(f"{place} is not valid JSON: {cause}. Send an object, an array of objects, or JSON Lines.")


def _row_at(array: str, position: int) -> int:
    """Which element of a broken JSON array the position falls in."""
    decoder, row, at = json.JSONDecoder(), 1, array.index("[") + 1
    while True:
        while at < position and array[at] in ", \t\r\n":
            at += 1
        try:
            _, at = decoder.raw_decode(array, at)
        except ValueError:
            return row
        if at >= position:
            return row
        row += 1


def _check_nesting(rows: list[Record]) -> None:
    level: list[Any] = rows
    for _ in range(MAX_NESTING):
        inside = (item for outer in level for item in (outer.values() if isinstance(outer, dict) else outer))
        if not (level := [item for item in inside if isinstance(item, dict | list)]):
            return
    raise InputError(f"a row is nested more than {MAX_NESTING} levels deep. Flatten it.")


def _read_parquet(body: bytes) -> ColumnTable:
    import pyarrow.parquet as parquet

    try:
        table = parquet.ParquetFile(pa.BufferReader(body)).read(use_threads=False)
        table.validate(full=True)
        if len(set(table.column_names)) < table.num_columns:
            raise ValueError("two columns have one name")
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"this is not valid Parquet ({quoted(error, 120)}). Write the file again.") from None
    return ColumnTable.from_arrow(table)
