"""Infers a column's kind, such as measurement or counter, and its precision from a sample."""

import re
from collections.abc import Collection

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cleanlane.arrays import Floats, Ints
from cleanlane.schema.column import Column, Kind
from cleanlane.schema.inference.pace import is_reported_on_change
from cleanlane.schema.quantities import guess_quantity

MAX_DECIMALS = 9
_SIGNIFICANT_DIGITS = 7  # for values that were never rounded
_LARGEST_WITH_DECIMALS = 1e15  # a larger float has hardly any digits after its point
_ANGLE_NAME = re.compile(r"dir|heading|bearing|azimuth|angle|course|yaw|^m?wd", re.IGNORECASE)
_CATEGORY_NAME = re.compile(r"(status|state|mode|class|type|category|phase|flags?|quality)$", re.IGNORECASE)
_MOST_LEVELS = 12  # A numeric category has at most this many distinct values.
_MOST_WORDS = 100  # A category in text has at most this many distinct values.
_FITTING_SHARE = 0.96  # The share of the values that must fit an angle or a category. The rest may be faults.
_FEWEST_RISES = 10  # A counter must rise at least this many times in the sample.


def describe_numbers(
    name: str, values: Floats, keys: Ints, times: Floats | None, codes: tuple[float, ...], others: Collection[str]
) -> Column:
    """Return a `Column` that describes a numeric column, as inferred from its name and its values in a sample.

    The description has the column's kind, such as measurement or counter, its number of decimals, its physical
    quantity, and whether it is reported only when its value changes.

    The rows must be sorted by key and time. `codes` are the column's missing-value codes. `others` holds the names of
    the table's other columns, which help to guess the quantity.
    """
    values = np.where(np.isin(values, codes), np.nan, values)
    kind = kind_of(name, values, keys)
    on_change = kind is Kind.MEASUREMENT and times is not None and is_reported_on_change(values, times, keys)
    decimals = decimals_of(values[~np.isnan(values)])
    quantity = guess_quantity(name, others, values)
    return Column(name, kind, decimals=decimals, missing=codes, on_change=on_change, quantity=quantity)


def follows_its_order(values: Floats) -> bool:
    """Return whether the values behave like a time series, in which each value is close to the next.

    The mean difference between neighbours must be under half of that between values a third of the column apart.
    """
    known = values[~np.isnan(values)]
    far_off = np.roll(known, len(known) // 3)
    return len(known) > 1 and bool(np.abs(np.diff(known)).mean() < 0.5 * np.abs(known - far_off).mean())


def decimals_of(known: Floats) -> int:
    """Return the number of decimals that a sensor writes, judged from its values, which must not include NaN.

    The result is the fewest decimals that represent 90% of the values exactly. If the values were never rounded, it is
    the number of decimals that gives seven significant digits.
    """
    values = known[np.abs(known) < _LARGEST_WITH_DECIMALS]
    for decimals in range(MAX_DECIMALS):
        if np.count_nonzero(values.round(decimals) == values) >= 0.9 * len(values):
            return decimals
    whole_digits = np.floor(np.log10(np.median(np.abs(values[values != 0])))) + 1
    return int(np.clip(_SIGNIFICANT_DIGITS - whole_digits, 0, 30))


def kind_of(name: str, values: Floats, keys: Ints) -> Kind:
    """Return the kind of a numeric column: constant, flag, angle, counter, category or measurement.

    The rows must be sorted by key, then time. A few faulty values do not change the result.
    """
    is_known = ~np.isnan(values)
    values, keys = values[is_known], keys[is_known]
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= 1:
        return Kind.CONSTANT
    if _is_flag(distinct, counts):
        return Kind.FLAG
    if _is_angle(name, values, keys):
        return Kind.ANGLE
    if _is_counter(values, keys):
        return Kind.COUNTER
    if _is_category(name, values, keys, distinct, counts):
        return Kind.CATEGORY
    return Kind.MEASUREMENT


def kind_of_text(spellings: list[str], rows: int) -> Kind:
    """Return the kind of a text column, from its distinct cells, `spellings`, and its number of rows.

    The column is an identifier if nearly all cells differ and none has a space. It is a category if it has at most 100
    distinct cells, which occur at least five times each on average. Otherwise it is free text.
    """
    if len(spellings) > 0.9 * rows and not any(" " in text for text in spellings):
        return Kind.IDENTIFIER
    return Kind.CATEGORY if 0 < len(spellings) <= min(_MOST_WORDS, rows / 5) else Kind.TEXT


def _steps(values: Floats | Ints, keys: Ints) -> Floats:
    """Return the differences between consecutive values of the same sensor. The rows must be sorted by key."""
    return np.diff(values)[np.diff(keys) == 0]


def _is_flag(distinct: Floats, counts: Ints) -> bool:
    """Return whether a column is a two-state flag, given its distinct values and how often each occurs.

    Two whole numbers must make up at least 97% of the column. The rarer of the two must be at least five times as
    frequent as all other values together.
    """
    order = np.argsort(-counts)
    top_two = distinct[order[:2]]
    others = counts[order[2:]].sum()
    return bool((top_two == top_two.round()).all() and others <= min(0.03 * counts.sum(), counts[order[1]] / 5))


def _is_counter(values: Floats, keys: Ints) -> bool:
    """Return whether a column is a counter, which is a running total that is not negative and almost never falls.

    Spikes are ignored, and so are regular resets, as of a daily total. Apart from those, the column may fall at most
    once for every 50 rises.
    """
    if len(values) <= _FEWEST_RISES or np.quantile(values, 0.05) < 0:
        return False
    running_median = np.median(sliding_window_view(np.pad(values, 2, mode="edge"), 5), axis=1)
    large_step = np.quantile(np.abs(np.diff(running_median)), 0.9)
    is_kept = np.abs(values - running_median) <= 10 * large_step
    steps = _steps(values[is_kept], keys[is_kept])
    rises = np.count_nonzero(steps > 0)
    # A total that starts anew every day falls often, but always from its height to its lowest.
    after = values[is_kept][1:][np.diff(keys[is_kept]) == 0]
    resets = np.count_nonzero((steps < 0) & (after < -0.2 * steps) & (after <= values.min() + 2 * large_step))
    falls = np.count_nonzero(steps < 0) - (resets if resets <= 0.2 * rises else 0)
    return bool(rises >= _FEWEST_RISES and falls <= 0.02 * rises and is_kept.mean() > 0.9)


def _is_angle(name: str, values: Floats, keys: Ints) -> bool:
    """Return whether a column holds an angle in degrees, such as a wind direction.

    The values must span the circle, from 0 to 360 or from -180 to 180. The column must also be named like an angle, or
    often wrap around from one end of that range to the other.
    """
    if not (_fills_circle(values, start=0) or _fills_circle(values, start=-180)):
        return False
    sizes = np.abs(_steps(values, keys))
    wraps = np.count_nonzero(np.abs(sizes - 330) < 30)
    half_turns = np.count_nonzero(np.abs(sizes - 180) < 30)  # noise makes these at least as often as wraps
    return bool(_ANGLE_NAME.search(name) or wraps > max(2, 1.5 * half_turns))


def _fills_circle(values: Floats, start: float) -> bool:
    """Return whether the values span the 360 degrees from `start`, and hardly go outside that range.

    Some values must lie in the first 60 degrees of the range, and some in the last 60.
    """
    below, first, _, last, above = np.histogram(values - start, [-60, 0, 60, 300, 360.001, 420])[0]
    inside = np.mean((values >= start) & (values <= start + 360))
    return bool(first and last and inside > _FITTING_SHARE and below <= 0.1 * first and above <= 0.1 * last)


def _is_category(name: str, values: Floats, keys: Ints, distinct: Floats, counts: Ints) -> bool:
    """Return whether a numeric column holds category codes, such as a machine's state.

    The column must take only a few whole values. It must also be named like a state, or behave like one: stay at a
    value for a while, and then jump to any other.
    """
    is_level = counts >= max(2, 0.002 * len(values))
    levels = distinct[is_level]
    if not (2 <= len(levels) <= _MOST_LEVELS and (levels == levels.round()).all()):
        return False
    if np.isin(values, levels).mean() <= _FITTING_SHARE:
        return False
    if _CATEGORY_NAME.search(name):
        return True
    # A quantity moves to the next level up or down. A state stays for a while, and then goes to any other.
    moves = np.abs(_steps(levels.searchsorted(values), keys))
    skips_levels = np.count_nonzero(moves > 1) > 0.25 * np.count_nonzero(moves)
    behaves_like_a_state = skips_levels and np.mean(moves == 0) > 0.7
    # So does a rain gauge, but that is mostly at its lowest level, and each higher level is rarer.
    is_like_rain = counts.max() > 0.75 * len(values) and (np.diff(counts[is_level]) <= 0).all()
    return bool(behaves_like_a_state and not is_like_rain)
