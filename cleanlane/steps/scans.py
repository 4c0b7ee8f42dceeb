"""The compiled loops behind `Track` and `Spans`. On a usual batch, the many NumPy calls for each cost far more.

A loop allocates nothing: it fills the arrays that it is given last.
`starts` marks the positions of a track at which a column or a stretch begins.
"""

import math

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.compiled import compiled, inlined


@compiled
def follow_cells(chosen: Mask, row_starts: Mask, cells: Ints, column: Ints, starts: Mask) -> None:
    """List the chosen cells of a matrix, line by line."""
    lines, rows = chosen.shape
    position = 0
    for line in range(lines):
        is_first = True
        for row in range(rows):
            is_first |= row_starts[row]
            if chosen[line, row]:
                cells[position] = line * rows + row
                column[position] = line
                starts[position] = is_first
                is_first = False
                position += 1


@compiled
def list_positions(first: Ints, lengths: Ints, positions: Ints) -> None:
    """Those of each run, one run after another."""
    at = 0
    for run in range(len(first)):
        for position in range(first[run], first[run] + lengths[run]):
            positions[at] = position
            at += 1


@compiled
def list_runs(starts: Mask, chosen: Mask, first: Ints, stop: Ints) -> int:
    """The runs of chosen positions. Returns how many there are."""
    count = 0
    for position in range(len(chosen)):
        if chosen[position]:
            if starts[position] or not chosen[position - 1]:
                first[count] = position
                count += 1
            stop[count - 1] = position + 1
    return count


@inlined
def is_edge(starts: Mask, position: int) -> bool:
    """Whether a stretch begins or ends just before this position."""
    return position == len(starts) or starts[position]


@compiled
def pair_bounds(starts: Mask, cells: Ints, bounds: Ints, reach: int, widest: int, first: Ints, stop: Ints) -> int:
    """The spans from each bound to each of the next `reach` in its stretch. Returns how many there are."""
    count = 0
    for opening in range(len(bounds)):
        for closing in range(opening + 1, min(opening + reach + 1, len(bounds))):
            begin = bounds[opening]
            end = bounds[closing]
            is_whole_stretch = is_edge(starts, begin) and is_edge(starts, end)
            if not is_whole_stretch and cells[end - 1] - cells[begin] < widest:
                first[count] = begin
                stop[count] = end
                count += 1
            if is_edge(starts, end):
                break
    return count


@compiled
def read_neighbours(starts: Mask, values: Floats, first: Ints, stop: Ints, neighbours: Floats) -> None:
    """[side, span]."""
    for span in range(len(first)):
        neighbours[0, span] = math.nan if starts[first[span]] else values[first[span] - 1]
        neighbours[1, span] = math.nan if is_edge(starts, stop[span]) else values[stop[span]]


@inlined
def _outward(starts: Mask, position: int, direction: int) -> int:
    """The next position, unless the stretch ends here."""
    return position if is_edge(starts, position + (direction > 0)) else position + direction


@inlined
def _median_of_five(starts: Mask, values: Floats, nearest: int, direction: int) -> float:
    second = _outward(starts, nearest, direction)
    third = _outward(starts, second, direction)
    fourth = _outward(starts, third, direction)
    fifth = values[_outward(starts, fourth, direction)]
    higher_low = max(min(values[nearest], values[second]), min(values[third], values[fourth]))
    lower_high = min(max(values[nearest], values[second]), max(values[third], values[fourth]))
    return min(max(fifth, min(higher_low, lower_high)), max(higher_low, lower_high))


@compiled
def read_median_neighbours(starts: Mask, values: Floats, first: Ints, stop: Ints, medians: Floats) -> None:
    """[side, span]."""
    for span in range(len(first)):
        medians[0, span] = math.nan if starts[first[span]] else _median_of_five(starts, values, first[span] - 1, -1)
        medians[1, span] = math.nan if is_edge(starts, stop[span]) else _median_of_five(starts, values, stop[span], 1)


@compiled
def read_bands(breaks: Mask, values: Floats, low: Floats, high: Floats) -> None:
    """The middle two of each reading's four neighbours. None is taken from across a break."""
    for position in range(len(values)):
        has_before = not breaks[position]
        has_after = not is_edge(breaks, position + 1)
        before = values[position - 1] if has_before else math.nan
        after = values[position + 1] if has_after else math.nan
        earlier = values[position - 2] if has_before and not breaks[position - 1] else before
        later = values[position + 2] if has_after and not is_edge(breaks, position + 2) else after
        if not has_before:
            before, earlier = after, later
        elif not has_after:
            after, later = before, earlier
        higher_low = max(min(earlier, before), min(after, later))
        lower_high = min(max(earlier, before), max(after, later))
        low[position] = min(higher_low, lower_high)
        high[position] = max(higher_low, lower_high)


@compiled
def read_surroundings(starts: Mask, values: Floats, first: Ints, stop: Ints, around: Floats) -> None:
    """[span, reading]: half before each span, and half after it. `around` stays as it is beyond the stretch."""
    reach = around.shape[1] // 2
    for span in range(len(first)):
        for distance in range(reach):
            if starts[first[span] - distance]:
                break
            around[span, reach - 1 - distance] = values[first[span] - 1 - distance]
        for distance in range(reach):
            if is_edge(starts, stop[span] + distance):
                break
            around[span, reach + distance] = values[stop[span] + distance]
