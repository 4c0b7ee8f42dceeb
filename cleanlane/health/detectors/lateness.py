"""Readings that are out of their time: resent, part of a backlog, or stamped by a clock that has leapt ahead.

Such a reading is passed over. Only its quantity's limits are checked, so it cannot end a fault or begin one.
"""

import math

from cleanlane.compiled import inlined
from cleanlane.faults import Fault, Flag
from cleanlane.health.records import BRIEF, LASTING, MOST_COUNTED, Record

_YEAR = 366 * 86400  # seconds
_LONG_RUN = 3  # times the usual run of one value


@inlined
def is_behind(state: Record, time: float) -> bool:
    """Whether a later reading has come already. A clock that comes back from a brief leap forward is not behind."""
    if not state.seen or time >= state.last_time:
        return False
    return not (0 < state.since_leap <= BRIEF and time >= state.time_before_leap)


@inlined
def follow_time(state: Record, time: float, interval: float, is_ahead: bool) -> None:
    """Decide whether a reading is passed over.

    A reading is ahead if it leaps over a year, until `BRIEF` readings in a row have agreed on the new time.
    After `LASTING` late readings in a row the clock is taken to have been set back, and health follows it. It never
    does so while the column has a fault or the beginning of one, since old readings say nothing against that.
    Late readings that run up to the newest time are a resent batch, so the reading at that time is no new one either.
    """
    if is_behind(state, time):
        state.late_run = min(state.late_run + 1, MOST_COUNTED)
        is_in_doubt = state.fault > Fault.MISSING.value or state.shift_run > 0
        is_in_doubt |= state.flat_run > _LONG_RUN * state.usual_run and state.flat_run > BRIEF // 2
        state.is_passed_over = is_in_doubt or state.late_run <= LASTING
        state.ahead_run = 0
        if not state.is_passed_over:
            state.late_run = 0
            state.clear_since = time
        return
    is_end_of_a_resend = state.late_run > 0 and time == state.last_time
    state.late_run = 0
    leap = time - state.last_time if state.seen and math.isfinite(interval) else 0.0
    state.ahead_run = state.ahead_run + 1 if is_ahead or leap > max(_YEAR, LASTING * interval) else 0
    state.is_passed_over = is_end_of_a_resend or 0 < state.ahead_run <= BRIEF
    if state.is_passed_over:
        return
    if leap > LASTING * interval and not 0 < state.since_leap <= BRIEF:
        state.time_before_leap = state.last_time
        state.since_leap = 1
    elif state.since_leap:
        state.since_leap = state.since_leap + 1 if state.since_leap <= BRIEF and leap >= 0 else 0


@inlined
def untimely_verdict(state: Record, value: float, time: float) -> tuple[int, int]:
    """The fault and the flag of a reading that was passed over."""
    if state.ahead_run:
        return Fault.TIME.value, Flag.SUSPECT.value
    if state.fault <= Fault.MISSING.value:
        return Fault.NONE.value, Flag.GOOD.value
    if time < state.since:
        return Fault.NONE.value, Flag.UNCHECKED.value
    return int(state.fault), int(state.flag) if value == state.last else Flag.SUSPECT.value
