"""A track lists the readings of a series that are not NaN in one flat array, which compiled loops walk along.

It goes column by column, and in time order within each stretch. A *stretch* is one sensor's run of rows with no long
silence, and a *position* is an index into the track. A loop over a track treats all columns in one pass, and skips
missing cells. This class is unrelated to the GPS-like tracks of `speed.py`.
"""

import math
from typing import NamedTuple

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.compiled import compiled_brief, contiguous, inlined


class Track(NamedTuple):
    """Each array has one entry for each known reading."""

    values: Floats
    steps: Floats  # the absolute difference from the reading before; 0 where a stretch begins
    cells: Ints  # its index in the flattened matrix of the series
    column: Ints
    starts: Mask  # whether a new column or stretch begins with it


def track_of(values: Floats, row_starts: Mask) -> Track:
    """Return the track through the cells of a matrix that are not NaN. `row_starts` marks each stretch's first row."""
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
    """Return whether a stretch begins or ends just before this position."""
    return position == len(starts) or starts[position]


@inlined
def next_jump(track: Track, position: int, least: float) -> int:
    """Return the first later position that is reached by a step of over `least`, or else the end of the stretch."""
    position += 1
    while not (is_edge(track.starts, position) or track.steps[position] > least):
        position += 1
    return position


@inlined
def end_of_run(track: Track, chosen: Mask, first: int) -> int:
    """Return the first later position at which `chosen` changes, or else the end of the stretch."""
    stop = first + 1
    while not is_edge(track.starts, stop) and chosen[stop] == chosen[first]:
        stop += 1
    return stop


@inlined
def end_of_run_outside(track: Track, first: int, low: float, high: float) -> int:
    """Return the end of the run of readings beyond `low` or `high` that begins at `first`; `first` if there is none."""
    stop = first
    while (stop == first or not is_edge(track.starts, stop)) and (
        track.values[stop] < low or track.values[stop] > high
    ):
        stop += 1
    return stop
