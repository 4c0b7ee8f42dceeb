"""Finding a stream's schema in its sample: the time, the key, and each column's kind and codes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from cleanlane.arrays import Floats, Ints
from cleanlane.errors import InputError, quoted, suggest
from cleanlane.tables.clocks import check_zone
from cleanlane.tables.column_names import IDENTIFIER_WORDS, NUMBERING_WORDS, words_of
from cleanlane.tables.instants import DateOrder
from cleanlane.tables.key_search import find_key
from cleanlane.tables.keys import key_and_time_order, read_keys
from cleanlane.tables.kinds import decimals_of, kind_of, kind_of_text
from cleanlane.tables.missing_codes import missing_codes_by_column
from cleanlane.tables.numbers import DecimalMark, decimal_mark, is_missing_word, read_numbers
from cleanlane.tables.schema import Column, Kind, Schema, in_column
from cleanlane.tables.table import Table, as_text
from cleanlane.tables.time_search import find_time_columns, holds_times, settle_time_format

_TEXTS_FOR_DECIMAL_MARK = 200  # from each column
_LARGEST_QUANTITY = 1e12  # whole numbers that are usually larger are identifiers


@dataclass(frozen=True)
class Hints:
    """What the user said about the sample. What is left out is found."""

    key: str | None = None
    time: Sequence[str] = ()
    missing: Sequence[str | float] = ()
    date_order: DateOrder | None = None
    target: str | None = None
    types: Mapping[str, str] = field(default_factory=dict)  # "number" or "text"
    timezone: str | None = None


def find_schema(table: Table, hints: Hints) -> Schema:
    """The schema that the sample shows."""
    _check_hints(table, hints)
    spellings = {name: _spellings(table, name) for name in table.names}
    undeclared = [name for name in table.names if name != hints.target and name not in hints.types]

    time_names = tuple(hints.time) or find_time_columns({name: spellings[name] for name in undeclared})
    time = settle_time_format(time_names, spellings, hints.date_order)
    time_names = time.columns if time else ()
    time = time and replace(time, zone=hints.timezone)
    times = time.read(table) if time else None
    other_times = [
        name for name in undeclared if time and name not in time_names and holds_times(name, spellings[name])
    ]
    undeclared = [name for name in undeclared if name not in other_times]

    other_names = [name for name in table.names if name not in time_names]
    decimal = decimal_mark([text for name in other_names for text in spellings[name][:_TEXTS_FOR_DECIMAL_MARK]])
    numbers = {name: _numbers(table, name, spellings[name], decimal, hints) for name in table.names}
    numeric = {
        name: values
        for name, values in numbers.items()
        if values is not None and name not in (*time_names, *other_times)
    }

    key = hints.key or find_key(table, [name for name in undeclared if name not in time_names], numeric, times)
    keys = read_keys(table.column(key))[0] if key else np.zeros(len(table), dtype=np.int64)
    order = key_and_time_order(keys, times)
    codes = _find_codes({name: values for name, values in numeric.items() if name != key}, hints)

    def describe(name: str) -> Column:
        values = numbers[name]
        if name == key:
            return Column(name, Kind.KEY)
        if name == hints.target:
            return Column(name, Kind.TARGET)
        if name in time_names:
            return Column(name, Kind.TIME, decimals=None if values is None else decimals_of(values[~np.isnan(values)]))
        if name in other_times:
            return Column(name, Kind.OTHER)
        if values is None:
            return Column(name, kind_of_text(spellings[name], len(table)))
        return _numeric_column(name, values[order], keys[order], codes[name], is_declared=name in hints.types)

    return Schema(
        columns=tuple(map(describe, table.names)),
        key=key,
        time=time,
        interval=None if times is None else _usual_interval(times[order], keys[order]),
        decimal=decimal,
    )


def _check_hints(table: Table, hints: Hints) -> None:
    if not len(table):
        raise InputError("the sample has no rows. Give a table with some readings.")
    for name in (*hints.time, *filter(None, (hints.key, hints.target))):
        if name not in table.names:
            raise InputError(f"there is no column {quoted(name)}. {suggest(name, table.names)}")
    if hints.date_order not in (None, "dmy", "mdy"):
        raise InputError(f"{quoted(hints.date_order)} is no date order. Give dmy or mdy.")
    if hints.timezone:
        check_zone(hints.timezone)


def _spellings(table: Table, name: str) -> list[str]:
    """The column's distinct cells as text, without those that mean missing."""
    texts = as_text(table.column(name)).drop_null().unique().to_pylist()
    return [text.strip() for text in texts if not is_missing_word(text)]


def _numbers(table: Table, name: str, spellings: list[str], decimal: DecimalMark | None, hints: Hints) -> Floats | None:
    """The column's numbers, or None if it is text. A numeric column has at most one word for every four numbers."""
    cells = table.column(name)
    if name in hints.types:
        return read_numbers(cells, decimal or ".").values if hints.types[name] == "number" else None
    if (isinstance(cells, pa.Array) and pa.types.is_temporal(cells.type)) or _is_zero_padded(spellings):
        return None
    with in_column(name):
        read = read_numbers(cells, decimal)
    numbers = np.count_nonzero(~np.isnan(read.values))
    words = 0
    if read.unreadable is not None:
        declared = {str(code) for code in hints.missing}
        words = sum(text not in declared for text in as_text(cells).filter(read.unreadable).to_pylist())
    return read.values if numbers and words <= numbers / 4 else None


def _is_zero_padded(spellings: list[str]) -> bool:
    """Whether the cells are mostly digits, some with a leading zero, as postcodes are."""
    digits = [text for text in spellings if text.isdigit()]
    return len(digits) >= 0.8 * len(spellings) and any(len(text) > 1 and text[0] == "0" for text in digits)


def _find_codes(numeric: dict[str, Floats], hints: Hints) -> dict[str, tuple[float, ...]]:
    """Each column's missing-value codes: those that the sample shows, and those that the user named."""
    named = read_numbers(list(hints.missing), ".").values
    declared = named[~np.isnan(named)].tolist()
    return {name: tuple(sorted({*codes, *declared})) for name, codes in missing_codes_by_column(numeric).items()}


def _numeric_column(name: str, values: Floats, keys: Ints, codes: tuple[float, ...], *, is_declared: bool) -> Column:
    """Describe a column from its values, in order of key and time. One that is declared a number is no identifier."""
    values = np.where(np.isin(values, codes), np.nan, values)
    known = values[~np.isnan(values)]
    decimals = decimals_of(known)
    kind = kind_of(name, values, keys)
    if decimals == 0 and len(known) and not is_declared:
        last_word = words_of(name)[-1]
        is_named = last_word in IDENTIFIER_WORDS or (last_word in NUMBERING_WORDS and kind is not Kind.COUNTER)
        if is_named or np.median(np.abs(known)) > _LARGEST_QUANTITY:
            return Column(name, Kind.IDENTIFIER, decimals=0)
    return Column(name, kind, decimals=decimals, missing=codes)


def _usual_interval(times: Floats, keys: Ints) -> float | None:
    """The median of the seconds between two readings of one key. The rows are in order of key and time."""
    steps = np.diff(times)[np.diff(keys) == 0]
    steps = steps[steps > 0]
    return float(np.median(steps)) if len(steps) else None
