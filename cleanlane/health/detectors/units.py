"""Telling whether readings have turned up in another unit, such as °F for °C or Pa for hPa."""

from cleanlane.compiled import inlined
from cleanlane.health.records import CONVERSIONS, Record

_LEFT_UNEXPLAINED = 0.25  # of a change
_NEAR = 3  # scales


@inlined
def in_own_unit(physics: Record, conversion: int, value: float) -> float:
    """A value under one of the column's conversions, which are counted from 1."""
    return physics.gains[conversion - 1] * value + physics.offsets[conversion - 1]


@inlined
def best_conversion(habits: Record, physics: Record, before: float, after: float) -> int:
    """The conversion that takes `after` back to about `before`, counted from 1; or 0 if none does.

    It must explain three quarters of the change, and end within three of the sensor's scales of where it was.
    """
    best = 0
    least = min(_LEFT_UNEXPLAINED * abs(after - before), _NEAR * habits.scale)
    for conversion in range(1, CONVERSIONS + 1):
        converted = in_own_unit(physics, conversion, after)
        is_similar = physics.offsets[conversion - 1] != 0 or (before != 0 and 0.5 < converted / before < 2)
        is_similar |= abs(converted - before) < habits.scale
        if is_similar and abs(converted - before) < least:
            best = conversion
            least = 0.999 * abs(converted - before)  # so that a named unit wins over the same power of ten
    return best


@inlined
def is_in_another_unit(state: Record, habits: Record, physics: Record, value: float) -> bool:
    """Whether a value would be an ordinary one for this sensor, if it were sent in another unit."""
    if state.shift_run and state.conversion:
        return physics.lowest <= in_own_unit(physics, state.conversion, value) <= physics.highest
    if state.impossible_count and not state.possible_run:  # a run of impossible readings may pass through any value
        return False
    before = state.last if state.seen and not state.shift_run else state.mean
    return best_conversion(habits, physics, before, value) > 0
