"""Helpers for compiled loops that examine *spans*, which are runs of consecutive readings that may be one fault.

Most spans begin and end with a jump. A span lies on a `Track`, and is given by its `first` position and by `stop`, the
position after its last. Its *neighbours* are the reading just before it and the reading just after it. A neighbour is
NaN if it would lie beyond the edge of the stretch, which is the sensor's unbroken run of rows.
"""

import math

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.compiled import inlined, shared
from cleanlane.steps.track import Track, is_edge

LONGEST = 48  # rows; what lasts longer is taken for a real change
_FACTORS = 10.0, 100.0, 1000.0, 0.1, 0.01, 0.001  # a slip of unit multiplies a reading by one of these
_LEAST_CHANGE_OF_SCALE = 3  # about the square root of ten, so a larger ratio is nearer to 10 than to 1
_GRID_TOLERANCE = 1e-4  # as a share of the last digit; it allows for the rounding of floats


@inlined
def width_of(track: Track, first: int, stop: int) -> int:
    """Return how many rows the readings from position `first` up to `stop` cover, counting missing cells among them.

    A position is an index into `track`, which lists only the known readings of a series. `stop` is not included.
    """
    return track.cells[stop - 1] - track.cells[first] + 1


@inlined
def may_be_one_fault(track: Track, first: int, stop: int) -> bool:
    """Return whether the run of readings from position `first` up to `stop` could be judged as a single fault.

    The run must cover at most 48 rows, and have a reading just before or just after it to be compared with.
    """
    return width_of(track, first, stop) <= LONGEST and not (track.starts[first] and is_edge(track.starts, stop))


@inlined
def neighbours(track: Track, first: int, stop: int) -> tuple[float, float]:
    """Return the reading just before position `first` and the reading at `stop`, which enclose a run of readings.

    Either is NaN if the run lies at that edge of its stretch, which is the sensor's unbroken run of rows.
    """
    before = math.nan if track.starts[first] else track.values[first - 1]
    return before, math.nan if is_edge(track.starts, stop) else track.values[stop]


@inlined
def jumps(track: Track, first: int, stop: int, factor: float) -> tuple[float, float]:
    """Return the jumps at both ends of the run of readings from `first` up to `stop`, once it is divided by `factor`.

    The first result is the run's first reading less the reading before it. The second is the run's last reading less
    the reading after it. A result is NaN if that side has no neighbour.
    """
    before, after = neighbours(track, first, stop)
    return track.values[first] / factor - before, track.values[stop - 1] / factor - after


@shared
def total_jump(track: Track, first: int, stop: int, factor: float) -> float:
    """Return the summed size of the jumps into and out of a run of readings, once the run is divided by `factor`.

    The run is the positions from `first` up to `stop`. A side that has no neighbouring reading adds nothing.
    """
    away, back = jumps(track, first, stop, factor)
    return larger(abs(away), 0.0) + larger(abs(back), 0.0)


@shared
def best_factor(track: Track, first: int, stop: int) -> float:
    """Return the power of ten by which a run of readings must be divided to best fit the readings on either side.

    The run is the positions from `first` up to `stop`. The result lies between 0.001 and 1000, and is never 1.
    """
    best, least = _FACTORS[0], math.inf
    for factor in _FACTORS:
        left = total_jump(track, first, stop, factor)
        if left < least:
            best, least = factor, left
    return best


@shared
def median_neighbours(track: Track, first: int, stop: int) -> tuple[float, float]:
    """Return the median of the five readings before position `first`, and the median of the five from `stop` on.

    These are the levels on either side of a run of readings. A median is used because a single neighbour may be a
    spike. Near the edge of a stretch, which is the sensor's unbroken run of rows, the outermost reading is repeated. A
    side with no reading at all gives NaN.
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
    """Return the position next to `position`: the later one if `direction` is 1, and the earlier one if it is -1.

    Return `position` itself if the sensor's unbroken run of readings ends on that side.
    """
    return position if is_edge(track.starts, position + (direction > 0)) else position + direction


@inlined
def middle_two(one: float, two: float, three: float, four: float) -> tuple[float, float]:
    """Return the second lowest and the second highest of four numbers."""
    higher_low = max(min(one, two), min(three, four))
    lower_high = min(max(one, two), max(three, four))
    return min(higher_low, lower_high), max(higher_low, lower_high)


@inlined
def next_change_of_scale(track: Track, position: int, least: float) -> int:
    """Return the first position after `position` at which the readings jump as they would if their unit had changed.

    A position is an index into `track`, the flat list of a series' known readings. Such a jump is larger than `least`,
    in the column's unit, and the reading on one side of it is over three times as large as that on the other. If there
    is none, return the position after the sensor's unbroken run of readings.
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

    The test helps to find a slip of unit, in which readings are off by a power of ten. A reading that was multiplied by
    a power of ten has the column's usual decimals once that is undone. A true reading, divided by ten, usually has
    more.
    """
    scaled = value * 10.0**decimals
    return abs(scaled - np.rint(scaled)) < _GRID_TOLERANCE


@inlined
def is_among(value: float, rests: Floats) -> bool:
    """Return whether `value` equals one of `rests`, the values on which its column really stays for long, such as 0."""
    found = False
    for rest in rests:
        found |= value == rest
    return found


@inlined
def beyond(value: float, low: float, high: float) -> float:
    """Return how far `value` lies below `low` or above `high`. The result is 0 between them, or if the value is NaN.

    A limit that is NaN is ignored.
    """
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
