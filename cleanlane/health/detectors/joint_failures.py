"""Detects several columns of one instrument that fail together, which is the fault `probe`.

The test remembers the columns that change unusually far at the same reading, if they are at least three and at least a
third of the sensor's columns. If one of these columns then proves dead or keeps giving impossible values, the others
are suspect too.

The fault's name means the instrument's physical probe. A change is unusual if it is over 5 times the column's mean
change between readings.
"""

import math

from cleanlane.compiled import inlined
from cleanlane.faults import Fault
from cleanlane.health.detectors.limits import has_lasting_breach
from cleanlane.health.records import Record, Records

# How many of a sensor's columns must jump at one reading.
_FEWEST_COLUMNS = 3
_LEAST_SHARE = 1 / 3
_WHOLE_DEVICE = 2 / 3  # if a larger share of the columns jumps, the remaining columns are suspect too


@inlined
def note_joint_jump(states: Records, unusual_steps: int) -> None:
    """Mark a sensor's columns that changed abruptly at this reading, if enough of them did so together.

    A column takes an unusual step if it changes by over 5 times its mean change, or begins to give impossible values.
    At least three columns, and at least a third of all, must have done so. If over two thirds did, every column is
    marked.

    The mark is the field `is_in_probe`. It makes the column suspect if another marked column then fails. Call this when
    one column has just jumped or left its physical limits.

    Parameters
    ----------
    states
        The `STATE` record of each of one sensor's columns. The records are updated in place.
    unusual_steps
        The number of those columns that took an unusual step at this reading.
    """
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
    """Return the time in seconds at which a joint failure of a sensor's columns began, or NaN if there is none.

    Columns that changed abruptly at the same reading have been marked by `note_joint_jump`. There is a joint failure if
    one of them is now dead, or keeps giving impossible values. The marks are cleared when no marked column is failing.
    They are also cleared if the other columns have all come back by the time that the failure is found, since those
    columns were only disturbed.

    Parameters
    ----------
    states
        The `STATE` record of each of one sensor's columns. The records are updated in place.

    Examples
    --------
    Three columns jump from 10 to 15 at time 600 and stay there. The first then proves dead.

    >>> import numpy as np
    >>> from cleanlane.health.records import STATE
    >>> states = np.zeros(3, STATE).view(np.recarray)
    >>> states.is_present = states.is_unusual = True
    >>> states.before_step, states.step, states.last = 10, 5, 15
    >>> note_joint_jump(states, unusual_steps=3)
    >>> states[0].shift_run, states[0].shift_since, states[0].flat_fault = 13, 600, Fault.DEAD
    >>> float(failing_since(states)), states.is_in_probe.tolist()
    (600.0, [True, True, True])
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
