"""The four formats of files and messages: telling them apart, reading and writing them."""

import codecs
import json
import os
import sys
from collections.abc import Collection
from contextlib import nullcontext, suppress
from enum import StrEnum
from pathlib import Path
from typing import Any

from cleanlane.errors import InputError, located, quoted
from cleanlane.tables import strict_json
from cleanlane.tables.delimited import read_delimited, write_delimited
from cleanlane.tables.encodings import to_utf8
from cleanlane.tables.limits import DEFAULT_LIMITS, FileLimits, Limits
from cleanlane.tables.packing import is_workbook, read_within, unpack
from cleanlane.tables.parquet import read_parquet, write_parquet
from cleanlane.tables.records import RecordTable
from cleanlane.tables.table import Record, Table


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
_CELLS_IN_A_CONTAINER = 6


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


def open_body(body: bytes, declared: Format | None, limits: Limits) -> tuple[bytes, Format]:
    """A body out of any gzip or workbook, with its format: the declared one, or else what its content shows."""
    content = unpack(body, limits)
    return content, Format.CSV if is_workbook(body) else declared or sniff_format(content)


def read_body(
    body: bytes, declared: Format | None = None, expected: Collection[str] = (), limits: Limits = DEFAULT_LIMITS
) -> Table:
    """Parse a body as it was sent. `expected` are the column names that it probably has."""
    body, format = open_body(body, declared, limits)
    if format is Format.CSV:
        return read_delimited(body, expected, limits)
    if format is Format.PARQUET:
        return read_parquet(body, limits)
    content = read_json(body, format, limits)
    return RecordTable(content if isinstance(content, list) else [content], limits=limits)


def plain_reading(body: bytes, limits: Limits) -> Record | None:
    """A short and flat JSON object, which is what most messages are; None for anything that needs `read_json`."""
    if body[:1] == b"{" and len(body) <= min(limits.max_cell_bytes, limits.max_body_bytes, 4096):
        with suppress(ValueError):
            return strict_json.loads(body) if body.count(b"{") == 1 and b"[" not in body else None
    return None


def read_json(body: bytes, format: Format, limits: Limits) -> Record | list[Record]:
    """One reading, or a list of them."""
    if body.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in body[:2]:
        body = to_utf8(body)
    containers = body.count(b"{") + body.count(b"[")
    if len(body) > limits.max_rows:
        # Parsing makes an object of everything before it can be counted. A container costs as much as several cells.
        if body.count(b",") + _CELLS_IN_A_CONTAINER * containers > 2 * limits.most("max_cells"):
            raise limits.refusal("max_rows" if body.count(b"}") > limits.most("max_rows") else "max_cells")
        limits.check("max_rows", body.count(b"\n") / 2 if format is Format.JSON_LINES else 0)
    try:
        if format is Format.JSON_LINES:
            lines = enumerate(body.splitlines(), start=1)
            content = [_parse_json(line, f"row {number}") for number, line in lines if line.strip()]
        else:
            content = _parse_json(body, "the text")
    except RecursionError:
        raise limits.refusal("max_nesting") from None
    rows = content if isinstance(content, list) else [content]
    if containers > len(rows) + limits.max_nesting - 1 or len(body) > limits.max_cell_bytes:
        _check_contents(rows, limits)
    for number, row in enumerate(rows, start=1):
        if not isinstance(row, dict):
            raise InputError(f'row {number} is {quoted(row)}, not an object. Send readings such as {{"t": 21.5}}.')
    return content


def write_table(table: Table, format: Format) -> bytes:
    """The table as the body of a file or a message."""
    if format is Format.CSV:
        return write_delimited(table)
    if format is Format.JSON:
        return strict_json.dumps(table.to_records())
    if format is Format.JSON_LINES:
        return b"".join(strict_json.dumps(record) + b"\n" for record in table.to_records())
    return write_parquet(table)


def read_file(path: Path, limits: Limits = DEFAULT_LIMITS) -> Table:
    """Read a file in any of the formats; `-` is standard input."""
    limits = FileLimits.of(limits)
    with located(name_of(path)):
        try:
            with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as source:
                limits.check("max_body_bytes", os.fstat(source.fileno()).st_size)
                body = read_within(source, limits)
        except OSError as error:
            raise InputError(f"{error.strerror}. Give the path of a CSV, JSON, Parquet or .xlsx file.") from None
        if not len(table := read_body(body, limits=limits)):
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


def _check_contents(rows: list[Any], limits: Limits) -> None:
    """Go down level by level, for the depth and the longest text."""
    level: list[Any] = [row for row in rows if isinstance(row, dict | list)]
    for _ in range(limits.max_nesting):
        inside = [item for outer in level for item in (outer.values() if isinstance(outer, dict) else outer)]
        limits.check("max_cell_bytes", max((len(item) for item in inside if type(item) is str), default=0))
        if not (level := [item for item in inside if isinstance(item, dict | list)]):
            return
    raise limits.refusal("max_nesting")
