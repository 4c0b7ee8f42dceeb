"""Defines `Track`, which lists the known readings of a series in one flat array for compiled loops to walk along.

A track goes column by column, and in time order within each stretch. A *stretch* is one sensor's run of rows with no
long silence, and a *position* is an index into the track. A loop over a track treats all columns in one pass, and skips
missing cells. A track has nothing to do with the trajectories of `speed.py`, such as GPS positions.
"""

import math
from typing import NamedTuple

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.compiled import compiled_brief, contiguous, inlined


class Track(NamedTuple):
    """The readings of a series that are not NaN, listed column by column in one flat sequence.

    Each array has one entry for each such reading. Within a column, the readings are sorted by sensor and then by time.
    """

    values: Floats
    steps: Floats  # the absolute difference from the reading before; 0 where a stretch begins
    cells: Ints  # the reading's index in the flattened matrix of the series
    column: Ints
    starts: Mask  # whether a new column or stretch begins with this reading


def track_of(values: Floats, row_starts: Mask) -> Track:
    """Return the `Track` that lists the cells of a matrix [column, row] that are not NaN.

    `row_starts` marks the first row of each stretch, which is one sensor's run of rows with no long silence.
    """
    size = values.size
    room = Track(
        np.empty(size), np.empty(size), np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size, bool)
    )
    count = _list_known(contiguous(values), row_starts, room)
    return Track(room.values[:count], room.steps[:count], room.cells[:count], room.column[:count], room.starts[:count])


@compiled_brief
def _list_known(values: Floats, row_starts: Mask, track: Track) -> int:
    columns, rows = values.shape
    position = 0
    for column in range(columns):
        last = math.nan
        for row in range(rows):
            if row_starts[row]:
                last = math.nan
            value = values[column, row]
            if not math.isnan(value):
                track.values[position] = value
                track.steps[position] = 0.0 if math.isnan(last) else abs(value - last)
                track.cells[position] = column * rows + row
                track.column[position] = column
                track.starts[position] = math.isnan(last)
                last = value
                position += 1
    return position


@inlined
def is_edge(starts: Mask, position: int) -> bool:
    """Return whether a stretch, which is one sensor's unbroken run of readings, begins or ends just before `position`.

    `starts` marks the first reading of each stretch. The position after the last reading is an edge too.
    """
    return position == len(starts) or starts[position]


@inlined
def next_jump(track: Track, position: int, least: float) -> int:
    """Return the first position after `position` whose reading differs from the one before it by more than `least`.

    `least` is in the column's unit. If there is no such jump in the rest of the stretch, which is the sensor's unbroken
    run of readings, return the position after the stretch.
    """
    position += 1
    while not (is_edge(track.starts, position) or track.steps[position] > least):
        position += 1
    return position


@inlined
def end_of_run(track: Track, chosen: Mask, first: int) -> int:
    """Return the first position after `first` at which the mask `chosen` changes its value.

    The search stops at the end of the stretch, which is the sensor's unbroken run of readings, and then returns the
    position after it.
    """
    stop = first + 1
    while not is_edge(track.starts, stop) and chosen[stop] == chosen[first]:
        stop += 1
    return stop


@inlined
def end_of_run_outside(track: Track, first: int, low: float, high: float) -> int:
    """Return the position after the run of readings, from `first` on, that lie below `low` or above `high`.

    The run ends at the latest with its stretch, which is the sensor's unbroken run of readings. If the reading at
    `first` is within the limits, the result is `first`.
    """
    stop = first
    while (stop == first or not is_edge(track.starts, stop)) and (
        track.values[stop] < low or track.values[stop] > high
    ):
        stop += 1
    return stop
