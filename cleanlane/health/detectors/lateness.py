"""Detects readings that are out of time order: resent, part of a backlog, or stamped by a clock that leapt ahead.

A reading is late if its time is before that of the column's last accepted reading. It is ahead if its time is later by
over a year and by over 48 intervals, or if the rest of its batch shows the time to be wrong.

Health passes over such a reading, which means that only its quantity's limits are checked. So the reading can neither
end a fault nor begin one.
"""

import math

from cleanlane.compiled import inlined
from cleanlane.faults import Fault, Flag
from cleanlane.health.records import BRIEF, LASTING, MOST_COUNTED, Record

_YEAR = 366 * 86400  # seconds
_LONG_RUN = 3  # a run of equal readings may be the start of a fault once it is this many times the usual run


@inlined
def is_behind(state: Record, time: float) -> bool:
    """Return whether a reading is late, because the column has already had a reading with a later time.

    There is one exception. If the sensor's clock leapt far forward within the last 12 readings, and now returns to a
    time between the two ends of that leap, the reading is not late.

    Parameters
    ----------
    state
        The running state of one sensor's column, as a `STATE` record.
    time
        The reading's time, in seconds.
    """
    if not state.seen or time >= state.last_time:
        return False
    return not (0 < state.since_leap <= BRIEF and time >= state.time_before_leap)


@inlined
def follow_time(state: Record, time: float, interval: float, is_ahead: bool) -> None:
    """Set `state.is_passed_over` to say whether health's tests must skip a reading because of its time.

    A reading that leaps ahead by over a year is skipped, until `BRIEF` (12) readings in a row have agreed on the new
    time.

    A late reading is skipped too. After `LASTING` (48) late readings in a row, the clock is taken to have been set
    back, and health follows the new time. Health never does so while the column has a fault or the beginning of one,
    since old readings are no evidence against the fault.

    Late readings that run up to the newest time are a resent batch, so the reading at the newest time is also skipped.

    Parameters
    ----------
    state
        The running state of one sensor's column, as a `STATE` record. It is updated in place.
    time
        The reading's time, in seconds.
    interval
        The usual time between two readings, in seconds. It is infinite if the stream has no times.
    is_ahead
        True if the other rows of the batch already show that this time lies too far ahead.

    Examples
    --------
    The last reading came at time 600. The next three are late, on time, and decades ahead.

    >>> import numpy as np
    >>> from cleanlane.health.records import STATE
    >>> state = np.zeros(1, STATE).view(np.recarray)[0]
    >>> state.seen, state.last_time = 10, 600
    >>> for time in (300, 660, 1e9):
    ...     follow_time(state, time, interval=60, is_ahead=False)
    ...     print(state.is_passed_over)
    True
    False
    True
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
def untimely_judgement(state: Record, value: float, time: float) -> tuple[int, int]:
    """Return the `Fault` and the `Flag`, as integers, of a reading that health skipped for being out of time order.

    A reading whose time lies too far in the future gets the fault `time`. A late reading, which is older than one
    already seen, is `good` if its column has no ongoing fault. Otherwise the reading shares that fault, or is
    `unchecked` if its time is before the fault began.

    Parameters
    ----------
    state
        The running state of one sensor's column, as a `STATE` record.
    value
        The reading, in the column's unit.
    time
        The reading's time, in seconds.
    """
    if state.ahead_run:
        return Fault.TIME.value, Flag.SUSPECT.value
    if state.fault <= Fault.MISSING.value:
        return Fault.NONE.value, Flag.GOOD.value
    if time < state.since:
        return Fault.NONE.value, Flag.UNCHECKED.value
    return int(state.fault), int(state.flag) if value == state.last else Flag.SUSPECT.value
