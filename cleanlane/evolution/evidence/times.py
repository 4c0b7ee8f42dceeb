"""Scores the evidence that a new column is one of the stream's time columns under another name.

Time moves on, and its format may change, so the old column's values say little. Instead, the new column must be
readable as the same part of a timestamp, such as the date, the clock time or the year.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from cleanlane.errors import InputError
from cleanlane.evolution.evidence.likelihood import IMPOSSIBLE, NO_EVIDENCE, PairEvidence, is_numeric
from cleanlane.evolution.evidence.numbers import of_numbers
from cleanlane.io.cells.time_parts import PARTS
from cleanlane.io.cells.times import CLOCK, TimeFormat, is_clock, is_date
from cleanlane.io.table import Table
from cleanlane.schema.fingerprints import Fingerprint

_FOR_READING_AS_TIME = 8.0  # The evidence is strong, because few other columns can be read as a time.
_FOR_THE_SAME_FORM = 3
_MOST = 0.8  # More than this share of the values must read as a time. The rest may be faults.
_WORDS_TRIED = 50
_WHOLE_NUMBER = "9"  # The form that a fingerprint records for a whole number.
_YEARS = 1900, 2200
_EPOCH_SECONDS = 6e8, 4e9  # 1989 to 2096


def of_time(old: Fingerprint, new: Fingerprint, time: TimeFormat, table: Table) -> PairEvidence:
    """Return the evidence that the column `new` of a batch is the time column `old` under another name.

    `old` is one of the columns of the format `time`. It may hold a whole timestamp, a date, a clock time, or a calendar
    part such as the year or the month. The evidence depends on whether the new column can be read as that same part.
    """
    part = next(part for part, name in time.names_by_part().items() if name == old.name)
    if part in PARTS:
        return _of_calendar_part(old, new, part)
    is_clock_column = part == CLOCK
    if not is_numeric(new):
        return _of_spelled_time(old, new, is_clock_column)
    if not is_clock_column and _reads_as_epoch(new.name, time, table):
        return PairEvidence(_FOR_READING_AS_TIME)
    return NO_EVIDENCE if is_numeric(old) else IMPOSSIBLE


def _of_calendar_part(old: Fingerprint, new: Fingerprint, part: str) -> PairEvidence:
    if not new.numeric or any(form != _WHOLE_NUMBER for form in new.forms):
        return IMPOSSIBLE
    low, high = new.ends
    if part == "year":
        first, last = _YEARS
        return PairEvidence(_FOR_READING_AS_TIME if low > first and high < last else 0.0)
    _, least, most = PARTS[part]
    if low < least or high > most:
        return IMPOSSIBLE
    found = of_numbers(old, new, partners={})
    return PairEvidence(found.weight, is_inconclusive=found.is_inconclusive)  # A calendar part cannot have a new unit.


def _of_spelled_time(old: Fingerprint, new: Fingerprint, is_clock_column: bool) -> PairEvidence:
    is_spelled_so = is_clock if is_clock_column else is_date
    if not new.words or np.mean([is_spelled_so(word) for word in new.words[:_WORDS_TRIED]]) <= _MOST:
        return IMPOSSIBLE
    has_same_form = not set(old.forms).isdisjoint(new.forms)
    return PairEvidence(_FOR_READING_AS_TIME + (_FOR_THE_SAME_FORM if has_same_form else 0))


def _reads_as_epoch(name: str, time: TimeFormat, table: Table) -> bool:
    earliest, latest = _EPOCH_SECONDS
    with suppress(InputError):
        seconds = replace(time, columns=(name,), parts=()).read(table)
        return bool(np.mean((seconds > earliest) & (seconds < latest)) > _MOST)
    return False
