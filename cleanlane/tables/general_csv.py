"""The general reader of delimited text. It takes rows of unequal width, and can name a damaged one."""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from typing import NamedTuple

import pyarrow as pa

from cleanlane.errors import InputError, quoted
from cleanlane.tables.layout import Layout, Row, filled_width, rows_of
from cleanlane.tables.limits import Limits
from cleanlane.tables.slices import rows_per_slice

_MANY_SHORT_ROWS = 10  # one short row is damage; this many of one width predate a column added at the end


class _Shapes(NamedTuple):
    """One entry for each row. The rows themselves are not kept, since collecting and freeing them holds the GIL."""

    lines: list[int]
    widths: list[int]
    filled_widths: list[int]  # without trailing empty cells


def read_columns(body: bytes, layout: Layout, limits: Limits) -> tuple[Sequence[str], list[pa.Array]]:
    """The names and the columns. Raises `InputError` with the first row whose cells cannot be matched to them."""
    shapes = _Shapes(lines=[], widths=[], filled_widths=[])
    width = len(layout.names) + 1  # with room for a column of row numbers
    slices = []
    remaining = _data_rows(body, layout, limits)
    while rows := list(islice(remaining, rows_per_slice(width))):
        shapes.lines.extend(row.line for row in rows)
        shapes.widths.extend(len(row.cells) for row in rows)
        shapes.filled_widths.extend(filled_width(row.cells) for row in rows)
        slices.append(_columns_of(rows, width))
    columns = [pa.chunked_array([part[position] for part in slices], pa.string()) for position in range(width)]

    names = ("row", *layout.names) if _has_unnamed_row_numbers(shapes, columns[0], width) else layout.names
    _check_widths(shapes, names, layout.separator)
    return names, [column.combine_chunks() for column in columns[: len(names)]]


def _data_rows(body: bytes, layout: Layout, limits: Limits) -> Iterator[Row]:
    count = 0
    last_good_line = layout.first_line
    try:
        for row in rows_of(body, layout.separator):
            if row.line > layout.first_line:
                count += 1
                last_good_line = row.line
                limits.check_shape(count, len(row.cells))
                yield row
    except csv.Error as error:
        if "field limit" in str(error):
            raise limits.refusal("max_cell_bytes") from None
        place = f"row {count + 1} (line {last_good_line + 1})"
        raise InputError(f"{place} is not valid CSV: {error}. Close its quotes, and double any inside.") from None


def _columns_of(rows: list[Row], width: int) -> list[pa.Array]:
    """The first `width` columns. A cell that is empty, or that its row lacks, is null."""
    transposed = islice(zip_longest(*(row.cells for row in rows)), width)
    columns = [pa.array([cell or None for cell in cells], pa.string()) for cells in transposed]
    return columns + [pa.nulls(len(rows), pa.string())] * (width - len(columns))


def _has_unnamed_row_numbers(shapes: _Shapes, first_column: pa.ChunkedArray, width: int) -> bool:
    """Whether each row has this width, one more than the header, and starts with a number of its own, as in R."""
    if len(first_column) < 2 or {*shapes.widths, *shapes.filled_widths} != {width}:
        return False
    cells = first_column.to_pylist()
    return all(cell and cell.isdigit() for cell in cells) and len(set(cells)) == len(cells)


def _check_widths(shapes: _Shapes, names: Sequence[str], separator: str) -> None:
    """Refuse a row that has content beyond the header, or that is short when few others are."""
    last_named = max(position for position, name in enumerate(names, start=1) if name)
    rows_of_width = Counter(shapes.widths)
    for row, width in enumerate(shapes.widths):
        is_too_short = width < last_named and rows_of_width[width] < _MANY_SHORT_ROWS
        is_too_long = shapes.filled_widths[row] > len(names)
        if is_too_short or is_too_long:
            raise InputError(
                f"row {row + 1} (line {shapes.lines[row]}) has {width} fields, but the header names {last_named}. "
                f"Give each row one field a column, and quote any cell that holds {quoted(separator)}."
            )
