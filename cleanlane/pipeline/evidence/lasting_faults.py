"""Tells short faults, which a lane repairs, from lasting faults, which health flags."""

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.compiled import compiled_brief
from cleanlane.faults import Fault
from cleanlane.health.judgements import Judgements
from cleanlane.io.cells.keys import key_and_time_order
from cleanlane.schema.model import DEFAULT_MAX_FILL, Schema
from cleanlane.schema.readings import Readings


def longest_short_fault(schema: Schema) -> Floats:
    """Return the most readings that a fault may last and still be repaired, for each numeric column.

    The limit is the column's `max_fill`, and at least 48. The result has the shape (columns, 1), so that it broadcasts
    over a [column, row] matrix.
    """
    _, _, _, max_fill = schema.rules
    return np.maximum(max_fill, DEFAULT_MAX_FILL)[:, None]


def lasting_cells(judgements: Judgements, readings: Readings, schema: Schema) -> Mask | None:
    """Return a [column, row] mask of the faults that are too long to repair, or None if the batch shows none.

    Steps do not see these cells, so nothing is estimated from them and no good value is judged by them. An intermittent
    sensor is not marked: most of its readings are good, and each of its faults is short.
    """
    is_faulty = (judgements.fault > Fault.MISSING.value) & (judgements.fault != Fault.INTERMITTENT.value)
    if not is_faulty.any():
        return None
    is_lasting = is_faulty & (judgements.age > longest_short_fault(schema))
    if not is_lasting.any():
        return None
    order = key_and_time_order(readings.key_of_row, readings.times)
    for rows in (order, order[::-1].copy()):
        _spread_along_runs(is_faulty, rows, readings.key_of_row[rows], is_lasting)
    return is_lasting


@compiled_brief
def _spread_along_runs(is_faulty: Mask, rows: Ints, keys: Ints, is_lasting: Mask) -> None:
    """Extend `is_lasting` in place along each run of faulty readings, in the order of `rows`.

    `keys` has the sensor of each of those rows. The caller goes both forward and backward, since a fault that has
    become a lasting one is so from its start to its end.
    """
    for line in range(len(is_faulty)):
        for place in range(1, len(rows)):
            if is_lasting[line, rows[place - 1]] and keys[place] == keys[place - 1]:
                is_lasting[line, rows[place]] = is_faulty[line, rows[place]]
