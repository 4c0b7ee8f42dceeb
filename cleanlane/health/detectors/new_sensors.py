"""Learns the level and scale of a sensor that the tuning sample lacks, one reading at a time.

The level starts as the median of the first 7 readings. It then follows a running mean over up to 2,000 readings, in
which each change is clipped. The sensor's range and jump limits are those of the column's typical sensor, multiplied by

    ratio = max(mean step / typical mean step, mean distance from the level / typical scale)

A ratio under 1 is tripled, up to 1, since the sensor may only be in a calm spell. This module reports no fault itself.
"""

from cleanlane.compiled import inlined
from cleanlane.health.detectors.relations import clipped
from cleanlane.health.records import DOWN, OPENING, UP, Record

_MEMORY = 2000  # the longest memory of the running means, in readings
_LARGEST_CHANGE = 10  # a change is clipped to this many times its mean so far, so that a spike teaches little
_CALM_SPELL = 3  # a sensor may be this many times calmer than the others without being of another scale


@inlined
def learn_habits(state: Record, habits: Record, usual: Record, value: float, step: float) -> None:
    """Update the usual level, spread, range and jump limits of a sensor that the tuning sample lacks, from one reading.

    These figures are the sensor's habits. The level is its median, the spread (or scale) is its standard deviation, and
    the jump limits are the largest lasting changes that are normal for it. The sensor gets the range and the limits of
    the column's typical sensor, moved to its own level and stretched to its own scale.

    Parameters
    ----------
    state
        The running state of one sensor's column, as a `STATE` record. It is updated in place.
    habits
        The sensor's usual level, range, steps and limits in this column, as a `HABITS` record. It is updated in place.
    usual
        The `HABITS` record of the column's typical sensor.
    value
        The reading, in the column's unit.
    step
        The change from the previous reading, in the column's unit.

    Examples
    --------
    The typical sensor reads from 15 to 25. The new sensor reads about 100, and one spike does not mislead it.

    >>> import numpy as np
    >>> from cleanlane.health.records import HABITS, STATE
    >>> state, habits, usual = (np.zeros(1, t).view(np.recarray)[0] for t in (STATE, HABITS, HABITS))
    >>> usual.level, usual.low, usual.high, usual.scale, usual.step = 20, 15, 25, 2, 2
    >>> for value, step in [(100, 0), (101, 1), (900, 799), (99, -801), (100, 1)]:
    ...     learn_habits(state, habits, usual, value, step)
    ...     state.seen += 1
    >>> float(habits.low), float(habits.level), float(habits.high)
    (95.0, 100.0, 105.0)
    """
    if state.seen < OPENING:
        _start_from_the_median(state, habits, usual, value)
    else:
        memory = min(state.seen + 1, _MEMORY)
        distance = clipped(value - habits.level, _LARGEST_CHANGE * max(habits.scale, state.deviation))
        habits.level += distance / memory
        state.deviation += (abs(distance) - state.deviation) / memory
        habits.step += (min(abs(step), _LARGEST_CHANGE * max(habits.step, usual.step)) - habits.step) / memory

    ratio = max(habits.step / usual.step, state.deviation / usual.scale)
    stretch = ratio if ratio > 1 else min(_CALM_SPELL * ratio, 1.0)
    if not stretch:  # it has not moved yet
        stretch = 1.0
    habits.scale = stretch * usual.scale
    habits.bend = stretch * usual.bend
    habits.jump_limits[DOWN] = stretch * usual.jump_limits[DOWN]
    habits.jump_limits[UP] = stretch * usual.jump_limits[UP]
    habits.low = habits.level - stretch * (usual.level - usual.low)
    habits.high = habits.level + stretch * (usual.high - usual.level)


@inlined
def _start_from_the_median(state: Record, habits: Record, usual: Record, value: float) -> None:
    """Add a value to a new sensor's sorted first readings, and estimate the sensor's level and step from them.

    The level is the readings' median, and the step is the width of their middle third. One faulty reading would spoil a
    mean of so few.
    """
    opening = state.opening
    place = state.seen
    while place and opening[place - 1] > value:
        opening[place] = opening[place - 1]
        place -= 1
    opening[place] = value
    last = state.seen
    habits.level = opening[last // 2]
    habits.step = (opening[last - last // 3] - opening[last // 3]) if last >= 3 else usual.step
