"""A signal that is flat, or only noise around one value, for longer than its column ever rests."""

import math

from cleanlane.compiled import inlined
from cleanlane.faults import Fault, Flag
from cleanlane.health.records import MOST_COUNTED, RESTS, Record

_RUNS_REMEMBERED = 20
_RUNS_BY_CHANCE = 12  # times the mean run: repeats by chance get this long once in 160,000 runs
_LIVELY_RUN = 2  # readings: a column whose mean run is shorter does not come to rest by itself
_LIMITS_TO_BE_SURE = 4
_LONGEST_SHORT_FAULT = 48  # readings; until then a lane may repair it
_STILL_WIDTH = 0.5  # of the sensor's scale
_RANGE_OF_NOISE = 6.5  # mean steps: white noise stays within this for hundreds of readings, and a trend does not
_BURST = 0.25  # intervals between readings
_NEAR_A_REST = 1.5  # resolutions; so that a flicker of the last digit is still at rest


@inlined
def follow_flat_line(state: Record, habits: Record, value: float, time: float, interval: float) -> None:
    """Count the readings of one value, and those that are only noise around one. Gaps do not end either run.

    In a burst, readings count only as fast as the time passes.
    """
    is_in_a_burst = time > state.last_time and time - state.flat_since < _BURST * interval * state.flat_run < math.inf
    if value == state.last:
        state.flat_run = min(state.flat_run + (0 if is_in_a_burst else 1), MOST_COUNTED)
    else:
        ended = min(state.flat_run, habits.flat_limit)
        if state.flag != Flag.BAD:
            state.usual_run += (ended - state.usual_run) / _RUNS_REMEMBERED
        state.flat_run = 1
        state.flat_since = time

    low, high = min(state.still_low, value), max(state.still_high, value)
    travel = state.still_travel + abs(value - state.last)
    is_noise = (high - low) * state.still_run <= _RANGE_OF_NOISE * travel
    is_narrow = high - low <= _STILL_WIDTH * habits.scale
    if state.still_run and is_noise and is_narrow and state.flat_run <= _RUNS_BY_CHANCE:
        state.still_low, state.still_high = low, high
        state.still_travel = travel
        state.still_run += 0 if is_in_a_burst and value == state.last else 1
    else:
        state.still_low = state.still_high = value
        state.still_travel = 0
        state.still_run = 1
        state.still_since = time


@inlined
def is_resting(traits: Record, value: float) -> bool:
    """Whether the value is one that the column rests on, such as no rain or no light."""
    is_rest = False
    for place in range(RESTS):
        is_rest |= abs(value - traits.rests[place]) < _NEAR_A_REST * traits.resolution
    return is_rest


@inlined
def flat_verdict(state: Record, habits: Record, traits: Record) -> tuple[Fault, Flag]:
    """A flat line is bad where the sensor was lively until then, or has left its range. Otherwise it is suspect."""
    if state.flat_run <= _RUNS_BY_CHANCE:
        return Fault.NONE, Flag.GOOD
    value = state.last
    if is_resting(traits, value):
        return (Fault.DEAD, Flag.SUSPECT) if state.flat_run > traits.rest_limit else (Fault.NONE, Flag.GOOD)
    is_outside = state.is_far or (state.shift_run > 0 and not habits.low <= value <= habits.high)
    is_lively = state.usual_run < _LIVELY_RUN
    limit = max(habits.flat_limit * (1 if is_lively else 2), _RUNS_BY_CHANCE * state.usual_run)
    if state.flat_run <= limit and not is_outside:
        return Fault.NONE, Flag.GOOD
    is_sure = is_outside or is_lively or state.flat_run > _LIMITS_TO_BE_SURE * limit
    fault = Fault.DEAD if is_outside or value == 0 else Fault.FROZEN
    return fault, Flag.BAD if is_sure and state.flat_run > _LONGEST_SHORT_FAULT else Flag.SUSPECT


@inlined
def is_still(state: Record, habits: Record) -> bool:
    """Whether the sensor has given nothing but noise around one value for too long."""
    return state.still_run > habits.still_limit
