"""A level that was reached by a jump and is kept, as after a knock, a wrong calibration or a change of unit."""

import math

from cleanlane.compiled import inlined
from cleanlane.faults import Fault
from cleanlane.health.detectors.units import best_conversion, in_own_unit
from cleanlane.health.records import BRIEF, DOWN, JUMP, LASTING, MOST_COUNTED, UP, Record

STEPS_IN_A_JUMP = 10  # times the recent mean step
_STEPS_IN_A_HINT = 3  # times the same; a smaller jump counts only if another unit explains it
_LEFT_TO_LAST = 0.4  # of the jump
_FAR = 20  # widths of the sensor's range, outside it
_RANGE_MEMORY = 500  # readings
_CLEARLY_FURTHER = 0.3  # of the jump
_UNDOING = 0.5, 2.0  # of a jump: the least and the most size of a step back that undoes it
_MOST_LEFT = 2.0  # times the jump; so that a spike counts for little
_SENSORS_OF_AN_EVENT = 3


@inlined
def spans_outside(habits: Record, value: float) -> float:
    """How far a value lies outside the sensor's range, in widths of that range."""
    return max(habits.low - value, value - habits.high, 0.0) / (habits.high - habits.low)


@inlined
def _has_changed_sign(habits: Record, value: float) -> bool:
    return habits.low > 0 and value < -habits.low / 2


@inlined
def is_jump(state: Record, habits: Record, traits: Record, physics: Record, step: float, intervals: float) -> bool:
    """Whether a step is larger than this sensor makes, by its quantity, by its habits and of late.

    A quantity that switches may take any step, except one to the wrong side of zero when it has never been there.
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
    """Begin a shift at a jump away from the sensor's level, or absurdly far outside its range; or follow one."""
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
    """Whether a noisy signal, in which no jump stands out, has stepped to where one of its named units would put it."""
    if not physics.regional or abs(value - state.last) <= _STEPS_IN_A_HINT * max(state.recent_step, habits.step):
        return False
    return value > habits.level and 0 < best_conversion(habits, physics, state.mean, value) <= physics.named_units


@inlined
def _undoes(step: float, jump: float) -> bool:
    least, most = _UNDOING
    return jump != 0 and least < -step / jump < most


@inlined
def _leads_away(state: Record, habits: Record, value: float) -> bool:
    """Whether a jump leaves the sensor's level. One that returns to it is the end of a fault, or a recalibration."""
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
    """A shift ends at a jump back, or when the level has returned by itself. Time alone never ends it.

    The longer it has lasted, the longer the level must stay back, since weather alone brings it back for a while.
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
    """Drop a shift that much of the fleet made at the same time, as when a front passes, unless it is a new unit."""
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
    """The fault of the present shift, if it has lasted. A shift is never more than suspect."""
    if not (state.shift_run and (_is_confirmed(state) or state.is_beyond_limits)):
        return Fault.NONE
    if state.conversion:
        return Fault.UNIT
    return Fault.OUT_OF_RANGE if state.is_far else Fault.OFFSET
