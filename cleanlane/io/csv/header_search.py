"""Finding the separator and the header of delimited text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from cleanlane.errors import InputError
from cleanlane.io.cells.numbers import MISSING_WORDS, read_numbers
from cleanlane.io.encodings import to_utf8

SEPARATORS = ("\t", ";", ",", "|", " ")  # on a tie the earlier wins, since a comma may be a decimal mark
LINES_TO_SNIFF = 60
HEAD_BYTES = 2**16  # how far a known header is looked for
_SPACE_WEIGHT = 0.3  # spaces also occur inside dates and names, so they separate only where nothing else does
_LEAST_SCORE = 0.1  # under this, hardly any row is as wide as the header
_MOST_UNIT_LINES = 2
_ANNOTATIONS = ("#group", "#datatype", "#default", "#constant", "#timezone", "#concat")
_LINE_END = re.compile(rb"\r\n|\r|\n")
_HAS_A_NUMBER = re.compile(rb"""(^|[,;|\t "])-?\d""")
_TIME = re.compile(r"\s*(\d+[-/.]\d+[-/.]\d|\d\d?:\d\d|\d{10})")
_NUMBER_OR_TIME = re.compile(r"\s*[+\-\u2212]?[.,]?\d[\d\s.,:/+\-TZeE]*+([AP]M)?\s*+$")


@dataclass(frozen=True)
class Layout:
    """Where the columns and the data are."""

    separator: str
    names: tuple[str, ...]  # "" for a column that the header does not name
    first_line: int  # how many lines come before the data


class FilledRow(NamedTuple):
    """A row that is not empty."""

    line: int  # the one that it ends on, counted from 1
    cells: list[str]


def layout_of(body: bytes, expected: Collection[str]) -> Layout:
    """The layout of UTF-8 text. A first line of mostly `expected` names is the header, with no search."""
    first_line, _, below = body[:HEAD_BYTES].partition(b"\n")
    layout = _expected_layout(first_line, tuple(expected))
    if layout is None:
        return _find_layout(body)
    second_line = below.partition(b"\n")[0]
    if _HAS_A_NUMBER.search(second_line):
        return layout
    rows = _first_rows(body, layout.separator)
    if not rows:
        return layout
    return replace(layout, first_line=rows[_count_unit_lines(rows[1:])].line)


def header_of(body: bytes, expected: Collection[str]) -> bytes:
    """The lines above the first row, as they came."""
    layout = layout_of(to_utf8(body), expected)
    line_ends = islice(_LINE_END.finditer(body), layout.first_line)
    return body[: max((line_end.end() for line_end in line_ends), default=0)]


def rows_of(body: bytes, separator: str) -> Iterator[FilledRow]:
    """Parse the rows one by one, and skip empty ones. Raises `csv.Error` at a misplaced quote."""
    lines = io.TextIOWrapper(io.BytesIO(body), encoding="utf-8", errors="ignore", newline="")
    reader = csv_reader(lines, separator)
    return (FilledRow(reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))


def csv_reader(lines: Iterable[str], separator: str) -> Any:
    """The standard library's. A space as the separator stands for any number of them."""
    is_aligned = separator == " "
    source = (line.strip() for line in lines) if is_aligned else lines
    return csv.reader(source, delimiter=separator, skipinitialspace=is_aligned, strict=True)


def is_annotation(cells: list[str]) -> bool:
    """Whether it is one of the rows that InfluxDB puts above a header."""
    return cells[0].partition(" ")[0] in _ANNOTATIONS


def is_time(cell: str) -> bool:
    """Whether the cell looks like a date or a time of day."""
    return bool(_TIME.match(cell))


@lru_cache(maxsize=64)
def _expected_layout(first_line: bytes, expected: tuple[str, ...]) -> Layout | None:
    """The layout under which over half of the line's names are expected. A sender's later batches find it cached."""
    if b"\r" in first_line.rstrip() or not expected:
        return None
    for separator in SEPARATORS:
        with suppress(csv.Error, StopIteration):
            names = _names_in(next(rows_of(first_line, separator)))
            if len(set(names) & set(expected)) > len(names) / 2:
                return Layout(separator=separator, names=names, first_line=1)
    return None


def _find_layout(body: bytes) -> Layout:
    """The layout of the separator under which most lines are as wide as some header above them."""
    scores: dict[Layout, float] = {}
    for separator in SEPARATORS:
        rows = _first_rows(body, separator)
        header = _find_header(rows)
        if header is None:
            continue
        names = _names_in(rows[header])
        below = rows[header + 1 :]
        if separator == " " and sum(count_data(row.cells) for row in below) < len(below) * len(names) / 2:
            continue  # these are sentences, and not aligned numbers
        last_above_data = rows[header + _count_unit_lines(below)]
        layout = Layout(separator=separator, names=names, first_line=last_above_data.line)
        scores[layout] = _score(layout, below, len(rows))
    is_only_a_title = max(scores.values(), default=0) < _LEAST_SCORE and _are_columns_of_numbers(body)
    if scores and not is_only_a_title:
        return max(scores, key=lambda layout: scores[layout])
    if not body.strip():
        raise InputError("there is nothing to read. Send a header and at least one row.")
    raise InputError("found no header. Put a line of column names directly above the data, with one for each column.")


def _are_columns_of_numbers(body: bytes) -> bool:
    """Return whether most of the first lines have several cells of data, and not one with spaces or commas in it."""

    def has_several(cells: list[str], separator: str) -> bool:
        numbers = count_data([cell for cell in cells if not is_time(cell)])
        is_one_number = separator in " ," and read_numbers([separator.join(cells)], ".").unreadable == [False]
        return bool(numbers and count_data(cells) > max(len(cells) / 2, 1) and not is_one_number)

    for separator in SEPARATORS:
        rows = _first_rows(body, separator)
        if sum(has_several(row.cells, separator) for row in rows) > len(rows) / 2:
            return True
    return False


def _score(layout: Layout, below: list[FilledRow], row_count: int) -> float:
    """The share of all rows that are the header, or are below it and within one cell of its width."""
    width = len(layout.names)
    if width == 1:
        return 0.0
    fitting = sum(len(row.cells) > 1 and abs(len(row.cells) - width) <= 1 for row in below)
    share = (fitting + 1) / row_count
    return share * _SPACE_WEIGHT if layout.separator == " " else share


def _first_rows(body: bytes, separator: str) -> list[FilledRow]:
    rows: list[FilledRow] = []
    with suppress(csv.Error):  # a wrong separator trips over quotes; so does real damage, which is reported later
        rows.extend(islice(rows_of(body, separator), LINES_TO_SNIFF))
    return rows


def _names_in(header: FilledRow) -> tuple[str, ...]:
    return tuple(name.strip() for name in header.cells)


def count_data(cells: list[str]) -> int:
    """How many of the cells look like a number or a time."""
    return sum(bool(_NUMBER_OR_TIME.match(cell)) for cell in cells)


def _find_header(rows: list[FilledRow]) -> int | None:
    """The index of the first row that is about as wide as the data; None if that row is data itself.

    Titles and notes above a header are narrower, or start with "# ".
    """
    if not rows:
        return None
    widths = Counter(filled_width(row.cells) for row in rows[len(rows) // 2 :])
    usual_width = widths.most_common(1)[0][0]
    for index, row in enumerate(rows):
        filled = [cell for cell in row.cells if cell.strip()]
        spans_the_data = len(filled) >= usual_width - 1 or len(row.cells) >= usual_width
        is_note = row.cells[0].startswith(("# ", "TOA5")) or is_annotation(row.cells)
        if spans_the_data and len(filled) > usual_width / 2 and not is_note:
            return None if count_data(filled) >= len(filled) / 2 else index
    return None if count_data(rows[0].cells) else 0


def filled_width(cells: list[str]) -> int:
    """The width of a row that is not empty, without its trailing empty cells."""
    width = len(cells)
    while not cells[width - 1].strip():
        width -= 1
    return width


def _count_unit_lines(below: list[FilledRow]) -> int:
    """How many rows under the header hold units, as loggers write: only words or dashes, above rows of numbers."""
    count = next((index for index, row in enumerate(below) if count_data(row.cells)), len(below))
    next_rows = below[count : count + 3]
    if not (next_rows and 0 < count <= _MOST_UNIT_LINES):
        return 0
    times = [position for position, cell in enumerate(next_rows[0].cells) if is_time(cell)]
    is_numeric = count_data(next_rows[0].cells) > len(times)
    if (
        times
        and is_numeric
        and not any(re.search(r"\d\d", "".join(row.cells[times[0] :][:1])) for row in below[:count])
    ):
        return count  # a reading would have its time
    has_words = all(len({cell.strip().casefold() for cell in row.cells} - MISSING_WORDS) > 1 for row in below[:count])
    is_rule = all(cell.startswith(("---", "===")) for row in below[:count] for cell in row.cells)
    is_above_numbers = all(count_data(row.cells) > len(row.cells) / 2 for row in next_rows)
    return count if is_rule or (has_words and is_above_numbers) else 0
