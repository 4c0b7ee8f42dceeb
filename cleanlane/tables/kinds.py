"""Judging a numeric column from its sample: its precision, its missing-value codes and its kind."""

import re

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.tables.schema import Kind

MAX_DECIMALS = 9
_NINES = [99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999]
_USUAL_CODES = frozenset([*_NINES, *(-code for code in _NINES), -200, -127, 6999, -6999, 7999, 32767, -32768, 65535])
_ANGLE_NAME = re.compile(r"dir|heading|bearing|azimuth|angle|course|yaw|^m?wd", re.IGNORECASE)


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
    """The kind of a column whose rows are sorted by key, then time."""
    known = ~np.isnan(values)
    values, keys = values[known], keys[known]
    distinct = np.unique(values)
    if len(distinct) <= 1:
        return Kind.CONSTANT
    whole = bool((distinct == distinct.round()).all())
    if whole and len(distinct) <= 2:
        return Kind.FLAG
    steps = np.diff(values)[np.diff(keys) == 0]
    rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    if rises >= 10 and falls <= 0.02 * rises:  # a few falls are resets
        return Kind.COUNTER
    if distinct[0] >= 0 and 300 < distinct[-1] <= 360 and distinct[0] < 60:
        wraps, half_turns = np.count_nonzero(np.abs(steps) > 300), np.count_nonzero(np.abs(np.abs(steps) - 180) < 30)
        if _ANGLE_NAME.search(name) or wraps > max(2, int(half_turns)):
            return Kind.ANGLE
    return Kind.MEASUREMENT
