"""A signal that is flat, or only noise around one value, for longer than its column ever rests."""

import math

from cleanlane.compiled import inlined
from cleanlane.faults import Fault, Flag
from cleanlane.health.detectors.shifts import spans_outside
from cleanlane.health.records import BRIEF, FLAT, LASTING, MOST_COUNTED, RESTS, STILL, Record, Records

_RUNS_REMEMBERED = 20
_LIVELY_RUN = 2  # readings: a column whose mean run is shorter does not come to rest by itself
_SLOW_ALLOWANCE = 4  # times the limit, for a column that is not lively
_STILL_WIDTH = 0.5  # of the sensor's scale
_RANGE_OF_NOISE = 6.5  # mean steps: white noise stays within this for hundreds of readings, and a trend does not
_FAINT = 0.25  # of the sensor's mean step
_BURST = 0.25  # intervals between readings
_NEAR_A_REST = 1.5  # resolutions; so that a flicker of the last digit is still at rest
_EDGE = 0.05  # of the range's width: how near to its end a floor or a ceiling lies
_COLUMNS_OF_A_LOGGER = 3
_FLEET_MEMORY = 200  # readings of all sensors


@inlined
def follow_flat_line(state: Record, habits: Record, value: float, time: float, interval: float) -> None:
    """Count the readings of one value, and those that are only noise around one. Gaps do not end either run.

    In a burst, readings count only as fast as the time passes.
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
    """Whether a value is at an end of the sensor's range or beyond it, where a floor or a ceiling may be."""
    edge = _EDGE * (habits.high - habits.low)
    return value <= habits.level - habits.bend + edge or value >= habits.high - edge


@inlined
def is_resting(traits: Record, physics: Record, value: float) -> bool:
    """Whether the value is one that the column rests on, such as no rain or no light."""
    is_rest = physics.rests and value == 0
    for place in range(RESTS):
        is_rest |= abs(value - traits.rests[place]) < _NEAR_A_REST * traits.resolution
    return is_rest


@inlined
def follow_neighbours(state: Record, fleet: Record, is_active: bool, time: float, interval: float) -> None:
    """Count how much the other sensors have seen while this one rests, as rain that one gauge does not catch."""
    fleet.active_share += (is_active - fleet.active_share) / _FLEET_MEMORY
    if is_active:
        fleet.active_time = time
    elif state.flat_since < fleet.active_time and abs(time - fleet.active_time) <= LASTING * interval:
        state.missed += fleet.active_share


@inlined
def compare_columns(states: Records, all_traits: Records) -> None:
    """Note what a sensor's columns do together. If all repeat, the logger is stuck. A joint stop at zero is a halt."""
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
    """Look at the columns whose flat lines began at the same reading as this one's, itself included."""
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
    """Set the verdict on the present run of one value. Once it has one, it keeps it until the value moves.

    A flat line is proven bad only after `LASTING` readings, in a signal that was lively until then. It is not if
    several columns stopped together and one of them at zero, as they do when a machine halts.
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
    """Whether the sensor has given only faint noise around one value for too long, in the middle of its range."""
    if state.still_run <= habits.still_limit * traits.leeway[STILL] or physics.switches:
        return False
    is_faint = state.still_travel < _FAINT * habits.step * state.still_run
    return is_faint and not is_at_an_edge(habits, state.last)
