"""Joining the findings of a slower lane with those of `fast`, which it runs too as a second opinion."""

import os

from cleanlane.faults import Fault
from cleanlane.pipeline.trace import UNTOUCHED, Trace

X = os.environ.get("X_JOIN", "")


def with_second_opinion(own: Trace, second: Trace) -> Trace:
    """Return the slower lane's `own` trace, joined with the `second`. Both must have been weighed for proof."""
    cells = ((own.found_by != UNTOUCHED) | (second.found_by != UNTOUCHED)).ravel().nonzero()[0]
    if not len(cells):
        return own
    finder = own.found_by.take(cells)
    is_doubted = finder != UNTOUCHED
    is_suspect = is_doubted & (own.set_by.take(cells) == UNTOUCHED)
    is_doubted_by_second = second.found_by.take(cells) != UNTOUCHED
    is_proven_by_second = is_doubted_by_second & (second.set_by.take(cells) != UNTOUCHED)

    is_settled = is_suspect & is_proven_by_second
    is_added = ~is_doubted & (is_proven_by_second if "A" in X else is_doubted_by_second)
    is_alone = is_suspect & ~is_doubted_by_second & (own.faults()[finder] != Fault.PROBE) & ("B" in X)
    if "F" in X:
        is_alone = is_suspect & ~is_doubted_by_second & (own.faults()[finder] == Fault.FROZEN)
    joined = own.with_cells_of(second, cells[is_settled], cells[is_settled])
    joined.found_by.put(cells[is_added], second.found_by.take(cells[is_added]) + len(own.actors))
    joined.found_by.put(cells[is_alone], UNTOUCHED)
    return joined
