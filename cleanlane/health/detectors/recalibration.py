"""Accepts the new level of a sensor that a user says was recalibrated, so that the level is no fault.

The level is accepted at the first reading after the time that the user gave. It is accepted again if a level shift, or
a departure from related columns, begins at most 12 intervals after that time. If the reading lies outside the sensor's
range, the level and the range move with it.
"""

import math

from cleanlane.compiled import inlined
from cleanlane.health.detectors.shifts import spans_outside
from cleanlane.health.records import Record

LEEWAY = 12  # the time that a user gives for a recalibration may be early by this many intervals


@inlined
def follow_recalibration(state: Record, habits: Record, value: float, moment: float, interval: float) -> None:
    """Accept a recalibrated sensor's reading as its new normal level, so that the change is not reported as a fault.

    This happens at the first reading after `moment`. It happens again if the sensor jumps to another level, or departs
    from what its other columns predict, no later than `LEEWAY` (12) reporting intervals after `moment`. The tests for a
    frozen signal and for a noisy one go on, since a calibration mends neither.

    Parameters
    ----------
    state
        The running state of one sensor's column, as a `STATE` record. It is updated in place.
    habits
        The sensor's usual level, range, steps and limits in this column, as a `HABITS` record. It is updated in place.
    value
        The reading, in the column's unit.
    moment
        The time of the last recalibration, in seconds, or NaN if there was none.
    interval
        The usual time between two readings, in seconds. It is infinite if the stream has no times.

    Examples
    --------
    A sensor that read about 20 is recalibrated at time 630, and then reads 30.

    >>> from types import SimpleNamespace as Fields
    >>> state = Fields(seen=100, last=20, mean=20, last_time=600, shift_run=0, is_apart=False, compared=[0, 0])
    >>> habits = Fields(level=20, low=15, high=25)
    >>> follow_recalibration(state, habits, value=30, moment=630, interval=60)
    >>> habits.low, habits.level, habits.high
    (25, 30, 35)
    """
    if math.isnan(moment) or not math.isfinite(value) or not state.seen:
        return
    latest = moment + LEEWAY * interval
    has_shifted = state.shift_run > 0 and state.shift_since <= latest
    has_parted = state.is_apart and state.apart_since <= latest
    if not (state.last_time < moment or has_shifted or has_parted or habits.is_odd):
        return
    if spans_outside(habits, value) > 0:
        change = value - state.mean
        habits.level += change
        habits.low = min(habits.low + change, value)
        habits.high = max(habits.high + change, value)
    if value != state.last:
        state.flat_run = 0
    state.last = state.mean = value
    state.shift_run = 0
    state.inward_jump = state.odd_votes = 0
    habits.is_odd = state.is_odd = False
    state.is_far = state.is_apart = False
    state.apart = state.astray = 0
    state.compared[0] = state.compared[1] = 0
