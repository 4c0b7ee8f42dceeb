"""Several columns of one probe that fail together. One of them fails plainly, which makes the others suspect."""

import math

from cleanlane.compiled import inlined
from cleanlane.faults import Fault
from cleanlane.health.detectors.limits import has_lasting_breach
from cleanlane.health.records import Record, Records

# How many of a sensor's columns must jump at one reading.
_FEWEST_COLUMNS = 3
_LEAST_SHARE = 1 / 3
_WHOLE_DEVICE = 2 / 3  # if more of them jump, the others are suspect too


@inlined
def note_joint_jump(states: Records, unusual_steps: int) -> None:
    """A column has just jumped or left its limits. Remember which others took an unusual step with it, if many did."""
    if unusual_steps >= max(_FEWEST_COLUMNS, _LEAST_SHARE * len(states)):
        for state in states:
            if not state.is_in_probe and (state.is_unusual or unusual_steps > _WHOLE_DEVICE * len(states)):
                state.is_in_probe = True
                state.before_joint_step = state.before_step
                state.joint_step = state.step if state.is_unusual and state.is_present else 0


@inlined
def _is_failing(state: Record) -> bool:
    return state.shift_run > 0 or (state.impossible_count > 0 and not state.possible_run)


@inlined
def failing_since(states: Records) -> float:
    """When the columns that jumped together did so, if one of them is now dead or impossible; otherwise NaN.

    If the others have all come back by the time that it is found, they were only disturbed, and are let go.
    """
    since = math.nan
    is_failing = is_displaced = is_just_found = False
    for state in states:
        if not state.is_in_probe:
            continue
        is_failing |= _is_failing(state)
        if _is_failing(state) and (has_lasting_breach(state) or state.flat_fault == Fault.DEAD):
            since = state.impossible_since if has_lasting_breach(state) else state.shift_since
            is_just_found |= state.age <= 1
        elif state.joint_step:
            is_displaced |= (state.last - state.before_joint_step) / state.joint_step > 0.5
    is_kept = is_failing and (is_displaced or not is_just_found)
    for state in states:
        state.is_in_probe &= is_kept
    return since
