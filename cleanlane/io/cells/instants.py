"""Parses one cell as a time: an epoch number, a date in digits, or a date with the name of its month.

The regular expressions for dates only tell the formats apart, and `datetime` and dateutil do the parsing. A time of day
is parsed by this module, because both of those libraries refuse 24:00 and leap seconds, and drop nanoseconds.
"""

import re
from bisect import bisect_right
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Literal, NamedTuple

from cleanlane.errors import AmbiguityError, InputError

DateOrder = Literal["dmy", "mdy"]

NANOSECONDS = 10**9  # in a second
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# An epoch number counts seconds below the first of these, then milliseconds, microseconds and nanoseconds.
EPOCH_UNIT_BOUNDS = (10**11, 10**14, 10**17)
EPOCH_LIMIT = 10**19  # A number of this size or more is not a time.

_FLAGS = re.ASCII | re.IGNORECASE
_NUMBER = re.compile(r"-?\d{1,20}(\.\d+)?([eE][+-]?\d{1,3})?", re.ASCII)
_CLOCK = re.compile(
    r"(?P<hour>\d{1,2})(?:[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)?"
    r"\s*+(?P<am_pm>[AP]M)?"
    r"\s*+(?P<zone>Z|UTC|GMT|(?P<sign>[+-])(?P<zone_hours>\d\d)(?::?(?P<zone_minutes>\d\d))?)?",
    _FLAGS,
)
_DATE_IN_DIGITS = re.compile(
    rf"(?P<date>(?:\d{{4}}|\d\d?)[-/.]\d\d?[-/.](?:\d{{4}}|\d\d?))(?:(?:T|,?\s+){_CLOCK.pattern})?", _FLAGS
)
_DATE_SEPARATOR = re.compile(r"[-/.]")
_COMPACT_DATE = re.compile(  # 20240131, 2024013112 or 20240131T120000Z
    r"(?P<date>(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d)T?(?P<clock>([0-5]\d){1,3})?(?P<zone>Z)?", re.ASCII
)
_MONTH_NAME = re.compile(r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
_LONGEST_DATE = 49  # In characters. A longer text with a month's name in it is a sentence, and not a date.
_SPAN = re.compile(r"(?P<start>.*?\d(?:Z|\s*[AP]M)?)(?:\s+(?:-|\u2013|to)\s+\d|/\d{4}-)(?s:.*)", _FLAGS)
_SPAN_OF_CLOCKS = re.compile(r"(?P<start>\d\d?:\d\d)[-\u2013]\d\d?:\d\d", re.ASCII)
SPREADSHEET_DAYS = 20_000, 80_000  # The range of plausible serial dates in a spreadsheet: from 1954 to 2119.
SPREADSHEET_EPOCH = 25_569  # 1 January 1970, as a spreadsheet counts days
_DAY_AND_MONTH = {"dmy": "%d %m", "mdy": "%m %d"}


class Instant(NamedTuple):
    """A parsed point in time, in nanoseconds since 1970, and whether that time is known to be in UTC.

    `is_utc` is True if the text had a UTC offset or was an epoch number, and False if it was a local time.
    """

    nanoseconds: int  # since 1970
    is_utc: bool  # True if the text had a UTC offset or was an epoch number, and False for a local time.


def is_number(text: str) -> bool:
    """Return whether the text is a plain number, and so could be an epoch timestamp or elapsed seconds."""
    return bool(_NUMBER.fullmatch(text))


def is_date(text: str) -> bool:
    """Return whether the text looks like a date, such as 2024-01-31 or 3 April 2024, with or without a time of day."""
    if _DATE_IN_DIGITS.fullmatch(text):
        return True
    with suppress(ValueError):
        return bool(_parse_with_month_name(text))
    return False


def is_clock(text: str) -> bool:
    """Return whether the text looks like a time of day, such as 18:00, 18.00.00 or 6 PM.

    A text that could be a plain number, such as 18 or 18.00, does not count.
    """
    match = _CLOCK.fullmatch(text)
    return bool(match and (":" in text or match["second"] or match["am_pm"]))


def has_offset(clock: str) -> bool:
    """Return whether a time of day names its offset from UTC, as 18:00+01:00 and 18:00Z do."""
    match = _CLOCK.fullmatch(clock.strip())
    return bool(match and match["zone"])


def is_compact_date(text: str) -> bool:
    """Return whether the text looks like a date without separators, such as 20240131 or 202401311200."""
    return bool(_COMPACT_DATE.fullmatch(text))


def is_spreadsheet_day(text: str) -> bool:
    """Return whether the text is a number that could be a spreadsheet's serial date, such as 45352.25."""
    return is_number(text) and SPREADSHEET_DAYS[0] <= float(text) < SPREADSHEET_DAYS[1]


def start_of_span(text: str) -> str:
    """Return the start of a span of time, such as "00:00" for "00:00 - 00:15".

    The two ends may be times of day or dates, joined by a dash or by "to". Dates may also be joined by a slash. A text
    that is not a span is returned unchanged.
    """
    match = _SPAN.fullmatch(text) or _SPAN_OF_CLOCKS.fullmatch(text)
    return match["start"] if match else text


def settle_date_order(texts: list[str]) -> DateOrder | None:
    """Return "dmy" or "mdy" from the first date among the texts that proves the order of day and month.

    For example, 25/04/2024 proves "dmy". Return None if no date proves an order.
    """
    for text in texts:
        match = _DATE_IN_DIGITS.fullmatch(text.strip())
        if match and (order := _proven_order(match["date"])):
            return order
    return None


def _proven_order(date: str) -> DateOrder | None:
    first, second, _ = _DATE_SEPARATOR.split(date)
    if len(first) == 4:
        return None
    if int(first) > 12 >= int(second):
        return "dmy"
    if int(second) > 12 >= int(first):
        return "mdy"
    return None


@lru_cache(maxsize=4096)
def parse_instant(text: str, order: DateOrder | None, compact: bool) -> Instant:
    """Parse a date, a date with a time of day, or an epoch number, and return it as an `Instant`.

    `order` says whether the day or the month comes first. With `compact`, 2024013112 is a date and not an epoch number.
    A time without a UTC offset is read as UTC.

    Raises `ValueError` if the text is not a time. Raises `InputError` for a more specific cause, such as an ambiguous
    date. That error's message is written to follow the quoted cell, as in "is not in the order ...".
    """
    if (compact or "T" in text) and (match := _COMPACT_DATE.fullmatch(text)):
        return _instant_of(datetime.fromisoformat(f"{match['date']}T{match['clock'] or '00'}{match['zone'] or ''}"))
    if is_number(text):
        return Instant(_epoch_nanoseconds(Decimal(text)), is_utc=True)
    if match := _DATE_IN_DIGITS.fullmatch(text):
        midnight = _midnight_of(match["date"], order)
        return Instant(midnight + _since_midnight(match), is_utc=bool(match["zone"]))
    return _instant_of(_parse_with_month_name(text))


def parse_clock(text: str) -> int:
    """Parse a time of day, and return it in nanoseconds since midnight UTC.

    Raises `InputError` if the text does not look like a time of day, with a message that is written to follow the
    quoted cell. Raises `ValueError` if the hour, the minute or the second is out of range.
    """
    match = _CLOCK.fullmatch(text)
    if not match:
        raise InputError("is not a time of day. Write it as 18:30:00.")
    return _since_midnight(match)


def _instant_of(moment: datetime) -> Instant:
    has_zone = moment.tzinfo is not None
    since_epoch = (moment if has_zone else moment.replace(tzinfo=UTC)) - EPOCH
    return Instant(since_epoch // timedelta(microseconds=1) * 1000, is_utc=has_zone)


def _epoch_nanoseconds(number: Decimal) -> int:
    if abs(number) >= EPOCH_LIMIT:
        raise ValueError(number)
    units_per_second = 1000 ** bisect_right(EPOCH_UNIT_BOUNDS, abs(number))
    return int(number * (NANOSECONDS // units_per_second))


@lru_cache(maxsize=4096)
def _midnight_of(date: str, order: DateOrder | None) -> int:
    """Return the midnight that starts a date in digits, such as 31/01/2024, in nanoseconds since 1970.

    A date that starts with a four-digit year is read as year, month and day, whatever `order` says. Raises
    `AmbiguityError` if `order` is None and the date can be read in two ways, and `InputError` if the date contradicts
    `order`.
    """
    first, second, third = _DATE_SEPARATOR.split(date)
    if len(first) == 4:
        return _instant_of(datetime.strptime(f"{first} {second} {int(third)}", "%Y %m %d")).nanoseconds

    def read_as(order: DateOrder) -> datetime:
        year = "%Y" if len(third) == 4 else "%y"
        return datetime.strptime(f"{first} {second} {third:0>2}", f"{_DAY_AND_MONTH[order]} {year}")

    if order is None and int(first) != int(second):
        one, other = read_as("dmy"), read_as("mdy")
        raise AmbiguityError(
            f"can be {one.day} {one:%B} or {other.day} {other:%B}, and no other row settles it. "
            "Tune with --date-order dmy or --date-order mdy, or set date_order in cleanlane.toml."
        )
    if order and _proven_order(date) not in (None, order) and max(int(first), int(second)) <= 31:
        raise InputError(f"is not in the order {order} of this stream's other dates. Write it as they are, or as ISO.")
    return _instant_of(read_as(order or "dmy")).nanoseconds


def _parse_with_month_name(text: str) -> datetime:
    """Parse a date that names its month, such as "3 April 2024", and return it as a `datetime`.

    Raises `ValueError` unless the text gives the year, the month and the day.
    """
    if not (_MONTH_NAME.search(text) and len(re.findall(r"\d+", text)) >= 2 and len(text) <= _LONGEST_DATE):
        raise ValueError(text)
    from dateutil import parser as dateutil_parser

    # dateutil takes what the text lacks from its default, so two defaults expose a text that lacks a part.
    try:
        one = dateutil_parser.parse(text, default=datetime(2001, 1, 1), tzinfos=_offset_only)
        other = dateutil_parser.parse(text, default=datetime(2003, 3, 3), tzinfos=_offset_only)
    except OverflowError:
        raise ValueError(text) from None
    if one != other:
        raise ValueError(text)
    return one


def _offset_only(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise InputError(f"has the zone name {name}, which is ambiguous. Write its offset, such as -05:00.")
    return offset


def _since_midnight(clock: re.Match[str]) -> int:
    """Return the time of day in a match of the pattern `_CLOCK`, in nanoseconds since midnight UTC.

    Any UTC offset is subtracted, so the result may be negative or longer than a day.
    """
    hour = int(clock["hour"] or 0)
    minute = int(clock["minute"] or 0)
    second = int(clock["second"] or 0)
    if hour > 24 or minute > 59 or second > 60:
        raise ValueError(clock[0])
    if clock["am_pm"]:
        hour = hour % 12 + (12 if clock["am_pm"].upper() == "PM" else 0)
    if clock["sign"]:
        offset = 60 * int(clock["zone_hours"]) + int(clock["zone_minutes"] or 0)
        minute -= offset if clock["sign"] == "+" else -offset
    fraction = int((clock["fraction"] or "")[:9].ljust(9, "0"))
    return (hour * 3600 + minute * 60 + second) * NANOSECONDS + fraction
