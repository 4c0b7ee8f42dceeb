"""What a column looks like, kept so that it can be recognised under another name once its data is gone.

Numbers are described window by window. How much a trait varies from one window to the next then says how much a
later batch may differ in it.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.errors import InputError
from cleanlane.tables.numbers import MISSING_WORDS, read_numbers
from cleanlane.tables.schema import Schema, read_keys
from cleanlane.tables.table import Table, as_text

WINDOW = 96  # rows
FEWEST = 24  # values that a window needs for more than its level
CLOCK = ("\0sine", "\0cosine")  # the time of day, as two partners that every column has
_HARMONICS = 4
_MOST_WINDOWS, _MOST_TIED, _MOST_WORDS, _LONGEST_WORD = 120, 32, 300, 80


class Trait(IntEnum):
    """What is measured in each window. The first three change with the unit."""

    LEVEL = 0
    WIDTH = 1  # this and the next: as logarithms
    STEP = 2
    SMOOTHNESS = 3
    SWING = 4  # how far it moves in 12 readings against 24, which shows the daily cycle of hourly data
    SKEW = 5
    REPEATS = 6
    DECIMALS = 7  # counted from the thousands. This and the next are lost in any conversion
    GRID = 8  # the logarithm of the least usual distance between two values


class Tie(IntEnum):
    """What is measured of two columns together. The last two change with the unit."""

    OF_VALUES = 0  # this and the next: their correlation
    OF_MOVES = 1
    RATIO_OF_MOVES = 2
    EXCESS = 3  # how far one lies above the other


@dataclass(frozen=True)
class Fingerprint:
    """One column. Each pair of lines holds the usual values of some figures, and their spread between windows."""

    name: str
    cells: int  # that held something
    words: list[str]  # the most frequent
    forms: list[str]  # the shapes of those, such as a-9
    numeric: float  # the share of its cells that are numbers
    filled: float  # the share of its rows that have a reading
    ends: Floats  # its least and greatest number, faults aside
    traits: Floats
    partners: list[str]
    ties: Floats  # with each partner


def fingerprints(table: Table, schema: Schema, codes: Sequence[float] = ()) -> dict[str, Fingerprint]:
    """Of each column, by the table's own name. `codes` mean missing in those that the schema does not have."""
    own_names = schema.locate(table)
    rows, keys, hours = _windows(table, schema, own_names)
    table = table.take(rows.ravel())
    missing = {own_names[column.name]: column.missing for column in schema.columns if column.name in own_names}
    values, numeric = np.full((len(table.names), len(table)), np.nan), np.zeros(len(table.names))
    for line, name in enumerate(table.names):
        with suppress(InputError):
            read = read_numbers(table.column(name), schema.decimal)
            numbers = np.count_nonzero(~np.isnan(read.values))
            numeric[line] = numbers / max(numbers + (0 if read.unreadable is None else read.unreadable.sum()), 1)
            is_void = np.isin(read.values, missing.get(name, codes)) | (np.abs(read.values) > 1e100)
            values[line] = np.where(is_void, np.nan, read.values)
    windows = values.reshape(len(values), *rows.shape)
    traits, ends = _usual(_traits(windows, keys)), _quantiles(values, 0.03, 0.97).T
    tied = np.flatnonzero((numeric > 0.5) & (ends[:, 1] > ends[:, 0]))[:_MOST_TIED]
    clock = np.array([np.sin(hours * np.pi / 12), np.cos(hours * np.pi / 12)])
    lines, some = np.concatenate([windows[tied], clock]), slice(None, None, len(rows) * len(tied) ** 2 // 12_000 + 1)
    ties = _usual(_ties(lines[:, some], keys[some], hours[some]))
    ties[:, Tie.OF_MOVES :, :, len(tied) :] = np.nan
    ties_of, partners = dict(zip(tied.tolist(), np.moveaxis(ties, 2, 0), strict=False)), [table.names[n] for n in tied]
    found = {}
    for line, name in enumerate(table.names):
        tying = ([*partners, *CLOCK], ties_of[line]) if line in ties_of else ([], np.empty((2, len(Tie), 0)))
        words = _words(table, name)
        filled = np.count_nonzero(~np.isnan(values[line])) if numeric[line] > 0.5 else words[0]
        shares = float(numeric[line]), filled / len(table)
        found[name] = Fingerprint(name, *words, *shares, ends[line], traits[:, :, line], *tying)
    return found


def _windows(table: Table, schema: Schema, names: dict[str, str]) -> tuple[Ints, Ints, Floats]:
    """Runs of rows in order of key and time, from all over the table; their keys, and their hours of the day."""
    keys = read_keys(table.column(names[schema.key]))[0] if schema.key in names else np.zeros(len(table), np.int64)
    times = schema.read_times(table)
    order = np.argsort(keys, kind="stable") if times is None else np.lexsort((times, keys))
    length = min(WINDOW, len(table))
    starts = np.linspace(0, len(table) - length, min(-(-len(table) // length), _MOST_WINDOWS)).astype(np.int64)
    rows = order[starts[:, None] + np.arange(length)]
    return rows, keys[rows], np.full(rows.shape, np.nan) if times is None else times[rows] / 3600 % 24


def _words(table: Table, name: str) -> tuple[int, list[str], list[str]]:
    tally = as_text(table.column(name)).drop_null().value_counts()
    counts = zip(tally.field("counts").to_pylist(), tally.field("values").to_pylist(), strict=True)
    known = sorted(((n, w.strip()) for n, w in counts if w.strip().casefold() not in MISSING_WORDS), reverse=True)
    words = [word[:_LONGEST_WORD] for _, word in known[:_MOST_WORDS]]
    forms = {re.sub(r"\d+", "9", re.sub(r"[^\W\d]+( [^\W\d]+)*", "a", word)) for word in words}
    return sum(count for count, _ in known), words, sorted(forms)


def _quantiles(values: Floats, *shares: float) -> Floats:
    """Along the last axis, without NaN. NumPy's own function for that goes line by line."""
    ordered, last = np.sort(values), np.maximum(np.count_nonzero(~np.isnan(values), axis=-1, keepdims=True) - 1, 0)
    return np.array([np.take_along_axis(ordered, np.rint(last * s).astype(np.int64), -1)[..., 0] for s in shares])


def _moves(windows: Floats, keys: Ints, lag: int) -> Floats:
    moves = np.full(windows.shape, np.nan)
    moves[..., lag:] = np.where(keys[:, lag:] == keys[:, :-lag], windows[..., lag:] - windows[..., :-lag], np.nan)
    return moves


def _traits(windows: Floats, keys: Ints) -> Floats:
    """[trait, column, window]; NaN where a window cannot tell."""

    def if_enough(figure: Floats, source: Floats) -> Floats:
        return np.where((np.count_nonzero(~np.isnan(source), axis=-1) >= FEWEST) & np.isfinite(figure), figure, np.nan)

    def share(holds: Floats, source: Floats) -> Floats:
        return if_enough(np.sum(holds, axis=-1) / np.count_nonzero(~np.isnan(source), axis=-1), source)

    def size(lag: int) -> Floats:
        moves = np.abs(_moves(windows, keys, lag))
        return if_enough(np.log(_quantiles(moves, 0.4, 0.5, 0.6, 0.7, 0.8).mean(axis=0)), moves)

    with np.errstate(all="ignore"):
        (low, level, high), steps = _quantiles(windows, 0.1, 0.5, 0.9), _moves(windows, keys, 1)
        step, nonzero = size(1), np.where(windows == 0, np.nan, windows)
        digits = sum((nonzero.round(n) != nonzero) & ~np.isnan(nonzero) for n in range(-3, 6))
        width, skew = (if_enough(f, steps) for f in (np.log(high - low), (high + low - 2 * level) / (high - low)))
        others = size(6) - step, size(12) - size(24), skew, share(steps == 0, steps), share(np.array(digits), nonzero)
        between = np.diff(np.sort(windows), prepend=np.nan)
        grid = if_enough(np.log(_quantiles(np.where(between > 0, between, np.nan), 0.15)[0]), windows)
    return np.array([level, width, step, *others, grid])


def _without_daily_cycle(moves: Floats, hours: Floats) -> Floats:
    """What is left is what only columns of the same moment share: any other day has the same cycle."""
    angles = np.arange(1, _HARMONICS + 1)[:, None] * hours[:, None] * np.pi / 12
    waves = np.nan_to_num(np.concatenate([np.sin(angles), np.cos(angles)], axis=1))  # [window, wave, row]
    waves *= (np.ptp(hours, axis=1) > 18)[:, None, None]
    tame = np.nan_to_num(np.clip(moves, *_quantiles(moves, 0.05, 0.95)[..., None])).swapaxes(0, 1)
    weights = np.linalg.solve(waves @ waves.mT + np.eye(2 * _HARMONICS), waves @ tame.mT)
    return moves - (weights.mT @ waves).swapaxes(0, 1)


def _ties(windows: Floats, keys: Ints, hours: Floats) -> Floats:
    """[kind of tie, column, column, window]."""

    def size(cells: Floats) -> Floats:
        return _quantiles(np.abs(cells), 0.45, 0.6, 0.75).mean(axis=0)[..., None]

    def correlation(lines: Floats) -> tuple[Floats, Floats]:
        """Gnanadesikan and Kettenring's, which faults hardly move, on Fisher's scale; and the ratio of the sizes."""
        own = lines[:, None] + 0 * lines  # each column where each other is known too
        own -= _quantiles(own, 0.5)[0, ..., None]
        unit = own / (sizes := size(own))
        together, apart = (size(unit + sign * unit.swapaxes(0, 1)) + 0.05 for sign in (1, -1))
        is_known = np.count_nonzero(np.isfinite(unit), axis=-1) >= FEWEST
        figures = np.log([together / apart, sizes / sizes.swapaxes(0, 1)])[..., 0]
        return tuple(np.where(is_known & np.isfinite(figures), figures, np.nan))

    with np.errstate(all="ignore"):
        above = windows[:, None] - windows
        excess = np.arcsinh(_quantiles(above, 0.5)[0] / (size(windows[:, None]) + size(windows))[..., 0] * 10)
        moves = _without_daily_cycle(_moves(windows, keys, 2), hours)
        return np.array([correlation(windows)[0], *correlation(moves), excess])


def _usual(figures: Floats) -> Floats:
    """The median over the last axis, and a spread that a few odd windows do not widen."""
    low, middle, high = _quantiles(figures, 0.05, 0.5, 0.95)
    return np.array([middle, np.maximum(high - middle, middle - low) / 1.8])
