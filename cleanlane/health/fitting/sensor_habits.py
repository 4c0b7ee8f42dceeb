"""Measures how one sensor usually behaves in one column (its habits), from a sample that may contain faults."""

import numpy as np
from scipy.ndimage import median_filter

from cleanlane.arrays import Floats
from cleanlane.health.detectors.relations import standard_value
from cleanlane.health.fitting.column_traits import flat_runs
from cleanlane.health.fitting.margins import Margins, habitual, recurring_most
from cleanlane.health.records import BRIEF, HABITS, LASTING, Record, Records

LIMITS = ("flat_limit", "still_limit", "roughness_limit")  # these are in readings or shares, so they suit any sensor

_TOO_FEW_RUNS = 6  # among so few runs, the longest that recurs would be the faulty flat line itself
_FENCE = 1.5  # a value over this many widths outside the middle 90% is no part of the range
_FENCE_OF_BURSTS = 15
_LEAST_REVERSAL = 0.06  # the tightest limit of a reversal, in standard values. Finer noise does no harm
_ROUGHNESS = 0.3, 0.6  # the lowest and the highest limit of roughness
_JUMP_MARGIN = 1.3  # the factor on the largest lasting step that is habitual
_LEAST_JUMP = 4  # the tightest limit of a jump, in resolutions
_ROUGHNESS_MARGIN = 1.5  # the factor on the roughness that 3% of the readings habitually exceed


def habits_of(known: Floats, traits: Record, margins: Margins) -> Records:
    """Return a sensor's `HABITS` record, with its median, spread, range and limits in one column.

    `known` has the sensor's values in time order, without NaN. Two limits are left infinite until `set_running_limits`
    sets them: how much the signal may zigzag, and how long it may only waver faintly around one value.
    """
    habits = np.zeros((), HABITS)
    habits["roughness_limit"] = habits["still_limit"] = np.inf
    values, lengths = flat_runs(known)
    is_moving = ~np.isin(values, traits["rests"])
    has_enough_runs = is_moving.sum() > _TOO_FEW_RUNS
    longest = recurring_most(lengths[is_moving].astype(np.float64), len(known)) if has_enough_runs else 0
    habits["flat_limit"] = max(margins.flat * longest, BRIEF)
    is_flat = (is_moving & (lengths > habits["flat_limit"])).repeat(lengths)
    known = known[~is_flat] if np.count_nonzero(~is_flat) > 2 else known
    _measure_range(habits, known, traits)
    _measure_steps(habits, known, traits, margins)
    return habits


def _measure_range(habits: Record, known: Floats, traits: Record) -> None:
    """Set a sensor's level (median), scale (spread) and range in `habits`, from its values without the outliers.

    An outlier lies outside the middle 90% of the values, by over 1.5 times the width of that middle. On the upper side
    it takes 15 times, if the column has natural peaks or mostly stays on one value, as rain does.

    The scale is the standard deviation, or the width of the middle 70% if that is less. It is never under a fifth of
    the standard deviation, or under the column's resolution.
    """
    is_rest = np.isin(known, traits["rests"])
    active = known[~is_rest] if traits["is_at_rest"] and not is_rest.all() else known
    low, high = np.quantile(active, [0.05, 0.95])
    width = max(high - low, traits["resolution"])
    ceiling = high + width * (_FENCE_OF_BURSTS if traits["bursts"] or traits["is_at_rest"] else _FENCE)
    inside = known[is_rest | ((known >= low - _FENCE * width) & (known <= ceiling))]

    least, floor, lower, level, upper, most = np.quantile(inside, [0.001, 0.02, 0.15, 0.5, 0.85, 0.999])
    deviation = inside.std()
    scale = max(min(deviation, upper - lower or np.inf), 0.2 * deviation, traits["resolution"])
    habits["level"] = level
    habits["scale"] = scale
    habits["low"], habits["high"] = min(least, level - scale), max(most, level + scale)
    habits["bend"] = max(level - floor, 0.1 * scale)


def _measure_steps(habits: Record, known: Floats, traits: Record, margins: Margins) -> None:
    """Set in `habits` how far a sensor usually moves between readings, and how far it may jump or zigzag.

    A step is the change from one reading to the next. The jump limits come from the lasting steps, which are those that
    survive a running median of five. The reversal limit comes from the zigzags, each of which is a step there and
    straight back. The size of a zigzag is the smaller of its two steps.
    """
    steps = np.abs(np.diff(known))
    resolution = float(traits["resolution"])
    steps = np.minimum(steps, 360 - steps % 360) if traits["is_angle"] else steps
    habits["step"] = max(np.minimum(steps, np.quantile(steps, 0.95)).mean(), 0.1 * resolution)
    lasting = np.minimum(np.abs(np.diff(median_filter(known, 5, mode="mirror"))), steps)
    habits["jump_limits"] = max(
        _JUMP_MARGIN * habitual(lasting), margins.jump * habits["scale"], _LEAST_JUMP * resolution
    )

    moves = np.diff(standard_value(habits, traits, known))
    there, back = moves[:-1], moves[1:]
    reversals = np.where(there * back < 0, np.minimum(np.abs(there), np.abs(back)), 0)
    usual = max(np.quantile(reversals, 0.9), 0.5 * np.quantile(np.abs(moves), 0.75))
    one_digit = resolution / (habits["bend"] if traits["is_skewed"] else habits["scale"])
    limit = max(margins.reversal * usual, _LEAST_REVERSAL, 1.5 * one_digit)
    habits["reversal_limit"] = np.inf if traits["is_at_rest"] else limit


def set_running_limits(habits: Record, evidence: Records, margins: Margins) -> None:
    """Set in `habits` how much a sensor may zigzag, and for how many readings it may only waver around one value.

    The limits come from the values that the tests' running statistics took on the sample. `evidence` holds those
    values, as one `EVIDENCE` record for each of the sensor's readings, in time order.
    """
    still = evidence["still_run"]
    ended = still[np.append(np.diff(still) < 0, True)]
    habits["still_limit"] = max(margins.flat * recurring_most(ended, len(still)), LASTING)
    habits["roughness_limit"] = np.clip(_ROUGHNESS_MARGIN * habitual(evidence["roughness"], 0.97), *_ROUGHNESS)
