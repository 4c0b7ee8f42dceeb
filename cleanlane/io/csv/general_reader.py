"""The general reader of delimited text. It takes rows of unequal width, and the marks of a logger's life."""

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

_MANY_SHORT_ROWS = 10  # one short row is damage; this many of one width predate a column added at the end
_LAST_LINES_OF_A_HEADER = 2  # of units, below its names
_MOST_PASSES = 3  # how many times over a body may be read again because of misplaced quotes


class Columns(NamedTuple):
    """What a body holds."""

    names: Sequence[str]
    cells: list[pa.Array]
    skipped: list[Skipped]


class _Record(NamedTuple):
    line: int  # the one that it ends on, counted from 1
    text: str
    cells: list[str]
    damage: str = ""  # why it is not valid CSV

    @property
    def is_unfinished(self) -> bool:
        return not self.text.endswith(("\n", "\r"))


class _Misfit(NamedTuple):
    """A row of another width than its header's. Whether it is damaged depends on how many are like it."""

    row: int
    record: _Record
    named: int  # the fields that its header names
    is_too_long: bool


def read_columns(body: bytes, layout: Layout, limits: Limits) -> Columns:
    """A row whose cells cannot be matched to the names is skipped, with the reason."""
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
    """Tells rows from other lines, and puts the cells below a later header under their own names."""

    def __init__(self, layout: Layout, limits: Limits) -> None:
        self.names = list(layout.names)
        self.count = 0
        self.skipped: list[Skipped] = []
        self._layout = layout
        self._limits = limits
        self._header = list(layout.names)  # the latest
        self._known = set(filter(None, layout.names))
        self._preamble: set[str] = set()  # the lines above the first row
        self._unit_lines_to_come = 0
        self._has_numbers = False  # whether the first row is mostly numbers and times
        self._misfits: list[_Misfit] = []
        self._rows_before_a_header: set[int] = set()

    def read(self, body: bytes) -> Iterator[list[str]]:
        """Each row's cells."""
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
        """Whether each row has one field more than the header, and starts with a number of its own, as in R."""
        widths = {len(one.record.cells) for one in self._misfits if one.is_too_long}
        if not (2 <= self.count == len(self._misfits) and widths == {len(self.names) + 1}):
            return False
        cells = first_column.to_pylist()
        return all(cell and cell.isdigit() for cell in cells) and len(set(cells)) == len(cells)

    def damaged(self) -> list[Skipped]:
        """The rows that have content beyond their header, or that are short when few others are."""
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
    """Those that are not empty. After a misplaced quote, reading goes on with the next line."""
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
    """Up to `width` columns. A cell that is empty, or that its row lacks, is null."""
    return [pa.array([cell or None for cell in cells], pa.string()) for cells in islice(zip_longest(*rows), width)]


def _joined(slices: list[list[pa.Array]], position: int) -> pa.Array:
    chunks = [part[position] if position < len(part) else pa.nulls(len(part[0]), pa.string()) for part in slices]
    return pa.chunked_array(chunks, pa.string()).combine_chunks()
