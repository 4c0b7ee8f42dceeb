"""Learns which sudden changes are natural for a column: jumps to a new level, brief peaks and dips, and regular gaps.

A change that recurs is normal behaviour, whichever sensor showed it. A change that the sample shows only once may be a
fault.
"""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import median_filter, uniform_filter1d

from cleanlane.arrays import Floats
from cleanlane.health.detectors.shifts import STEPS_IN_A_JUMP
from cleanlane.health.fitting.margins import recurrences_among
from cleanlane.health.records import BRIEF, DOWN, LASTING, UP
from cleanlane.steps.series import runs

_RECURRENCES = 3
_MARGIN = 2.0  # a limit is this many times the largest jump or leap that recurs
_ONE_SIDED = 4  # natural leaps are so many times as frequent in their direction as in the other; glitches go both ways
_STEPS_IN_A_LEAP = 3  # a leap is more than this many times the recent mean step
_WIDEST_GLITCH = 2  # the most readings that a glitch lasts
_NEAR_A_DECADE = 0.1  # a ratio is a slip of unit if its base-10 logarithm is this near to a whole number
_LEAST_BLANK_SHARE = 0.15  # a regularly blank column is blank in more than this share of the rows
_REGULAR_SHARE = 0.6  # and at least this share of its blank cells lies in gaps of about one length
_WORD = 2**16


def _recent_steps(known: Floats) -> Floats:
    """Return, for each change between a sensor's consecutive readings, the mean size of the last 48 such changes.

    Sizes are capped at their 95th percentile, so that the largest changes count for little.
    """
    sizes = np.abs(np.diff(known))
    return np.abs(uniform_filter1d(np.minimum(sizes, np.quantile(sizes, 0.95)), LASTING, origin=LASTING // 2 - 1))


def lasting_jumps(known: Floats) -> Floats:
    """Return the signed sizes of one sensor's jumps: steps that stand out, and after which the new level holds.

    `known` has the sensor's values in time order, without NaN. A step stands out if it is over 5 times the recent mean
    step. The level holds if over half of the step shows in a running median, which takes about `BRIEF` (12) readings.
    """
    steps = np.diff(known)
    places = np.flatnonzero(np.abs(steps) > STEPS_IN_A_JUMP / 2 * _recent_steps(known))
    level = median_filter(known, 2 * BRIEF - 1, mode="nearest")
    change = level[np.minimum(places + BRIEF // 2, len(known) - 1)] - level[np.maximum(places - BRIEF // 2, 0)]
    return steps[places[change / steps[places] > 0.5]]


def jump_limits(jumps: Floats) -> Floats:
    """Return the largest downward and the largest upward jump to accept as natural, given a sensor's signed jumps.

    A limit is twice the largest jump that recurs in its direction, or 0 if none recurs. A fault jumps there and back,
    so three jumps are needed if there is also a like jump the other way. Otherwise two are enough, as with two refills
    of a tank.
    """
    limits = np.zeros(2)
    for direction, signed in ((DOWN, -jumps), (UP, jumps)):
        own = np.sort(signed[signed > 0])[::-1]
        has_way_back = len(own) > 1 and (signed < -own[1] / _MARGIN).any()
        rank = _RECURRENCES if has_way_back else _RECURRENCES - 1
        limits[direction] = _MARGIN * own[rank - 1] if len(own) >= rank else 0
    return limits


def leap_limits(lines: Sequence[Floats]) -> Floats:
    """Return the sizes of the deepest brief dip and the highest brief peak to accept as natural in a column.

    A leap is such a dip or peak, in which the value suddenly leaves its running median and soon returns. A limit is
    twice the largest natural leap in its direction, or 0 if there is none. `lines` has each sensor's values in time
    order, without NaN.

    Natural leaps favour one direction, while glitches go both ways. Natural leaps also either last for several
    readings, as when something is switched on, or come in all sizes, as gusts do. Lone spikes of one size are a fault
    that recurs.
    """
    sizes, widths = np.concatenate([_leaps(line) for line in lines], axis=1)
    least = _STEPS_IN_A_LEAP * np.median([np.mean(_recent_steps(line)) for line in lines])
    recurrences = recurrences_among(sum(map(len, lines)))
    limits = np.zeros(2)
    for direction, signed in ((DOWN, -sizes), (UP, sizes)):
        ladder = np.sort(np.append(signed[signed > least], least))
        breaks = np.flatnonzero(ladder[1:] > _MARGIN * ladder[:-1])
        reach = ladder[breaks[0]] if len(breaks) else np.inf
        own = np.sort(signed[(signed > 0) & ((signed <= reach) | (widths > _WIDEST_GLITCH))])
        other = np.sort(-signed[signed < 0])
        as_large = np.arange(len(own), 0, -1)
        as_large_the_other_way = len(other) - other.searchsorted(own)
        natural = own[as_large >= np.maximum(recurrences, _ONE_SIDED * as_large_the_other_way)]
        limits[direction] = _MARGIN * natural[-1] if len(natural) else 0
    return limits


def _leaps(known: Floats) -> Floats:
    """Return one sensor's brief peaks and dips, as an array with a row of signed sizes and a row of widths.

    A peak or dip is a stretch of readings on one side of the running median. Its width is in readings. Its size is its
    distance from that median, but no more than its largest single change on the way out, or on the way back.

    A peak or dip is left out unless it is over 3 times the recent mean change between readings. It is also left out if
    the value changed by about a power of ten, which suggests a wrong unit.
    """
    level = median_filter(known, 2 * BRIEF - 1, mode="mirror")
    side = np.sign(known - level)
    first, lengths = runs(np.diff(side, prepend=np.nan) != 0)
    steps = np.diff(known, prepend=known[0], append=known[-1])
    peak, rise, fall = (np.maximum.reduceat(side * own, first) for own in (known - level, steps[:-1], -steps[1:]))
    sizes = np.min([peak, rise, fall], axis=0)
    widths = np.add.reduceat(np.abs(known - level) > peak.repeat(lengths) / 2, first, dtype=np.int64)
    with np.errstate(divide="ignore", invalid="ignore"):
        decades = np.log10(np.abs(known[first] / known[np.maximum(first - 1, 0)]))
        is_slip = (np.abs(decades) > 0.5) & (np.abs(decades - decades.round()) < _NEAR_A_DECADE)
    stands_out = sizes > _STEPS_IN_A_LEAP * _recent_steps(known)[np.maximum(first - 2, 0)]
    return np.array([sizes * side[first], widths])[:, stands_out & ~is_slip]


def usual_blank(lines: Sequence[Floats]) -> float:
    """Return the length in rows of a column's regular gaps, or 0 if the column is not regularly blank.

    Such gaps come at night, or between the readings of a slower instrument. `lines` has each sensor's values in time
    order, with NaN for a blank.

    >>> usual_blank([np.tile([3.1, np.nan, np.nan, np.nan], 10)])
    3.0
    """
    gaps = []
    rows = 0
    for line in lines:
        is_blank = np.isnan(line)
        if not is_blank.all():
            first, lengths = runs(np.diff(is_blank, prepend=~is_blank[0]))
            gaps.append(lengths[is_blank[first]])
            rows += len(line)
    lengths = np.concatenate([*gaps, np.empty(0, dtype=np.int64)])
    if lengths.sum() <= _LEAST_BLANK_SHARE * rows:
        return 0.0
    usual = float(np.median(lengths.repeat(lengths)))
    alike = lengths[(lengths > usual / _MARGIN) & (lengths < usual * _MARGIN)]
    return usual if len(alike) >= _RECURRENCES - 1 and alike.sum() >= _REGULAR_SHARE * lengths.sum() else 0.0


def wrap_point(lines: Sequence[Floats]) -> float:
    """Return the value at which a column wraps around, or 0 if the column does not wrap.

    A column wraps if its negative readings were sent as unsigned 16-bit numbers. It then leaps between just above zero
    and just under 65,536 units of its last digit, with nothing in between. `lines` has each sensor's values in time
    order.

    >>> wrap_point([np.array([0.4, 0.1, 655.3, 654.9, 655.2, 0.2, 1.5])])
    655.36
    """
    values = np.concatenate(lines)
    for point in (_WORD / 10**decimals for decimals in range(4)):
        is_wrapped = (values > 0.9 * point) & (values < point)
        is_plain = (values >= 0) & (values < 0.2 * point)
        leaps = sum(np.count_nonzero(np.abs(np.abs(np.diff(line)) / point - 0.99) < 0.01) for line in lines)
        is_full_scale = np.ptp(values[is_wrapped]) == 0 if is_wrapped.any() else True
        if leaps >= 2 and not is_full_scale and np.mean(is_wrapped | is_plain) > 0.99:
            return point
    return 0.0
