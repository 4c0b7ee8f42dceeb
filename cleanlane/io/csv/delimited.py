"""Reads CSV and other delimited text into tables, and writes tables as CSV.

The standard library's parser, as `general_reader` uses it, defines the correct result. Two fast paths give the same
table for regular text, and benchmarks/parsers.py shows what they save.
"""

import csv
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import lru_cache, reduce
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from cleanlane.errors import InputError, quoted
from cleanlane.io.arrow_table import ColumnTable
from cleanlane.io.csv.general_reader import read_columns
from cleanlane.io.csv.header_search import HEAD_BYTES, LINES_TO_SNIFF, SEPARATORS, Layout, layout_of
from cleanlane.io.csv.plain_table import PlainTable
from cleanlane.io.encodings import to_utf8
from cleanlane.io.limits import DEFAULT_LIMITS, Limits
from cleanlane.io.table import Table, as_text

# The longest body for a `PlainTable`, in bytes. That table saves fixed costs, which matter little in a longer body.
_LONGEST_PLAIN = 2**18
_LINE = re.compile(rb"[^\r\n]+")
_UNQUOTED = arrow_csv.WriteOptions(include_header=False, quoting_style="none")


def read_delimited(body: bytes, expected: Collection[str] = (), limits: Limits = DEFAULT_LIMITS) -> ColumnTable:
    """Parse CSV or other delimited text, and return a table in which every cell is text.

    The encoding, the separator and the header are detected. If the first line consists mostly of `expected` column
    names, it is taken as the header without a search.
    """
    body = to_utf8(body)
    has_zeros = b"\0" in body
    if has_zeros and body.count(b"\n", 0, body.index(b"\0")) < 2:
        raise InputError("this is binary data, not a table. Send CSV, JSON, JSON Lines or Parquet.")
    if csv.field_size_limit() < limits.max_cell_bytes:
        csv.field_size_limit(limits.max_cell_bytes)
    if len(body) > HEAD_BYTES:
        _check_estimated_size(body, limits)

    layout = layout_of(body, expected)
    width = len(layout.names)
    limits.check("max_columns", width)
    if len(body) * width > limits.max_cells:
        limits.check("max_cells", width * (_count_lines(body) - layout.first_line - 1))

    for fast_path in () if has_zeros or _may_repeat_its_header(body, layout) else (read_plain, read_regular):
        table = fast_path(body, layout, limits)
        if table is not None:
            return table
    return read_general(body, layout, limits)


def _may_repeat_its_header(body: bytes, layout: Layout) -> bool:
    """Return whether the header line may occur again further down in the text.

    The test is whether two of the three longest column names each appear a second time, as whole cells.
    """
    edge = b'[%s"\r\n]' % re.escape(layout.separator.encode())

    def comes_again(name: bytes) -> bool:
        start = body.find(name) + 1
        if not name or body.find(name, start) < 0:
            return False
        return bool(re.compile(b"%s(?<=%s%s)%s" % (re.escape(name), edge, re.escape(name), edge)).search(body, start))

    *others, last = (name.encode() for name in sorted(layout.names, key=len)[-3:])
    found = sum(map(comes_again, others))  # in the usual batch none does, and the last need not be looked for
    return found >= 2 or (found == min(len(others), 1) and comes_again(last))


def _count_lines(body: bytes) -> int:
    return max(body.count(b"\n"), body.count(b"\r"))


def _check_estimated_size(body: bytes, limits: Limits) -> None:
    """Raise `TooLargeError` if the line breaks and separators show that unparsed text is far over the limits.

    The counts of rows and cells are halved, to allow for empty lines and quoted separators.
    """
    limits.check("max_rows", _count_lines(body) / 2)
    for line in islice(_LINE.finditer(body), LINES_TO_SNIFF):
        length = line.end() - line.start()
        if length > limits.max_cell_bytes:
            separators = max(body.count(separator.encode(), *line.span()) for separator in SEPARATORS)
            limits.check("max_columns", separators)
            limits.check("max_cell_bytes", length / (separators + 1))
    separators = max(body.count(separator.encode()) for separator in SEPARATORS if separator != " ")
    limits.check("max_cells", separators / 2)


def read_general(body: bytes, layout: Layout, limits: Limits) -> ColumnTable:
    """Parse delimited text with the general reader, which accepts irregular rows, and return the table.

    Damaged rows are left out of the table, and are listed in its `skipped`.
    """
    names, columns, skipped = read_columns(body, layout, limits)
    table = _table_of(names, columns, len(body), limits)
    table.skipped = skipped
    return table


def read_regular(body: bytes, layout: Layout, limits: Limits) -> ColumnTable | None:
    """Parse delimited text with Arrow's CSV reader, which is the fast path for rows of equal width.

    Return None if the rows differ in width, if the number of quotes is odd, or if the separator is a space.
    """
    # Arrow takes a quote that is never closed for one long cell, and swallows the rows after it.
    if layout.separator == " " or body.count(b'"') % 2:
        return None
    try:
        parsed = ColumnTable.from_arrow(arrow_csv.read_csv(pa.BufferReader(body), *_arrow_options(layout)))
    except pa.ArrowInvalid:
        return None
    return _table_of(layout.names, list(parsed.columns.values()), len(body), limits)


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


def read_plain(body: bytes, layout: Layout, limits: Limits) -> PlainTable | None:
    """Return a small CSV body as a `PlainTable`, which keeps the bytes unparsed, or None if the body is unsuitable.

    This is the fast path for the usual batch. The header must be one line of distinct names, and no cell may need
    quotes.
    """
    names = layout.names
    if layout.first_line != 1 or layout.separator == " " or not all(names) or len(set(names)) < len(names):
        return None
    if len(body) > min(_LONGEST_PLAIN, limits.max_cell_bytes):
        return None
    header, _, lines = body.partition(b"\n")
    if b"\r" in header[:-1]:
        return None
    table = PlainTable.of(names, lines, layout.separator)
    if table is not None:
        limits.check_shape(len(table), len(names))
    return table


def _table_of(names: Sequence[str], columns: list[pa.Array], body_bytes: int, limits: Limits) -> ColumnTable:
    """Check parsed CSV columns against the limits, and return them as a table with the given names.

    Empty rows are dropped, and so are empty columns that have no name. Any other unnamed column is called
    `column_<position>`. Raises `InputError` if two columns have the same name.
    """
    limits.check_shape(len(columns[0]), len(columns))
    if body_bytes > limits.max_cell_bytes:
        limits.check("max_cell_bytes", max(pc.max(pc.binary_length(column)).as_py() or 0 for column in columns))

    named: dict[str, pa.Array] = {}
    for position, (name, column) in enumerate(zip(names, columns, strict=True), start=1):
        if name in named:
            raise InputError(f"two columns are named {quoted(name)}. Rename or remove one in the header.")
        if name or column.null_count < len(column):
            named[name or f"column_{position}"] = column

    may_have_empty_rows = named and all(column.null_count for column in named.values())
    if may_have_empty_rows:
        is_filled = reduce(pc.or_, (column.is_valid() for column in named.values()))
        named = {name: column.filter(is_filled) for name, column in named.items()}
    return ColumnTable(named)


def write_delimited(table: Table) -> bytes:
    """Return the table as comma-separated UTF-8 text with a header. Only cells that need quotes get them."""
    header = header_line(tuple(table.names))
    if isinstance(table, PlainTable) and table.separator == ",":
        return header + table.lines
    if isinstance(table, PlainTable) and b"," not in table.lines:
        return header + table.lines.replace(table.separator.encode(), b",")
    columns = [as_text(table.column(name)) for name in table.names]
    if len(columns) > 1:  # with one column, an empty cell needs quotes or it is an empty line
        with suppress(pa.ArrowInvalid):  # Arrow quotes all text or none, and raises this if a cell needs quotes
            rows = pa.BufferOutputStream()
            arrow_csv.write_csv(pa.RecordBatch.from_arrays(columns, table.names), rows, _UNQUOTED)
            return header + rows.getvalue().to_pybytes()
    return header + _quoted_lines(columns)


@lru_cache(maxsize=64)
def header_line(names: tuple[str, ...]) -> bytes:
    """Return the CSV header line for these column names, exactly as `write_delimited` writes it."""
    return _quoted_lines([pa.array([name], pa.string()) for name in names])


def _quoted_lines(columns: list[pa.Array]) -> bytes:
    lines = pc.binary_join_element_wise(*map(_quoted_where_needed, columns), ",").to_pylist()
    return "".join((line or '""') + "\n" for line in lines).encode()


def _quoted_where_needed(cells: pa.Array) -> pa.Array:
    in_quotes = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(cells, '[",\r\n]'), in_quotes, cells).fill_null("")
