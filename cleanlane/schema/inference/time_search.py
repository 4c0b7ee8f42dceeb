"""Finds a sample's time columns, and works out the format in which their times are written."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from cleanlane.errors import InputError, quoted
from cleanlane.io.cells.instants import (
    DateOrder,
    is_clock,
    is_compact_date,
    is_date,
    is_number,
    is_spreadsheet_day,
    settle_date_order,
    start_of_span,
)
from cleanlane.io.cells.time_parts import PARTS
from cleanlane.io.cells.times import CLOCK, INSTANT, TimeFormat, usual_parts
from cleanlane.schema.column_names import is_named_like_a_time, words_of

Spellings: TypeAlias = Mapping[str, list[str]]  # each column's distinct cells as text
_Parts: TypeAlias = dict[str, str]  # the column of each part of the time

_TEXTS_TO_TEST = 200
# Matches an epoch timestamp from 2001 to 2128: in seconds, in a finer unit, or with an exponent.
_EPOCH_NUMBER = re.compile(r"[1-4]\d{9}(\d{3}){0,3}(\.\d+)?|[1-4]\.\d+e\+?(0?9|12|15|18)")
_ELAPSED_SECONDS = re.compile(r"\d+(\.\d+)?")
_DECIMALS_OF_A_DAY = 5  # A spreadsheet's date with a time of day has this many decimals. Elapsed seconds seldom do.
_END_WORDS = {"end", "stop", "to", "until", "bis"}
# A time zone has two UTC offsets, for summer and winter. More distinct endings are the ends of spans, as in
# 00:00-00:15.
_OFFSETS_OF_A_ZONE = 2


def settle_time_format(columns: Sequence[str], spellings: Spellings, order: DateOrder | None) -> TimeFormat | None:
    """Return the `TimeFormat` of the time in the given columns, or None if `columns` is empty.

    `spellings` maps each column's name to its distinct cells as text. `order` says whether the day or the month comes
    first. If `order` is None, it is inferred from the dates.
    """
    if not columns:
        return None
    parts = _parts_of_given(columns, spellings)
    texts = spellings[parts.get(CLOCK) or parts.get(INSTANT) or columns[0]]
    is_span = _are_spans(texts)
    dates = spellings[parts[INSTANT]] if INSTANT in parts else []
    dates = list(map(start_of_span, dates)) if is_span and CLOCK not in parts else dates
    is_elapsed = _mostly(dates, is_number) and not _holds_dates_as_numbers(parts[INSTANT], dates, is_given=True)
    return TimeFormat(
        columns=tuple(parts.values()),
        date_order=order or settle_date_order(dates),
        compact=bool(dates) and all(map(is_compact_date, dates)),
        parts=() if tuple(parts) == usual_parts(len(parts)) else tuple(parts),
        counts_days=not is_elapsed,
        is_span=is_span,
    )


def find_time_columns(spellings: Spellings) -> tuple[str, ...]:
    """Return the names of the columns that hold a sample's time, or an empty tuple if none does.

    `spellings` maps each column's name to its distinct cells as text. The first choice is a date, whole or in parts
    such as year, month and day, with any columns for the time of day. The fallback is a column of elapsed seconds that
    is named `time` or `timestamp`.
    """
    if parts := _find_parts(spellings):
        return tuple(parts.values())
    for name, texts in spellings.items():
        if name.casefold() in ("time", "timestamp") and _mostly(texts, _ELAPSED_SECONDS.fullmatch):
            return (name,)
    return ()


def holds_times(name: str, texts: list[str]) -> bool:
    """Return whether a column holds dates or times of day, judged from its name and its distinct texts.

    This finds time columns besides the main one, such as the end of each interval.
    """
    return _mostly(texts, is_clock) or _holds_dates(name, texts)


def _parts_of_given(columns: Sequence[str], spellings: Spellings) -> _Parts:
    """Return a mapping from each part of a time, such as "year" or "clock", to the one of `columns` that holds it.

    The parts are recognised from the columns' names and cells, in whatever order the columns were given. If that fails,
    the parts are assigned by position. Raises `InputError` if the columns cannot make up a time.
    """
    found = _find_parts({name: spellings[name] for name in columns})
    if len(found) == len(columns):
        return found
    if INSTANT in found and all(_holds_dates(name, spellings[name]) for name in columns):
        return found  # the start and the end of an interval
    if len(columns) > len(usual_parts(len(columns))):
        raise InputError("a time has at most six columns. Give year, month, day, hour, minute and second.")
    if len(columns) > 2 and INSTANT in found:
        unknown = next(name for name in columns if name not in found.values())
        raise InputError(f"{quoted(unknown)} is no known part of a time. Name it hour, minute, second or hhmm.")
    return dict(zip(usual_parts(len(columns)), columns, strict=True))


def _find_parts(spellings: Spellings) -> _Parts:
    parts: _Parts = {}

    def take(part: str) -> bool:
        names, least, most = PARTS[part]
        for name, texts in spellings.items():
            is_named = "".join(word for word in words_of(name) if word not in ("utc", "local", "lst")) in names
            fits = _mostly(texts, lambda text: is_number(text) and least <= float(text) <= most)
            if is_named and fits and name not in parts.values():
                parts[part] = name
                return True
        return False

    if (date := _find_date(spellings)) is not None:
        parts[INSTANT] = date
        if any(map(_has_time_of_day, spellings[date])):
            return parts
    elif not take("year"):
        return {}
    elif not (take("month") and take("day")):
        parts.pop("month", None)
        if not take("day_of_year"):
            return {}
    clocks = [name for name, texts in spellings.items() if _mostly(texts, lambda text: is_clock(start_of_span(text)))]
    if clocks:
        parts[CLOCK] = min(clocks, key=_is_named_like_an_end)
    elif take("hour"):
        if take("minute"):
            take("second")
    elif not take("hhmm"):
        take("hhmmss")
    return parts


def _find_date(spellings: Spellings) -> str | None:
    """Return the name of the column that best serves as the sample's date, or None if no column holds dates.

    A column with far fewer distinct dates than another ranks last. Among the rest, a name that suggests a time is
    preferred, then the start of an interval over its end, and then the most distinct dates.
    """
    dates = [name for name, texts in spellings.items() if _holds_dates(name, texts)]
    most = max((len(spellings[name]) for name in dates), default=0)

    def rank(name: str) -> tuple[bool, bool, bool, int]:
        count = len(spellings[name])
        return count > most / 100, is_named_like_a_time(name), not _is_named_like_an_end(name), count

    return max(dates, key=rank, default=None)


def _holds_dates(name: str, texts: list[str]) -> bool:
    return _mostly(texts, lambda text: is_date(start_of_span(text))) or _holds_dates_as_numbers(name, texts)


def _holds_dates_as_numbers(name: str, texts: list[str], *, is_given: bool = False) -> bool:
    """Return whether a column holds dates that are written as plain numbers.

    These may be epoch timestamps, compact dates such as 20240131, or a spreadsheet's serial dates. Numbers alone are
    weak evidence. So the column must also be named like a time, unless `is_given` says that it is already known to be
    the time column.
    """
    if not (is_given or is_named_like_a_time(name) or name == "t"):
        return False
    if _mostly(texts, lambda text: _EPOCH_NUMBER.fullmatch(text) or is_compact_date(text)):
        return True
    if not _mostly(texts, is_spreadsheet_day):
        return False
    is_named = any(word.startswith("dat") for word in words_of(name))
    fractions = {text.partition(".")[2].rstrip("0") for text in texts}
    is_in_quarters = "25" in fractions and fractions <= {"", "25", "5", "75"}
    return is_named or is_in_quarters or max(map(len, fractions)) >= _DECIMALS_OF_A_DAY


def _are_spans(texts: list[str]) -> bool:
    ends = {text.removeprefix(start_of_span(text)) for text in texts[:_TEXTS_TO_TEST]}
    return len(ends) > _OFFSETS_OF_A_ZONE


def _is_named_like_an_end(name: str) -> bool:
    return not _END_WORDS.isdisjoint(words_of(name))


def _has_time_of_day(date: str) -> bool:
    if is_number(date):
        return len(date) > len("20240131") or float(date) % 1 != 0
    return len(date) > len("2024-01-31") and ":" in date and "00:00:00" not in date


def _mostly(texts: list[str], test: Callable[[str], object]) -> bool:
    """Return whether at least 80% of the texts pass `test`, judged from an evenly spaced selection of them.

    The result is False if there are no texts.
    """
    some = texts[:: len(texts) // _TEXTS_TO_TEST + 1]
    return bool(some) and sum(bool(test(text)) for text in some) >= 0.8 * len(some)
