"""The mean of what a sensor's peers, which are the other sensors in its batch, read at the same time."""

import math

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.compiled import compiled, contiguous, inlined
from cleanlane.steps.series import Series


def peer_values(standard: Series) -> Floats | None:
    """Return a matrix that gives, for each cell, the mean of the other sensors' values in that column at that time.

    A cell gets NaN if no other sensor has a value then. The result is None if the stream has no time, or if no two
    sensors share a time. A step sees one batch, so only the sensors in that batch count.
    """
    timeline = standard.timeline
    if timeline.interval is None or len(timeline.keys) < 2:
        return None
    means = np.empty(standard.values.shape)
    has_peers = _average_others(contiguous(standard.values), *timeline.by_tick, timeline.key_of_row, means)
    return means if has_peers else None


@compiled
def _average_others(values: Floats, ticks: Floats, order: Ints, key_of_row: Ints, means: Floats) -> bool:
    """Write the other sensors' mean for each cell into `means`, and return whether any two sensors share a tick.

    A tick is a row's time, rounded to the stream's interval. `order` lists the rows by tick, and then by sensor.
    """
    has_peers = False
    first = 0
    while first < len(order):
        stop = first + 1
        while stop < len(order) and ticks[order[stop]] == ticks[order[first]]:
            stop += 1
        has_peers |= key_of_row[order[first]] != key_of_row[order[stop - 1]]
        for column in range(len(values)):
            total, count = _sum_of_known(values, column, order, first, stop)
            own_first = first
            while own_first < stop:
                own_stop = own_first + 1
                while own_stop < stop and key_of_row[order[own_stop]] == key_of_row[order[own_first]]:
                    own_stop += 1
                own_total, own_count = _sum_of_known(values, column, order, own_first, own_stop)
                for place in range(own_first, own_stop):
                    means[column, order[place]] = (
                        (total - own_total) / (count - own_count) if count > own_count else math.nan
                    )
                own_first = own_stop
        first = stop
    return has_peers


@inlined
def _sum_of_known(values: Floats, column: int, order: Ints, first: int, stop: int) -> tuple[float, int]:
    total, count = 0.0, 0
    for place in range(first, stop):
        if not math.isnan(values[column, order[place]]):
            total += values[column, order[place]]
            count += 1
    return total, count
