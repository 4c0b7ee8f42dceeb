"""Detects values that the measured quantity cannot have, such as a relative humidity of 400%.

A value is impossible if it is beyond the quantity's limits and no other unit explains it, or if the user's range rules
it out. Each impossible value is `bad`.

Impossible values that come close together form a cluster. The sensor is broken once a cluster holds at least 12 of
them, and they are at least a fifth of the cluster's readings. The sensor's other readings are then `suspect`.
"""

import math

from cleanlane.compiled import inlined
from cleanlane.faults import Fault, Flag
from cleanlane.health.detectors.shifts import STEPS_IN_A_JUMP
from cleanlane.health.detectors.units import is_in_another_unit
from cleanlane.health.records import BRIEF, LASTING, MOST_COUNTED, Record

_BROKEN_SHARE = 0.2  # a sensor is broken if at least this share of a cluster's readings is impossible
_CHANCE = 1e-6  # a cluster has ended once its run of possible readings is less likely than this


@inlined
def is_beyond_limits(physics: Record, value: float) -> bool:
    """Return whether a value lies outside the physical limits of the column's quantity.

    Parameters
    ----------
    physics
        What the column's quantity and settings allow, as a `PHYSICS` record.
    value
        The reading, in the column's unit.
    """
    return value < physics.lowest or value > physics.highest


@inlined
def is_impossible(state: Record, usual: Record, traits: Record, physics: Record, value: float) -> bool:
    """Return whether a value is beyond the quantity's limits, with no other unit to explain it.

    A negative reading that was sent as an unsigned 16-bit number, and so shows as a huge one, is impossible too.

    Parameters
    ----------
    state
        The running state of one sensor's column, as a `STATE` record.
    usual
        The `HABITS` record of the column's typical sensor. A broken sensor's own habits would excuse anything.
    traits
        What the sample showed of the column across all sensors, as a `TRAITS` record.
    physics
        What the column's quantity and settings allow, as a `PHYSICS` record.
    value
        The reading, in the column's unit. Infinity stands for one that the user's `min` or `max` has ruled out.

    Examples
    --------
    A sensor reads about 20 °C and cannot exceed 60 °C. A reading of 68 may be in °F, but nothing explains 394.

    >>> from types import SimpleNamespace as Fields
    >>> state = Fields(last=20.0, seen=100, shift_run=0, impossible_count=0)
    >>> usual, traits = Fields(scale=2.0), Fields(wraps_at=0)
    >>> unused = [math.nan] * 11
    >>> physics = Fields(lowest=-90, highest=60, gains=[1 / 1.8, *unused], offsets=[-32 / 1.8, *unused])
    >>> [is_impossible(state, usual, traits, physics, value) for value in (55, 68, 394)]
    [False, False, True]
    """
    if math.isinf(value) or (traits.wraps_at > 0 and traits.wraps_at / 2 < value <= traits.wraps_at):
        return True
    return is_beyond_limits(physics, value) and not is_in_another_unit(state, usual, physics, value)


@inlined
def follow_limits(state: Record, habits: Record, value: float, time: float) -> None:
    """Update the counts of the current cluster of impossible readings, and end the cluster once they have stopped.

    A reading is impossible if the measured quantity cannot have its value, and a cluster is a group of such readings
    that come close together. A cluster ends after a run of possible readings that is too long to be chance, or that is
    over 48 readings long. A broken sensor that only creeps back within the limits has not been mended. Such a sensor
    must stay within them for half as long as it was broken.

    Parameters
    ----------
    state
        The column's `STATE` record, with `is_impossible` already set for this reading. It is updated in place.
    habits
        The sensor's usual level, range, steps and limits in this column, as a `HABITS` record.
    value
        The reading, in the column's unit.
    time
        The reading's time, in seconds.
    """
    if state.is_impossible:
        state.last_impossible = value
        if not state.impossible_count:
            state.impossible_since = time
            state.impossible_span = state.possible_run = 0
        state.impossible_count = min(state.impossible_count + 1, MOST_COUNTED)
        state.impossible_span = min(state.impossible_span + state.possible_run + 1, MOST_COUNTED)
        state.possible_run = 0
    elif state.impossible_count:
        if not state.possible_run:
            state.has_crept_back = abs(value - state.last_impossible) <= STEPS_IN_A_JUMP * habits.step
        state.possible_run = min(state.possible_run + 1, MOST_COUNTED)
        possible_share = 1 - state.impossible_count / max(state.impossible_span, BRIEF)
        has_ended = possible_share**state.possible_run < _CHANCE or state.possible_run > LASTING
        if state.has_crept_back and has_lasting_breach(state):
            has_ended = state.possible_run > max(state.impossible_span / 2, BRIEF)
        if has_ended:
            state.impossible_count = 0


@inlined
def has_lasting_breach(state: Record) -> bool:
    """Return whether a sensor gives so many physically impossible readings that it counts as broken.

    Impossible readings that come close together form a cluster. The sensor is broken if its current cluster has at
    least 12 of them, and they are at least a fifth of all readings from the cluster's first to its last.

    Parameters
    ----------
    state
        The running state of one sensor's column, as a `STATE` record.
    """
    return state.impossible_count >= max(BRIEF, _BROKEN_SHARE * state.impossible_span)


@inlined
def limits_judgement(state: Record, time: float) -> tuple[Fault, Flag, float]:
    """Return the fault that the test of physical limits gives a reading, its flag, and the time at which it began.

    An impossible reading is `out_of_range` and `bad`. If many readings are impossible, the possible ones between them
    are `suspect`. A run of at least 12 impossible readings that is now at zero is `dead`. The time is NaN if there is
    no fault.

    Parameters
    ----------
    state
        The column's `STATE` record, after `follow_limits` has seen the reading.
    time
        The reading's time, in seconds.

    Examples
    --------
    >>> from types import SimpleNamespace as Fields
    >>> state = Fields(is_impossible=False, last_impossible=394, impossible_since=600.0)
    >>> state.impossible_count, state.impossible_span = 15, 30  # half of the last 30 readings were impossible
    >>> limits_judgement(state, time=2400.0)
    (<Fault.OUT_OF_RANGE: 4>, <Flag.SUSPECT: 2>, 600.0)
    """
    if state.last_impossible == 0 and state.impossible_count == state.impossible_span >= BRIEF and state.is_impossible:
        return Fault.DEAD, Flag.BAD, state.impossible_since
    if has_lasting_breach(state):
        return Fault.OUT_OF_RANGE, Flag.BAD if state.is_impossible else Flag.SUSPECT, state.impossible_since
    if state.is_impossible:
        return Fault.OUT_OF_RANGE, Flag.BAD, time
    return Fault.NONE, Flag.GOOD, math.nan
