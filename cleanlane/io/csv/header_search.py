"""Finds the separator and the header of delimited text."""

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
HEAD_BYTES = 2**16  # A header of expected names is looked for only in this many bytes at the start.
_SPACE_WEIGHT = 0.3  # spaces also occur inside dates and names, so they separate only where nothing else does
_LEAST_SCORE = 0.1  # Under a layout with a lower score, hardly any row is as wide as the header.
_MOST_UNIT_LINES = 2
_ANNOTATIONS = ("#group", "#datatype", "#default", "#constant", "#timezone", "#concat")
_LINE_END = re.compile(rb"\r\n|\r|\n")
_HAS_A_NUMBER = re.compile(rb"""(^|[,;|\t "])-?\d""")
_TIME = re.compile(r"\s*(\d+[-/.]\d+[-/.]\d|\d\d?:\d\d|\d{10})")
_NUMBER_OR_TIME = re.compile(r"\s*[+\-\u2212]?[.,]?\d[\d\s.,:/+\-TZeE]*+([AP]M)?\s*+$")


@dataclass(frozen=True)
class Layout:
    """The structure of a delimited text: its separator, its column names, and where its data starts."""

    separator: str
    names: tuple[str, ...]  # "" for a column that the header does not name
    first_line: int  # how many lines come before the data


class FilledRow(NamedTuple):
    """A parsed row of delimited text that is not blank, with its line number."""

    line: int  # The number of the line on which the row ends, counted from 1.
    cells: list[str]


def layout_of(body: bytes, expected: Collection[str]) -> Layout:
    """Return the separator, the column names and the start of the data in UTF-8 delimited text.

    If most cells of the first line are `expected` column names, that line is taken as the header without a search.
    Raises `InputError` if no header is found.
    """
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
    """Return all the lines above the first data row of delimited text, as the bytes that were sent.

    These lines are the header, with any titles above it and any lines of units below it.
    """
    layout = layout_of(to_utf8(body), expected)
    line_ends = islice(_LINE_END.finditer(body), layout.first_line)
    return body[: max((line_end.end() for line_end in line_ends), default=0)]


def rows_of(body: bytes, separator: str) -> Iterator[FilledRow]:
    """Return an iterator that parses delimited text row by row, and skips blank rows.

    The iterator raises `csv.Error` at a misplaced quote.
    """
    lines = io.TextIOWrapper(io.BytesIO(body), encoding="utf-8", errors="ignore", newline="")
    reader = csv_reader(lines, separator)
    return (FilledRow(reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))


def csv_reader(lines: Iterable[str], separator: str) -> Any:
    """Return a strict `csv.reader` of the standard library over `lines`.

    If the separator is a space, any run of spaces counts as one separator.
    """
    is_aligned = separator == " "
    source = (line.strip() for line in lines) if is_aligned else lines
    return csv.reader(source, delimiter=separator, skipinitialspace=is_aligned, strict=True)


def is_annotation(cells: list[str]) -> bool:
    """Return whether a row is one of the annotations that InfluxDB puts above a header, such as `#datatype`."""
    return cells[0].partition(" ")[0] in _ANNOTATIONS


def is_time(cell: str) -> bool:
    """Return whether a cell's text starts like a date, a time of day or an epoch timestamp."""
    return bool(_TIME.match(cell))


@lru_cache(maxsize=64)
def _expected_layout(first_line: bytes, expected: tuple[str, ...]) -> Layout | None:
    """Return a layout with `first_line` as the header, if over half of that line's cells are `expected` names.

    Each separator is tried in turn, and the result is None if none fits. The result is cached for the sender's later
    batches.
    """
    if b"\r" in first_line.rstrip() or not expected:
        return None
    for separator in SEPARATORS:
        with suppress(csv.Error, StopIteration):
            names = _names_in(next(rows_of(first_line, separator)))
            if len(set(names) & set(expected)) > len(names) / 2:
                return Layout(separator=separator, names=names, first_line=1)
    return None


def _find_layout(body: bytes) -> Layout:
    """Search delimited text for its separator and its header, and return the best layout.

    Each separator is tried. The best is the one under which the most rows are about as wide as the header above them.
    Raises `InputError` if no header is found.
    """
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
    """Return whether most of the text's first lines have several cells of numbers or times, under some separator.

    A single number with spaces or commas in it, such as "1,234", does not count as several cells.
    """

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
    """Return a score from 0 to 1 for how well a candidate layout fits the first `row_count` rows of a text.

    The score is the share of those rows that are the header, or that lie `below` the header and are within one cell of
    its width. A layout with one column scores 0, and a layout that is separated by spaces is scored down.
    """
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
    """Return how many of a row's cells look like a number or a time."""
    return sum(bool(_NUMBER_OR_TIME.match(cell)) for cell in cells)


def _find_header(rows: list[FilledRow]) -> int | None:
    """Return the index of the header among the first rows of a text, or None if there is no header.

    The header is the first row that is about as wide as the data. If that row is data itself, there is no header.
    Titles and notes above a header are passed over, because they are narrower or start with a marker such as "# ".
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
    """Return the number of cells in a row, not counting blank cells at its end. The row must not be all blank."""
    width = len(cells)
    while not cells[width - 1].strip():
        width -= 1
    return width


def _count_unit_lines(below: list[FilledRow]) -> int:
    """Return how many of the rows directly below a header are lines of units, and not data.

    Loggers write up to two such lines. They hold only words or dashes, and rows of numbers follow them.
    """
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
