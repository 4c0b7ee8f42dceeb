"""The general reader of delimited text, which handles the input that the fast paths cannot.

The reader accepts rows of unequal width. It also accepts what a logger leaves among its rows: repeated headers,
comments, event messages and lines that were cut short.
"""

import csv
import io
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cleanlane.errors import InputError, quoted
from cleanlane.io import skipped_lines
from cleanlane.io.csv.header_search import Layout, count_data, csv_reader, filled_width, is_annotation, is_time
from cleanlane.io.limits import Limits
from cleanlane.io.slices import rows_per_slice
from cleanlane.io.table import Skipped

# A few short rows are damaged. This many of one width were written before a column was added at the end.
_MANY_SHORT_ROWS = 10
_LAST_LINES_OF_A_HEADER = 2  # A repeated header may have this many lines of units below its line of names.
_MOST_PASSES = 3  # how many times over a body may be read again because of misplaced quotes


class Columns(NamedTuple):
    """The result of parsing delimited text: the column names, each column's cells, and the skipped lines."""

    names: Sequence[str]
    cells: list[pa.Array]
    skipped: list[Skipped]


class _Record(NamedTuple):
    """One parsed CSV record with its raw text, before it is classified as a data row or a line to skip."""

    line: int  # The number of the line on which the record ends, counted from 1.
    text: str
    cells: list[str]
    damage: str = ""  # Why the record is not valid CSV, or "" if it is valid.

    @property
    def is_unfinished(self) -> bool:
        return not self.text.endswith(("\n", "\r"))


class _Misfit(NamedTuple):
    """A CSV row that has more or fewer cells than its header.

    A row that is too long counts as damaged. A short row counts as damaged only if few other rows have its width.
    """

    row: int
    record: _Record
    named: int  # The number of fields that the row's header names.
    is_too_long: bool


def read_columns(body: bytes, layout: Layout, limits: Limits) -> Columns:
    """Parse delimited text with the given layout, and return its column names, text columns and skipped lines.

    A row whose cells cannot be matched to the header's names is skipped, with the reason. So are comments, repeated
    headers and a logger's event messages.
    """
    rows = _RowSorter(layout, limits)
    slices = []
    remaining = rows.read(body)
    # The rows themselves are not kept, since collecting and freeing them holds the GIL.
    while some := list(islice(remaining, rows_per_slice(len(rows.names)))):
        slices.append(_columns_of(some, len(rows.names) + 1))  # with room for a column of row numbers
    columns = [_joined(slices, position) for position in range(len(rows.names) + 1)]

    if rows.has_unnamed_row_numbers(columns[0]):
        return Columns(("row", *rows.names), columns, rows.skipped)
    damaged = rows.damaged()
    if not damaged:
        return Columns(rows.names, columns[:-1], rows.skipped)
    gone = np.array([one.row for one in damaged])
    kept = np.delete(np.arange(rows.count), gone)
    lines = sorted([*rows.skipped, *damaged], key=lambda one: one.row)
    renumbered = [one._replace(row=one.row - int(gone.searchsorted(one.row))) for one in lines]
    return Columns(rows.names, [column.take(kept) for column in columns[:-1]], renumbered)


class _RowSorter:
    """Separates the data rows of delimited text from the other lines, such as comments and repeated headers.

    A later header may reorder the columns or add new ones. The cells below that header are then put into the columns
    that it names.
    """

    def __init__(self, layout: Layout, limits: Limits) -> None:
        self.names = list(layout.names)
        self.count = 0
        self.skipped: list[Skipped] = []
        self._layout = layout
        self._limits = limits
        self._header = list(layout.names)  # The names in the most recent header.
        self._known = set(filter(None, layout.names))
        self._preamble: set[str] = set()  # the lines above the first row
        self._unit_lines_to_come = 0
        self._has_numbers = False  # whether the first row is mostly numbers and times
        self._misfits: list[_Misfit] = []
        self._rows_before_a_header: set[int] = set()

    def read(self, body: bytes) -> Iterator[list[str]]:
        """Yield the cells of each data row in `body`, in the order of `self.names`.

        Lines among the rows that are not data are added to `self.skipped`.
        """
        for record in _records_of(body, self._layout, self._limits):
            if record.line <= self._layout.first_line:
                self._preamble.add(record.text.strip())
            elif reason := self._reason_to_skip(record):
                self.skipped.append(Skipped(self.count, record.text.rstrip("\r\n"), reason))
                if reason in (skipped_lines.HEADER, skipped_lines.COMMENT):
                    self._rows_before_a_header.add(self.count - 1)
            else:
                self._note_row(record)
                yield record.cells if self._header == self.names else self._under_our_names(record.cells)

    def has_unnamed_row_numbers(self, first_column: pa.Array) -> bool:
        """Return whether the first column holds row numbers that the header does not name, as R writes them.

        Every row must have one field more than the header, and must start with a whole number that no other row has.
        """
        widths = {len(one.record.cells) for one in self._misfits if one.is_too_long}
        if not (2 <= self.count == len(self._misfits) and widths == {len(self.names) + 1}):
            return False
        cells = first_column.to_pylist()
        return all(cell and cell.isdigit() for cell in cells) and len(set(cells)) == len(cells)

    def damaged(self) -> list[Skipped]:
        """Return a `Skipped` entry for each row that was read with the wrong number of cells, and counts as damaged.

        A row is damaged if it has content beyond its header's last column. A short row is damaged if fewer than ten
        rows have its width.
        """
        rows_of_width = Counter(len(one.record.cells) for one in self._misfits)
        found = []
        for row, record, named, is_too_long in self._misfits:
            width = len(record.cells)
            if is_too_long or rows_of_width[width] < _MANY_SHORT_ROWS:
                reason = (
                    f"row {row + 1} (line {record.line}) has {width} fields, but the header names {named}. "
                    f"Give each row one field a column, and quote any cell that holds {quoted(self._layout.separator)}."
                )
                if not is_too_long and row and (record.is_unfinished or row in self._rows_before_a_header):
                    reason = skipped_lines.CUT
                found.append(Skipped(row, record.text.rstrip("\r\n"), reason))
        return found

    def _reason_to_skip(self, record: _Record) -> str | None:
        cells = record.cells
        if record.damage:
            if record.is_unfinished and self.count:
                return skipped_lines.CUT
            return f"row {self.count + 1} (line {record.line}) is not valid CSV: {record.damage}"
        if not self._known.isdisjoint(cells) and self._takes_as_header(cells):
            self._unit_lines_to_come = _LAST_LINES_OF_A_HEADER
            return skipped_lines.HEADER
        if record.text.strip() in self._preamble or is_annotation(cells):
            return skipped_lines.HEADER
        if self._unit_lines_to_come and self._has_numbers and not count_data(cells):
            self._unit_lines_to_come -= 1
            return skipped_lines.HEADER
        self._unit_lines_to_come = 0
        if len(cells) == len(self._header):
            return None
        if cells[0].startswith(("#", "//")):
            return skipped_lines.COMMENT
        words = cells[1:] if is_time(cells[0]) else cells
        is_words = not count_data(words) and any(character.isalpha() for word in words for character in word)
        is_event = self._has_numbers and is_words and not (record.is_unfinished and words is not cells)
        return skipped_lines.EVENT if is_event else None

    def _takes_as_header(self, cells: list[str]) -> bool:
        names = [cell.strip() for cell in cells]
        filled = list(filter(None, names))
        known = len(self._known.intersection(filled))
        if known < min(2, len(self._known)) or 2 * known < len(filled) or count_data(filled):
            return False
        if len(set(filled)) < len(filled):
            return False
        self._header = names
        self.names += [name for name in filled if name not in self.names]
        self._known.update(filled)
        self._limits.check("max_columns", len(self.names))
        return True

    def _note_row(self, record: _Record) -> None:
        cells = record.cells
        if not self.count:
            self._has_numbers = 2 * count_data(cells) >= filled_width(cells)
        if len(cells) != len(self._header):
            named = filled_width(self._header)
            is_too_long = filled_width(cells) > len(self._header)
            if is_too_long or len(cells) < named:
                self._misfits.append(_Misfit(self.count, record, named, is_too_long))
        self.count += 1
        self._limits.check_shape(self.count, max(len(cells), len(self.names)))

    def _under_our_names(self, cells: list[str]) -> list[str]:
        by_name = dict(zip(self._header, cells, strict=False))
        return [by_name.get(name, "") for name in self.names]


def _records_of(body: bytes, layout: Layout, limits: Limits) -> Iterator[_Record]:
    """Yield each CSV record in `body` that is not blank, with its text and its line number.

    A record with a misplaced quote or with zero bytes is yielded as damaged, without cells. After a misplaced quote,
    reading resumes on the next line.
    """
    lines = io.TextIOWrapper(io.BytesIO(body), encoding="utf-8", errors="ignore", newline="")
    again: deque[str] = deque()
    taken: list[str] = []  # the lines of the record in hand
    number = 0
    # Each of many lines may open a quote that runs to the end. Once this is spent, such a record ends with its line.
    left_to_read_again = _MOST_PASSES * len(body)

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else lines.readline():
            taken.append(line)
            yield line
            if taken and again and left_to_read_again < 0:
                return

    while True:
        try:
            for cells in csv_reader(feed(), layout.separator):
                number += len(taken)
                text = "".join(taken)
                taken.clear()
                if "\0" in text:
                    if text.strip("\0\r\n"):
                        yield _Record(number, text, [], "it has zero bytes, as after a loss of power.")
                elif any(map(str.strip, cells)):
                    yield _Record(number, text, cells)
            return
        except csv.Error as error:
            if "field limit" in str(error):
                raise limits.refusal("max_cell_bytes") from None
            number += 1
            damaged = _Record(number, taken[0], [], f"{error}. Close its quotes, and double any inside.")
            if number <= layout.first_line:
                raise InputError(f"line {number} is not valid CSV: {damaged.damage}") from None
            yield damaged
            again.extendleft(reversed(taken[1:]))
            left_to_read_again -= sum(map(len, taken[1:]))
            taken.clear()


def _columns_of(rows: list[list[str]], width: int) -> list[pa.Array]:
    """Transpose rows of cells into at most `width` Arrow string columns.

    A cell is null if it is empty, or if its row is too short to have it.
    """
    return [pa.array([cell or None for cell in cells], pa.string()) for cells in islice(zip_longest(*rows), width)]


def _joined(slices: list[list[pa.Array]], position: int) -> pa.Array:
    chunks = [part[position] if position < len(part) else pa.nulls(len(part[0]), pa.string()) for part in slices]
    return pa.chunked_array(chunks, pa.string()).combine_chunks()
