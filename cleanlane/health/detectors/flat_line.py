"""Detects a frozen or dead sensor, whose signal stays flat for longer than is normal for its column.

The test counts the readings in the current run of equal values. The run is a fault when

    length > max(the sensor's flat limit, 12 × its mean run length) × leeway

The leeway is the factor by which `tune` has loosened the test. The limit is 4 times as long for a column that often
repeats its value, or whose quantity switches in sudden steps, as a lamp's power does. It is 16 times as long at a floor
or a ceiling, and for a quantity that is refilled, such as a tank's level. A run is a fault sooner if the device repeats
the values of all its columns, or if the value has jumped outside the sensor's range. A resting value, such as zero
rain, has its own limits.

A second test, `is_still`, finds a signal that is only faint noise around one value.
"""

import math

from cleanlane.compiled import inlined
from cleanlane.faults import Fault, Flag
from cleanlane.health.detectors.shifts import spans_outside
from cleanlane.health.records import BRIEF, FLAT, LASTING, MOST_COUNTED, RESTS, STILL, Record, Records

_RUNS_REMEMBERED = 20  # the memory of the mean run length, in runs
_LIVELY_RUN = 2  # readings. A column with a shorter mean run is "lively": it does not come to rest by itself
_SLOW_ALLOWANCE = 4  # the factor on the limit of a flat line, for a column that is not lively
_STILL_WIDTH = 0.5  # the widest band that counts as noise around one value, in the sensor's scales
_RANGE_OF_NOISE = 6.5  # mean steps: white noise stays within this for hundreds of readings, and a trend does not
_FAINT = 0.25  # noise is faint if its mean step is under this share of the sensor's mean step
_BURST = 0.25  # readings that come less than this many intervals apart are a burst
_NEAR_A_REST = 1.5  # the tolerance around a resting value, in resolutions. It allows for a flickering last digit
_EDGE = 0.05  # a floor or a ceiling lies within this share of the range's width from an end of the range
_COLUMNS_OF_A_LOGGER = 3  # the fewest columns that must repeat together to show a stuck logger
_FLEET_MEMORY = 200  # the memory of the fleet's share of active readings, in readings of all sensors


@inlined
def follow_flat_line(state: Record, habits: Record, value: float, time: float, interval: float) -> None:
    """Count how long a sensor's value has stayed exactly equal, and how long it has only wavered around one value.

    The two counts are in readings, and are kept in `state.flat_run` and `state.still_run`. A missing reading resets
    neither. When readings come over four times as fast as usual, repeats count only as fast as time passes. The caller
    stores the reading in `state.last` afterwards.

    Parameters
    ----------
    state
        The running state of one sensor's column, as a `STATE` record. It is updated in place.
    habits
        The sensor's usual level, range, steps and limits in this column, as a `HABITS` record.
    value
        The reading, in the column's unit.
    time
        The reading's time, in seconds.
    interval
        The usual time between two readings, in seconds. It is infinite if the stream has no times.
    """
    is_in_a_burst = time > state.last_time and time - state.flat_since < _BURST * interval * state.flat_run < math.inf
    if value == state.last:
        state.flat_run = min(state.flat_run + (0 if is_in_a_burst else 1), MOST_COUNTED)
    else:
        if not state.flat_fault:
            state.usual_run += (min(state.flat_run, habits.flat_limit) - state.usual_run) / _RUNS_REMEMBERED
        state.flat_run = 1
        state.flat_since = time
        state.missed = 0
        state.is_stuck_together = False
        state.flat_fault = Fault.NONE.value
        state.flat_flag = Flag.GOOD.value
        state.is_saturated = state.seen > 0 and not state.is_unusual and is_at_an_edge(habits, value)

    low, high = min(state.still_low, value), max(state.still_high, value)
    travel = state.still_travel + abs(value - state.last)
    is_noise = (high - low) * state.still_run <= _RANGE_OF_NOISE * travel
    is_narrow = high - low <= _STILL_WIDTH * habits.scale
    if state.still_run and is_noise and is_narrow and state.flat_run <= BRIEF:
        state.still_low, state.still_high = low, high
        state.still_travel = travel
        state.still_run += 0 if is_in_a_burst and value == state.last else 1
    else:
        state.still_low = state.still_high = value
        state.still_travel = 0
        state.still_run = 1
        state.still_since = time


@inlined
def is_at_an_edge(habits: Record, value: float) -> bool:
    """Return whether a value is near or beyond an end of the sensor's range, where a floor or ceiling may lie.

    Near means within 5% of the range's width.

    Parameters
    ----------
    habits
        The sensor's usual level, range, steps and limits in this column, as a `HABITS` record.
    value
        The reading, in the column's unit.
    """
    edge = _EDGE * (habits.high - habits.low)
    return value <= habits.level - habits.bend + edge or value >= habits.high - edge


@inlined
def is_resting(traits: Record, physics: Record, value: float) -> bool:
    """Return whether a value is one that the column stays on by nature, such as no rain or no light.

    Parameters
    ----------
    traits
        What the sample showed of the column across all sensors, as a `TRAITS` record.
    physics
        What the column's quantity and settings allow, as a `PHYSICS` record.
    value
        The reading, in the column's unit.
    """
    is_rest = physics.rests and value == 0
    for place in range(RESTS):
        is_rest |= abs(value - traits.rests[place]) < _NEAR_A_REST * traits.resolution
    return is_rest


@inlined
def follow_neighbours(state: Record, fleet: Record, is_active: bool, time: float, interval: float) -> None:
    """Add up how much the other sensors register while this sensor reads zero, as when one gauge catches no rain.

    A reading is active if it is not zero. Each zero from this sensor adds to `state.missed` the share of all sensors'
    recent readings that were active. Nothing is added unless some sensor has been active after this one went flat, and
    within 48 reporting intervals of this reading.

    Parameters
    ----------
    state
        The running state of one sensor's column, as a `STATE` record. It is updated in place.
    fleet
        What all sensors have lately read in this column, as a `FLEET` record. It is updated in place.
    is_active
        True if this sensor's reading is not zero.
    time
        The reading's time, in seconds.
    interval
        The usual time between two readings, in seconds. It is infinite if the stream has no times.
    """
    fleet.active_share += (is_active - fleet.active_share) / _FLEET_MEMORY
    if is_active:
        fleet.active_time = time
    elif state.flat_since < fleet.active_time and abs(time - fleet.active_time) <= LASTING * interval:
        state.missed += fleet.active_share


@inlined
def compare_columns(states: Records, all_traits: Records) -> None:
    """Record in each column's state whether the sensor's columns have stopped changing together.

    If all columns repeat their values for over 6 readings, the device's data logger is taken to be stuck. That takes at
    least three columns, two of which usually keep moving. If several columns stop at once and one of them is at zero,
    the machine that the sensor measures is taken to have halted.

    Parameters
    ----------
    states
        The `STATE` record of each of one sensor's columns. The records are updated in place.
    all_traits
        The `TRAITS` record of each column, in the same order.
    """
    lively = repeating = 0
    for column in range(len(states)):
        state = states[column]
        if state.is_present and all_traits[column].is_judged:
            lively += state.usual_run < _LIVELY_RUN
            repeating += state.flat_run > BRIEF // 2
            if state.flat_run <= BRIEF // 2:
                repeating = -len(states)
    for state in states:
        state.is_row_repeated = lively >= _COLUMNS_OF_A_LOGGER - 1 and repeating >= _COLUMNS_OF_A_LOGGER
        if state.is_present and state.flat_run == BRIEF:
            _note_joint_stop(state, states)


@inlined
def _note_joint_stop(state: Record, states: Records) -> None:
    """Record in `state` whether other columns of the sensor went flat at the same reading as this column.

    Two or more such columns with one at zero count as a halted machine. Three or more with none at zero count as a
    stuck logger, if all but one of them usually keep moving. Both counts include this column.
    """
    together = lively = 0
    has_a_zero = False
    for other in states:
        if other.is_present and other.flat_since == state.flat_since:
            together += 1
            lively += other.usual_run < _LIVELY_RUN
            has_a_zero |= other.last == 0
    state.is_stopped_together = together > 1 and has_a_zero
    state.is_stuck_together = together >= _COLUMNS_OF_A_LOGGER and lively >= together - 1 and not has_a_zero


@inlined
def judge_flat_line(state: Record, habits: Record, traits: Record, physics: Record) -> None:
    """Set `state.flat_fault` and `state.flat_flag` if the current run of equal readings is too long.

    The fault is `frozen` or `dead`, and stays set until the value moves. The flag is `bad` only after `LASTING` (48)
    readings, in a signal that kept moving until then. Otherwise the flag is `suspect`. It also stays `suspect` if
    several columns stopped together with one of them at zero, as they do when a machine halts.

    Parameters
    ----------
    state
        The column's `STATE` record, after `follow_flat_line` has seen the reading. It is updated in place.
    habits
        The sensor's usual level, range, steps and limits in this column, as a `HABITS` record.
    traits
        What the sample showed of the column across all sensors, as a `TRAITS` record.
    physics
        What the column's quantity and settings allow, as a `PHYSICS` record.

    Examples
    --------
    A sensor that never repeats a value more than 12 times sticks at 21.

    >>> import numpy as np
    >>> from cleanlane.health.records import HABITS, PHYSICS, STATE, TRAITS
    >>> state, habits, traits, physics = (np.zeros(1, t).view(np.recarray)[0] for t in (STATE, HABITS, TRAITS, PHYSICS))
    >>> habits.flat_limit, traits.leeway = 12, 1
    >>> for count in range(1, 50):
    ...     follow_flat_line(state, habits, value=21.0, time=60.0 * count, interval=60.0)
    ...     state.last = 21.0
    ...     judge_flat_line(state, habits, traits, physics)
    ...     if count in (12, 13, 49):
    ...         print(count, Fault(state.flat_fault).name, Flag(state.flat_flag).name)
    12 NONE GOOD
    13 FROZEN SUSPECT
    49 FROZEN BAD
    """
    fault = _flat_fault(state, habits, traits, physics)
    if fault == Fault.NONE:
        return
    is_proven = (
        (state.usual_run < _LIVELY_RUN or state.is_stuck_together) and state.flat_run > LASTING and not traits.is_thin
    )
    is_proven &= not (is_resting(traits, physics, state.last) or physics.switches)
    is_proven &= not state.is_stopped_together
    state.flat_fault = fault.value
    state.flat_flag = max(state.flat_flag, Flag.BAD.value if is_proven else Flag.SUSPECT.value)


@inlined
def _flat_fault(state: Record, habits: Record, traits: Record, physics: Record) -> Fault:
    value = state.last
    if state.flat_run <= BRIEF // 2:
        return Fault.NONE
    leeway = traits.leeway[FLAT]
    if is_resting(traits, physics, value):
        if physics.regional and state.missed > traits.missed_limit * leeway:
            return Fault.DEAD
        may_rest_for_ever = physics.rests or (physics.saturates and value >= habits.level)
        return Fault.DEAD if state.flat_run > traits.rest_limit * leeway and not may_rest_for_ever else Fault.NONE
    is_outside = state.shift_run > 0 and spans_outside(habits, value) > 0
    if (state.is_row_repeated or state.is_stuck_together) and not state.is_saturated and value != 0:
        return Fault.DEAD if is_outside else Fault.FROZEN
    if state.flat_run <= BRIEF or (physics.saturates and state.is_saturated):
        return Fault.NONE
    limit = max(habits.flat_limit, BRIEF * state.usual_run) * leeway
    if state.usual_run >= _LIVELY_RUN or physics.switches:
        limit *= _SLOW_ALLOWANCE
    if state.is_saturated or physics.refills:
        limit *= _SLOW_ALLOWANCE**2
    if is_outside or state.flat_run > limit:
        return Fault.DEAD if is_outside or value == 0 else Fault.FROZEN
    return Fault.NONE


@inlined
def is_still(state: Record, habits: Record, traits: Record, physics: Record) -> bool:
    """Return whether the sensor has given only faint noise around one value for too long.

    The noise is faint if its mean step is under a quarter of the sensor's usual step. It has lasted too long after
    `habits.still_limit` readings, times the factor by which `tune` has loosened the test. A value at an end of the
    sensor's range does not count, and neither does a quantity that switches in sudden steps, as a lamp's power does.

    Parameters
    ----------
    state
        The running state of one sensor's column, as a `STATE` record.
    habits
        The sensor's usual level, range, steps and limits in this column, as a `HABITS` record.
    traits
        What the sample showed of the column across all sensors, as a `TRAITS` record.
    physics
        What the column's quantity and settings allow, as a `PHYSICS` record.

    Examples
    --------
    A sensor that usually moves by 0.1 per reading has moved by only 1.0 in all over 100 readings.

    >>> from types import SimpleNamespace as Fields
    >>> state = Fields(last=20.0, still_run=100, still_travel=1.0)
    >>> habits = Fields(level=20.0, low=15.0, high=25.0, bend=4.0, step=0.1, still_limit=48)
    >>> is_still(state, habits, traits=Fields(leeway=[1] * 5), physics=Fields(switches=False))
    True
    """
    if state.still_run <= habits.still_limit * traits.leeway[STILL] or physics.switches:
        return False
    is_faint = state.still_travel < _FAINT * habits.step * state.still_run
    return is_faint and not is_at_an_edge(habits, state.last)
