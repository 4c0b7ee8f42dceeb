"""A sensor that was unlike all its peers throughout the sample. It is suspect for as long as it stays so."""

from cleanlane.compiled import inlined
from cleanlane.health.records import BRIEF, LASTING, Record

ODD_STEPS = 5  # times the peers' mean step


@inlined
def follow_peers(state: Record, habits: Record, value: float, step: float, time: float) -> None:
    """Hold an odd sensor to the range and the steps of its peers, which `habits` has.

    Each reading that is unlike theirs adds a vote, and each other one takes a vote away. The fault begins at `BRIEF`
    votes and ends at none, so a mended sensor recovers within `LASTING` readings.
    """
    is_unlike = not habits.low <= value <= habits.high or abs(step) > ODD_STEPS * habits.step
    if not state.odd_votes:
        state.odd_since = time
    state.odd_votes = min(state.odd_votes + 1, LASTING) if is_unlike else max(state.odd_votes - 1, 0)
    state.is_odd = state.odd_votes >= BRIEF or (state.is_odd and state.odd_votes > 0)
