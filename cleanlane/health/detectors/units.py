"""Detects readings that have turned up in another unit, such as °F for °C or Pa for hPa.

Each column has a list of linear conversions, from its quantity's other units and from powers of ten. A conversion
explains a change from `before` to `after` when

    |converted after − before| < min(|after − before| / 4, 3 × the sensor's scale)

A conversion with no offset must also end within a factor of 2 of `before`, or within one scale of it.
"""

from cleanlane.compiled import inlined
from cleanlane.health.records import CONVERSIONS, Record

_LEFT_UNEXPLAINED = 0.25  # the largest share of a change that a conversion may leave unexplained
_NEAR = 3  # a converted value must lie within this many of the sensor's scales of the earlier level


@inlined
def in_own_unit(physics: Record, conversion: int, value: float) -> float:
    """Return a value that was sent in another unit, converted to the column's own unit.

    Parameters
    ----------
    physics
        What the column's quantity and settings allow, as a `PHYSICS` record.
    conversion
        The number of the conversion in `physics.gains` and `physics.offsets`, counted from 1.
    value
        The reading, in the other unit.
    """
    return physics.gains[conversion - 1] * value + physics.offsets[conversion - 1]


@inlined
def best_conversion(habits: Record, physics: Record, before: float, after: float) -> int:
    """Return the number of the unit conversion that best takes `after` back to `before`, or 0 if none does.

    Conversions are counted from 1. A conversion must explain three quarters of the change, and must end within three of
    the sensor's standard deviations of `before`.

    Parameters
    ----------
    habits
        The sensor's usual level, range, steps and limits in this column, as a `HABITS` record.
    physics
        What the column's quantity and settings allow, as a `PHYSICS` record.
    before
        The level before the change, in the column's unit.
    after
        The reading after the change, as it was sent.

    Examples
    --------
    The only conversion is from °F to °C. It explains a change from 20 to 68.2, but not one to 30.

    >>> from math import nan
    >>> from types import SimpleNamespace as Fields
    >>> unused = [nan] * (CONVERSIONS - 1)
    >>> physics = Fields(gains=[1 / 1.8, *unused], offsets=[-32 / 1.8, *unused])
    >>> [best_conversion(Fields(scale=2), physics, before=20, after=after) for after in (68.2, 30)]
    [1, 0]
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
    """Return whether a value would be an ordinary one for this sensor, had it been sent in another unit.

    While the sensor is known to send another unit, the converted value only has to be within the quantity's limits.
    During a run of impossible readings the answer is False, since such a run may pass through any value.

    Parameters
    ----------
    state
        The running state of one sensor's column, as a `STATE` record.
    habits
        The sensor's usual level, range, steps and limits in this column, as a `HABITS` record.
    physics
        What the column's quantity and settings allow, as a `PHYSICS` record.
    value
        The reading, as it was sent.
    """
    if state.shift_run and state.conversion:
        return physics.lowest <= in_own_unit(physics, state.conversion, value) <= physics.highest
    if state.impossible_count and not state.possible_run:  # a run of impossible readings may pass through any value
        return False
    before = state.last if state.seen and not state.shift_run else state.mean
    return best_conversion(habits, physics, before, value) > 0
