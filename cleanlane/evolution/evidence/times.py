"""Evidence for the columns of the time.

A time moves on, and may be spelled anew, so its old values say little. The new column must read as the same part.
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

_FOR_READING_AS_TIME = 8.0  # few other columns do
_FOR_THE_SAME_FORM = 3
_MOST = 0.8  # of the values; the rest may be faults
_WORDS_TRIED = 50
_WHOLE_NUMBER = "9"  # as a fingerprint gives its form
_YEARS = 1900, 2200
_EPOCH_SECONDS = 6e8, 4e9  # 1989 to 2096


def of_time(old: Fingerprint, new: Fingerprint, time: TimeFormat, table: Table) -> PairEvidence:
    """`old` is one of the columns of `time`: a whole time, a date or a clock time, or a year, a month and so on."""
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
    return PairEvidence(found.weight, is_inconclusive=found.is_inconclusive)  # it cannot have a new unit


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
