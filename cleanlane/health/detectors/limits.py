"""Values that the quantity cannot have. Each is proven bad, and a sensor that gives many of them is broken."""

import math

from cleanlane.compiled import inlined
from cleanlane.faults import Fault, Flag
from cleanlane.health.detectors.shifts import STEPS_IN_A_JUMP
from cleanlane.health.detectors.units import is_in_another_unit
from cleanlane.health.records import BRIEF, LASTING, MOST_COUNTED, Record

_BROKEN_SHARE = 0.2  # of a cluster's readings
_CHANCE = 1e-6  # a cluster has ended once its run of possible readings is less likely than this


@inlined
def is_beyond_limits(physics: Record, value: float) -> bool:
    """Whether a value lies beyond what the quantity can be."""
    return value < physics.lowest or value > physics.highest


@inlined
def is_impossible(state: Record, usual: Record, traits: Record, physics: Record, value: float) -> bool:
    """Whether a value is beyond the limits, and no other unit explains it.

    `usual` has the habits of the column's usual sensor, since a broken one's own would excuse anything.
    An infinite value stands for one that the user's own `min` or `max` has ruled out.
    """
    if math.isinf(value) or (traits.wraps_at > 0 and traits.wraps_at / 2 < value <= traits.wraps_at):
        return True
    return is_beyond_limits(physics, value) and not is_in_another_unit(state, usual, physics, value)


@inlined
def follow_limits(state: Record, habits: Record, value: float, time: float) -> None:
    """Count the impossible readings that come close together. `state.is_impossible` says whether this one is.

    A broken sensor that only creeps back within the limits has not been mended. It must stay there for half as long as
    it was broken.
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
    """Whether impossible readings have become the sensor's state, and are no longer lone faults."""
    return state.impossible_count >= max(BRIEF, _BROKEN_SHARE * state.impossible_span)


@inlined
def limits_verdict(state: Record, time: float) -> tuple[Fault, Flag, float]:
    """The fault, its flag and its start. If many readings are impossible, the others are suspect."""
    if state.last_impossible == 0 and state.impossible_count == state.impossible_span >= BRIEF and state.is_impossible:
        return Fault.DEAD, Flag.BAD, state.impossible_since
    if has_lasting_breach(state):
        return Fault.OUT_OF_RANGE, Flag.BAD if state.is_impossible else Flag.SUSPECT, state.impossible_since
    if state.is_impossible:
        return Fault.OUT_OF_RANGE, Flag.BAD, time
    return Fault.NONE, Flag.GOOD, math.nan
