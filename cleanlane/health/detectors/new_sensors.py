"""Learning, reading by reading, the level and scale of a sensor that the sample lacks."""

from cleanlane.compiled import inlined
from cleanlane.health.detectors.relations import clipped
from cleanlane.health.records import DOWN, OPENING, UP, Record

_MEMORY = 2000  # readings
_LARGEST_CHANGE = 10  # times the mean so far; so that a spike teaches little
_CALM_SPELL = 3  # a sensor may be this many times calmer than the others without being of another scale


@inlined
def learn_habits(state: Record, habits: Record, usual: Record, value: float, step: float) -> None:
    """Give the sensor the `usual` habits of its column, moved to its own level and stretched to its own scale."""
    if state.seen < OPENING:
        _start_from_the_median(state, habits, usual, value)
    else:
        memory = min(state.seen + 1, _MEMORY)
        distance = clipped(value - habits.level, _LARGEST_CHANGE * max(habits.scale, state.deviation))
        habits.level += distance / memory
        state.deviation += (abs(distance) - state.deviation) / memory
        habits.step += (min(abs(step), _LARGEST_CHANGE * max(habits.step, usual.step)) - habits.step) / memory

    ratio = max(habits.step / usual.step, state.deviation / usual.scale)
    stretch = ratio if ratio > 1 else min(_CALM_SPELL * ratio, 1.0)
    if not stretch:  # it has not moved yet
        stretch = 1.0
    habits.scale = stretch * usual.scale
    habits.bend = stretch * usual.bend
    habits.jump_limits[DOWN] = stretch * usual.jump_limits[DOWN]
    habits.jump_limits[UP] = stretch * usual.jump_limits[UP]
    habits.low = habits.level - stretch * (usual.level - usual.low)
    habits.high = habits.level + stretch * (usual.high - usual.level)


@inlined
def _start_from_the_median(state: Record, habits: Record, usual: Record, value: float) -> None:
    """Insert a value among the sorted first readings. The level is their median, and the step their middle third.

    A mean of so few readings would be spoiled by one fault among them.
    """
    opening = state.opening
    place = state.seen
    while place and opening[place - 1] > value:
        opening[place] = opening[place - 1]
        place -= 1
    opening[place] = value
    last = state.seen
    habits.level = opening[last // 2]
    habits.step = (opening[last - last // 3] - opening[last // 3]) if last >= 3 else usual.step
