"""Finding a sample's time columns, and settling how they are spelled."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from cleanlane.errors import InputError
from cleanlane.tables.column_names import HOUR_NAMES, TIME_PARTS, is_named_like_a_time, time_parts
from cleanlane.tables.instants import DateOrder, is_clock, is_compact_date, is_date, settle_date_order
from cleanlane.tables.times import TimeFormat

Spellings: TypeAlias = Mapping[str, list[str]]  # each column's distinct cells as text

_TEXTS_TO_TEST = 200
# From 2001 to 2128: in seconds, in a finer unit, or with an exponent.
_EPOCH_NUMBER = re.compile(r"[1-4]\d{9}(\d{3}){0,3}(\.\d+)?|[1-4]\.\d+e\+?(0?9|12|15|18)")
_ELAPSED_SECONDS = re.compile(r"\d+(\.\d+)?")


def settle_time_format(columns: Sequence[str], spellings: Spellings, order: DateOrder | None) -> TimeFormat | None:
    """The format of a time in these columns; None if there are none. Without `order`, the dates settle that."""
    if not columns:
        return None
    if len(columns) > len(TIME_PARTS):
        raise InputError("a time has at most six columns. Give year, month, day, hour, minute and second.")
    is_in_parts = len(columns) > 2
    if is_in_parts and len(time_parts(columns)) == len(columns):
        columns = time_parts(columns)  # their names say which is which, in whatever order they were given
    dates = spellings[columns[0]]
    return TimeFormat(
        columns=tuple(columns),
        date_order=order or settle_date_order(dates),
        compact=not is_in_parts and bool(dates) and all(map(is_compact_date, dates)),
    )


def find_time_columns(spellings: Spellings) -> tuple[str, ...]:
    """The first of these that the sample has: a date, with any clock column; year, month and day; elapsed seconds."""
    if (date := _find_date(spellings)) is not None:
        if any(map(_has_time_of_day, spellings[date])):
            return (date,)
        for name, texts in spellings.items():
            if _mostly(texts, is_clock) or name.lower() in HOUR_NAMES:
                return (date, name)
        return (date,)
    parts = time_parts(list(spellings))
    if len(parts) >= 3:
        return parts
    for name, texts in spellings.items():
        if name.casefold() in ("time", "timestamp") and _mostly(texts, _ELAPSED_SECONDS.fullmatch):
            return (name,)
    return ()


def _find_date(spellings: Spellings) -> str | None:
    """The column of dates that is named like a time, or else has the most. Bare numbers need such a name."""
    dates = [name for name, texts in spellings.items() if _mostly(texts, is_date)]
    for name, texts in spellings.items():
        if (is_named_like_a_time(name) or name == "t") and _mostly(texts, _is_date_as_a_number):
            dates.append(name)
    return max(dates, key=lambda name: (is_named_like_a_time(name), len(spellings[name])), default=None)


def _is_date_as_a_number(text: str) -> bool:
    return bool(_EPOCH_NUMBER.fullmatch(text)) or is_compact_date(text)


def _has_time_of_day(date: str) -> bool:
    return len(date) > len("2024-01-31") and ":" in date and "00:00:00" not in date


def _mostly(texts: list[str], test: Callable[[str], object]) -> bool:
    """Whether 80% of the texts pass the test, judged by an evenly spaced selection."""
    some = texts[:: len(texts) // _TEXTS_TO_TEST + 1]
    return bool(some) and sum(bool(test(text)) for text in some) >= 0.8 * len(some)
