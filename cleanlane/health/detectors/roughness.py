"""A signal that zigzags far more than its sensor does: noise, or a contact that comes and goes."""

from cleanlane.compiled import inlined
from cleanlane.faults import Fault
from cleanlane.health.records import ROUGH, Record

_MEMORY = 24  # readings
_LONG_MEMORY = 200  # readings
_SLOWER_WHEN_ROUGH = 4  # times that memory, so that the fault does not become the usual step
_STEPS_IN_A_REVERSAL = 3  # times the long-run mean step, which follows the seasons
_LARGEST_WEIGHT = 2.0  # of one reversal, so that a few spikes are no lasting fault
_CALM_TO_RECOVER = 24  # readings in a row
_LEFT_TO_LAST = 0.3  # of the limit
_CALM_STEP = 0.5  # of the limit
_CALM_BETWEEN = 0.33  # the share of calm steps from which the fault is one that comes and goes
_WILD_SCALES = 10
_WILD_STEPS = 30  # times the usual step


@inlined
def follow_roughness(state: Record, habits: Record, traits: Record, time: float, is_excused: bool) -> None:
    """Roughness is the running share of readings that step one way and straight back, both times over the limit.

    A step that `is_excused` does not count: one that related columns share, for example, is weather.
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
    """Noise is in every reading, while an intermittent sensor has calm ones between its faults."""
    return Fault.INTERMITTENT if state.calm_share > _CALM_BETWEEN else Fault.NOISY


@inlined
def is_wild(state: Record, habits: Record, traits: Record, physics: Record) -> bool:
    """Whether the last reading is far from both the sensor's usual level and its recent one, as a loose contact's are.

    The range is no guide here: a sample that is full of such readings has stretched it over them.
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
