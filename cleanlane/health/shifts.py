"""A level that was reached by a jump and is kept, or one that is far outside the sensor's range."""

import math

from cleanlane.compiled import inlined
from cleanlane.faults import Fault, Flag
from cleanlane.health.records import MOST_COUNTED, Record

_CONFIRMED = 4  # readings; what ends sooner is a spike, which a lane repairs
_STEPS_IN_A_JUMP = 10  # times the recent mean step
_LEFT_TO_LAST = 0.4  # of the jump
_MEMORY = 48  # readings
_ACCEPTED_AFTER = 300  # readings; then a shift is taken for a recalibration, and its level for the sensor's own
_ACCEPTED_WITHIN = 0.25  # spans outside the range; a level further out stays suspect
_FAR = 5  # spans of the range
_BEYOND_DOUBT = 20  # spans of the range
_RANGE_MEMORY = 500  # readings
_CLEARLY_FURTHER = 0.3  # of the jump
_GAIN = 1.5  # a smaller change of gain cannot be told from an offset
_UNDOING = 0.5, 1.5  # of a jump: the least and the most size of a step back that undoes it
_LEFT_AFTER_A_STEP_BACK = 0.75  # of the jump; a shift with more left has not ended
_LEFT_AFTER_A_JUMP_BACK = 0.3  # of the distance from the mean
_LEFT_OF_A_BURST = 0.2  # of the jump
_MOST_LEFT = 2.0  # times the jump; so that a spike counts for little


@inlined
def spans_outside(habits: Record, value: float) -> float:
    """How far a value lies outside the sensor's range, in widths of that range."""
    return max(habits.low - value, value - habits.high, 0.0) / (habits.high - habits.low)


@inlined
def is_jump(state: Record, habits: Record, step: float, intervals: float) -> bool:
    """Whether a step is larger than this sensor makes, both by its habits and of late."""
    limit = max(habits.jump_limit, _STEPS_IN_A_JUMP * state.recent_step * math.sqrt(intervals))
    return abs(step) > limit


@inlined
def follow_shift(state: Record, habits: Record, traits: Record, value: float, time: float, jumped: bool) -> None:
    """Begin a shift at a jump away from the sensor's level, or far outside its range; or follow one that has begun."""
    is_burst = (traits.bursts or traits.is_at_rest) and value > habits.high
    is_far = spans_outside(habits, value) > (_BEYOND_DOUBT if is_burst else _FAR)
    state.is_far = is_far
    state.since_inward_jump = min(state.since_inward_jump + 1, MOST_COUNTED)
    if state.shift_run:
        _continue_shift(state, habits, traits, value, jumped)
    elif jumped and not traits.is_at_rest and _leads_away(state, habits, value):
        _begin_shift(state, state.last, value, time)
    elif is_far:
        _begin_shift(state, min(max(state.mean, habits.low), habits.high), value, time)
    elif value > habits.high:  # a sample seldom covers every season, so a gradual change widens the range
        habits.high += (value - habits.high) / _RANGE_MEMORY
    elif value < habits.low:
        habits.low += (value - habits.low) / _RANGE_MEMORY


@inlined
def _undoes(step: float, jump: float) -> bool:
    least, most = _UNDOING
    return jump != 0 and least < -step / jump < most


@inlined
def _leads_away(state: Record, habits: Record, value: float) -> bool:
    """Whether a jump leaves the sensor's level. One that returns to it is the end of a fault, or a recalibration."""
    step = value - state.last
    if _undoes(step, state.accepted_shift):
        state.accepted_shift = 0
        state.mean += step
        return False
    if state.since_inward_jump <= _MEMORY and _undoes(step, state.inward_jump):
        state.inward_jump = 0  # out of season, a short fault may lie nearer to that level than the truth does
        return False
    is_further = abs(state.mean + step - habits.level) > abs(state.mean - habits.level) + _CLEARLY_FURTHER * abs(step)
    if not is_further and abs(value - state.mean) > abs(state.last - state.mean):
        state.inward_jump = step
        state.since_inward_jump = 0
    return is_further and abs(value - state.mean) > 0.5 * abs(state.last - state.mean)


@inlined
def _begin_shift(state: Record, before: float, value: float, time: float) -> None:
    state.before_shift = before
    state.step_before_shift = state.recent_step
    state.shift = value - before
    state.shift_left = 1
    state.shift_run = 1
    state.shift_since = time


@inlined
def _continue_shift(state: Record, habits: Record, traits: Record, value: float, jumped: bool) -> None:
    """A shift ends at a jump back, when the level has returned by itself, or when it is accepted as the new level."""
    state.shift_run = min(state.shift_run + 1, MOST_COUNTED)
    memory = min(state.shift_run, _MEMORY)
    expected = state.before_shift + (state.mean - state.before_shift) * memory / _MEMORY
    left = (value - expected) / state.shift
    state.shift_left += (min(left, _MOST_LEFT) - state.shift_left) / memory
    if state.is_far:
        return
    has_jumped_back = (value - state.last) / state.shift < -0.5 and left < _LEFT_AFTER_A_STEP_BACK
    has_jumped_back |= jumped and abs(value - state.mean) < _LEFT_AFTER_A_JUMP_BACK * abs(state.last - state.mean)
    has_settled = traits.bursts and left < _LEFT_OF_A_BURST  # a burst dies away, where a tide would come back
    level = state.mean + state.shift_left * state.shift
    if has_jumped_back or has_settled or state.shift_left < _LEFT_TO_LAST:
        state.shift_run = 0
        if has_jumped_back:
            state.apart = state.astray = 0
    elif state.shift_run > _ACCEPTED_AFTER and spans_outside(habits, level) < _ACCEPTED_WITHIN:
        state.shift_run = 0
        state.accepted_shift = state.shift
        state.mean = level


@inlined
def shift_verdict(state: Record, habits: Record, traits: Record) -> tuple[Fault, Flag]:
    """A shift is suspect. It is bad only so far outside the range that no real event would get there."""
    if state.shift_run < _CONFIRMED:
        return Fault.NONE, Flag.GOOD
    is_sure = spans_outside(habits, state.last) > _BEYOND_DOUBT and not (traits.bursts or traits.is_at_rest)
    is_sure &= not habits.is_new or state.seen - state.shift_run > _RANGE_MEMORY
    flag = Flag.BAD if is_sure else Flag.SUSPECT
    if _has_changed_gain(state):
        return Fault.GAIN, flag
    fault = Fault.OUT_OF_RANGE if state.is_far else Fault.OFFSET
    return fault, flag


@inlined
def _has_changed_gain(state: Record) -> bool:
    """Whether the steps have grown or shrunk with the level, as under a new unit. An offset leaves them alone.

    They have if their ratio lies between the square root and the square of the level's.
    """
    gain = 1 + state.shift / state.before_shift
    if not gain > 0 or 1 / _GAIN < gain < _GAIN:
        return False
    return 0.5 < math.log(state.recent_step / state.step_before_shift) / math.log(gain) < 2
