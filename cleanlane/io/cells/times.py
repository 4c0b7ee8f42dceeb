"""Reads a table's times from one column or several, and formats times in ISO 8601."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cleanlane.arrays import Floats
from cleanlane.errors import AmbiguityError, InputError, RowsError, quoted
from cleanlane.io.cells.instants import (
    EPOCH,
    EPOCH_LIMIT,
    EPOCH_UNIT_BOUNDS,
    NANOSECONDS,
    SPREADSHEET_DAYS,
    SPREADSHEET_EPOCH,
    DateOrder,
    Instant,
    has_offset,
    is_clock,
    is_compact_date,
    is_date,
    is_number,
    is_spreadsheet_day,
    parse_clock,
    parse_instant,
    settle_date_order,
    start_of_span,
)
from cleanlane.io.cells.numbers import is_missing_word, read_numbers
from cleanlane.io.cells.time_parts import seconds_of_parts
from cleanlane.io.table import Cells, Table, as_arrow, as_text, pick, plain_numbers, spell

__all__ = ["DateOrder", "TimeFormat", "as_numbers", "is_clock", "is_compact_date", "is_date", "settle_date_order"]

_EARLIEST_EPOCH = 10**8  # March 1973. A smaller number counts from some other start, and is not a date.
_ROWS_TO_SNIFF = 20
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?\d\d)?)?)?", re.ASCII)
# An ISO 8601 time with no fraction of a second.
_WHOLE_ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d)?(Z|[+-]\d\d(:?\d\d)?)?)?$"
_ZERO_FRACTION = re.compile(r"\.0+(?!\d)")
_HAS_OFFSET = re.compile(r"T.*[Z+-]")

# The two parts of a time that a column holds as text. The numeric parts, such as the year, are in `time_parts`.
INSTANT = "instant"  # a date, perhaps with its time of day
CLOCK = "clock"


def usual_parts(columns: int) -> tuple[str, ...]:
    """Return which part of a time each column holds by default, for a time that has this many columns.

    One column is an instant: a date, perhaps with its time of day. Two columns are a date and a time of day. Three to
    six columns are the year, month, day, hour, minute and second, in that order.
    """
    return (
        (INSTANT, CLOCK)[:columns] if columns <= 2 else ("year", "month", "day", "hour", "minute", "second")[:columns]
    )


@dataclass(frozen=True)
class TimeFormat:
    """A description of which columns hold a table's time, and how the time is written in them.

    The methods read those columns as seconds since 1970, and turn times back into text.
    """

    columns: tuple[str, ...]
    # Whether the day or the month comes first. With None, each batch's own dates decide.
    date_order: DateOrder | None = None
    compact: bool = False  # If True, 2024013112 is noon on 31 January, and not an epoch number.
    parts: tuple[str, ...] = ()  # The part of the time in each column, such as "year". Empty means the `usual_parts`.
    counts_days: bool = False  # If True, 45352.25 is a spreadsheet's serial date, and not elapsed seconds.
    is_span: bool = False  # If True, each cell of the last column has a start and an end, and the start is used.
    zone: str | None = None  # The time zone of the times that have no UTC offset.

    def names_by_part(self, names: Sequence[str] = ()) -> dict[str, str]:
        """Return a mapping from each part of the time, such as "year" or "clock", to the name of its column.

        Pass `names` if a table's own names for the time columns differ from `columns`.
        """
        return dict(zip(self.parts or usual_parts(len(self.columns)), names or self.columns, strict=True))

    def read(self, table: Table, names: Sequence[str] = ()) -> Floats:
        """Return each row's time in seconds since 1970, or NaN where the row has no time.

        A time without a UTC offset is read as UTC, and `zone` is not applied here. Pass `names` if the table's own
        names for the time columns differ from `columns`. Raises `RowsError` for the rows whose time cannot be read.
        """
        numeric = self.names_by_part(names)
        instant = numeric.pop(INSTANT, None)
        clock = numeric.pop(CLOCK, None)
        seconds = seconds_of_parts(table, numeric) if numeric else np.zeros(len(table))
        if instant is not None:
            seconds += self._read_instants(as_arrow(table.column(instant)))
        if clock is not None:
            seconds += _read_distinct(as_text(table.column(clock)), self.columns[-1], self._parse_clock)
        return seconds

    def as_iso(self, cells: Cells) -> "pa.Array | None":
        """Return the cells of a single time column rewritten in ISO 8601, or None if no cell would change.

        Elapsed seconds and spans such as "00:00 - 00:15" are not rewritten.
        """
        if self.is_span:
            return None
        distinct = as_text(cells).dictionary_encode()
        if pc.all(pc.match_substring_regex(distinct.dictionary, _WHOLE_ISO)).as_py():
            tidy = pc.replace_substring(distinct.dictionary, " ", "T")
            return None if tidy.equals(distinct.dictionary) else tidy.take(distinct.indices)
        texts = distinct.dictionary.to_pylist()
        order = self.date_order or settle_date_order(texts)
        iso = [self._cell_as_iso(text, order) for text in texts]
        return None if iso == texts else pa.array(iso, pa.string()).take(distinct.indices)

    def speller(self, table: Table, names: Sequence[str]) -> Callable[[Floats], list[str]]:
        """Return a function that formats times in seconds as text, in the style of the table's first time.

        The text is ISO 8601 in UTC, with a Z. The Z is left out if the table's first time has no UTC offset and the
        format has no `zone`. Elapsed seconds are written as plain numbers. `names` are the table's time columns.
        """
        if len(names) == 1 and is_number(self._first_as_iso(table, names[0])):
            return as_numbers
        return partial(seconds_as_iso, zone="" if self.is_local(table, names) and not self.zone else "Z")

    def is_local(self, table: Table, names: Sequence[str]) -> bool:
        """Return whether the table's times are local, which means that its first time is a date with no UTC offset.

        `names` are the table's time columns. A time in several columns can have an offset only in its time of day.
        """
        if len(names) > 1:
            clock = self.names_by_part(names).get(CLOCK)
            return clock is None or not has_offset(self._first_cell(table, clock))
        iso = self._first_as_iso(table, names[0])
        return not (is_number(iso) or _HAS_OFFSET.search(iso))

    def _first_cell(self, table: Table, name: str) -> str:
        cells = map(spell, pick(table.column(name), range(min(len(table), _ROWS_TO_SNIFF))))
        first = next((cell for cell in cells if cell and not is_missing_word(cell)), "")
        return start_of_span(first) if self.is_span else first

    def _first_as_iso(self, table: Table, name: str) -> str:
        first = self._first_cell(table, name)
        return self._cell_as_iso(first, self.date_order or settle_date_order([first]) or "dmy")

    def _parse(self, text: str, order: DateOrder | None) -> Instant:
        if self.counts_days and is_spreadsheet_day(text):
            return Instant(int(_seconds_of_days(np.array(float(text)))) * NANOSECONDS, is_utc=False)
        return parse_instant(start_of_span(text) if self.is_span else text, order, self.compact)

    def _parse_clock(self, text: str) -> int:
        if text.startswith("0.") and is_number(text):  # a share of the day, as a spreadsheet keeps it
            return round(float(text) * 86400) * NANOSECONDS
        return parse_clock(start_of_span(text) if self.is_span else text)

    def _cell_as_iso(self, cell: str, order: DateOrder | None) -> str:
        text = cell.strip()
        if _ISO.fullmatch(text):
            return _ZERO_FRACTION.sub("", text.replace(" ", "T"))
        is_elapsed = is_number(text) and not self.compact and abs(float(text)) < _EARLIEST_EPOCH
        if (is_elapsed and not (self.counts_days and is_spreadsheet_day(text))) or is_missing_word(text):
            return cell
        instant = self._parse(text, order)
        seconds, nanoseconds = divmod(instant.nanoseconds, NANOSECONDS)
        moment = (EPOCH + timedelta(seconds=seconds)).replace(tzinfo=None)
        fraction = f".{nanoseconds:09d}".rstrip("0") if nanoseconds else ""
        zone = "Z" if instant.is_utc else ""
        return moment.isoformat() + fraction + zone

    def _read_instants(self, cells: pa.Array) -> Floats:
        """Return a column of dates or epoch numbers as seconds since 1970, with NaN for an empty cell.

        Epoch numbers and ISO 8601 have fast paths that convert the whole column at once: see benchmarks/parsers.py. Any
        other column is read cell by cell.
        """
        if (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)) and not self.compact:
            numbers = read_numbers(cells).values
            if not (np.abs(numbers) >= float(EPOCH_LIMIT)).any():
                seconds = numbers / 1000.0 ** np.searchsorted(EPOCH_UNIT_BOUNDS, np.abs(numbers), side="right")
                is_day = self.counts_days & (numbers >= SPREADSHEET_DAYS[0]) & (numbers < SPREADSHEET_DAYS[1])
                return np.where(is_day, _seconds_of_days(numbers), seconds)
        if not pa.types.is_timestamp(cells.type):
            cells = as_text(cells)
        for zone in (None, "UTC"):  # Arrow wants an offset in all cells or in none
            with suppress(pa.ArrowInvalid):
                cells[:1].cast(pa.timestamp("ns", zone))  # Arrow is slow to refuse a whole column
                nanoseconds = cells.cast(pa.timestamp("ns", zone)).view(pa.int64())
                return nanoseconds.to_numpy(zero_copy_only=False) / NANOSECONDS  # a null becomes NaN
        return self.read_cell_by_cell(as_text(cells))

    def read_cell_by_cell(self, cells: pa.Array) -> Floats:
        """Parse `cells`, a column of dates or epoch numbers as text, one at a time, and return seconds since 1970.

        This is the general path, in which each cell may be written in its own format. A missing time gives NaN.
        """
        order = self.date_order or settle_date_order(cells.drop_null().unique().to_pylist())
        return _read_distinct(cells, self.columns[0], lambda text: self._parse(text, order).nanoseconds)


def as_numbers(seconds: Floats) -> list[str]:
    """Return times that are not dates, such as elapsed seconds or row numbers, as the text of plain numbers."""
    return [str(number) for number in plain_numbers(seconds)]


def seconds_as_iso(seconds: Floats, zone: str) -> list[str]:
    """Return times in seconds since 1970 as ISO 8601 texts, each with the suffix `zone`, such as "Z" or "".

    The suffix is only appended, and does not shift the times.
    """
    moments = np.round(seconds * 1e6).astype("datetime64[us]")
    texts = np.datetime_as_string(moments, "us" if (seconds % 1).any() else "s").tolist()
    return [(text.rstrip("0").rstrip(".") if "." in text else text) + zone for text in texts]


def _seconds_of_days(days: Floats) -> Floats:
    """Convert a spreadsheet's serial dates, such as 45352.25, to seconds since 1970.

    The result is rounded to whole seconds, since a spreadsheet writes too few decimals for more precision.
    """
    return np.round((days - SPREADSHEET_EPOCH) * 86400)


def _read_distinct(cells: pa.Array, column: str, parse: Callable[[str], int]) -> Floats:
    """Parse a text column of times with `parse`, and return seconds for each cell, or NaN for a missing one.

    `parse` returns nanoseconds, and is called once for each distinct text. Raises `RowsError` for the rows that it
    cannot parse, and `AmbiguityError` if a date's day and month cannot be told apart. `column` is the column's name,
    for those errors.
    """
    distinct = cells.dictionary_encode(null_encoding="encode")
    index_of_row = distinct.indices.to_numpy()
    seconds = np.full(len(distinct.dictionary), np.nan)
    causes = {}
    for index, cell in enumerate(distinct.dictionary.to_pylist()):
        if cell is None or is_missing_word(cell):
            continue
        try:
            seconds[index] = parse(cell.strip()) / NANOSECONDS
        except AmbiguityError as error:
            row = int(np.argmax(index_of_row == index))
            raise AmbiguityError(f"row {row + 1}, column {quoted(column)}: {quoted(cell)} {error}") from None
        except (ValueError, OverflowError) as error:
            cause = error if isinstance(error, InputError) else "is not a time. Write it as 2024-01-31T12:00:00."
            causes[index] = f"column {quoted(column)}: {quoted(cell)} {cause}"
    if causes:
        rows = np.flatnonzero(np.isin(index_of_row, list(causes))).tolist()
        raise RowsError({row: causes[index_of_row[row]] for row in rows})
    return seconds[index_of_row]
