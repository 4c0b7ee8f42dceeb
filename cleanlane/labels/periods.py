"""Converts the start and the end of a label between text and seconds since 1970."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from cleanlane.errors import InputError, quoted
from cleanlane.io.arrow_table import ColumnTable
from cleanlane.io.cells.clocks import in_utc
from cleanlane.io.cells.times import TimeFormat, as_numbers, seconds_as_iso

_DATE_ALONE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}")
_LAST_MOMENT_OF_A_DAY = 86_400 - 1e-3
_EARLIEST_DATE = 10**8  # in seconds. A smaller time is taken to count from some other origin than 1970


def seconds_of(text: str, field: str, time: TimeFormat | None, *, ends_a_day: bool = False) -> float:
    """Parse a label's start or end as the stream's own times are parsed, and return seconds since 1970.

    `time` is the stream's time format, and `field` names the text in error messages. With `ends_a_day`, a date without
    a time of day stands for the last moment of that day. Raises `InputError` if the text is no time, or if the stream
    has no time.
    """
    if time is None:
        raise InputError(f"the stream has no time, so {field} cannot be {quoted(text)}. Leave it empty.")
    format = replace(time, columns=(field,), parts=(), is_span=False)
    table = ColumnTable({field: pa.array([text])})
    try:
        seconds = format.read(table)
    except InputError as error:
        raise InputError(str(error).removeprefix("row 1, ")) from None
    if not np.isfinite(seconds[0]):
        raise InputError(f"{field} cannot be {quoted(text)}. Write it as 2024-01-31T12:00:00, or leave it empty.")
    if ends_a_day and _DATE_ALONE.fullmatch(text):
        seconds = seconds + _LAST_MOMENT_OF_A_DAY
    if time.zone and format.is_local(table, [field]):
        seconds = in_utc(seconds, np.zeros(1, dtype=np.int64), time.zone)
    return float(seconds[0])


def spelled(seconds: float) -> str:
    """Return a time in seconds since 1970 as text that `seconds_of` can read back.

    The text is ISO 8601 in UTC. A time that is too small to be a plausible date is written as a plain number.
    """
    times = np.array([seconds])
    return (as_numbers(times) if abs(seconds) < _EARLIEST_DATE else seconds_as_iso(times, "Z"))[0]
