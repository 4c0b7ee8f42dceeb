"""Flags the readings between a fault's start and its discovery, as far as those readings are still at hand."""

import math
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cleanlane.arrays import Bytes, Floats, Ints, Mask
from cleanlane.compiled import compiled, contiguous
from cleanlane.faults import Fault, Flag
from cleanlane.health.judgements import Judgements
from cleanlane.health.records import Records
from cleanlane.schema.readings import Readings

ONSET = np.dtype([("since", "f8"), ("age", "i4"), ("fault", "u1"), ("flag", "u1")], align=True)

Onsets: TypeAlias = dict[str, Records]  # by key: for each column, the fault that began before a batch, if there is one


class Hindsight(NamedTuple):
    """The row times of a batch and the faults that began before it.

    A reader of a file uses them to carry a fault back from one part of the file into the part before.
    """

    times: Floats  # the time of each row of the batch, as health counts it
    onsets: Onsets


def reach_back(judgements: Judgements, readings: Readings, times: Floats, later: Onsets | None = None) -> Onsets:
    """Flag a batch's readings between each fault's start and its discovery, and return the faults that began earlier.

    `judgements` is changed in place. `times` has each row's time in seconds, or its row number if the stream has no
    times. `later` has the faults that were found after this batch, which may reach back into it. Both `later` and the
    result map a sensor's key to one `ONSET` record for each column.
    """
    assert judgements.since is not None and judgements.is_aside is not None
    if not later and judgements.fault.max(initial=0) <= Fault.MISSING:
        return {}
    onsets = np.zeros((len(readings.keys), len(judgements.fault)), ONSET)
    for position, key in enumerate(readings.keys if later else ()):
        if later and key in later:
            onsets[position] = later[key]
    backward = np.argsort(times, kind="stable")[::-1].copy()
    matrices = judgements.fault, judgements.flag, judgements.age, judgements.since, judgements.is_aside
    has_value = contiguous(~np.isnan(readings.values))
    _spread_backward(*matrices, has_value, times, contiguous(readings.key_of_row), backward, onsets)
    return {readings.keys[position]: onsets[position] for position in np.flatnonzero(onsets["fault"].any(axis=1))}


@compiled
def _spread_backward(
    fault: Bytes,
    flag: Bytes,
    age: NDArray[np.int32],
    since: Floats,
    is_aside: Mask,
    has_value: Mask,
    times: Floats,
    key_of_row: Ints,
    rows: Ints,
    onsets: Records,
) -> None:
    """Copy each fault onto the earlier readings of its sensor's column, back to the time at which the fault began.

    `rows` lists the rows from newest to oldest. `onsets` is [key, column], and holds the fault that is being carried
    back. At the end it holds the faults that may have begun before the batch. The matrices of health's judgements are
    changed in place.

    The earlier readings become `suspect`. Only a `frozen` or `dead` flat line passes on the flag `bad`, since it is as
    bad at its start as at its end. Even so, the first reading of a frozen run may have been a true one, and is not made
    `bad`.
    """
    for column in range(len(fault)):
        for row in rows:
            onset = onsets[key_of_row[row], column]
            if not has_value[column, row] or (is_aside[column, row] and fault[column, row] == Fault.TIME):
                continue
            if onset.fault and times[row] < onset.since:
                onset.fault = Fault.NONE.value
            has_own_fault = fault[column, row] > Fault.MISSING.value
            if onset.fault:
                is_bad = onset.flag == Flag.BAD and (onset.fault == Fault.DEAD or times[row] > onset.since)
                if not has_own_fault:
                    is_aside[column, row] = True
                    since[column, row] = onset.since
                    fault[column, row] = onset.fault
                    flag[column, row] = Flag.SUSPECT.value
                if is_bad:
                    flag[column, row] = Flag.BAD.value
                age[column, row] = max(age[column, row], onset.age)
            if has_own_fault and not math.isnan(since[column, row]):
                if onset.fault and since[column, row] >= onset.since:
                    continue
                is_flat = fault[column, row] == Fault.FROZEN or fault[column, row] == Fault.DEAD
                onset.since = since[column, row]
                onset.age = age[column, row]
                onset.fault = fault[column, row]
                onset.flag = flag[column, row] if is_flat else Flag.SUSPECT.value
