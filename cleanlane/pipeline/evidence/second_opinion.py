"""Joins the doubts and repairs of a slower lane with those of `fast`, which that lane also runs as a second opinion."""

import numpy as np

from cleanlane.faults import Fault
from cleanlane.pipeline.trace import UNTOUCHED, Trace

_IS_OF_A_RUN = np.isin(list(Fault), (Fault.FROZEN, Fault.NOISY, Fault.OFFSET))


def with_second_opinion(own: Trace, second: Trace) -> Trace:
    """Return a slower lane's `own` trace, joined with the fast lane's trace of the same series, `second`.

    A trace holds the new values, and says which step doubted and which set each cell. In both traces,
    `with_sure_changes` must already have undone the changes that do not clearly repair a fault.

    - A cell that the slower lane only doubts, and that the fast lane repairs, gets the fast lane's repair.
    - A cell that only the fast lane doubts or repairs is suspect, and stays as it came.
    - An unproven flat line, noisy burst or offset that only the slower lane doubts is cleared. On real data nearly all
      of these are calm spells and real events.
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
