"""Detects a level shift: a jump to a level that is then kept, as after a knock, a bad calibration or a new unit.

A step is a *jump* when

    |step| > 10 × recent mean step × √(intervals since the last reading)

and the step also exceeds the sensor's learned jump limit. A shift begins at a jump away from the sensor's level, or at
a value over 20 range widths outside the sensor's range. After 12 readings it is the fault `offset`, `unit` or
`out_of_range`. It ends at a jump back, or when on average under 0.4 of the jump is left. A shift that much of the fleet
made at the same time is dropped.
"""

import math

from cleanlane.compiled import inlined
from cleanlane.faults import Fault
from cleanlane.health.detectors.units import best_conversion, in_own_unit
from cleanlane.health.records import BRIEF, DOWN, JUMP, LASTING, MOST_COUNTED, UP, Record

STEPS_IN_A_JUMP = 10  # a jump is more than this many times the recent mean step
_STEPS_IN_A_HINT = 3  # a step of only this many recent mean steps counts too, if another unit explains it
_LEFT_TO_LAST = 0.4  # a shift lasts while at least this share of its jump is left
_FAR = 20  # a value is far if it lies more than this many widths of the sensor's range outside that range
_RANGE_MEMORY = 500  # how slowly a gradual change widens the range, in readings
_CLEARLY_FURTHER = 0.3  # a jump leads away if it adds more than this share of its size to the distance from the level
_UNDOING = 0.5, 2.0  # a step back undoes a jump if its size is between these multiples of the jump
_MOST_LEFT = 2.0  # a reading counts as at most this many times the jump, so that a spike counts for little
_SENSORS_OF_AN_EVENT = 3  # the fewest sensors whose joint jump is taken for a real event


@inlined
def spans_outside(habits: Record, value: float) -> float:
    """Return how far a value lies outside the sensor's range, in widths of that range.

    A value inside gives 0.

    Parameters
    ----------
    habits
        The sensor's usual level, range, steps and limits in this column, as a `HABITS` record.
    value
        The reading, in the column's unit.
    """
    return max(habits.low - value, value - habits.high, 0.0) / (habits.high - habits.low)


@inlined
def _has_changed_sign(habits: Record, value: float) -> bool:
    return habits.low > 0 and value < -habits.low / 2


@inlined
def is_jump(state: Record, habits: Record, traits: Record, physics: Record, step: float, intervals: float) -> bool:
    """Return whether the change from one reading to the next is too large to be normal for this sensor.

    A jump exceeds both 10 times the recent mean change, allowing for the time that has passed, and the sensor's learned
    limit. A quantity that switches, such as a lamp's power, may change by any amount. One that is refilled or has
    natural peaks, such as a tank's level or turbidity, may rise by any amount.

    The learned limit and these exceptions do not apply if a column that is always positive falls well below zero. No
    change after a silence of over 48 reporting intervals is a jump.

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
    step
        The change from the previous reading, in the column's unit.
    intervals
        The time since the previous reading, in usual reporting intervals. It is at least 1.

    Examples
    --------
    The sensor has lately moved by 0.1 per reading, and its jump limit is 3 in both directions.

    >>> from types import SimpleNamespace as Fields
    >>> state, habits = Fields(last=20, recent_step=0.1), Fields(low=15, jump_limits=[3, 3])
    >>> traits = Fields(is_thin=False, is_at_rest=False, leeway=[1] * 5)
    >>> physics = Fields(switches=False, refills=False, bursts=False)
    >>> [is_jump(state, habits, traits, physics, step, intervals=1) for step in (0.5, 2, 8)]
    [False, False, True]
    """
    if intervals > LASTING or abs(step) <= STEPS_IN_A_JUMP * state.recent_step * math.sqrt(intervals):
        return False
    if not traits.is_thin and _has_changed_sign(habits, state.last + step):
        return True
    if physics.switches or traits.is_at_rest or (step > 0 and (physics.refills or physics.bursts)):
        return False
    return abs(step) > habits.jump_limits[UP if step > 0 else DOWN] * traits.leeway[JUMP]


@inlined
def follow_shift(
    state: Record, habits: Record, traits: Record, physics: Record, value: float, time: float, jumped: bool
) -> None:
    """Begin, continue or end a level shift in `state`, given one more reading.

    A level shift is a sudden move to a new level at which the readings then stay. It begins at a jump away from the
    sensor's usual level, or at a value absurdly far outside the sensor's range. A smaller change that another unit
    would explain begins a tentative shift, which counts only after 12 readings outside the range. When there is no
    shift, a value outside the range slowly widens the range.

    Parameters
    ----------
    state
        The running state of one sensor's column, as a `STATE` record. It is updated in place.
    habits
        The sensor's usual level, range, steps and limits in this column, as a `HABITS` record. It is updated in place.
    traits
        What the sample showed of the column across all sensors, as a `TRAITS` record.
    physics
        What the column's quantity and settings allow, as a `PHYSICS` record.
    value
        The reading, in the column's unit.
    time
        The reading's time, in seconds.
    jumped
        True if the step to this reading counts as a jump. See `is_jump`.

    Examples
    --------
    A sensor that reads from 15 to 25 jumps from 20 to 28, stays for 12 readings, and comes back.

    >>> from types import SimpleNamespace as Fields
    >>> from cleanlane.health.records import STATE
    >>> state = Fields(**dict.fromkeys(STATE.names, 0) | {"last": 20, "mean": 20})
    >>> habits = Fields(level=20, low=15, high=25, scale=2)
    >>> traits = Fields(is_thin=False, is_at_rest=False, bursts=False, leeway=[1] * 5)
    >>> physics = Fields(switches=False, bursts=False, declared_low=math.nan, declared_high=math.nan)
    >>> physics.gains = physics.offsets = [math.nan] * 12  # the column has no other units
    >>> faults = []
    >>> for time, value in enumerate([28] * 12 + [20]):
    ...     follow_shift(state, habits, traits, physics, value, time, jumped=abs(value - state.last) > 3)
    ...     state.last = value
    ...     faults.append(shift_fault(state).name)
    >>> faults[-3:]
    ['NONE', 'OFFSET', 'NONE']
    """
    is_free = physics.switches or traits.is_at_rest or ((traits.bursts or physics.bursts) and value > habits.high)
    is_declared = physics.declared_low <= value <= physics.declared_high
    state.is_far = state.is_beyond_limits or (
        spans_outside(habits, value) > _FAR * traits.leeway[JUMP] and not (is_free or is_declared)
    )
    if state.shift_run and not (state.is_tentative and (jumped or state.is_far) and not _is_confirmed(state)):
        _continue_shift(state, habits, physics, value, jumped)
    elif jumped and _leads_away(state, habits, value):
        _begin_shift(state, habits, physics, state.last, value, time)
    elif state.is_far:
        _begin_shift(state, habits, physics, min(max(state.mean, habits.low), habits.high), value, time)
    elif not traits.is_thin and _hints_at_a_unit(state, habits, physics, value):
        _begin_shift(state, habits, physics, state.mean, value, time)
        state.is_tentative = True
    elif value > habits.high:  # a sample seldom covers every season, so a gradual change widens the range
        habits.high += (value - habits.high) / _RANGE_MEMORY
    elif value < habits.low:
        habits.low += (value - habits.low) / _RANGE_MEMORY


@inlined
def _hints_at_a_unit(state: Record, habits: Record, physics: Record, value: float) -> bool:
    """Return whether a reading has risen to where it would be if the sensor had switched to another unit.

    Only the units that the catalogue lists for the quantity count, and not mere powers of ten. This finds a change of
    unit in a noisy signal, such as wind speed, in which no jump stands out. It applies only to quantities for which
    neighbouring sensors read much the same.
    """
    if not physics.regional or abs(value - state.last) <= _STEPS_IN_A_HINT * max(state.recent_step, habits.step):
        return False
    return value > habits.level and 0 < best_conversion(habits, physics, state.mean, value) <= physics.named_units


@inlined
def _undoes(step: float, jump: float) -> bool:
    least, most = _UNDOING
    return jump != 0 and least < -step / jump < most


@inlined
def _leads_away(state: Record, habits: Record, value: float) -> bool:
    """Return whether the jump to `value` leads away from the sensor's usual level.

    A jump back toward that level is the end of a fault, or a recalibration. Such a jump is remembered in
    `state.inward_jump`, so that a later jump which undoes it begins no shift either.
    """
    step = value - state.last
    if _undoes(step, state.inward_jump):
        state.inward_jump = 0  # out of season, a short fault may lie nearer to that level than the truth does
        return False
    is_further = abs(state.mean + step - habits.level) > abs(state.mean - habits.level) + _CLEARLY_FURTHER * abs(step)
    if not is_further and abs(value - state.mean) > abs(state.last - state.mean):
        state.inward_jump = step
    return is_further and abs(value - state.mean) > 0.5 * abs(state.last - state.mean)


@inlined
def _begin_shift(state: Record, habits: Record, physics: Record, before: float, value: float, time: float) -> None:
    state.before_shift = before
    state.shift = value - before
    state.shift_left = 1
    state.shift_run = 1
    state.shift_outside = 0
    state.shift_since = time
    state.is_tentative = False
    state.conversion = best_conversion(habits, physics, before, value)


@inlined
def _continue_shift(state: Record, habits: Record, physics: Record, value: float, jumped: bool) -> None:
    """Add a reading to the current level shift (a jump to a level that is kept), and end the shift if it is over.

    A shift ends at a jump back, or when the readings have gradually returned to the old level. Time alone ends only a
    tentative shift, which began with no clear jump and was never confirmed. The longer a shift has lasted, the longer
    the level must stay back, because weather alone can bring it back for a while.
    """
    state.shift_run = min(state.shift_run + 1, MOST_COUNTED)
    state.shift_outside = min(state.shift_outside + (spans_outside(habits, value) > 0), MOST_COUNTED)
    is_new_unit = state.conversion > 0 and _is_confirmed(state)
    share = min(state.shift_run / LASTING, 1.0)
    left = (value - state.before_shift - share * (state.mean - state.before_shift)) / state.shift
    memory = min(state.shift_run, max(LASTING * (BRIEF if is_new_unit else 1), state.shift_run // 4))
    state.shift_left += (min(left, _MOST_LEFT) - state.shift_left) / memory
    if state.is_far or _has_changed_sign(habits, value):
        return
    step = value - state.last
    if is_new_unit:  # a calm in the new unit looks like the old one, so only a sudden return counts
        is_sudden = abs(step) > _STEPS_IN_A_HINT * state.recent_step or jumped
        has_jumped_back = is_sudden and abs(value - in_own_unit(physics, state.conversion, state.last)) < abs(step) / 8
    else:
        has_jumped_back = step / state.shift < -0.5 and left < 0.75
        has_jumped_back |= jumped and abs(value - state.mean) < 0.3 * abs(state.last - state.mean)
    has_faded = state.shift_left < _LEFT_TO_LAST or (state.shift_run < BRIEF and left < _LEFT_TO_LAST / 2)
    if has_jumped_back or has_faded or (state.shift_run > LASTING and not _is_confirmed(state)):
        state.shift_run = 0
        if has_jumped_back:
            state.apart = state.astray = 0


@inlined
def compare_with_fleet(state: Record, fleet: Record, sensors: int, interval: float) -> None:
    """Cancel a level shift that much of the fleet made at the same time, as when a weather front passes.

    A level shift is a jump to a level that is then kept. It is counted in `fleet` at its first reading, and is checked
    at its 12th. It is cancelled if at least three sensors, and at least half of all, jumped within 6 intervals of the
    first of them. A shift that another unit explains, or that lies far outside the sensor's range, is kept.

    Parameters
    ----------
    state
        The running state of one sensor's column, as a `STATE` record. It is updated in place.
    fleet
        What all sensors have lately read in this column, as a `FLEET` record. It is updated in place.
    sensors
        The number of sensors in the fleet.
    interval
        The usual time between two readings, in seconds. It is infinite if the stream has no times.
    """
    if state.shift_run == 1 and not state.is_tentative:
        is_same_event = abs(state.shift_since - fleet.jump_time) <= BRIEF // 2 * interval
        fleet.jumps = fleet.jumps + 1 if is_same_event else 1
        fleet.jump_time = fleet.jump_time if is_same_event else state.shift_since
    elif state.shift_run == BRIEF and not (state.conversion or state.is_far):
        is_same_event = abs(state.shift_since - fleet.jump_time) <= BRIEF // 2 * interval < math.inf
        if is_same_event and fleet.jumps >= max(_SENSORS_OF_AN_EVENT, sensors / 2):
            state.shift_run = 0
            state.mean += state.shift


@inlined
def _is_confirmed(state: Record) -> bool:
    return state.shift_run >= BRIEF and (state.shift_outside >= BRIEF or not state.is_tentative)


@inlined
def shift_fault(state: Record) -> Fault:
    """Return the fault of the current level shift, or `Fault.NONE` if there is no shift or it is still too short.

    A level shift is a jump to a level that is then kept. It counts after 12 readings, or at once if its value is beyond
    the quantity's limits. The fault is `unit` if another unit explains the shift, `out_of_range` if the value is far
    outside the range, and otherwise `offset`. A shift is never flagged worse than `suspect`.

    Parameters
    ----------
    state
        The running state of one sensor's column, as a `STATE` record.
    """
    if not (state.shift_run and (_is_confirmed(state) or state.is_beyond_limits)):
        return Fault.NONE
    if state.conversion:
        return Fault.UNIT
    return Fault.OUT_OF_RANGE if state.is_far else Fault.OFFSET
