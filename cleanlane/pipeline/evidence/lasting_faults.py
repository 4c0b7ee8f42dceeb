"""Telling short faults, which a lane repairs, from lasting ones, which health flags."""

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.compiled import compiled_brief
from cleanlane.faults import Fault
from cleanlane.health.verdicts import Verdicts
from cleanlane.io.cells.keys import key_and_time_order
from cleanlane.schema.model import DEFAULT_MAX_FILL, Schema
from cleanlane.schema.readings import Readings


def longest_short_fault(schema: Schema) -> Floats:
    """For each column, as a matrix of one row each: the readings that a fault may last and still be repaired."""
    _, _, _, max_fill = schema.rules
    return np.maximum(max_fill, DEFAULT_MAX_FILL)[:, None]


def lasting_cells(verdicts: Verdicts, readings: Readings, schema: Schema) -> Mask | None:
    """The cells of faults that are too long to repair, as far as the batch shows; None if there are none.

    Steps do not see them, so nothing is estimated from them and no good value is judged by them. An intermittent
    sensor is the exception: most of its readings are good, and each of its faults is short.
    """
    is_faulty = (verdicts.fault > Fault.MISSING.value) & (verdicts.fault != Fault.INTERMITTENT.value)
    if not is_faulty.any():
        return None
    is_lasting = is_faulty & (verdicts.age > longest_short_fault(schema))
    if not is_lasting.any():
        return None
    order = key_and_time_order(readings.key_of_row, readings.times)
    for rows in (order, order[::-1].copy()):
        _spread_along_runs(is_faulty, rows, readings.key_of_row[rows], is_lasting)
    return is_lasting


@compiled_brief
def _spread_along_runs(is_faulty: Mask, rows: Ints, keys: Ints, is_lasting: Mask) -> None:
    """A fault that has become a lasting one was so from its start, and is so to its end."""
    for line in range(len(is_faulty)):
        for place in range(1, len(rows)):
            if is_lasting[line, rows[place - 1]] and keys[place] == keys[place - 1]:
                is_lasting[line, rows[place]] = is_faulty[line, rows[place]]
