"""The rate-of-change test for tracks, and their fill.

A track, here, is a column that moves smoothly, and much further than it can in one step: a position, a level, a total.
Its errors are a few steps large, which is tiny beside its σ, so the steps that measure in σ miss them.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.steps.base import Step
from cleanlane.steps.gaps import gaps_of
from cleanlane.steps.scope import Uses
from cleanlane.steps.series import Series, runs
from cleanlane.steps.statistics import spread

# What makes a column a track.
_FEWEST_STEPS = 200  # in the sample
_STEPS_IN_A_SIGMA = 25  # it needs at least this many of its fastest steps to cross its σ
_MOST_ACCELERATION = 0.6  # the median change of speed, as a share of the speed
_FEWEST_SPEEDS = 10  # distinct ones; with no more, its steps are only counts of its last digit

# The search for a steady path. Distances are in the speed limit times one interval.
_ALARM = 1.4  # the search runs only near a step that is faster than this
_REACH = 24  # readings; an excursion that lasts longer is taken for a real jump
_LEEWAY = 0.25  # a smaller miss is noise
_COST_OF_A_MISS = 5  # for each unit of distance, where leaving out one reading costs 1
_COST_OF_A_JUMP = 16  # the most that any miss costs


@dataclass(frozen=True)
class Speeds:
    """The speed limits of a stream."""

    own: Floats  # each column's, in its units for each interval; infinite if it is no track
    joint: float  # of the Euclidean length of a step in all tracks together, each divided by its own limit


@dataclass(frozen=True)
class TooFast(Step[Speeds]):
    """Where a step is over 1.4 times the speed limit, blank the fewest readings that leave a steady path in all tracks.

    The limit is learned from the sample, so there are no parameters. Of a row that is left out, only the columns that
    are off the path are blanked. An excursion of over 24 readings is kept, as a real jump.
    """

    name = "too_fast"
    reason = "too fast"
    uses = Uses.KEY | Uses.TIME
    for_streams = for_tables = False  # F is in σ and cannot see its worth, so a stream with tracks always gets it

    def fit(self, series: Series) -> Speeds:
        velocity = _velocity(series.values, _ticks(series), series.timeline.starts)
        own = np.array([_limit(line, sigma) for line, sigma in zip(velocity, spread(series.values), strict=True)])
        is_trajectory = np.isfinite(own)
        speed = np.linalg.norm(velocity[is_trajectory] / own[is_trajectory, None], axis=0)
        speed = speed[speed > 0]
        return Speeds(own=own, joint=_highest_real_speed(speed) if len(speed) else np.inf)

    def apply(self, series: Series, state: Speeds) -> Floats:
        lines = np.flatnonzero(np.isfinite(state.own) & ~np.isnan(series.values).all(axis=1))
        rows = np.flatnonzero(~np.isnan(series.values[lines]).any(axis=0))
        if not len(lines) or len(rows) < 2:
            return series.values
        path = series.values[lines][:, rows] / (state.own[lines, None] * state.joint)
        ticks = _ticks(series)
        stretch = series.timeline.first[rows]
        starts = np.diff(stretch, prepend=-1) != 0
        alarms = np.flatnonzero(np.linalg.norm(_velocity(path, ticks[rows], starts), axis=0) > _ALARM)
        if not len(alarms):
            return series.values
        ticks = _without_ties(ticks, series.timeline.starts)
        is_off = np.zeros(path.shape, dtype=bool)
        for part in _parts_around(alarms, starts):
            is_off[:, part] = _off_the_path(path[:, part], ticks[rows[part]])
        line, row = np.nonzero(is_off)
        return series.changed(lines[line] * len(series) + rows[row])

    def lookback(self, state: Speeds) -> int:
        return _REACH


@dataclass(frozen=True)
class FillPath(Step[Speeds]):
    """Fill each gap of up to 24 readings in a track along the straight line in time between its neighbours.

    The tuner chooses the other fills by their error in σ, in which a miss of several steps of a track does not show.
    """

    name = "fill_path"
    reason = "interpolated along its path"
    uses = Uses.KEY | Uses.TIME
    for_streams = for_tables = False

    def fit(self, series: Series) -> Speeds:
        return TooFast().fit(series)

    def apply(self, series: Series, state: Speeds) -> Floats:
        gaps = gaps_of(series)
        is_short = gaps.row_after - gaps.row_before <= _REACH + 1
        is_filled = np.isfinite(state.own)[gaps.column] & is_short & ~np.isnan(gaps.before + gaps.after)
        return series.changed(gaps.cells[is_filled], gaps.line[is_filled])


def _ticks(series: Series) -> Floats:
    """Each row's time, in intervals."""
    return series.timeline.times / (series.timeline.interval or 1)


def _without_ties(ticks: Floats, starts: Mask) -> Floats:
    """The ticks, with each row that has the time of the row before it put one interval after that row.

    The rows that follow are delayed by as much, until their own times catch up, as when a stuck clock is set right.
    """
    elapsed = np.diff(ticks, prepend=ticks[0])
    is_tied = (elapsed == 0) & ~starts
    if not is_tied.any():
        return ticks
    added_delay = np.where(is_tied, 1, -np.maximum(elapsed - 1, 0))
    added_delay[starts] = -len(ticks)  # enough to end any delay
    total = added_delay.cumsum()
    delay = total - np.minimum.accumulate(total)  # a running sum that never falls below 0
    return ticks + delay


def _velocity(values: Floats, ticks: Floats, starts: Mask) -> Floats:
    """The step to each reading, divided by the intervals that it took, or by 1 if fewer. NaN where a stretch starts."""
    elapsed = np.where(starts, np.nan, np.maximum(np.diff(ticks, prepend=0), 1))
    return np.diff(values, axis=1, prepend=0) / elapsed


def _limit(velocity: Floats, sigma: float) -> float:
    """One column's speed limit; infinite if it is no track."""
    acceleration = np.abs(np.diff(velocity))
    is_known = ~np.isnan(acceleration)
    acceleration = acceleration[is_known]
    speed = np.abs(velocity[1:])[is_known]
    if len(speed) < _FEWEST_STEPS:
        return np.inf
    upper_quartile = np.quantile(speed, 0.75)
    if upper_quartile == 0:
        return np.inf
    limit = _highest_real_speed(speed)
    is_smooth = np.median(acceleration[speed >= upper_quartile]) < _MOST_ACCELERATION * upper_quartile
    is_fine = len(np.unique(speed[speed <= limit].astype(np.float32))) > _FEWEST_SPEEDS
    return limit if is_smooth and is_fine and sigma > _STEPS_IN_A_SIGMA * limit else np.inf


def _highest_real_speed(speed: Floats) -> float:
    """A speed that only faults exceed: q94 × max(q94 / q80, 1.05)², from the 80th and the 94th percentile.

    One step in twenty may be a fault, so no higher percentile is safe. A longer tail gets a wider margin.
    """
    q80, q94 = np.quantile(speed, [0.8, 0.94])
    return float(q94 * max(q94 / q80, 1.05) ** 2)


def _parts_around(alarms: Ints, starts: Mask) -> list[slice]:
    """The runs of readings within `_REACH` of an alarm, each inside one stretch."""
    is_near = np.zeros(len(starts), dtype=bool)
    is_near[np.clip(alarms[:, None] + np.arange(-_REACH, _REACH), 0, len(starts) - 1)] = True
    first, lengths = runs(starts | (is_near != np.roll(is_near, 1)))
    return [slice(start, start + length) for start, length in zip(first, lengths, strict=True) if is_near[start]]


def _off_the_path(path: Floats, ticks: Floats) -> Mask:
    """The cells to blank. `path` is [track, reading], in units of the speed limit."""
    kept = _cheapest_path(_costs_of_steps(path, ticks))
    steady = np.array([np.interp(ticks, ticks[kept], line[kept]) for line in path])
    is_off = np.abs(path - steady) > _LEEWAY
    is_off[:, kept] = False
    for start, stop in pairwise(kept):
        skips_readings = stop > start + 1
        if skips_readings and math.dist(path[:, start], path[:, stop]) > ticks[stop] - ticks[start]:
            is_off[:, start:stop] = False  # still too fast without them, so the jump is real
    return is_off


def _costs_of_steps(path: Floats, ticks: Floats) -> Floats:
    """[reading, n]: the cost of coming to a reading from an earlier one, leaving out the n between them.

    It is n, plus a cost for ending away from where the local median velocity leads.
    """
    from scipy.ndimage import median_filter

    elapsed = np.diff(ticks, prepend=ticks[0])
    velocity = np.diff(path, axis=1, prepend=path[:, :1]) / np.maximum(elapsed, 1)
    local_velocity = median_filter(velocity, (1, _REACH + 1), mode="reflect")
    detrended = path - (local_velocity * elapsed).cumsum(axis=1)

    skipped = np.arange(_REACH)
    origin = np.arange(len(ticks))[:, None] - 1 - skipped
    is_before_the_start = origin < 0
    origin = np.maximum(origin, 0)
    miss = np.linalg.norm(detrended[:, :, None] - detrended[:, origin], axis=0)
    leeway = _LEEWAY * np.sqrt(np.maximum(ticks[:, None] - ticks[origin], 1))
    costs = skipped + np.minimum(_COST_OF_A_MISS * np.maximum(miss - leeway, 0), _COST_OF_A_JUMP)
    return np.where(is_before_the_start, np.inf, costs)


def _cheapest_path(costs: Floats) -> list[int]:
    """The readings on the path of least cost, by dynamic programming. Each one left out at either end costs 1 too."""
    count = len(costs)
    # The cost of the best path that ends at each reading, last reading first, so that a slice lines up with `costs`.
    total = np.full(count + _REACH, np.inf)
    previous = np.full(count, -1)
    for row in range(count):
        place = count - 1 - row
        options = total[place + 1 : place + 1 + _REACH] + costs[row]
        skipped = int(options.argmin())
        if row < _REACH and options[skipped] > row:  # it is cheaper to begin here
            total[place] = row
        else:
            total[place] = options[skipped]
            previous[row] = row - 1 - skipped
    skipped_at_end = int((total[:_REACH] + np.arange(_REACH)).argmin())
    kept = [count - 1 - skipped_at_end]
    while previous[kept[-1]] >= 0:
        kept.append(int(previous[kept[-1]]))
    return kept[::-1]
