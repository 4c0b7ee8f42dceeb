"""A sensor that a user says was recalibrated. Its new level is no fault."""

import math

from cleanlane.compiled import inlined
from cleanlane.health.detectors.shifts import spans_outside
from cleanlane.health.records import Record

LEEWAY = 12  # intervals by which the time that a user gives may be early


@inlined
def follow_recalibration(state: Record, habits: Record, value: float, moment: float, interval: float) -> None:
    """Forget the old level at the first reading after that `moment`, or later if a shift has begun with it.

    Tests of flat lines and of roughness go on, since a calibration mends neither.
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
