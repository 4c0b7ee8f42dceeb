"""Reading a table's times, from one column or several, and spelling them in ISO 8601."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

import numpy as np
import pyarrow as pa

from cleanlane.arrays import Floats
from cleanlane.errors import InputError, quoted
from cleanlane.tables.instants import (
    EPOCH,
    EPOCH_LIMIT,
    EPOCH_UNIT_BOUNDS,
    NANOSECONDS,
    DateOrder,
    is_clock,
    is_compact_date,
    is_date,
    is_number,
    parse_clock,
    parse_instant,
    settle_date_order,
)
from cleanlane.tables.numbers import is_missing_word, read_numbers, read_together
from cleanlane.tables.table import Cells, Table, as_arrow, as_text, pick, plain_numbers, spell

__all__ = ["DateOrder", "TimeFormat", "as_numbers", "is_clock", "is_compact_date", "is_date", "settle_date_order"]

_EARLIEST_EPOCH = 10**8  # March 1973. A smaller number counts from some other start, and is not a date.
_ROWS_TO_SNIFF = 20
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?\d\d)?)?)?", re.ASCII)
_ZERO_FRACTION = re.compile(r"\.0+(?!\d)")
_HAS_OFFSET = re.compile(r"T.*[Z+-]")

# The range of the year, month, day, hour, minute and second, with one line for each.
_LEAST_PARTS = np.array([0, 1, 1, 0, 0, 0])[:, None]
_MOST_PARTS = np.array([9999, 12, 31, 24, 59, 61])[:, None]
_FIRST_YEAR_OF_THE_1900S = 69  # among years of two digits, as for strptime


@dataclass(frozen=True)
class TimeFormat:
    """Where a table keeps its time: one column; a date and a clock; or year, month, day, hour and so on."""

    columns: tuple[str, ...]
    date_order: DateOrder | None = None  # None leaves it to each batch's dates
    compact: bool = False  # 2024013112 is noon on 31 January, and not an epoch number

    def read(self, table: Table, names: Sequence[str] = ()) -> Floats:
        """Seconds since 1970 for each row, NaN where it has no time. A time without an offset counts as UTC.

        `names` are the table's own for the columns, where they may differ.
        """
        names = names or self.columns
        if len(names) > 2:
            return _seconds_of_parts(self._read_parts(table, names))
        seconds = self._read_instants(as_arrow(table.column(names[0])))
        if len(names) == 2:
            seconds = seconds + _read_distinct(as_text(table.column(names[1])), self.columns[1], parse_clock)
        return seconds

    def as_iso(self, cells: Cells) -> "pa.Array | None":
        """A single time column in ISO 8601; None if nothing changes. Elapsed seconds are not dates, and stay."""
        distinct = as_text(cells).dictionary_encode()
        texts = distinct.dictionary.to_pylist()
        order = self.date_order or settle_date_order(texts)
        iso = [self._cell_as_iso(text, order) for text in texts]
        return None if iso == texts else pa.array(iso, pa.string()).take(distinct.indices)

    def speller(self, table: Table, names: Sequence[str]) -> Callable[[Floats], list[str]]:
        """A function that turns seconds back into text, in the manner of this table's first time.

        That is ISO 8601: in UTC with a Z, unless the time has no offset. Elapsed seconds stay numbers.
        """
        if len(names) > 1:
            return partial(_seconds_as_iso, zone="")
        cells = map(spell, pick(table.column(names[0]), range(min(len(table), _ROWS_TO_SNIFF))))
        first = next((cell for cell in cells if cell and not is_missing_word(cell)), "")
        iso = self._cell_as_iso(first, self.date_order or settle_date_order([first]) or "dmy")
        if is_number(iso):
            return as_numbers
        return partial(_seconds_as_iso, zone="Z" if _HAS_OFFSET.search(iso) else "")

    def _cell_as_iso(self, cell: str, order: DateOrder | None) -> str:
        text = cell.strip()
        if _ISO.fullmatch(text):
            return _ZERO_FRACTION.sub("", text.replace(" ", "T"))
        is_elapsed = is_number(text) and not self.compact and abs(float(text)) < _EARLIEST_EPOCH
        if is_elapsed or is_missing_word(text):
            return cell
        instant = parse_instant(text, order, self.compact)
        seconds, nanoseconds = divmod(instant.nanoseconds, NANOSECONDS)
        moment = (EPOCH + timedelta(seconds=seconds)).replace(tzinfo=None)
        fraction = f".{nanoseconds:09d}".rstrip("0") if nanoseconds else ""
        zone = "Z" if instant.is_utc else ""
        return moment.isoformat() + fraction + zone

    def _read_instants(self, cells: pa.Array) -> Floats:
        """Epoch numbers and ISO 8601 have fast paths that take a whole column: see benchmarks/parsers.py."""
        if (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)) and not self.compact:
            numbers = read_numbers(cells).values
            if not (np.abs(numbers) >= float(EPOCH_LIMIT)).any():
                return numbers / 1000.0 ** np.searchsorted(EPOCH_UNIT_BOUNDS, np.abs(numbers), side="right")
        if not pa.types.is_timestamp(cells.type):
            cells = as_text(cells)
        for zone in (None, "UTC"):  # Arrow wants an offset in all cells or in none
            with suppress(pa.ArrowInvalid):
                nanoseconds = cells.cast(pa.timestamp("ns", zone)).view(pa.int64())
                return nanoseconds.to_numpy(zero_copy_only=False) / NANOSECONDS  # a null becomes NaN
        return self.read_cell_by_cell(as_text(cells))

    def read_cell_by_cell(self, cells: pa.Array) -> Floats:
        """Seconds since 1970 from the first time column as text, in which each cell may have its own spelling."""
        order = self.date_order or settle_date_order(cells.drop_null().unique().to_pylist())
        return _read_distinct(cells, self.columns[0], lambda text: parse_instant(text, order, self.compact).nanoseconds)

    def _read_parts(self, table: Table, names: Sequence[str]) -> Floats:
        """Six lines of numbers, from the year to the second. Those that have no column are 0."""
        parts = np.zeros((len(_LEAST_PARTS), len(table)))
        plain = read_together(table, names, None)
        if plain is not None:
            parts[: len(names)] = plain
        else:
            for line, name in enumerate(names):
                numbers = read_numbers(table.column(name))
                parts[line] = numbers.values
                if numbers.unreadable is not None:
                    parts[line, numbers.unreadable] = -1  # out of every range, and so refused below

        is_wrong = (parts < _LEAST_PARTS) | (parts > _MOST_PARTS)
        if is_wrong.any():
            row, part = np.argwhere(is_wrong.T)[0].tolist()
            (cell,) = pick(table.column(names[part]), [row])
            raise InputError(
                f"row {row + 1}, column {quoted(self.columns[part])}: {quoted(cell)} is no "
                f"part of a time. Send a number from {_LEAST_PARTS[part, 0]} to {_MOST_PARTS[part, 0]}."
            )
        return parts


def as_numbers(seconds: Floats) -> list[str]:
    """Times that are not dates, as text."""
    return [str(number) for number in plain_numbers(seconds)]


def _seconds_as_iso(seconds: Floats, zone: str) -> list[str]:
    moments = np.round(seconds * 1e6).astype("datetime64[us]")
    texts = np.datetime_as_string(moments, "us" if (seconds % 1).any() else "s").tolist()
    return [(text.rstrip("0").rstrip(".") if "." in text else text) + zone for text in texts]


def _seconds_of_parts(parts: Floats) -> Floats:
    """Seconds since 1970, from lines of year, month, day, hour, minute and second. NaN where a part is."""
    year, month, day, hour, minute, second = parts
    century = np.where(year < _FIRST_YEAR_OF_THE_1900S, 2000, 1900)
    year = np.where(year < 100, year + century, year)
    months = (year - 1970) * 12 + month - 1
    is_unknown = np.isnan(months)
    month_starts = np.where(is_unknown, 0, months).astype(np.int64).view("datetime64[M]")
    days = month_starts.astype("datetime64[D]").view(np.int64) + day - 1
    return np.where(is_unknown, np.nan, days * 86400 + hour * 3600 + minute * 60 + second)


def _read_distinct(cells: pa.Array, column: str, parse: Callable[[str], int]) -> Floats:
    """Seconds for each cell. `parse` gives nanoseconds, and is called once for each distinct text."""
    distinct = cells.dictionary_encode(null_encoding="encode")
    index_of_row = distinct.indices.to_numpy()
    seconds = np.full(len(distinct.dictionary), np.nan)
    for index, cell in enumerate(distinct.dictionary.to_pylist()):
        if cell is None or is_missing_word(cell):
            continue
        try:
            seconds[index] = parse(cell.strip()) / NANOSECONDS
        except (ValueError, OverflowError) as error:
            cause = error if isinstance(error, InputError) else "is not a time. Write it as 2024-01-31T12:00:00."
            row = int((index_of_row == index).argmax()) + 1
            raise InputError(f"row {row}, column {quoted(column)}: {quoted(cell)} {cause}") from None
    return seconds[index_of_row]
