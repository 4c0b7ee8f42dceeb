"""Several columns of one probe that fail together. One of them fails plainly, which makes the others suspect."""

import math

from cleanlane.compiled import inlined
from cleanlane.faults import Fault
from cleanlane.health.records import Records

# How many of a sensor's columns must jump at one reading.
_FEWEST_COLUMNS = 3
_LEAST_SHARE = 1 / 3


@inlined
def note_joint_jump(states: Records, unusual_steps: int) -> None:
    """A shift has just begun in one column. Remember which others took an unusual step with it, if many did."""
    if unusual_steps >= max(_FEWEST_COLUMNS, _LEAST_SHARE * len(states)):
        for state in states:
            state.is_in_probe |= state.is_unusual and not state.missing


@inlined
def failing_since(states: Records) -> float:
    """When the columns that jumped together did so, if one of them is now dead or out of range; otherwise NaN."""
    since = math.nan
    is_shifted = False
    for state in states:
        if state.is_in_probe and state.shift_run:
            is_shifted = True
            if state.fault == Fault.DEAD or state.fault == Fault.OUT_OF_RANGE:
                since = state.shift_since
    for state in states:
        state.is_in_probe &= is_shifted
    return since
