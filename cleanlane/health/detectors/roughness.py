"""Detects a signal that zigzags far more than is usual for its sensor, as with noise or a loose contact.

A *reversal* is a step one way and straight back, where both steps exceed

    limit = max(the sensor's reversal limit × leeway, 3 × its long-run mean step)

The leeway is the factor by which `tune` has loosened the test. *Roughness* is the running share of reversals over about
24 readings, in which a large reversal counts up to twice. The sensor is rough once its roughness exceeds its learned
limit. It recovers after 24 readings with no reversal, or when the roughness falls under 0.3 of that limit.
"""

from cleanlane.compiled import inlined
from cleanlane.faults import Fault
from cleanlane.health.records import ROUGH, Record

_MEMORY = 24  # the memory of the roughness, in readings
_LONG_MEMORY = 200  # the memory of the long-run mean step, in readings
_SLOWER_WHEN_ROUGH = 4  # the factor on that memory while rough, so that the fault does not become the usual step
_STEPS_IN_A_REVERSAL = 3  # a reversal exceeds this many long-run mean steps. That mean follows the seasons
_LARGEST_WEIGHT = 2.0  # the most that one reversal counts for, so that a few spikes are no lasting fault
_CALM_TO_RECOVER = 24  # this many readings in a row without a reversal end the fault
_LEFT_TO_LAST = 0.3  # the fault also ends when the roughness falls under this share of its limit
_CALM_STEP = 0.5  # a step is calm if it is under this share of the limit of a reversal
_CALM_BETWEEN = 0.33  # with a larger share of calm steps, the fault is `intermittent` and not `noisy`
_WILD_SCALES = 10  # a wild reading lies more than this many scales from the level
_WILD_STEPS = 30  # and more than this many mean steps from the level


@inlined
def follow_roughness(state: Record, habits: Record, traits: Record, time: float, is_excused: bool) -> None:
    """Update a column's roughness with its last two steps, and set `state.is_rough`.

    Roughness is the running share of readings that step one way and straight back, both times by more than the sensor's
    limit.

    Parameters
    ----------
    state
        The column's `STATE` record, with the last two steps in `earlier_step` and `standard_step`, in units of the
        sensor's scale. It is updated in place.
    habits
        The sensor's usual level, range, steps and limits in this column, as a `HABITS` record.
    traits
        What the sample showed of the column across all sensors, as a `TRAITS` record.
    time
        The reading's time, in seconds.
    is_excused
        True if this step must not count. For example, a step that related columns share is weather.

    Examples
    --------
    Steps of up to 0.2 there and back are usual for this sensor. It zigzags by 0.05, and later by 1.

    >>> import numpy as np
    >>> from cleanlane.health.records import HABITS, STATE, TRAITS
    >>> state, habits, traits = (np.zeros(1, t).view(np.recarray)[0] for t in (STATE, HABITS, TRAITS))
    >>> habits.reversal_limit, habits.roughness_limit, traits.leeway = 0.2, 0.3, 1
    >>> for size in (0.05, 1):
    ...     for step in [size, -size] * 10:
    ...         state.earlier_step, state.standard_step = state.standard_step, step
    ...         follow_roughness(state, habits, traits, time=0, is_excused=False)
    ...     print(state.is_rough, rough_fault(state).name if state.is_rough else "-")
    False -
    True NOISY
    """
    step = state.standard_step
    earlier = state.earlier_step
    limit = max(habits.reversal_limit * traits.leeway[ROUGH], _STEPS_IN_A_REVERSAL * state.usual_step)
    size = min(abs(step), abs(earlier)) / limit if step * earlier < 0 and not is_excused else 0.0
    weight = min(0.75 + 0.25 * size, _LARGEST_WEIGHT) if size > 1 else 0.0  # 1 at the limit
    memory = _LONG_MEMORY * (_SLOWER_WHEN_ROUGH if state.is_rough else 1)
    state.usual_step += (min(abs(step), limit) - state.usual_step) / memory
    if (state.calm_run >= _CALM_TO_RECOVER or not state.seen) and not state.is_rough:
        state.rough_since = time
    state.calm_run = 0 if weight else state.calm_run + 1
    state.roughness += (weight - state.roughness) / _MEMORY
    is_calm = abs(step) < _CALM_STEP * limit
    state.calm_share += (is_calm - state.calm_share) / _MEMORY
    if not state.is_rough:
        state.is_rough = state.roughness > habits.roughness_limit
    elif state.calm_run >= _CALM_TO_RECOVER or state.roughness < _LEFT_TO_LAST * habits.roughness_limit:
        state.is_rough = False
        state.roughness = min(state.roughness, _LEFT_TO_LAST * habits.roughness_limit)


@inlined
def rough_fault(state: Record) -> Fault:
    """Return the fault of a signal that zigzags too much, which is either `intermittent` or `noisy`.

    The fault is `intermittent` if over a third of the recent changes between readings are calm, which means under half
    the size that counts as a zigzag. Noise is in every reading, while an intermittent sensor has calm readings between
    its faults.

    Parameters
    ----------
    state
        The running state of one sensor's column, as a `STATE` record.
    """
    return Fault.INTERMITTENT if state.calm_share > _CALM_BETWEEN else Fault.NOISY


@inlined
def is_wild(state: Record, habits: Record, traits: Record, physics: Record) -> bool:
    """Return whether the last reading is so far from the sensor's usual values that it suggests a loose contact.

    The reading must be far from both the sensor's median and its recent mean. Far means over 10 standard deviations,
    and over 30 times the mean change between readings. The sensor's range is no guide here, because a sample that is
    full of such readings has stretched the range over them.

    The result is False for a new sensor, a column with too small a sample, a column that has natural peaks, and a value
    within the range that the user has declared.

    Parameters
    ----------
    state
        The running state of one sensor's column, as a `STATE` record.
    habits
        The sensor's usual level, range, steps and limits in this column, as a `HABITS` record.
    traits
        What the sample showed of the column across all sensors, as a `TRAITS` record.
    physics
        What the column's quantity and settings allow, as a `PHYSICS` record.
    """
    if (
        habits.is_new
        or traits.is_thin
        or traits.bursts
        or physics.bursts
        or physics.declared_low <= state.last <= physics.declared_high
    ):
        return False
    distance = min(abs(state.last - habits.level), abs(state.last - state.mean))
    return distance > max(_WILD_SCALES * habits.scale, _WILD_STEPS * habits.step)
