"""Joining the findings of a slower lane with those of `fast`, which it runs too as a second opinion."""

import numpy as np

from cleanlane.faults import Fault
from cleanlane.pipeline.trace import UNTOUCHED, Trace

_IS_OF_A_RUN = np.isin(list(Fault), (Fault.FROZEN, Fault.NOISY, Fault.OFFSET))


def with_second_opinion(own: Trace, second: Trace) -> Trace:
    """Return the slower lane's `own` trace, joined with the `second`. Both must have been weighed for proof.

    - A cell that the slower lane doubts, and that the second has proof against, gets the second's repair.
    - A cell that only the second doubts or repairs is suspect, and stays as it came.
    - An unproven flat line, burst or offset that only the slower lane doubts is cleared. On real data nearly all of
      them are calm spells and real events.
    """
    cells = ((own.found_by != UNTOUCHED) | (second.found_by != UNTOUCHED)).ravel().nonzero()[0]
    if not len(cells):
        return own
    finder, second_finder = own.found_by.take(cells), second.found_by.take(cells)
    is_suspect = (finder != UNTOUCHED) & (own.set_by.take(cells) == UNTOUCHED)
    is_seconded = second_finder != UNTOUCHED

    confirmed = cells[is_suspect & is_seconded & (second.set_by.take(cells) != UNTOUCHED)]
    joined = own.with_cells_of(second, confirmed, confirmed)
    is_added = finder == UNTOUCHED
    joined.found_by.put(cells[is_added], second_finder[is_added] + len(own.actors))
    joined.found_by.put(cells[is_suspect & ~is_seconded & _IS_OF_A_RUN[own.faults()[finder]]], UNTOUCHED)
    return joined
