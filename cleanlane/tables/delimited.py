"""CSV and its relatives: finding the encoding, the separator and the header, then reading and writing."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from cleanlane.errors import InputError, quoted
from cleanlane.tables.columns import ColumnTable
from cleanlane.tables.limits import DEFAULT_LIMITS, Limits
from cleanlane.tables.numbers import MISSING_WORDS
from cleanlane.tables.table import Table, as_text

SEPARATORS = ("\t", ";", ",", "|", " ")  # on a tie the earlier wins, since a comma may be a decimal mark
_LINES_TO_SNIFF = 60
_HEAD_BYTES = 2**16
_LONGEST_PLAIN = 2**18
_HAS_A_NUMBER = re.compile(rb"""(^|[,;|\t "])-?\d""")
_LINE = re.compile(rb"[^\r\n]+")
_UNQUOTED = arrow_csv.WriteOptions(include_header=False, quoting_style="none")
_MANY_SHORT_ROWS = 10  # one short row is damage; this many of one width predate a column added at the end
_STARTS_LIKE_DATA = re.compile(r"\s*[+\-\u2212]?[.,]?\d[\d\s.,:/+\-TZeE]*([AP]M)?\s*$")


@dataclass(frozen=True)
class _Layout:
    separator: str
    names: tuple[str, ...]  # "" for a column that the header does not name
    first_line: int  # how many lines come before the data


def read_delimited(body: bytes, expected: Collection[str] = (), limits: Limits = DEFAULT_LIMITS) -> ColumnTable:
    """Read delimited text, every cell as text. A first line of `expected` names spares the search for a header."""
    body = to_utf8(body)
    if b"\0" in body:
        raise InputError("this is binary data, not a table. Send CSV, JSON, JSON Lines or Parquet.")
    _check_size(body, limits)
    layout = _layout_of(body, expected)
    limits.check("max_columns", len(layout.names))
    if len(body) * len(layout.names) > limits.max_cells:
        limits.check("max_cells", len(layout.names) * (_count_lines(body) - layout.first_line - 1))
    columns = None
    # Arrow takes a quote that is never closed for one long cell, and swallows the rows after it.
    if layout.separator != " " and body.count(b'"') % 2 == 0:
        with suppress(pa.ArrowInvalid):
            columns = _read_plain(body, layout) or _read_regular(body, layout)
    names, columns = (layout.names, columns) if columns else _read_irregular(body, layout, limits)
    limits.check_shape(len(columns[0]), len(columns))
    if len(body) > limits.max_cell_bytes:
        limits.check("max_cell_bytes", max(pc.max(pc.binary_length(column)).as_py() or 0 for column in columns))
    table: dict[str, pa.Array] = {}
    for position, (name, column) in enumerate(zip(names, columns, strict=True), start=1):
        if name in table:
            raise InputError(f"two columns are named {quoted(name)}. Rename or remove one in the header.")
        if name or column.null_count < len(column):
            table[name or f"column_{position}"] = column
    if table and all(column.null_count for column in table.values()):
        filled = reduce(pc.or_, (column.is_valid() for column in table.values()))
        table = {name: column.filter(filled) for name, column in table.items()}
    return ColumnTable(table)


def header_of(body: bytes, expected: Collection[str]) -> bytes:
    """The lines above the first row."""
    ends = re.finditer(rb"\r\n|\r|\n", body)
    return body[: max((end.end() for end in islice(ends, _layout_of(to_utf8(body), expected).first_line)), default=0)]


def _layout_of(body: bytes, expected: Collection[str]) -> _Layout:
    header, _, below = body[:_HEAD_BYTES].partition(b"\n")
    if (layout := _expected_layout(header, tuple(expected))) is None:
        return _find_layout(body)
    if _HAS_A_NUMBER.search(below.partition(b"\n")[0]):
        return layout
    rows = _first_rows(body, layout.separator)  # the next lines may be units
    return replace(layout, first_line=rows[_count_unit_lines(rows[1:])][0] if rows else 1)


def _count_lines(body: bytes) -> int:
    return max(body.count(b"\n"), body.count(b"\r"))


def _check_size(body: bytes, limits: Limits) -> None:
    """What can be told before parsing, with room for empty lines and for separators inside quotes."""
    if csv.field_size_limit() < limits.max_cell_bytes:
        csv.field_size_limit(limits.max_cell_bytes)
    if len(body) > _HEAD_BYTES:
        limits.check("max_rows", _count_lines(body) / 2)
        for line in islice(_LINE.finditer(body), _LINES_TO_SNIFF):
            if line.end() - line.start() > limits.max_cell_bytes:
                fields = max(body.count(separator.encode(), *line.span()) for separator in SEPARATORS)
                limits.check("max_columns", fields)
                limits.check("max_cell_bytes", (line.end() - line.start()) / (fields + 1))
        limits.check("max_cells", max(body.count(separator.encode()) for separator in SEPARATORS[:-1]) / 2)


def write_delimited(table: Table) -> bytes:
    """The table as UTF-8 CSV, quoted only where a cell needs it."""
    columns = [as_text(table.column(name)) for name in table.names]
    header = _header_line(tuple(table.names))
    if len(columns) > 1:  # with one column, an empty cell needs quotes or it is an empty line
        with suppress(pa.ArrowInvalid):  # Arrow's writer quotes all text or none; this is its refusal of none
            rows = pa.BufferOutputStream()
            arrow_csv.write_csv(pa.RecordBatch.from_arrays(columns, table.names), rows, _UNQUOTED)
            return header + rows.getvalue().to_pybytes()
    return header + _quoted_lines(columns)


@lru_cache(maxsize=64)
def _header_line(names: tuple[str, ...]) -> bytes:
    return _quoted_lines([pa.array([name], pa.string()) for name in names])


def _quoted_lines(columns: list[pa.Array]) -> bytes:
    def quote(cells: pa.Array) -> pa.Array:
        within = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
        return pc.if_else(pc.match_substring_regex(cells, '[",\r\n]'), within, cells).fill_null("")

    lines = pc.binary_join_element_wise(*map(quote, columns), ",").to_pylist()
    return "".join((line or '""') + "\n" for line in lines).encode()


def to_utf8(body: bytes) -> bytes:
    """Text in UTF-8 without a mark, from UTF-8, UTF-16 or Windows-1252."""
    if encoding := utf16_kind(body):
        try:
            return body.decode(encoding).encode()
        except UnicodeError:
            raise InputError("this starts as UTF-16 text but does not go on so. Save it as UTF-8.") from None
    body = body.removeprefix(codecs.BOM_UTF8)
    if body.isascii():
        return body
    for encoding in ("utf-8", "cp1252"):
        with suppress(UnicodeError):
            return body.decode(encoding).encode()
    raise InputError("these bytes are not text in UTF-8, UTF-16 or Windows-1252. Save the table as UTF-8.")


def utf16_kind(body: bytes) -> str | None:
    """The kind of UTF-16 that a mark shows, or a zero in every other byte."""
    if body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    for encoding, zeros, letters in (("utf-16-le", body[1:8:2], body[:8:2]), ("utf-16-be", body[:8:2], body[1:8:2])):
        if zeros == b"\0" * 4 and all(letters):
            return encoding
    return None


@lru_cache(maxsize=64)
def _expected_layout(first_line: bytes, expected: tuple[str, ...]) -> _Layout | None:
    if b"\r" in first_line.rstrip() or not expected:
        return None
    for separator in SEPARATORS:
        with suppress(csv.Error, StopIteration):
            names = tuple(name.strip() for name in next(_rows(first_line, separator))[1])
            if 2 * len(set(names) & set(expected)) > len(names):
                return _Layout(separator, names, 1)
    return None


def _rows(body: bytes, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with the number of the line that it ends on."""
    lines = io.TextIOWrapper(io.BytesIO(body), encoding="utf-8", errors="ignore", newline="")
    source = (line.strip() for line in lines) if separator == " " else lines
    reader = csv.reader(source, delimiter=separator, skipinitialspace=separator == " ", strict=True)
    return ((reader.line_num, row) for row in reader if any(cell.strip() for cell in row))


def _first_rows(body: bytes, separator: str) -> list[tuple[int, list[str]]]:
    rows: list[tuple[int, list[str]]] = []
    with suppress(csv.Error):  # a wrong separator trips over quotes; so does real damage, which is reported later
        rows.extend(islice(_rows(body, separator), _LINES_TO_SNIFF))
    return rows


def _is_data(cell: str) -> bool:
    return bool(_STARTS_LIKE_DATA.match(cell))


def _find_layout(body: bytes) -> _Layout:
    """The separator under which most lines are as wide as some header above them."""
    best: tuple[float, _Layout] | None = None
    for separator in SEPARATORS:
        rows = _first_rows(body, separator)
        if (header := _find_header(rows)) is None:
            continue
        names = tuple(name.strip() for name in rows[header][1])
        below = rows[header + 1 :]
        fitting = sum(len(row) > 1 and abs(len(row) - len(names)) <= 1 for _, row in below)
        # Spaces also occur inside dates and names, so they separate only where nothing else does.
        score = (fitting + 1) / len(rows) * (len(names) > 1) * (0.3 if separator == " " else 1)
        if separator == " " and sum(_is_data(cell) for _, row in below for cell in row) < len(below) * len(names) / 2:
            continue
        if best is None or score > best[0]:
            best = score, _Layout(separator, names, rows[header + _count_unit_lines(below)][0])
    if best:
        return best[1]
    if not body.strip():
        raise InputError("there is nothing to read. Send a header and at least one row.")
    raise InputError("found no header. Put a line of column names above the data.")


def _find_header(rows: list[tuple[int, list[str]]]) -> int | None:
    """The first row that names most columns. Titles and notes above it are narrower than the data."""
    if not rows:
        return None
    widths = Counter(max(i for i, cell in enumerate(row, 1) if cell.strip()) for _, row in rows[len(rows) // 2 :])
    width = widths.most_common(1)[0][0]
    for index, (_, row) in enumerate(rows):
        cells = [cell for cell in row if cell.strip()]
        if len(cells) > width / 2 and (len(cells) >= width - 1 or len(row) >= width) and not row[0].startswith("# "):
            return None if sum(map(_is_data, cells)) * 2 >= len(cells) else index
    return 0 if rows and not any(map(_is_data, rows[0][1])) else None


def _count_unit_lines(below: list[tuple[int, list[str]]]) -> int:
    """Loggers put units under the header: up to two lines with words, and no number, above rows of numbers."""

    def is_units(row: list[str]) -> bool:
        return not any(map(_is_data, row)) and len({cell.strip().casefold() for cell in row} - MISSING_WORDS) > 1

    count = next((index for index, (_, row) in enumerate(below) if not is_units(row)), len(below))
    numeric = all(sum(map(_is_data, row)) * 2 > len(row) for _, row in below[count : count + 3])
    return count if count <= 2 and count < len(below) and numeric else 0


@lru_cache(maxsize=64)
def _arrow_options(layout: _Layout) -> tuple[object, object, object]:
    positions = [str(position) for position in range(len(layout.names))]
    return (
        arrow_csv.ReadOptions(column_names=positions, skip_rows=layout.first_line, use_threads=False),
        arrow_csv.ParseOptions(delimiter=layout.separator, newlines_in_values=True),
        arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(positions, pa.string()),
            strings_can_be_null=True,
            null_values=[""],
            check_utf8=False,
        ),
    )


def _read_plain(body: bytes, layout: _Layout) -> list[pa.Array] | None:
    """A batch with one header line and no quotes, or else None. This is done before Arrow's reader has started."""
    if layout.first_line != 1 or len(body) > _LONGEST_PLAIN or b'"' in body or b"\r" in body or len(layout.names) < 2:
        return None
    rows = body[body.find(b"\n") + 1 :].removesuffix(b"\n") + b"\n"
    width, text = len(layout.names), np.frombuffer(rows, np.uint8)
    is_line_end = text == ord("\n")
    ends = (is_line_end | (text == ord(layout.separator))).nonzero()[0]
    count = np.count_nonzero(is_line_end)
    if b"\n" not in body or len(ends) != count * width or not is_line_end[ends[width - 1 :: width]].all():
        return None
    offsets = np.zeros(len(ends) + 1, dtype=np.int32)
    offsets[1:] = ends - np.arange(len(ends))
    filled, cells = (
        np.packbits(offsets[1:] > offsets[:-1], bitorder="little"),
        rows.translate(None, f"\n{layout.separator}".encode()),
    )
    by_row = pa.Array.from_buffers(pa.string(), len(ends), list(map(pa.py_buffer, (filled, offsets, cells))))
    by_column = by_row.take(np.arange(len(ends), dtype=np.int32).reshape(count, width).T.ravel())
    return [by_column.slice(column * count, count) for column in range(width)]


def _read_regular(body: bytes, layout: _Layout) -> list[pa.Array]:
    table = ColumnTable.from_arrow(arrow_csv.read_csv(pa.BufferReader(body), *_arrow_options(layout)))
    return list(table.columns.values())


def _read_irregular(body: bytes, layout: _Layout, limits: Limits) -> tuple[tuple[str, ...], list[pa.Array]]:
    """The slow way, for rows of unequal width: read what is unambiguous, and name the row that is not."""
    lines: list[int] = []
    rows: list[list[str]] = []
    try:
        for line, row in _rows(body, layout.separator):
            if line > layout.first_line:
                lines.append(line)
                rows.append(row)
                limits.check_shape(len(rows), len(row))
    except csv.Error as error:
        if "field limit" in str(error):
            raise limits.refusal("max_cell_bytes") from None
        place = f"row {len(rows) + 1} (line {(lines[-1] if lines else layout.first_line) + 1})"
        raise InputError(f"{place} is not valid CSV: {error}. Close its quotes, and double any inside.") from None
    names = layout.names
    numbered = all(len(row) == len(names) + 1 and row[0].isdigit() and row[-1].strip() for row in rows)
    if len(rows) > 1 and numbered and len({row[0] for row in rows}) == len(rows):
        names = ("row", *names)  # R writes row numbers without a name above them
    named = max(position for position, name in enumerate(names, 1) if name)
    widths = Counter(map(len, rows))
    for number, (line, row) in enumerate(zip(lines, rows, strict=True), start=1):
        too_short = len(row) < named and widths[len(row)] < _MANY_SHORT_ROWS
        if too_short or any(cell.strip() for cell in row[len(names) :]):
            raise InputError(
                f"row {number} (line {line}) has {len(row)} fields, but the header names {named}. "
                f"Give each row one field a column, and quote any cell that holds {quoted(layout.separator)}."
            )
    cells = ([(row[i] or None) if i < len(row) else None for row in rows] for i in range(len(names)))
    return names, [pa.array(column, pa.string()) for column in cells]
