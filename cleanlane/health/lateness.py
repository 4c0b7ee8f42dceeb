"""Readings that are older than their sensor's last, as when a message comes again or a logger sends its backlog."""

from cleanlane.compiled import inlined
from cleanlane.faults import Fault, Flag
from cleanlane.health.records import Record

_MOST_PASSED_OVER = 48  # readings in a row. After more, the clock has been set back, and health goes back with it
_LONG_RUN = 3  # times the usual run of one value


@inlined
def is_behind(state: Record, time: float) -> bool:
    """Whether a later reading has come already."""
    return state.seen > 0 and time < state.last_time


@inlined
def is_passed_over(state: Record, time: float) -> bool:
    """Whether a reading is kept from the tests, since it says nothing against a fault that came after it."""
    is_in_doubt = state.fault > Fault.MISSING.value or state.flat_run > _LONG_RUN * state.usual_run
    return is_in_doubt and is_behind(state, time) and state.missing < _MOST_PASSED_OVER


@inlined
def late_verdict(state: Record, value: float, time: float) -> tuple[int, int]:
    """The fault and the flag of a reading that was passed over."""
    if not (state.fault and time >= state.since):
        return Fault.NONE.value, Flag.UNCHECKED.value
    return int(state.fault), int(state.flag) if value == state.last else Flag.SUSPECT.value
