"""Keeps a sensor suspect for as long as it stays unlike the other sensors of its column (its peers).

The test applies only to a sensor that was unlike all its peers throughout the tuning sample. A reading is unlike theirs
if it lies outside their range, or if its step is over 5 times their mean step. Each such reading adds a vote, and any
other takes one away. The fault `unlike_peers` begins at 12 votes and ends at none.
"""

from cleanlane.compiled import inlined
from cleanlane.health.records import BRIEF, LASTING, Record

ODD_STEPS = 5  # a step is unlike the peers' steps if it is over this many times their mean step


@inlined
def follow_peers(state: Record, habits: Record, value: float, step: float, time: float) -> None:
    """Decide whether a sensor is still unlike the other sensors of its column, and store that in `state.is_odd`.

    A reading adds a vote if it lies outside the other sensors' range, or has changed by over 5 times their mean change
    between readings. Any other reading takes a vote away. The fault `unlike_peers` begins at `BRIEF` (12) votes and
    ends at none. Votes stop at `LASTING` (48), so a mended sensor recovers within that many readings.

    Parameters
    ----------
    state
        The running state of one sensor's column, as a `STATE` record. It is updated in place.
    habits
        A `HABITS` record with the range and the mean step of the other sensors.
    value
        The reading, in the column's unit.
    step
        The change from the previous reading, in the column's unit.
    time
        The reading's time, in seconds.

    Examples
    --------
    The other sensors read from 15 to 25. This one reads 300 twelve times, and then 20 twelve times.

    >>> from types import SimpleNamespace as Fields
    >>> state, habits = Fields(odd_votes=0, is_odd=False), Fields(low=15, high=25, step=0.1)
    >>> for value in (300, 20):
    ...     for _ in range(12):
    ...         follow_peers(state, habits, value, step=0, time=0)
    ...     print(state.is_odd)
    True
    False
    """
    is_unlike = not habits.low <= value <= habits.high or abs(step) > ODD_STEPS * habits.step
    if not state.odd_votes:
        state.odd_since = time
    state.odd_votes = min(state.odd_votes + 1, LASTING) if is_unlike else max(state.odd_votes - 1, 0)
    state.is_odd = state.odd_votes >= BRIEF or (state.is_odd and state.odd_votes > 0)
