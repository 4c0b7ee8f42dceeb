"""Carries a fault back into finished batches, since health recognises a fault only some readings after it began."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cleanlane.arrays import Mask
from cleanlane.faults import Fault
from cleanlane.health.judgements import Judgements
from cleanlane.health.reach_back import ONSET, reach_back
from cleanlane.pipeline.evidence.lasting_faults import longest_short_fault
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings


class Onset(NamedTuple):
    """A record of a fault in one sensor's column that began before the batch in which health shows it.

    Times are in seconds since 1970.
    """

    key: str
    column: str
    since: float  # when the fault began
    until: float  # the time of the sensor's first reading in that batch
    fault: int  # a `Fault`
    flag: int  # a `Flag`
    age: int  # the number of readings that the fault has lasted


def onsets_in(judgements: Judgements, readings: Readings, schema: Schema) -> list[Onset]:
    """Return the faults in health's judgements on a batch that began before the batch.

    A batch without times has none.
    """
    if readings.times is None or judgements.since is None or judgements.fault.max(initial=0) <= Fault.MISSING:
        return []
    is_timely = _timely_cells(judgements, readings)
    onsets = []
    for key, columns in reach_back(_copy_of(judgements), readings, readings.times).items():
        is_own = readings.key_of_row == readings.keys.index(key)
        for line in np.flatnonzero(columns["fault"]).tolist():
            since, age, fault, flag = columns[line].tolist()
            until = float(readings.times.min(where=is_own & is_timely[line], initial=np.inf))
            if since < until < np.inf:
                onsets.append(Onset(key, schema.numbers[line].name, since, until, fault, flag, age))
    return onsets


def with_hindsight(
    judgements: Judgements, readings: Readings, schema: Schema, onsets: Iterable[Onset]
) -> tuple[Judgements, list[str]]:
    """Return health's judgements on a finished batch, revised for faults that were found later but reach back into it.

    `onsets` has those faults. The second result lists the keys of the sensors whose results change. The given
    `judgements` are not modified.
    """
    assert readings.times is not None
    revised = _copy_of(judgements)
    for onset in onsets:
        line = schema.lines[onset.column]
        values = np.full(readings.values.shape, np.nan)  # `reach_back` passes over the cells that have no value
        values[line] = np.where(readings.times <= onset.until, readings.values[line], np.nan)
        columns = np.zeros(len(values), ONSET)
        columns[line] = onset.since, onset.age, onset.fault, onset.flag
        reach_back(revised, replace(readings, values=values), readings.times, {onset.key: columns})
    longest = longest_short_fault(schema)
    differs = (revised.fault != judgements.fault) | (revised.flag != judgements.flag)
    differs |= (revised.age > longest) != (judgements.age > longest)
    return revised, [readings.keys[key] for key in np.unique(readings.key_of_row[differs.any(axis=0)]).tolist()]


def has_the_start(judgements: Judgements, readings: Readings, schema: Schema, onset: Onset) -> bool:
    """Return whether a batch reaches back to the start of the fault that `onset` describes.

    That is so if the batch has a reading of the fault's sensor and column that is no later than the fault's start. No
    earlier batch then needs to be revised.
    """
    assert readings.times is not None
    is_own = readings.key_of_row == readings.keys.index(onset.key)
    is_timely = _timely_cells(judgements, readings)[schema.lines[onset.column]]
    return bool((is_own & is_timely & (readings.times <= onset.since)).any())


def _timely_cells(judgements: Judgements, readings: Readings) -> Mask:
    """Return a [column, row] mask of the cells that have a value and that health has judged.

    Health skips a reading that is out of time order, such as one that is late or sent again.
    """
    assert judgements.since is not None and judgements.is_aside is not None
    return ~np.isnan(readings.as_sent) & ~(judgements.is_aside & np.isnan(judgements.since))


def _copy_of(judgements: Judgements) -> Judgements:
    matrices = ("fault", "flag", "age", "since", "is_aside")
    return replace(judgements, **{name: getattr(judgements, name).copy() for name in matrices})
