"""Reading times: ISO 8601, epoch numbers, local date spellings, and times split over columns."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from dateutil import parser as dateutil_parser

from cleanlane.arrays import Floats
from cleanlane.errors import InputError, quoted
from cleanlane.tables.numbers import MISSING_WORDS, read_numbers, read_together
from cleanlane.tables.table import Cells, Table, as_arrow, as_text, pick, plain_numbers, spell

DateOrder = Literal["dmy", "mdy"]

_BILLION = 10**9
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EARLIEST_EPOCH = 10**8  # March 1973. A smaller number counts from some other start, and is no date.
_LEAST_PARTS, _MOST_PARTS = np.array([[0, 1, 1, 0, 0, 0], [9999, 12, 31, 24, 59, 61]])[:, :, None]
_CLOCK = (
    r"(?P<hour>\d{1,2})(?:[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)?"
    r"\s*(?P<half>[AP]M)?\s*(?P<zone>Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?"
)
_CLOCK_ONLY = re.compile(_CLOCK, re.ASCII | re.IGNORECASE)
_DATE = re.compile(
    rf"(?P<a>\d{{4}}|\d\d?)[-/.](?P<b>\d\d?)[-/.](?P<c>\d{{4}}|\d\d?)(?:(?:T|,?\s+){_CLOCK})?", re.ASCII | re.IGNORECASE
)
_COMPACT = re.compile(r"((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)T?([0-2]\d)?([0-5]\d)?([0-5]\d)?(Z?)", re.ASCII)
_NUMBER = re.compile(r"-?\d{1,20}(\.\d+)?([eE][+-]?\d{1,3})?", re.ASCII)
_MONTH_NAME = re.compile(r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?\d\d)?)?)?", re.ASCII)


@dataclass(frozen=True)
class TimeFormat:
    """Where a table keeps its time: one column; a date and a clock; or year, month, day, hour and so on."""

    columns: tuple[str, ...]
    date_order: DateOrder | None = None
    compact: bool = False  # 2024013112 is noon on 31 January, and no epoch number

    def read(self, table: Table, names: Sequence[str] = ()) -> Floats:
        """Seconds since 1970 for each row, NaN where it has no time. A time without an offset counts as UTC.

        `names` are the table's own for the columns, where they may differ.
        """
        if len(names := names or self.columns) > 2:
            return self._read_parts(table, names)
        seconds = self._read_instants(as_arrow(table.column(names[0])))
        if len(names) == 2:
            seconds = seconds + _read_distinct(as_text(table.column(names[1])), self.columns[1], _clock_nanoseconds)
        return seconds

    def as_iso(self, cells: Cells) -> "pa.Array | None":
        """A single time column in ISO 8601; None if nothing changes. Elapsed seconds are no dates, and stay."""
        distinct = as_text(cells).dictionary_encode()
        texts = distinct.dictionary.to_pylist()
        order = self.date_order or settle_date_order(texts)
        iso = [self._iso(text, order) for text in texts]
        return None if iso == texts else pa.array(iso, pa.string()).take(distinct.indices)

    def speller(self, table: Table, names: Sequence[str]) -> Callable[[Floats], list[str]]:
        """What turns seconds back into ISO 8601 as this table has it: in UTC with a Z, unless its times have no offset.

        Elapsed seconds stay numbers.
        """
        cells = (spell(cell) for cell in pick(table.column(names[0]), range(min(len(table), 20))))
        first = next((cell for cell in cells if cell and cell.strip().casefold() not in MISSING_WORDS), "")
        iso = self._iso(first, self.date_order or settle_date_order([first]) or "dmy") if len(names) == 1 else ""
        if _NUMBER.fullmatch(iso):
            return as_numbers
        return partial(_in_iso, zone="Z" if re.search(r"T.*[Z+-]", iso) else "")

    def _iso(self, cell: str, order: DateOrder | None) -> str:
        text = cell.strip()
        if _ISO.fullmatch(text):
            return re.sub(r"\.0+(?!\d)", "", text.replace(" ", "T"))
        if text.casefold() in MISSING_WORDS:
            return cell
        if _NUMBER.fullmatch(text) and not self.compact and abs(float(text)) < _EARLIEST_EPOCH:
            return cell
        nanoseconds, is_utc = _instant(text, order, self.compact)
        seconds, fraction = divmod(nanoseconds, _BILLION)
        clock = (_EPOCH + timedelta(seconds=seconds)).replace(tzinfo=None).isoformat()
        return clock + f".{fraction:09d}".rstrip("0").rstrip(".") + "Z" * is_utc

    def _read_instants(self, cells: pa.Array) -> Floats:
        if (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)) and not self.compact:
            numbers = read_numbers(cells).values
            if not (np.abs(numbers) >= 1e19).any():
                return numbers / 1000.0 ** np.searchsorted([1e11, 1e14, 1e17], np.abs(numbers), side="right")
        if not pa.types.is_timestamp(cells.type):
            cells = as_text(cells)
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                return read_numbers(cells.cast(pa.timestamp("ns", zone)).cast(pa.int64())).values / _BILLION
        cells = as_text(cells)
        order = self.date_order or settle_date_order(cells.drop_null().unique().to_pylist())
        return _read_distinct(cells, self.columns[0], lambda text: _instant(text, order, self.compact)[0])

    def _read_parts(self, table: Table, names: Sequence[str]) -> Floats:
        parts = np.zeros((6, len(table)))
        if (plain := read_together(table, names, None)) is None:
            read = (read_numbers(table.column(name)) for name in names)
            plain = np.array([n.values if n.unreadable is None else np.where(n.unreadable, -1, n.values) for n in read])
        parts[: len(names)] = plain
        if (wrong := (parts < _LEAST_PARTS) | (parts > _MOST_PARTS)).any():
            row, part = np.argwhere(wrong.T)[0].tolist()
            (cell,) = pick(table.column(names[part]), [row])
            raise InputError(
                f"row {row + 1}, column {quoted(self.columns[part])}: {quoted(cell)} is no "
                f"part of a time. Send a number from {_LEAST_PARTS[part, 0]} to {_MOST_PARTS[part, 0]}."
            )
        year, month, day, hour, minute, second = parts
        year = np.where(year < 100, year + np.where(year < 69, 2000, 1900), year)
        months = (year - 1970) * 12 + month - 1
        days = np.fmax(months, -1e5).astype(np.int64).view("datetime64[M]").astype("datetime64[D]").view(np.int64)
        return np.where(np.isnan(months), np.nan, (days + day - 1) * 86400 + hour * 3600 + minute * 60 + second)


def as_numbers(seconds: Floats) -> list[str]:
    """Times that are no dates, as text."""
    return [str(number) for number in plain_numbers(seconds)]


def _in_iso(seconds: Floats, zone: str) -> list[str]:
    moments = np.round(seconds * 1e6).astype("datetime64[us]")
    texts = np.datetime_as_string(moments, "us" if (seconds % 1).any() else "s").tolist()
    return [(text.rstrip("0").rstrip(".") if "." in text else text) + zone for text in texts]


def settle_date_order(texts: list[str]) -> DateOrder | None:
    """The order that some date among these proves, as 25/04/2024 does."""
    for text in texts:
        if (match := _DATE.fullmatch(text.strip())) and len(match["a"]) < 4:
            if int(match["a"]) > 12 >= int(match["b"]):
                return "dmy"
            if int(match["b"]) > 12 >= int(match["a"]):
                return "mdy"
    return None


def is_date(text: str) -> bool:
    """Whether the text is spelled like a date, with or without a clock."""
    if _DATE.fullmatch(text):
        return True
    with suppress(ValueError):
        return bool(_named_month(text))
    return False


def is_clock(text: str) -> bool:
    """Whether the text is spelled like a time of day: 18:00, or 18.00.00."""
    match = _CLOCK_ONLY.fullmatch(text)
    return bool(match and (":" in text or match["second"] or match["half"]))


def is_compact_date(text: str) -> bool:
    """Whether the text is spelled like 20240131 or 202401311200."""
    return bool(_COMPACT.fullmatch(text))


def _read_distinct(cells: pa.Array, column: str, parse: Any) -> Floats:
    distinct = cells.dictionary_encode(null_encoding="encode")
    rows = distinct.indices.to_numpy()
    seconds = np.full(len(distinct.dictionary), np.nan)
    for index, cell in enumerate(distinct.dictionary.to_pylist()):
        if cell is not None and cell.strip().casefold() not in MISSING_WORDS:
            try:
                seconds[index] = parse(cell.strip()) / _BILLION
            except (ValueError, OverflowError) as error:
                cause = error if isinstance(error, InputError) else "is not a time. Write it as 2024-01-31T12:00:00."
                row = int((rows == index).argmax()) + 1
                raise InputError(f"row {row}, column {quoted(column)}: {quoted(cell)} {cause}") from None
    return seconds[rows]


@lru_cache(maxsize=4096)
def _instant(text: str, order: DateOrder | None, compact: bool) -> tuple[int, bool]:
    """Nanoseconds since 1970, and whether the text tied them to UTC."""
    if (compact or "T" in text) and (match := _COMPACT.fullmatch(text)):
        year, month, day, hour, minute, second = (int(part or 0) for part in match.groups()[:6])
        moment = datetime(year, month, day, hour, minute, second, tzinfo=UTC)
        return int(moment.timestamp()) * _BILLION, bool(match[7])
    if _NUMBER.fullmatch(text):
        number = Decimal(text)
        if abs(number) >= 10**19:
            raise ValueError(text)
        return int(number * 1000 ** (3 - sum(abs(number) >= 10**power for power in (11, 14, 17)))), True
    if match := _DATE.fullmatch(text):
        days = (_calendar_date(match, order) - _EPOCH.date()).days
        return days * 86400 * _BILLION + _since_midnight(match), bool(match["zone"])
    moment = _named_month(text)
    since = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH
    return since // timedelta(microseconds=1) * 1000, moment.tzinfo is not None


def _calendar_date(match: re.Match[str], order: DateOrder | None) -> date:
    a, b, c = int(match["a"]), int(match["b"]), int(match["c"])
    if len(match["a"]) == 4:
        return date(a, b, c)
    year = c if len(match["c"]) == 4 else c + (2000 if c < 69 else 1900)
    if order is None and a != b:
        raise InputError(
            f"can be {a} {date(year, b, a):%B} or {b} {date(year, a, b):%B}, and no other row settles it. "
            "Tune with --date-order dmy or --date-order mdy, or set date_order in cleanlane.toml."
        )
    day, month = (b, a) if order == "mdy" else (a, b)
    if day <= 12 < month <= 31:
        raise InputError(f"is not in the order {order} of this stream's other dates. Write it as they are, or as ISO.")
    return date(year, month, day)


def _named_month(text: str) -> datetime:
    if not (_MONTH_NAME.search(text) and len(re.findall(r"\d+", text)) >= 2 and len(text) < 50):
        raise ValueError(text)
    # dateutil takes what the text lacks from its default; two defaults expose a text that lacks a part.
    try:
        one, other = (dateutil_parser.parse(text, default=datetime(2000 + n, n, n), tzinfos=_zone) for n in (1, 3))
    except OverflowError:
        raise ValueError(text) from None
    if one != other:
        raise ValueError(text)
    return one


def _zone(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise InputError(f"has the zone name {name}, which is ambiguous. Write its offset, such as -05:00.")
    return offset


def _clock_nanoseconds(text: str) -> int:
    if not (match := _CLOCK_ONLY.fullmatch(text)):
        raise InputError("is not a time of day. Write it as 18:30:00.")
    return _since_midnight(match)


def _since_midnight(match: re.Match[str]) -> int:
    hour, minute, second = (int(match[part] or 0) for part in ("hour", "minute", "second"))
    if hour > 24 or minute > 59 or second > 60:
        raise ValueError(match[0])
    if match["half"]:
        hour = hour % 12 + (12 if match["half"].upper() == "PM" else 0)
    if (zone := match["zone"]) and zone[0] in "+-":
        minute -= int(zone[0] + "1") * (int(zone[1:3]) * 60 + int(zone[3:].lstrip(":") or 0))
    return (hour * 3600 + minute * 60 + second) * _BILLION + int((match["fraction"] or "0")[:9].ljust(9, "0"))
