"""Holding a track to the speed at which it can move. Its σ is no ruler for it: its errors are a few steps."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.steps.base import Step
from cleanlane.steps.fills import Banks
from cleanlane.steps.scope import Uses
from cleanlane.steps.series import Series, runs
from cleanlane.steps.statistics import spread

_FEWEST_STEPS = 200
_STEPS_IN_A_SIGMA = 25  # a column that crosses its σ in fewer of its fastest steps is no track
_SMOOTH = 0.6  # the change of speed, over the speed
_ALARM = 1.4  # times the limit; slower steps are followed only near such a one
_REACH = 24  # readings; an excursion that lasts longer is taken for a real jump
_LEEWAY = 0.25  # of the speed limit; a smaller miss is noise
_COST_OF_A_MISS, _COST_OF_A_JUMP = 5, 16  # readings: for each speed limit of a miss, and at most


@dataclass(frozen=True)
class Speeds:
    """In a column's units for each interval."""

    own: Floats  # each column's limit; infinite if it is no track
    joint: float  # of the length of a step in all tracks together, each over its own limit


@dataclass(frozen=True)
class TooFast(Step[Speeds]):
    """Where a step breaks the speed limit, blank the fewest readings that leave a steady path in all tracks.

    A track is a column that moves smoothly, and far further than it can in one step: a position, a level, a total.
    The limit is learned from the sample. Of a reading that is left out, only the columns that are off the path
    are blanked.
    """

    name = "too_fast"
    reason = "too fast"
    uses = Uses.KEY | Uses.TIME
    for_streams = for_tables = False  # F is in σ and cannot see its worth, so a stream with tracks always gets it

    def fit(self, series: Series) -> Speeds:
        velocity = _velocity(series.values, _ticks(series), series.timeline.starts)
        own = np.array([_limit(line, sigma) for line, sigma in zip(velocity, spread(series.values), strict=True)])
        length = np.linalg.norm(velocity[np.isfinite(own)] / own[np.isfinite(own), None], axis=0)
        length = length[length > 0]
        return Speeds(own, _above_all_but_faults(length) if len(length) else np.inf)

    def apply(self, series: Series, state: Speeds) -> Floats:
        lines = np.flatnonzero(np.isfinite(state.own) & ~np.isnan(series.values).all(axis=1))
        rows = np.flatnonzero(~np.isnan(series.values[lines]).any(axis=0))
        if not len(lines) or len(rows) < 2:
            return series.values
        path = series.values[lines][:, rows] / (state.own[lines, None] * state.joint)
        ticks, stretch = _ticks(series)[rows], series.timeline.first[rows]
        starts = np.diff(stretch, prepend=-1) != 0
        alarms = np.flatnonzero(np.linalg.norm(_velocity(path, ticks, starts), axis=0) > _ALARM)
        is_off = np.zeros(path.shape, dtype=bool)
        for part in _parts_around(alarms, stretch):
            is_off[:, part] = _off_the_path(path[:, part], ticks[part])
        line, row = np.nonzero(is_off)
        return series.changed(lines[line] * len(series) + rows[row])

    def lookback(self, state: Speeds) -> int:
        return _REACH


@dataclass(frozen=True)
class FillPath(Step[Speeds]):
    """Fill the short gaps of tracks along a straight line in time.

    A model's fill is chosen in σ, where a miss of several steps counts for nothing. On a track that is the whole error.
    """

    name = "fill_path"
    reason = "interpolated along its path"
    uses = Uses.KEY | Uses.TIME
    for_streams = for_tables = False

    def fit(self, series: Series) -> Speeds:
        return TooFast().fit(series)

    def apply(self, series: Series, state: Speeds) -> Floats:
        banks = Banks.of(series)
        is_short = banks.row_after - banks.row_before <= _REACH + 1
        is_filled = np.isfinite(state.own)[banks.track.column] & is_short & ~np.isnan(banks.before + banks.after)
        line = banks.straight_line(series.timeline.times)
        return series.changed(banks.track.cells[is_filled], line[is_filled])


def _ticks(series: Series) -> Floats:
    return series.timeline.times / (series.timeline.interval or 1)


def _velocity(values: Floats, ticks: Floats, starts: Mask) -> Floats:
    """For each reading, the step to it over the intervals that it took; NaN at the start of a stretch."""
    elapsed = np.where(starts, np.nan, np.maximum(np.diff(ticks, prepend=0), 1))
    return np.diff(values, axis=1, prepend=0) / elapsed


def _limit(velocity: Floats, sigma: float) -> float:
    speed, change = np.abs(velocity[1:]), np.abs(np.diff(velocity))
    speed, change = speed[~np.isnan(change)], change[~np.isnan(change)]
    if len(speed) < _FEWEST_STEPS or not (brisk := np.quantile(speed, 0.75)):
        return np.inf
    limit = _above_all_but_faults(speed)
    is_smooth = np.median(change[speed >= brisk]) < _SMOOTH * brisk
    is_fine = len(np.unique(speed[speed <= limit].astype(np.float32))) > 10  # not a count of the last digit
    return limit if is_smooth and is_fine and sigma > _STEPS_IN_A_SIGMA * limit else np.inf


def _above_all_but_faults(speed: Floats) -> float:
    """A speed that only faults exceed, though they may be one step in twenty. A longer tail gets a wider margin."""
    brisk, fast = np.quantile(speed, [0.8, 0.94])
    return float(fast * max(fast / brisk, 1.05) ** 2)


def _parts_around(alarms: Ints, stretch: Ints) -> list[slice]:
    """The readings within reach of these, in runs that keep to one stretch."""
    is_near = np.zeros(len(stretch), dtype=bool)
    is_near[np.clip(alarms[:, None] + np.arange(-_REACH, _REACH), 0, len(stretch) - 1)] = True
    first, lengths = runs((np.diff(stretch, prepend=-1) != 0) | (is_near != np.roll(is_near, 1)))
    return [slice(start, start + length) for start, length in zip(first, lengths, strict=True) if is_near[start]]


def _off_the_path(path: Floats, ticks: Floats) -> Mask:
    """The cells to blank. `path` is in units of the speed limit."""
    kept = _cheapest_path(_costs_of_steps(path, ticks))
    line = np.array([np.interp(ticks, ticks[kept], own[kept]) for own in path])
    is_off = np.abs(path - line) > _LEEWAY
    is_off[:, kept] = False
    for start, stop in pairwise(kept):
        is_real_move = stop > start + 1 and math.dist(path[:, start], path[:, stop]) > ticks[stop] - ticks[start]
        if is_real_move:  # it did not come back within reach
            is_off[:, start:stop] = False
    return is_off


def _costs_of_steps(path: Floats, ticks: Floats) -> Floats:
    """[reading, n]: the cost of coming to a reading from the one n + 1 before it.

    It is one for each reading that is left out, and more for ending away from where the local velocity leads.
    """
    from scipy.ndimage import median_filter

    rows, skipped = np.arange(len(ticks))[:, None], np.arange(_REACH)
    origin = np.maximum(rows - 1 - skipped, 0)
    velocity = np.diff(path, axis=1, prepend=path[:, :1]) / np.maximum(np.diff(ticks, prepend=ticks[0]), 1)
    usual = median_filter(velocity, (1, _REACH + 1), mode="reflect")
    stray = path - (usual * np.diff(ticks, prepend=ticks[0])).cumsum(axis=1)
    miss = np.linalg.norm(stray[:, :, None] - stray[:, origin], axis=0)
    leeway = _LEEWAY * np.sqrt(np.maximum(ticks[:, None] - ticks[origin], 1))
    costs = skipped + np.minimum(_COST_OF_A_MISS * np.maximum(miss - leeway, 0), _COST_OF_A_JUMP)
    return np.where(rows - 1 - skipped < 0, np.inf, costs)


def _cheapest_path(costs: Floats) -> list[int]:
    """The readings on it. Each that is left out at either end costs one too."""
    count = len(costs)
    total = np.full(count + _REACH, np.inf)  # of the best path that ends at each reading, from the last to the first
    earlier = np.full(count, -1)
    for row in range(count):
        place = count - row
        options = total[place : place + _REACH] + costs[row]
        best = int(options.argmin())
        if options[best] <= row or row >= _REACH:
            total[place - 1], earlier[row] = options[best], row - 1 - best
        else:
            total[place - 1] = row
    kept = [count - 1 - int((total[:_REACH] + np.arange(_REACH)).argmin())]
    while earlier[kept[-1]] >= 0:
        kept.append(int(earlier[kept[-1]]))
    return kept[::-1]
