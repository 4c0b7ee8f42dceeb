"""Judging a numeric column from its sample: its precision, its missing-value codes and its kind."""

import re

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cleanlane.arrays import Floats, Ints
from cleanlane.tables.schema import Kind

MAX_DECIMALS = 9
_NINES = [99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999]
_USUAL_CODES = frozenset([*_NINES, *(-code for code in _NINES), -200, -127, 6999, -6999, 7999, 32767, -32768, 65535])
_ANGLE_NAME = re.compile(r"dir|heading|bearing|azimuth|angle|course|yaw|^m?wd", re.IGNORECASE)
_CATEGORY_NAME = re.compile(r"(status|state|mode|class|type|category|phase|flags?|quality)$", re.IGNORECASE)
_MOST_LEVELS = 12


def decimals_of(known: Floats) -> int:
    """How many decimals the sensor writes. A few longer values do not count."""
    modest = known[np.abs(known) < 1e15]
    exact = (d for d in range(MAX_DECIMALS) if np.count_nonzero(modest.round(d) == modest) >= 0.9 * len(modest))
    if (decimals := next(exact, None)) is not None:
        return decimals
    size = np.median(np.abs(modest[modest != 0]))
    return int(np.clip(6 - np.floor(np.log10(size)), 0, 30))  # seven significant digits


def missing_codes(known: Floats, elsewhere: frozenset[float] = frozenset()) -> tuple[float, ...]:
    """The values that stand for no reading: repeated, and far from everything else in the column.

    A customary code, or one that other columns use (`elsewhere`), needs less evidence than any other value.
    """
    distinct, counts = np.unique(known, return_counts=True)
    customary = np.isin(distinct, [*_USUAL_CODES, *elsewhere])
    round_and_frequent = (counts >= max(5, 0.002 * len(known))) & (distinct == distinct.round()) & (distinct != 0)
    codes = []
    for index in np.flatnonzero(customary | round_and_frequent):
        code, count = float(distinct[index]), int(counts[index])
        others = known[(known != code) & ~np.isin(known, distinct[customary & (np.abs(distinct) > abs(code))])]
        if not len(others):
            is_code = code in elsewhere or (customary[index] and abs(code) >= 999)
        else:
            low, high = np.quantile(others, [0.02, 0.98])
            span = max(high - low, 0.01 * abs(high), 1e-9)
            away = max(low - code, code - high) / span
            alone = np.count_nonzero(np.abs(others - code) < 0.25 * away * span) <= count / 10
            wrong_sign = code < 0 <= low
            if customary[index]:
                is_code = alone and (wrong_sign or away > (1 if count >= 3 or code in elsewhere else 10))
            else:
                is_code = alone and away > (3 if wrong_sign else 20) and len(np.unique(others)) > 10
        if is_code:
            codes.append(code)
    return tuple(codes)


def kind_of(name: str, values: Floats, keys: Ints) -> Kind:
    """The kind of a column whose rows are sorted by key, then time. A few faults among its values do not count."""
    known = ~np.isnan(values)
    values, keys = values[known], keys[known]
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= 1:
        return Kind.CONSTANT
    order = np.argsort(-counts)
    is_whole = distinct[order] == distinct[order].round()
    others = counts[order[2:]].sum()
    if is_whole[:2].all() and others <= min(0.03 * len(values), counts[order[1]] / 5):
        return Kind.FLAG
    same_key = np.diff(keys) == 0
    if _counts_up(values, keys):
        return Kind.COUNTER
    if _wraps(name, values, np.diff(values)[same_key]):
        return Kind.ANGLE
    levels = np.sort(distinct[counts >= max(2, 0.002 * len(values))])
    if 2 <= len(levels) <= _MOST_LEVELS and (levels == levels.round()).all() and np.isin(values, levels).mean() > 0.96:
        # A quantity moves to the next value up or down; a state dwells, and then goes to any other.
        moves = np.abs(np.diff(levels.searchsorted(values)))[same_key]
        leaps = np.count_nonzero(moves > 1) > 0.25 * np.count_nonzero(moves) and np.mean(moves == 0) > 0.7
        is_dry = counts.max() > 0.75 * len(values) and (np.diff(counts[np.isin(distinct, levels)]) <= 0).all()
        if _CATEGORY_NAME.search(name) or (leaps and not is_dry):
            return Kind.CATEGORY
    return Kind.MEASUREMENT


def kind_of_text(spellings: list[str], rows: int) -> Kind:
    """The kind of a column of text, from its distinct cells."""
    if len(spellings) > 0.9 * rows and not any(" " in text for text in spellings):
        return Kind.IDENTIFIER
    return Kind.CATEGORY if 0 < len(spellings) <= min(100, rows / 5) else Kind.TEXT


def _wraps(name: str, values: Floats, steps: Floats) -> bool:
    """Whether it fills a circle of degrees, stops dead at its ends, and is named so or often steps across them."""
    for start in (0, -180):
        below, first, _, last, above = np.histogram(values - start, [-60, 0, 60, 300, 360.001, 420])[0]
        inside = np.mean((values >= start) & (values <= start + 360))
        if first and last and inside > 0.96 and below <= 0.1 * first and above <= 0.1 * last:
            wraps, half_turns = (np.count_nonzero(np.abs(np.abs(steps) - turn) < 30) for turn in (330, 180))
            return bool(_ANGLE_NAME.search(name) or wraps > max(2, 1.5 * half_turns))
    return False


def _counts_up(values: Floats, keys: Ints) -> bool:
    """Whether, spikes aside, it all but never falls. A few falls are resets."""
    if len(values) < 11 or np.quantile(values, 0.05) < 0:
        return False
    middle = np.median(sliding_window_view(np.pad(values, 2, mode="edge"), 5), axis=1)
    kept = np.abs(values - middle) <= 10 * np.quantile(np.abs(np.diff(middle)), 0.9)
    steps = np.diff(values[kept])[np.diff(keys[kept]) == 0]
    rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    return bool(rises >= 10 and falls <= 0.02 * rises and kept.mean() > 0.9)
