"""Measures a column's traits, such as its resolution, which hold for all its sensors.

The traits come from a sample that may contain faults.
"""

from collections.abc import Sequence

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.health.fitting.margins import Margins, recurring_most
from cleanlane.health.records import RESTS, TRAITS, Records
from cleanlane.schema.column import Column, Kind
from cleanlane.steps.series import runs

_DWELL = 5  # a run of at least this many equal readings is a visit to their value
_LONGER_REST = 4  # dry spells and shutdowns vary far more in length than runs of chance do
_MOSTLY_AT_REST = 0.75  # a column is at rest if more than this share of its readings is on a resting value
_FEWEST_VISITS = 3  # the fewest visits that make a resting value. One less will do at an end of the range
_SHARE_OF_VISITS_AT_AN_END = 0.1  # the least share of all visits, for a resting value at an end of the range
_SHARE_OF_VISITS_INSIDE = 0.4


def flat_runs(known: Floats) -> tuple[Floats, Ints]:
    """Return the value and the length of each run of equal consecutive readings, as two arrays."""
    first, lengths = runs(np.diff(known, prepend=np.nan) != 0)
    return known[first], lengths


def traits_of(column: Column, lines: Sequence[Floats], margins: Margins) -> Records:
    """Return a column's `TRAITS` record, with its resolution, its resting values and its skew.

    A resting value is one that the column stays on by nature, such as zero rain. `lines` has each sensor's values in
    time order, without NaN. The regressions on other columns are fitted later. A column that is neither a measurement
    nor an angle, or that has no values, is marked so that health learns nothing of it.
    """
    traits = np.zeros((), TRAITS)
    traits["rests"] = np.nan
    traits["apart_limit"] = traits["astray_limit"] = traits["missed_limit"] = np.inf
    traits["leeway"] = 1
    if column.kind not in (Kind.MEASUREMENT, Kind.ANGLE) or not lines:
        return traits
    traits["is_judged"] = True
    traits["is_angle"] = column.kind is Kind.ANGLE
    traits["resolution"] = max(10.0 ** -(column.decimals or 0), min(map(_resolution, lines)))

    values, lengths = (np.concatenate(parts) for parts in zip(*map(flat_runs, lines), strict=True))
    rests = _rests(values, lengths)
    at_rest = lengths[np.isin(values, rests)]
    traits["rests"][: len(rests)] = rests
    traits["is_at_rest"] = at_rest.sum() > _MOSTLY_AT_REST * lengths.sum()
    longest_rest = recurring_most(at_rest.astype(np.float64), 0)
    traits["rest_limit"] = np.inf if traits["is_at_rest"] else _LONGER_REST * margins.flat * longest_rest

    # A sensor is skewed if its upper tail is twice as long as its lower, and bursts if its peaks double that again.
    low, middle, high, peak = np.array([np.quantile(line, [0.05, 0.5, 0.95, 0.999]) for line in lines]).T
    is_skewed = (high - middle > 2 * (middle - low)) & (middle > low)
    traits["is_skewed"] = is_skewed.all() or (is_skewed.mean() >= 0.5 and not len(rests))
    traits["bursts"] = np.mean(is_skewed & (peak - middle > 2 * (high - middle))) >= 0.5
    return traits


def _resolution(known: Floats) -> float:
    steps = np.abs(np.diff(known))
    return float(np.quantile(steps[steps > 0], 0.02)) if steps.any() else np.inf


def _rests(values: Floats, lengths: Ints) -> Floats:
    """Return up to `RESTS` (3) values that a column stays on by nature, with the most frequent first.

    `values` and `lengths` describe the column's runs of equal readings. Rain and darkness return to their resting value
    many times, while a dead sensor goes to its value once. A coarse column dwells on every value in turn, so a value
    inside the range must stand out more than a value at an end of the range.
    """
    is_long = lengths >= _DWELL
    dwelt, which, visits = np.unique(values[is_long], return_inverse=True, return_counts=True)
    readings = np.bincount(which, lengths[is_long], len(dwelt))
    low, high = np.quantile(values.repeat(lengths), [0.02, 0.98])
    is_at_an_end = (dwelt <= low) | (dwelt >= high)
    least_share = np.where(is_at_an_end, _SHARE_OF_VISITS_AT_AN_END, _SHARE_OF_VISITS_INSIDE)
    is_rest = (visits >= _FEWEST_VISITS - is_at_an_end) & (visits >= least_share * visits.sum())
    return dwelt[is_rest][np.argsort(-readings[is_rest])][:RESTS]
