"""Reads times that are split over numeric columns, such as the year, the month, the day and the hour."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.errors import RowsError, quoted
from cleanlane.io.cells.numbers import read_numbers, read_together
from cleanlane.io.table import Table, pick


class Part(NamedTuple):
    """The description of one part of a time, such as the month: its possible column names and its valid range."""

    names: tuple[str, ...]
    least: int
    most: int


PARTS = {
    "year": Part(("year", "yyyy", "yy", "yr", "yearrtm", "jahr"), 0, 9999),
    "month": Part(("month", "mm", "mo", "mon", "monat"), 1, 12),
    "day": Part(("day", "dd", "dy", "dayofmonth"), 1, 31),
    "day_of_year": Part(("doy", "dayofyear", "jday", "julianday", "julian", "jd", "yday", "dayrtm", "day"), 1, 367),
    "hour": Part(("hour", "hh", "hr", "hourending", "hourbeginning", "hourofday", "stunde"), 0, 24),
    "minute": Part(("minute", "mm", "min", "mn", "mi"), 0, 59),
    "second": Part(("second", "ss", "sec"), 0, 61),
    "hhmm": Part(("hhmm", "hrmin", "hrmn", "hourminute", "hourminutertm", "time", "hour", "hr"), 0, 2400),
    "hhmmss": Part(("hhmmss", "time"), 0, 240_000),
}
_SECONDS = {"day": 86400, "day_of_year": 86400, "hour": 3600, "minute": 60, "second": 1}
_FIRST_YEAR_OF_THE_1900S = 69  # Two-digit years from this one up are in the 1900s, as in strptime.


def seconds_of_parts(table: Table, names: Mapping[str, str]) -> Floats:
    """Combine a table's numeric time columns, such as the year, month and day, into each row's time in seconds.

    `names` maps each part of the time, such as "year", to its column. The seconds count from 1970 if there is a year,
    and otherwise from midnight. Raises `RowsError` for the rows in which a part is text or out of range.
    """
    parts = _read(table, names)
    seconds = np.zeros(len(table))
    if "year" in parts:
        seconds += _start_of_month(parts["year"], parts.get("month", 1))
    for part, values in parts.items():
        if part == "hhmm":
            seconds += values // 100 * 3600 + values % 100 * 60
        elif part == "hhmmss":
            seconds += values // 10_000 * 3600 + values // 100 % 100 * 60 + values % 100
        elif part in _SECONDS:
            seconds += (values - PARTS[part].least) * _SECONDS[part]
    return seconds


def parts_of_seconds(seconds: Floats) -> dict[str, Floats]:
    """Split times in seconds since 1970 into an array for each part of a time, such as "year" or "hhmm".

    This is the inverse of `seconds_of_parts`, and returns every part in `PARTS`.
    """
    moments = np.floor(seconds).astype("datetime64[s]")
    year, month, day = (moments.astype(f"datetime64[{unit}]") for unit in "YMD")
    hour, rest = np.divmod(seconds % 86400, 3600)
    minute, second = np.divmod(rest, 60)
    return {
        "year": year.astype(np.float64) + 1970,
        "month": month.astype(np.float64) % 12 + 1,
        "day": (day - month).astype(np.float64) + 1,
        "day_of_year": (day - year).astype(np.float64) + 1,
        "hour": hour,
        "minute": minute,
        "second": second,
        "hhmm": 100 * hour + minute,
        "hhmmss": 10_000 * hour + 100 * minute + second,
    }


def _read(table: Table, names: Mapping[str, str]) -> dict[str, Floats]:
    columns = read_together(table, list(names.values()), None) or [
        read_numbers(table.column(name)) for name in names.values()
    ]
    # Text is out of every range, and so is refused below.
    lines = [one.values if one.unreadable is None else np.where(one.unreadable, -1, one.values) for one in columns]
    reasons: dict[int, str] = {}
    for (part, name), line in zip(names.items(), lines, strict=True):
        _, least, most = PARTS[part]
        if len(rows := np.flatnonzero((line < least) | (line > most))):
            for row, cell in zip(rows.tolist(), pick(table.column(name), rows), strict=True):
                cause = f"{quoted(cell)} is no part of a time. Send a number from {least} to {most}."
                reasons.setdefault(row, f"column {quoted(name)}: {cause}")
    if reasons:
        raise RowsError(reasons)
    return dict(zip(names, lines, strict=True))


def _start_of_month(year: Floats, month: Floats | int) -> Floats:
    century = np.where(year < _FIRST_YEAR_OF_THE_1900S, 2000, 1900)
    months = (np.where(year < 100, year + century, year) - 1970) * 12 + month - 1
    is_unknown = np.isnan(months)
    starts = np.where(is_unknown, 0, months).astype(np.int64).view("datetime64[M]")
    return np.where(is_unknown, np.nan, starts.astype("datetime64[s]").view(np.int64))
