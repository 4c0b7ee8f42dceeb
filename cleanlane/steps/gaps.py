"""The missing cells of a series, each with the known readings on either side of its gap."""

import math
from typing import NamedTuple

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.compiled import compiled_brief, contiguous, inlined
from cleanlane.steps.series import Series
from cleanlane.steps.spans import larger
from cleanlane.steps.track import is_edge


class Gaps(NamedTuple):
    """Each array has one entry for each missing cell, column by column. A gap ends where its stretch ends."""

    cells: Ints  # its index in the flattened matrix
    column: Ints
    row: Ints
    length: Ints  # of its gap, in rows
    row_before: Ints  # this and the next: the rows on either side of its gap, as far as the series has them
    row_after: Ints
    before: Floats  # the reading before its gap; NaN if the gap begins its stretch
    after: Floats  # the reading after its gap; NaN if the gap ends its stretch
    share: Floats  # how far across its gap it is, from 0 to 1: in time, or in rows if both sides have one time
    line: Floats  # its value on the straight line between those readings. With one, that reading; with none, NaN


def gaps_of(series: Series) -> Gaps:
    """Find the missing cells of a series."""
    is_missing = contiguous(np.isnan(series.values))
    count = np.count_nonzero(is_missing)
    gaps = Gaps(*np.empty((6, count), np.int64), *np.empty((4, count)))
    if count:
        values = contiguous(series.values)
        _describe_gaps(values, is_missing, series.timeline.starts, series.timeline.times, gaps)
    return gaps


@inlined
def end_of_gap(is_missing: Mask, starts: Mask, first: int) -> int:
    """Return the row after the gap that begins at `first` in one column; `first` itself if no gap begins there."""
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
    """Return before + (after − before) × share. If one of the two is NaN, return the other."""
    line = before + (after - before) * share
    return larger(before, after) if math.isnan(line) else line


@inlined
def switched(fill: float, before: float, after: float, switch: float) -> float:
    """Return `fill`, or the nearer neighbour if the two differ by more than `switch`. A lamp is never half on."""
    if abs(after - before) > switch:
        return before if abs(fill - before) < abs(fill - after) else after
    return fill
