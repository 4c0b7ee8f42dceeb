"""Spans: runs of readings on a track that may be one fault. Most begin and end with a jump.

A span is given by its `first` position and by `stop`, the position after its last. Its *neighbours* are the reading
just before it and the reading just after it. A neighbour beyond the edge of the stretch is NaN.
"""

import math

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.compiled import inlined, shared
from cleanlane.steps.track import Track, is_edge

LONGEST = 48  # rows; what lasts longer is taken for a real change
_FACTORS = 10.0, 100.0, 1000.0, 0.1, 0.01, 0.001  # by which a slip of unit can multiply a reading
_LEAST_CHANGE_OF_SCALE = 3  # about the square root of ten, so nearer to a factor of ten than to none
_GRID_TOLERANCE = 1e-4  # of the last digit, for the rounding of floats


@inlined
def width_of(track: Track, first: int, stop: int) -> int:
    """Return how many rows a span covers, counting any missing cells in it."""
    return track.cells[stop - 1] - track.cells[first] + 1


@inlined
def may_be_one_fault(track: Track, first: int, stop: int) -> bool:
    """Return whether a span is short enough for one fault, and has a neighbour to compare it with."""
    return width_of(track, first, stop) <= LONGEST and not (track.starts[first] and is_edge(track.starts, stop))


@inlined
def neighbours(track: Track, first: int, stop: int) -> tuple[float, float]:
    """Return the reading before a span, and the reading after it."""
    before = math.nan if track.starts[first] else track.values[first - 1]
    return before, math.nan if is_edge(track.starts, stop) else track.values[stop]


@inlined
def jumps(track: Track, first: int, stop: int, factor: float) -> tuple[float, float]:
    """Return how far a span's first and last readings, divided by `factor`, lie above the neighbour on their side."""
    before, after = neighbours(track, first, stop)
    return track.values[first] / factor - before, track.values[stop - 1] / factor - after


@shared
def total_jump(track: Track, first: int, stop: int, factor: float) -> float:
    """Return the sum of the sizes of both `jumps`. A side without a neighbour adds nothing."""
    away, back = jumps(track, first, stop, factor)
    return larger(abs(away), 0.0) + larger(abs(back), 0.0)


@shared
def best_factor(track: Track, first: int, stop: int) -> float:
    """Return the power of ten that leaves the smallest jumps when the span is divided by it."""
    best, least = _FACTORS[0], math.inf
    for factor in _FACTORS:
        left = total_jump(track, first, stop, factor)
        if left < least:
            best, least = factor, left
    return best


@shared
def median_neighbours(track: Track, first: int, stop: int) -> tuple[float, float]:
    """Return the median of the five readings before a span, and of the five after it, since one may be a spike.

    Near the edge of a stretch, its outermost reading is repeated.
    """
    before = math.nan if track.starts[first] else _median_of_five(track, first - 1, -1)
    return before, math.nan if is_edge(track.starts, stop) else _median_of_five(track, stop, 1)


@inlined
def _median_of_five(track: Track, nearest: int, direction: int) -> float:
    values = track.values
    second = _outward(track, nearest, direction)
    third = _outward(track, second, direction)
    fourth = _outward(track, third, direction)
    low, high = middle_two(values[nearest], values[second], values[third], values[fourth])
    return min(max(values[_outward(track, fourth, direction)], low), high)


@inlined
def _outward(track: Track, position: int, direction: int) -> int:
    """Return the next position in this direction, unless the stretch ends here."""
    return position if is_edge(track.starts, position + (direction > 0)) else position + direction


@inlined
def middle_two(one: float, two: float, three: float, four: float) -> tuple[float, float]:
    """Return the second lowest and the second highest of four numbers."""
    higher_low = max(min(one, two), min(three, four))
    lower_high = min(max(one, two), max(three, four))
    return min(higher_low, lower_high), max(higher_low, lower_high)


@inlined
def next_change_of_scale(track: Track, position: int, least: float) -> int:
    """Return the first later jump of over `least` that could be a change of unit, or else the end of the stretch.

    At such a jump the larger side is several times the smaller.
    """
    position += 1
    while not is_edge(track.starts, position):
        if track.steps[position] > least:
            before, after = abs(track.values[position - 1]), abs(track.values[position])
            if max(before, after) > _LEAST_CHANGE_OF_SCALE * min(before, after):
                break
        position += 1
    return position


@inlined
def is_on_grid(value: float, decimals: int) -> bool:
    """Return whether a value has at most `decimals` decimals.

    A slipped reading has that many once the slip is undone. A true reading, divided by ten, usually has more.
    """
    scaled = value * 10.0**decimals
    return abs(scaled - np.rint(scaled)) < _GRID_TOLERANCE


@inlined
def is_among(value: float, rests: Floats) -> bool:
    """Return whether a value is one of a column's resting values."""
    found = False
    for rest in rests:
        found |= value == rest
    return found


@inlined
def beyond(value: float, low: float, high: float) -> float:
    """Return how far a value lies outside a range; 0 inside it, and 0 if the value or the range is NaN."""
    return larger(larger(low - value, value - high), 0.0)


@inlined
def larger(one: float, other: float) -> float:
    """Return the larger of two numbers. If one is NaN, return the other."""
    return one if one > other or math.isnan(other) else other


@inlined
def smaller(one: float, other: float) -> float:
    """Return the smaller of two numbers. If one is NaN, return the other."""
    return one if one < other or math.isnan(other) else other


def spread_out(first: Ints, lengths: Ints) -> Ints:
    """Return all positions of the runs that begin at `first` and have these `lengths`.

    >>> spread_out(np.array([2, 7]), np.array([3, 1])).tolist()
    [2, 3, 4, 7]
    """
    shifts = (first + lengths - lengths.cumsum()).repeat(lengths)
    return shifts + np.arange(len(shifts))
