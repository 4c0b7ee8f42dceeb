"""Finds the missing cells of a series, and the known readings on either side of each gap, for the steps that fill."""

import math
from typing import NamedTuple

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.compiled import compiled_brief, contiguous, inlined
from cleanlane.steps.series import Series
from cleanlane.steps.spans import larger
from cleanlane.steps.track import is_edge


class Gaps(NamedTuple):
    """The missing cells of a series, each with the gap that it lies in and the readings on either side of that gap.

    Each array has one entry for each missing cell, column by column. A *gap* is a run of missing cells in one column.
    It never reaches beyond its stretch, which is one sensor's run of rows with no long silence.
    """

    cells: Ints  # the cell's index in the flattened matrix
    column: Ints
    row: Ints
    length: Ints  # the length of the cell's gap, in rows
    row_before: Ints  # the row before the gap, or row 0 if the gap begins the series
    row_after: Ints  # the row after the gap, or the last row if the gap ends the series
    before: Floats  # the reading before the gap; NaN if the gap begins its stretch
    after: Floats  # the reading after the gap; NaN if the gap ends its stretch
    share: Floats  # how far across the gap the cell is, from 0 to 1: in time, or in rows if both sides have one time
    line: Floats  # the value on the straight line from `before` to `after`. If one of them is NaN, it is the other


def gaps_of(series: Series) -> Gaps:
    """Return the missing cells of a series, each with the known readings before and after its gap."""
    is_missing = contiguous(np.isnan(series.values))
    count = np.count_nonzero(is_missing)
    gaps = Gaps(*np.empty((6, count), np.int64), *np.empty((4, count)))
    if count:
        values = contiguous(series.values)
        _describe_gaps(values, is_missing, series.timeline.starts, series.timeline.times, gaps)
    return gaps


@inlined
def end_of_gap(is_missing: Mask, starts: Mask, first: int) -> int:
    """Return the row after the run of missing cells that begins at row `first` of one column.

    If that cell is not missing, return `first`. The run also ends at the next row that `starts` marks, which begins
    another sensor's readings or follows a long silence.
    """
    stop = first
    while (stop == first or not is_edge(starts, stop)) and is_missing[stop]:
        stop += 1
    return stop


@compiled_brief
def _describe_gaps(values: Floats, is_missing: Mask, starts: Mask, times: Floats, gaps: Gaps) -> None:
    columns, rows = values.shape
    cell = 0
    for column in range(columns):
        first = 0
        while first < rows:
            stop = end_of_gap(is_missing[column], starts, first)
            for row in range(first, stop):
                row_before, row_after = max(first - 1, 0), min(stop, rows - 1)
                gaps.cells[cell] = column * rows + row
                gaps.column[cell] = column
                gaps.row[cell] = row
                gaps.length[cell] = stop - first
                gaps.row_before[cell] = row_before
                gaps.row_after[cell] = row_after
                gaps.before[cell] = math.nan if starts[first] else values[column, row_before]
                gaps.after[cell] = math.nan if is_edge(starts, stop) else values[column, row_after]
                seconds = times[row_after] - times[row_before]
                by_rows = (row - row_before) / max(row_after - row_before, 1)
                gaps.share[cell] = (times[row] - times[row_before]) / seconds if seconds else by_rows
                gaps.line[cell] = between(gaps.before[cell], gaps.after[cell], gaps.share[cell])
                cell += 1
            first = max(stop, first + 1)


@inlined
def between(before: float, after: float, share: float) -> float:
    """Return the point `share` of the way from `before` to `after`. If one of the two is NaN, return the other.

    The formula is before + (after − before) × share.
    """
    line = before + (after - before) * share
    return larger(before, after) if math.isnan(line) else line


@inlined
def switched(fill: float, before: float, after: float, switch: float) -> float:
    """Return the value for a missing cell in a column that may switch between states, as a lamp does.

    `before` and `after` are the readings on either side of the gap. If they differ by more than `switch`, the result is
    the one that is nearer to the proposed `fill`, since a lamp is never half on. Otherwise it is `fill`.
    """
    if abs(after - before) > switch:
        return before if abs(fill - before) < abs(fill - after) else after
    return fill
