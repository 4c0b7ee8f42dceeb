"""Finds a sample's missing-value codes, which are numbers such as -999 that stand for no reading."""

from collections.abc import Mapping

import numpy as np

from cleanlane.arrays import Floats

_NINES = [99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999]
_CUSTOMARY = frozenset([*_NINES, *(-code for code in _NINES), -200, -127, 6999, -6999, 7999, 32767, -32768, 65535])

# How far a code must lie outside the column's usual range, in widths of that range. Less evidence needs more distance.
_DISTANCE_IF_CUSTOMARY_AND_REPEATED = 1
_DISTANCE_IF_CUSTOMARY = 10
_DISTANCE_IF_WRONG_SIGN = 3
_DISTANCE_OTHERWISE = 20
_MOST_STATES = 10  # in a column with no more distinct values than this, an odd one is just another state
_GREATEST_SHARED_CODE = -99  # a negative number nearer to zero may be a reading, even if the sample has none


def missing_codes_by_column(columns: Mapping[str, Floats]) -> dict[str, set[float]]:
    """Return the set of missing-value codes, such as -999, for each numeric column of a sample.

    A code that is evident in one column needs less evidence in the others. If such a code is -99 or lower, it is also
    given to every column that has no negative readings.
    """
    known = {name: values[~np.isnan(values)] for name, values in columns.items()}
    evident = frozenset(code for values in known.values() for code in missing_codes(values))
    found = {}
    for name, values in known.items():
        codes = set(missing_codes(values, evident))
        readings = values[~np.isin(values, list(codes))]
        if len(readings) and readings.min() >= 0:
            # A negative code that other columns use will turn up here too, and cannot be taken for a reading.
            codes |= {code for code in evident if code <= _GREATEST_SHARED_CODE}
        found[name] = codes
    return found


def missing_codes(known: Floats, elsewhere: frozenset[float] = frozenset()) -> tuple[float, ...]:
    """Return the values in a column that are missing-value codes, because they lie far from all its other values.

    `known` holds the column's values without NaN. The candidates are the customary codes such as -999, the codes that
    other columns use (`elsewhere`), and frequent whole numbers.
    """
    distinct, counts = np.unique(known, return_counts=True)
    is_customary = np.isin(distinct, [*_CUSTOMARY, *elsewhere])
    is_frequent = counts >= max(5, 0.002 * len(known))
    is_candidate = is_customary | (is_frequent & (distinct == distinct.round()) & (distinct != 0))
    codes = []
    for index in np.flatnonzero(is_candidate):
        code = float(distinct[index])
        larger_codes = distinct[is_customary & (np.abs(distinct) > abs(code))]
        others = known[(known != code) & ~np.isin(known, larger_codes)]
        if _is_code(code, int(counts[index]), others, is_customary=is_customary[index], is_shared=code in elsewhere):
            codes.append(code)
    return tuple(codes)


def _is_code(code: float, count: int, others: Floats, *, is_customary: bool, is_shared: bool) -> bool:
    """Return whether the value `code`, which occurs `count` times in a column, stands for a missing reading.

    The value must lie far from `others`, the column's other values. It needs less distance if it `is_customary`, like
    -999, or if it `is_shared`, which means that another column uses it as a code.
    """
    if not len(others):
        return is_shared or (is_customary and abs(code) >= 999)  # a constant 99 may be a real reading

    low, high = np.quantile(others, [0.02, 0.98])
    width = max(high - low, 0.01 * abs(high), 1e-9)
    distance = max(low - code, code - high) / width
    neighbours = np.count_nonzero(np.abs(others - code) < 0.25 * distance * width)
    if neighbours > count / 10:  # real extremes have other values near them
        return False

    has_wrong_sign = code < 0 <= low
    if is_customary:
        is_repeated = count >= 3 or is_shared
        needed = _DISTANCE_IF_CUSTOMARY_AND_REPEATED if is_repeated else _DISTANCE_IF_CUSTOMARY
        return has_wrong_sign or distance > needed
    needed = _DISTANCE_IF_WRONG_SIGN if has_wrong_sign else _DISTANCE_OTHERWISE
    return distance > needed and len(np.unique(others)) > _MOST_STATES
