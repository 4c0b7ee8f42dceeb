"""Several columns of one probe that fail together. One of them fails plainly, and that discredits the others."""

import math

from cleanlane.faults import Fault
from cleanlane.health.compiled import inlined
from cleanlane.health.records import Records

_FEWEST_COLUMNS, _LEAST_SHARE = 3, 1 / 3  # of the sensor's columns, that jump at one reading


@inlined
def note_joint_jump(states: Records, unusual_steps: int) -> None:
    """A shift has just begun in one column. Remember which others took an unusual step with it, if many did."""
    if unusual_steps >= max(_FEWEST_COLUMNS, _LEAST_SHARE * len(states)):
        for state in states:
            state.is_in_probe |= state.is_unusual and not state.missing


@inlined
def failing_since(states: Records) -> float:
    """When the columns that jumped together did so, if one of them is now dead or out of range; otherwise NaN."""
    since, is_shifted = math.nan, False
    for state in states:
        if state.is_in_probe and state.shift_run:
            is_shifted = True
            if state.fault == Fault.DEAD or state.fault == Fault.OUT_OF_RANGE:
                since = state.shift_since
    for state in states:
        state.is_in_probe &= is_shifted
    return since
