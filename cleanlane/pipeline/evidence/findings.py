"""Measures a finding, which is a run of cells that steps have doubted, against the readings around it."""

import math
from typing import Any, NamedTuple

from cleanlane.arrays import Floats, Mask
from cleanlane.compiled import inlined, shared
from cleanlane.faults import Fault
from cleanlane.health.records import BRIEF, Records
from cleanlane.steps.spans import is_among, larger, neighbours, smaller
from cleanlane.steps.track import Track, is_edge

LARGE_STEP = 4  # a step is large if it is over this many times the usual step
LONGEST_SPIKE = 3  # readings
READINGS_AROUND = 2 * BRIEF  # half of them before a finding, and half after it
_COLUMNS_OF_AN_EVENT = 2  # a real event moves this many other columns. One is enough if the two usually move together


class Scene(NamedTuple):
    """The arrays that compiled code needs to measure a series' findings (runs of doubted readings)."""

    given: Floats  # [column, row]
    track: Track  # the given values as one flat array
    is_found: Mask  # for each position of the track, whether a step has doubted it
    ticks: Floats  # each row's time, in intervals
    row_starts: Mask  # the first row of each sensor, and the first after each long silence
    norms: Records  # a `COLUMN_NORMS` record for each column


class Finding(NamedTuple):
    """The measurements of one finding, which is a run of consecutive readings that steps have doubted."""

    length: int
    fault: int
    mean: float  # the mean of the values as they came
    size: float  # the mean distance from those values to their repairs
    edge: float  # the smaller of the steps into and out of the finding; negative if they lead the same way
    last_step: float  # the size of the step out of the finding; NaN if no reading follows
    is_upward: bool
    is_one_value: bool
    is_closed: bool  # whether it has a reading on either side
    is_undone: bool  # whether it was rescaled or shifted back, and not blanked and filled
    is_made_worse: bool  # whether the repair lies further from the readings around than the values as they came
    is_fitted: bool  # whether at both ends the repair is nearer to the adjacent reading, as a ratio, than the value
    is_shared: bool  # whether other columns of its sensor began and ended something at the same readings
    step: float  # the usual step of the readings around it, allowing for any silence beside it
    is_lively: bool  # whether those readings keep moving


@shared
def measure(scene: Scene, first: int, stop: int, fault: int, is_undone: bool, repairs: Floats, room: Floats) -> Finding:
    """Return the measurements of the run of doubted readings from position `first` of the track up to `stop`.

    The track is the flat array of the series' readings. `is_undone` says that the repair scaled or shifted the values
    back, and did not blank and fill them. `repairs` is the flattened matrix after the steps. `room` is a scratch buffer
    of shape (3, `READINGS_AROUND`).
    """
    track = scene.track
    own = scene.norms[track.column[first]]
    around, steps, ordered = room[0], room[1], room[2]
    _read_around(scene, first, stop, around)
    level = _quantile(around, 0.5, ordered)
    for place in range(READINGS_AROUND):
        steps[place] = abs(around[place] - around[place - 1]) if place else math.nan

    total = size = from_level = repaired_from_level = 0.0
    is_one_value = True
    for position in range(first, stop):
        value, repair = track.values[position], repairs[track.cells[position]]
        repair = level if math.isnan(repair) else repair
        total += value
        size += abs(value - repair)
        from_level += abs(value - level)
        repaired_from_level += abs(repair - level)
        is_one_value &= value == track.values[first]

    before, after = neighbours(track, first, stop)
    into, out_of = track.values[first] - before, track.values[stop - 1] - after
    edge = smaller(abs(into), abs(out_of))
    step = larger(_quantile(steps, 0.75, ordered), max(own.step, own.resolution))
    if stop - first <= LONGEST_SPIKE:
        # The peak of a real event has shoulders: the signal is on its way before it, and still returning after it.
        shoulders = (around[BRIEF - 1] - around[BRIEF - 2] + around[BRIEF] - around[BRIEF + 1]) / 2
        step = larger(step, shoulders if into > 0 else -shoulders)
    return Finding(
        length=stop - first,
        fault=fault,
        mean=track.values[first] if is_one_value else total / (stop - first),
        size=size / (stop - first),
        edge=-edge if into * out_of < 0 else edge,
        last_step=abs(out_of),
        is_upward=(out_of if math.isnan(into) else into) > 0,
        is_one_value=is_one_value,
        is_closed=not math.isnan(before + after),
        is_undone=is_undone,
        is_made_worse=is_undone and repaired_from_level > from_level,
        is_fitted=_fits_better(repairs[track.cells[first]], track.values[first], before)
        and _fits_better(repairs[track.cells[stop - 1]], track.values[stop - 1], after),
        is_shared=_is_shared(scene, first, stop, fault == Fault.FROZEN),
        step=step * math.sqrt(_silence_beside(scene, first, stop)),
        is_lively=_quantile(steps, 0.25, ordered) > 0,
    )


@inlined
def _fits_better(repair: float, value: float, neighbour: float) -> bool:
    """Return whether a neighbouring reading is nearer to a repair than to the original value, on a logarithmic scale.

    That is so if the neighbour lies on the repair's side of the geometric mean of the repair and the value.
    """
    return (neighbour**2 < abs(repair * value)) == (abs(repair) < abs(value))


@inlined
def row_of(scene: Scene, position: int) -> int:
    """Return the series row of the reading at a `position` in the track, which is the flat array of all readings."""
    return scene.track.cells[position] % len(scene.ticks)


@shared
def _read_around(scene: Scene, first: int, stop: int, around: Floats) -> None:
    """Write the 12 readings before a run of doubted readings, and the 12 after it, into `around`.

    The run goes from track position `first` up to `stop`. NaN stands for a reading that is doubted too, and for a place
    beyond the sensor's readings or across a long silence.
    """
    track = scene.track
    has_earlier = has_later = True
    for distance in range(BRIEF):
        earlier, later = first - 1 - distance, stop + distance
        has_earlier = has_earlier and not track.starts[earlier + 1]
        has_later = has_later and not is_edge(track.starts, later)
        around[BRIEF - 1 - distance] = (
            track.values[earlier] if has_earlier and not scene.is_found[earlier] else math.nan
        )
        around[BRIEF + distance] = track.values[later] if has_later and not scene.is_found[later] else math.nan


@shared
def _quantile(figures: Floats, share: float, ordered: Floats) -> float:
    """Return the `share` quantile of the figures that are not NaN, or NaN if there are none.

    `ordered` is a scratch buffer, into which the figures are sorted by insertion.
    """
    count = 0
    for figure in figures:
        if not math.isnan(figure):
            place = count
            while place and ordered[place - 1] > figure:
                ordered[place] = ordered[place - 1]
                place -= 1
            ordered[place] = figure
            count += 1
    return ordered[int(count * share)] if count else math.nan


@shared
def _is_shared(scene: Scene, first: int, stop: int, is_frozen: bool) -> bool:
    """Return whether other columns of the sensor behaved like this one during a run of doubted readings.

    If they did, the run is probably a real event. During a flat line (`is_frozen`), the other columns must stand still
    too. During any other run they must step away and back at the same time. It takes two other columns that do so. One
    is enough if it is the column that usually moves together with this one.
    """
    column = scene.track.column[first]
    count = 0
    for other in range(len(scene.given)):
        own = scene.norms[other]
        if other != column and _takes_part(
            scene, scene.given[other], own, row_of(scene, first), row_of(scene, stop - 1), is_frozen
        ):
            count += _COLUMNS_OF_AN_EVENT if other == scene.norms[column].twin - 1 else 1
    return count >= _COLUMNS_OF_AN_EVENT


@inlined
def _takes_part(scene: Scene, line: Floats, own: Any, first_row: int, last_row: int, is_frozen: bool) -> bool:
    has_before, has_after = not scene.row_starts[first_row], not is_edge(scene.row_starts, last_row + 1)
    into = line[first_row] - line[first_row - has_before]
    out_of = line[last_row] - line[last_row + has_after]
    if is_frozen:
        middle = line[(first_row + last_row) // 2]
        stands_still = line[first_row] == middle == line[last_row] and not is_among(middle, own.rests)
        return stands_still and own.scale > 0 and out_of != 0
    large = LARGE_STEP * max(own.step, own.resolution) if own.scale > 0 else math.inf
    return (abs(into) > large or not has_before) and (abs(out_of) > large or not has_after) and into * out_of >= 0


@shared
def _silence_beside(scene: Scene, first: int, stop: int) -> float:
    """Return the longer of two waits: that before a stretch of doubted readings, and that after it.

    Each wait is the time between an end of the stretch and the adjacent reading. The result is in usual reporting
    intervals, and is at least 1.
    """
    silence = 1.0
    for position in (first, stop):
        if not is_edge(scene.track.starts, position):
            silence = max(silence, scene.ticks[row_of(scene, position)] - scene.ticks[row_of(scene, position - 1)])
    return silence
