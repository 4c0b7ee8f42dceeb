"""Reading and writing CSV and its relatives."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache, reduce
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from cleanlane.errors import InputError, quoted
from cleanlane.tables.columns import ColumnTable
from cleanlane.tables.encodings import to_utf8
from cleanlane.tables.layout import HEAD_BYTES, LINES_TO_SNIFF, SEPARATORS, Layout, layout_of, rows_of
from cleanlane.tables.limits import DEFAULT_LIMITS, Limits
from cleanlane.tables.plain import PlainTable
from cleanlane.tables.table import Table, as_text

_LONGEST_PLAIN = 2**18
_LINE = re.compile(rb"[^\r\n]+")
_UNQUOTED = arrow_csv.WriteOptions(include_header=False, quoting_style="none")
_MANY_SHORT_ROWS = 10  # one short row is damage; this many of one width predate a column added at the end


def read_delimited(body: bytes, expected: Collection[str] = (), limits: Limits = DEFAULT_LIMITS) -> ColumnTable:
    """Read delimited text, every cell as text. A first line of `expected` names spares the search for a header."""
    body = to_utf8(body)
    if b"\0" in body:
        raise InputError("this is binary data, not a table. Send CSV, JSON, JSON Lines or Parquet.")
    _check_size(body, limits)
    layout = layout_of(body, expected)
    limits.check("max_columns", len(layout.names))
    if len(body) * len(layout.names) > limits.max_cells:
        limits.check("max_cells", len(layout.names) * (_count_lines(body) - layout.first_line - 1))
    if (plain := _read_plain(body, layout, limits)) is not None:
        limits.check_shape(len(plain), len(plain.names))
        return plain
    columns = None
    # Arrow takes a quote that is never closed for one long cell, and swallows the rows after it.
    if layout.separator != " " and body.count(b'"') % 2 == 0:
        with suppress(pa.ArrowInvalid):
            columns = _read_regular(body, layout)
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


def _count_lines(body: bytes) -> int:
    return max(body.count(b"\n"), body.count(b"\r"))


def _check_size(body: bytes, limits: Limits) -> None:
    """What can be told before parsing, with room for empty lines and for separators inside quotes."""
    if csv.field_size_limit() < limits.max_cell_bytes:
        csv.field_size_limit(limits.max_cell_bytes)
    if len(body) > HEAD_BYTES:
        limits.check("max_rows", _count_lines(body) / 2)
        for line in islice(_LINE.finditer(body), LINES_TO_SNIFF):
            if line.end() - line.start() > limits.max_cell_bytes:
                fields = max(body.count(separator.encode(), *line.span()) for separator in SEPARATORS)
                limits.check("max_columns", fields)
                limits.check("max_cell_bytes", (line.end() - line.start()) / (fields + 1))
        limits.check("max_cells", max(body.count(separator.encode()) for separator in SEPARATORS[:-1]) / 2)


def write_delimited(table: Table) -> bytes:
    """The table as UTF-8 CSV, quoted only where a cell needs it."""
    header = _header_line(tuple(table.names))
    if isinstance(table, PlainTable) and table.separator == ",":
        return header + table.lines
    if isinstance(table, PlainTable) and b"," not in table.lines:
        return header + table.lines.replace(table.separator.encode(), b",")
    columns = [as_text(table.column(name)) for name in table.names]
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


@lru_cache(maxsize=64)
def _arrow_options(layout: Layout) -> tuple[object, object, object]:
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


def _read_plain(body: bytes, layout: Layout, limits: Limits) -> PlainTable | None:
    """A batch with one line of distinct names. Most are such, and are done before Arrow's reader would have started."""
    names = layout.names
    if layout.first_line != 1 or layout.separator == " " or not all(names) or len(set(names)) < len(names):
        return None
    if len(body) > min(_LONGEST_PLAIN, limits.max_cell_bytes):
        return None
    header, _, lines = body.partition(b"\n")
    return None if b"\r" in header[:-1] else PlainTable.of(names, lines, layout.separator)


def _read_regular(body: bytes, layout: Layout) -> list[pa.Array]:
    table = ColumnTable.from_arrow(arrow_csv.read_csv(pa.BufferReader(body), *_arrow_options(layout)))
    return list(table.columns.values())


def _read_irregular(body: bytes, layout: Layout, limits: Limits) -> tuple[tuple[str, ...], list[pa.Array]]:
    """The slow way, for rows of unequal width: read what is unambiguous, and name the row that is not."""
    lines: list[int] = []
    rows: list[list[str]] = []
    try:
        for line, row in rows_of(body, layout.separator):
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
