"""Telling short faults, which a lane repairs, from lasting ones, which health flags."""

import numpy as np

from cleanlane.arrays import Floats, Mask
from cleanlane.faults import Fault
from cleanlane.health.verdicts import Verdicts
from cleanlane.steps.series import runs
from cleanlane.tables.readings import Readings
from cleanlane.tables.schema import DEFAULT_MAX_FILL, Schema


def longest_short_fault(schema: Schema) -> Floats:
    """For each column, as a matrix of one row each: the readings that a fault may last and still be repaired."""
    _, _, _, max_fill = schema.rules
    return np.maximum(max_fill, DEFAULT_MAX_FILL)[:, None]


def lasting_cells(verdicts: Verdicts, readings: Readings, schema: Schema) -> Mask | None:
    """The cells of faults that are too long to repair, as far as the batch shows; None if there are none.

    Steps do not see them, so nothing is estimated from them and no good value is judged by them. An intermittent
    sensor is the exception: most of its readings are good, and each of its faults is short.
    """
    is_faulty = (verdicts.fault > Fault.MISSING) & (verdicts.fault != Fault.INTERMITTENT)
    is_lasting = is_faulty & (verdicts.age > longest_short_fault(schema))
    if not is_lasting.any():
        return None
    # A fault that has become a lasting one was so from its start: mark the whole of each such run.
    order = np.lexsort((np.zeros(len(readings)) if readings.times is None else readings.times, readings.key_of_row))
    is_new_key = np.diff(readings.key_of_row[order], prepend=-1) != 0
    for line in np.flatnonzero(is_lasting.any(axis=1)).tolist():
        own = is_faulty[line, order]
        first, lengths = runs(is_new_key | (own != np.roll(own, 1)))
        is_lasting[line, order] = np.logical_or.reduceat(is_lasting[line, order], first).repeat(lengths)
    return is_lasting
