"""Finding a stream's schema in its sample: the time, the key, and each column's kind and codes."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from cleanlane.arrays import Floats, Ints
from cleanlane.errors import InputError, quoted, suggest
from cleanlane.tables.kinds import decimals_of, kind_of, kind_of_text, missing_codes
from cleanlane.tables.numbers import MISSING_WORDS, DecimalMark, decimal_mark, read_numbers
from cleanlane.tables.schema import Column, Kind, Schema, in_column, read_keys
from cleanlane.tables.table import Table, as_text
from cleanlane.tables.times import DateOrder, TimeFormat, is_clock, is_compact_date, is_date, settle_date_order

_TIME_WORDS = {"time", "timestamp", "ts", "datetime", "date", "epoch", "at", "unix"}
_KEY_WORDS = {"sensor", "station", "device", "meter", "probe", "node", "site", "machine", "key", "id", "serial"}
_IDENTIFIER_WORDS = {"id", "uuid", "serial", "code", "zip", "phone", "fips"}
_NUMBERING_WORDS = {"number", "nr"}  # not "no", which is also a gas
TIME_PARTS = (
    ("year", "yyyy", "yy", "yr"),
    ("month", "mm", "mo", "mon"),
    ("day", "dd", "dy"),
    ("hour", "hh", "hr"),
    ("minute", "mm", "min", "mn"),
    ("second", "ss", "sec"),
)


@dataclass(frozen=True)
class Hints:
    """What the user said about the sample. What is left out is found."""

    key: str | None = None
    time: Sequence[str] = ()
    missing: Sequence[str | float] = ()
    date_order: DateOrder | None = None
    target: str | None = None
    types: Mapping[str, str] = field(default_factory=dict)  # "number" or "text"


def find_schema(table: Table, hints: Hints) -> Schema:
    """The schema that the sample shows."""
    if not len(table):
        raise InputError("the sample has no rows. Give a table with some readings.")
    for name in (*hints.time, *filter(None, (hints.key, hints.target))):
        if name not in table.names:
            raise InputError(f"there is no column {quoted(name)}. {suggest(name, table.names)}")
    if hints.date_order not in (None, "dmy", "mdy"):
        raise InputError(f"{quoted(hints.date_order)} is no date order. Give dmy or mdy.")
    spellings = {name: _spellings(table, name) for name in table.names}
    open_names = [name for name in table.names if name != hints.target and name not in hints.types]
    time = _time_format(spellings, open_names, hints)
    times = time.read(table) if time else None
    time_names = time.columns if time else ()
    decimal = decimal_mark([text for name in table.names if name not in time_names for text in spellings[name][:200]])
    numbers = {name: _numbers(table, name, spellings[name], decimal, hints) for name in table.names}
    numeric = {name: values for name, values in numbers.items() if values is not None and name not in time_names}
    key = hints.key or _find_key(table, [name for name in open_names if name not in time_names], numeric, times)
    keys = read_keys(table.column(key))[0] if key else np.zeros(len(table), dtype=np.int64)
    order = np.argsort(keys, kind="stable") if times is None else np.lexsort((times, keys))
    codes = _find_codes({name: values for name, values in numeric.items() if name != key}, hints)

    def describe(name: str) -> Column:
        values = numbers[name]
        if name in (key, hints.target):
            return Column(name, Kind.KEY if name == key else Kind.TARGET)
        if values is None:
            return Column(name, Kind.TIME if name in time_names else kind_of_text(spellings[name], len(table)))
        values = np.where(np.isin(values, codes.get(name, ())), np.nan, values)
        known = values[~np.isnan(values)]
        decimals = decimals_of(known)
        if name in time_names:
            return Column(name, Kind.TIME, decimals)
        kind, word = kind_of(name, values[order], keys[order]), _words(name)[-1]
        is_named = word in _IDENTIFIER_WORDS or (word in _NUMBERING_WORDS and kind is not Kind.COUNTER)
        if decimals == 0 and len(known) and name not in hints.types and (is_named or np.median(np.abs(known)) > 1e12):
            return Column(name, Kind.IDENTIFIER, 0)
        return Column(name, kind, decimals, codes[name])

    interval = None if times is None else _interval(times[order], keys[order])
    return Schema(tuple(map(describe, table.names)), key, time, interval, decimal)


def _spellings(table: Table, name: str) -> list[str]:
    """The column's distinct cells as text, without those that mean missing."""
    texts = (text.strip() for text in as_text(table.column(name)).drop_null().unique().to_pylist())
    return [text for text in texts if text.casefold() not in MISSING_WORDS]


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)] or [name]


def _mostly(texts: list[str], test: Callable[[str], object]) -> bool:
    some = texts[:: len(texts) // 200 + 1]
    return bool(some) and sum(bool(test(text)) for text in some) >= 0.8 * len(some)


def _time_format(spellings: dict[str, list[str]], names: list[str], hints: Hints) -> TimeFormat | None:
    columns = tuple(hints.time) or _find_time({name: spellings[name] for name in names})
    if len(columns) > len(TIME_PARTS):
        raise InputError("a time has at most six columns. Give year, month, day, hour, minute and second.")
    if len(columns) > 2 and len(parts := _time_parts(columns)) == len(columns):
        columns = parts
    if not columns:
        return None
    first = spellings[columns[0]]
    compact = len(columns) <= 2 and bool(first) and all(map(is_compact_date, first))
    return TimeFormat(columns, hints.date_order or settle_date_order(first), compact)


def _find_time(spellings: dict[str, list[str]]) -> tuple[str, ...]:
    def is_named(name: str) -> bool:
        return bool(_TIME_WORDS.intersection(_words(name)))

    def is_epoch(text: str) -> object:
        return re.fullmatch(r"[1-4]\d{9}(\d{3}){0,3}(\.\d+)?|[1-4]\.\d+e\+?(0?9|12|15|18)", text) or is_compact_date(
            text
        )

    dates = [name for name, texts in spellings.items() if _mostly(texts, is_date)]
    dates += [name for name, texts in spellings.items() if (is_named(name) or name == "t") and _mostly(texts, is_epoch)]
    if not dates:
        if len(parts := _time_parts(list(spellings))) >= 3:
            return parts
        elapsed = (name for name in spellings if name.casefold() in ("time", "timestamp"))
        return tuple(name for name in elapsed if _mostly(spellings[name], re.compile(r"\d+(\.\d+)?").fullmatch))[:1]
    date = max(dates, key=lambda name: (is_named(name), len(spellings[name])))
    if any(len(text) > 10 and ":" in text and "00:00:00" not in text for text in spellings[date]):
        return (date,)
    clocks = (name for name, texts in spellings.items() if _mostly(texts, is_clock) or name.lower() in TIME_PARTS[3])
    return (date, *list(clocks)[:1])


def _time_parts(names: Sequence[str]) -> tuple[str, ...]:
    """The columns named like year, month, day and so on, in that order, as far as they go."""
    parts: list[str] = []
    for aliases in TIME_PARTS:
        found = [name for name in names if name.lstrip("#").lower() in aliases and name not in parts]
        if not found:
            break
        parts.append(found[0])
    return tuple(parts)


def _numbers(table: Table, name: str, spellings: list[str], decimal: DecimalMark | None, hints: Hints) -> Floats | None:
    """The column's numbers, or None if it is text. Digits with leading zeros are text, except in a time."""
    cells = table.column(name)
    if name in hints.types:
        return read_numbers(cells, decimal or ".").values if hints.types[name] == "number" else None
    if isinstance(cells, pa.Array) and pa.types.is_temporal(cells.type):
        return None
    digits = [text for text in spellings if text.isdigit()]
    if len(digits) >= 0.8 * len(spellings) and any(len(text) > 1 and text[0] == "0" for text in digits):
        return None
    with in_column(name):
        read = read_numbers(cells, decimal)
    known = np.count_nonzero(~np.isnan(read.values))
    words = 0
    if read.unreadable is not None:
        declared = {str(code) for code in hints.missing}
        words = sum(text not in declared for text in as_text(cells).filter(read.unreadable).to_pylist())
    return read.values if known and words <= known / 4 else None


def _find_codes(numeric: dict[str, Floats], hints: Hints) -> dict[str, tuple[float, ...]]:
    declared = read_numbers(list(hints.missing), ".").values
    known = {name: values[~np.isnan(values)] for name, values in numeric.items()}
    evident = frozenset(code for values in known.values() for code in missing_codes(values))
    found = {name: set(missing_codes(values, evident)) for name, values in known.items()}
    for name, values in known.items():
        # A negative code that other columns use will turn up here too, and cannot be taken for a reading.
        real = values[~np.isin(values, list(found[name]))]
        found[name] |= {code for code in evident if len(real) and code <= -99 and real.min() >= 0}
    return {name: tuple(sorted({*codes, *declared[~np.isnan(declared)].tolist()})) for name, codes in found.items()}


def _find_key(table: Table, names: list[str], numeric: dict[str, Floats], times: Floats | None) -> str | None:
    """The column that tells sensors apart: by giving each its own clock, its own smooth series, or by its name."""
    rows = len(table)
    clock = np.arange(rows, dtype=np.float64) if times is None else np.nan_to_num(times)

    def clashes(keys: Ints) -> float:
        order = np.lexsort((clock, keys))
        return np.count_nonzero((np.diff(clock[order]) == 0) & (np.diff(keys[order]) == 0)) / rows

    def roughness(keys: Ints, without: str) -> float:
        order = np.lexsort((clock, keys))
        steps = [np.abs(np.diff(values[order])) for name, values in numeric.items() if name != without]
        typical = [np.median(step[~np.isnan(step)]) for step in steps if not np.isnan(step).all()]
        return float(np.mean(np.log(np.array(typical) + 1e-9))) if typical else 0.0

    together = np.zeros(rows, dtype=np.int64)
    ranked = []
    for name in names:
        values = numeric.get(name)
        if values is not None and np.nansum(np.abs(values - values.round())) > 0:
            continue
        keys, spelled = read_keys(table.column(name))
        words = _words(name)
        named = words[-1] in _KEY_WORDS or (words[0] in _KEY_WORDS and words[-1] in ("name", "no", "number"))
        if len(spelled) > rows / 2 or not any(spelled):
            continue
        separates = clashes(together) > 0.2 and clashes(keys) < 0.1 * clashes(together)
        if values is not None and not named and (not separates or np.bincount(keys).std() > rows / len(spelled) / 2):
            continue
        smooths = times is not None and roughness(keys, name) < roughness(together, name) - np.log(2)
        if separates or smooths or (named and (values is None or words[-1] == "id")):
            ranked.append(((separates, smooths, named, values is None, -len(spelled)), name))
    return max(ranked, key=lambda entry: entry[0])[1] if ranked else None


def _interval(times: Floats, keys: Ints) -> float | None:
    steps = np.diff(times)[np.diff(keys) == 0]
    steps = steps[steps > 0]
    return float(np.median(steps)) if len(steps) else None
