"""Summarises each column as a fingerprint, by which it can be recognised under a new name after its data is gone.

Numbers are described in windows of consecutive readings. How much a statistic varies from one window to the next then
says how much a later batch may differ in that statistic.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.errors import InputError
from cleanlane.io.cells.keys import key_and_time_order
from cleanlane.io.cells.numbers import DecimalMark, is_missing_word, read_numbers
from cleanlane.io.table import Cells, Table, as_text
from cleanlane.schema.batch_reader import LARGEST_READING
from cleanlane.schema.model import Schema
from cleanlane.schema.window_statistics import (
    FEWEST,
    Tie,
    Trait,
    median_and_spread,
    quantiles,
    ties_by_window,
    traits_by_window,
)

__all__ = ["CLOCK", "FEWEST", "WINDOW", "Fingerprint", "Tie", "Trait", "fingerprints"]

WINDOW = 96  # The length of a window, in rows.
CLOCK = ("\0sine", "\0cosine")  # The names of two extra partner columns, the sine and the cosine of the time of day.

# These bound the time that a fingerprint takes, and its size.
_MOST_WINDOWS = 120
_MOST_PARTNERS = 32
_MOST_PAIR_WINDOWS = 12_000  # pairs of columns, times windows
_MOST_WORDS = 300
_LONGEST_WORD = 80


@dataclass(frozen=True)
class Fingerprint:
    """A statistical summary of one column, by which the column can be recognised under another name.

    `traits` holds statistics of the column alone. `ties` holds statistics of its relation to other columns, which are
    called its partners. The first axis of both arrays has two entries: the median over windows of readings, and the
    spread over those windows.
    """

    name: str
    cells: int  # the number of sampled cells that were not missing
    words: list[str]  # the most frequent cells, as text
    forms: list[str]  # the patterns of `words`, such as "a-9" for "Pier Two-17"
    numeric: float  # the share of its cells that are numbers
    filled: float  # the share of its rows that have a reading
    ends: Floats  # its 3rd and 97th percentile: its range without faults
    traits: Floats  # [median or spread, `Trait`]
    partners: list[str]  # the columns that it is compared with
    ties: Floats  # [median or spread, `Tie`, partner]


class _Windows(NamedTuple):
    """The windows of consecutive readings that are sampled from a table for its fingerprints.

    The arrays hold each reading's row in the table, its sensor and its hour of the day. Each is indexed [window, row].
    """

    rows: Ints
    keys: Ints
    hours: Floats  # The hour of the day, or NaN if the table has no times.


def fingerprints(table: Table, schema: Schema, codes: Sequence[float] = ()) -> dict[str, Fingerprint]:
    """Return a `Fingerprint` for each column of the table, keyed by the table's own column names.

    `codes` are the numbers that stand for a missing value in the columns that the schema lacks.
    """
    own_names = schema.locate(table)
    windows = _choose_windows(table, schema)
    table = table.take(windows.rows.ravel())

    missing = {own_names[column.name]: column.missing for column in schema.columns if column.name in own_names}
    values = np.empty((len(table.names), len(table)))
    numeric = np.empty(len(table.names))
    for line, name in enumerate(table.names):
        values[line], numeric[line] = _read_column(table.column(name), schema.decimal, missing.get(name, codes))
    is_numeric = numeric > 0.5

    by_window = values.reshape(len(values), *windows.rows.shape)
    traits = median_and_spread(traits_by_window(by_window, windows.keys))
    ends = quantiles(values, 0.03, 0.97).T
    varying = np.flatnonzero(is_numeric & (ends[:, 1] > ends[:, 0]))[:_MOST_PARTNERS].tolist()
    partners = [table.names[line] for line in varying]
    ties = _ties(by_window[varying], windows)

    found = {}
    for line, name in enumerate(table.names):
        cells, words = _count_words(table.column(name))
        filled = np.count_nonzero(~np.isnan(values[line])) if is_numeric[line] else cells
        has_partners = line in varying
        found[name] = Fingerprint(
            name=name,
            cells=cells,
            words=words,
            forms=sorted(set(map(_form_of, words))),
            numeric=float(numeric[line]),
            filled=filled / len(table),
            ends=ends[line],
            traits=traits[:, :, line],
            partners=[*partners, *CLOCK] if has_partners else [],
            ties=ties[:, :, varying.index(line)] if has_partners else np.empty((2, len(Tie), 0)),
        )
    return found


def _choose_windows(table: Table, schema: Schema) -> _Windows:
    """Return the windows of consecutive readings from which a table's fingerprints are computed.

    The rows are sorted by key and time, and the windows are evenly spaced over them.
    """
    keys, _, times = schema.places(table)
    length = min(WINDOW, len(table))
    count = min(math.ceil(len(table) / length), _MOST_WINDOWS)
    starts = np.linspace(0, len(table) - length, count).astype(np.int64)
    rows = key_and_time_order(keys, times)[starts[:, None] + np.arange(length)]
    hours = np.full(rows.shape, np.nan) if times is None else times[rows] / 3600 % 24
    return _Windows(rows=rows, keys=keys[rows], hours=hours)


def _read_column(cells: Cells, decimal: DecimalMark | None, codes: Sequence[float]) -> tuple[Floats, float]:
    """Return a column's values as floats, and the share of its non-empty cells that are numbers.

    The missing-value `codes` and absurdly large numbers become NaN. A column that cannot be parsed gives all NaN and a
    share of 0.
    """
    try:
        read = read_numbers(cells, decimal)
    except InputError:
        return np.full(len(cells), np.nan), 0.0
    numbers = int(np.count_nonzero(~np.isnan(read.values)))
    others = 0 if read.unreadable is None else int(read.unreadable.sum())
    is_no_reading = np.isin(read.values, codes) | (np.abs(read.values) > LARGEST_READING)
    return np.where(is_no_reading, np.nan, read.values), numbers / max(numbers + others, 1)


def _ties(columns: Floats, windows: _Windows) -> Floats:
    """Return statistics, such as correlations, that relate each of `columns` to every other and to the time of day.

    `columns` is indexed [column, window, row], where a window is a stretch of consecutive readings. The result is
    indexed [median or spread over windows, statistic (`Tie`), column, partner]. A partner is the other member of a
    pair. The partners are the same columns, followed by the sine and the cosine of the time of day.
    """
    angles = windows.hours * np.pi / 12
    with_clock = np.concatenate([columns, [np.sin(angles), np.cos(angles)]])
    stride = len(windows.rows) * len(columns) ** 2 // _MOST_PAIR_WINDOWS + 1
    ties = median_and_spread(ties_by_window(with_clock[:, ::stride], windows.keys[::stride], windows.hours[::stride]))
    ties[:, Tie.OF_MOVES :, :, len(columns) :] = np.nan  # with the clock, only the correlation of values has a meaning
    return ties


def _count_words(cells: Cells) -> tuple[int, list[str]]:
    """Return how many of a column's cells are not missing, and the most frequent of those cells as text."""
    tally = as_text(cells).drop_null().value_counts()
    counted = zip(tally.field("counts").to_pylist(), tally.field("values").to_pylist(), strict=True)
    known = sorted(((count, word.strip()) for count, word in counted if not is_missing_word(word)), reverse=True)
    return sum(count for count, _ in known), [word[:_LONGEST_WORD] for _, word in known[:_MOST_WORDS]]


def _form_of(word: str) -> str:
    """Return a text's pattern, such as "a-9" for "Pier Two-17".

    Each run of letters or words becomes "a", and each run of digits becomes "9".
    """
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+( [^\W\d]+)*", "a", word))
