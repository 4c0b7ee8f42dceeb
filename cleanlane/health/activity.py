"""A signal that moves many times less than its sensor does, as when it is fouled or buried, or many times more."""

from cleanlane.compiled import inlined
from cleanlane.faults import Fault
from cleanlane.health.records import Record

_MEMORY = 48  # readings
_RECOVERY = 1.3  # how far inside its limits the activity must be again
_LEAST_STEP = 0.05  # of the resolution


@inlined
def follow_activity(state: Record, habits: Record, traits: Record, step: float, time: float) -> None:
    """Activity is the running mean of the steps. Each counts a little more than it is, so that none is 0."""
    size = min(abs(step), habits.scale) + _LEAST_STEP * traits.resolution
    state.activity += (size - state.activity) / _MEMORY
    leeway = _RECOVERY if state.activity_fault else 1.0
    if state.activity < habits.least_activity * leeway:
        state.activity_fault = Fault.ATTENUATED.value
    elif state.activity > habits.most_activity / leeway:
        state.activity_fault = Fault.NOISY.value
    else:
        state.activity_fault = Fault.NONE.value
        state.activity_since = time
