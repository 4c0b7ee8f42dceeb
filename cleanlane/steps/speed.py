"""The steps for trajectories: the rate-of-change test `TooFast`, and `FillPath`, which fills their short gaps.

A *trajectory* is a column that moves smoothly, and much further than it can from one reading to the next, such as a GPS
position, a level or a total. Its errors are the size of a few such moves. That is tiny beside its standard deviation σ,
so the cleaning steps that measure in σ miss them.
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

# These decide whether a column is a trajectory. A step, here, is the change from one reading to the next.
_FEWEST_STEPS = 200  # the sample must have this many steps of the column
_STEPS_IN_A_SIGMA = 25  # the column must need over this many of its fastest steps to cross its σ
_MOST_ACCELERATION = 0.6  # the limit on the median change of speed, as a share of the speed
_FEWEST_SPEEDS = 10  # with no more distinct speeds than this, the steps are only counts of the column's last digit

# These steer the search for a steady path. A distance of 1 is what the speed limit allows in one usual interval.
_ALARM = 1.4  # the search runs only near a step that is faster than this
_REACH = 24  # readings; an excursion that lasts longer is taken for a real jump
_LEEWAY = 0.25  # a reading that misses the path by less than this is only noisy
_COST_OF_A_MISS = 5  # for each unit of distance, where leaving out one reading costs 1
_COST_OF_A_JUMP = 16  # the most that any miss costs


@dataclass(frozen=True)
class Speeds:
    """The speed limits that `TooFast` learns for a stream's trajectories, which are columns such as a GPS position.

    `own` has each column's limit, in the column's unit per usual interval between readings. It is infinite for a column
    that is no trajectory. `joint` limits the speed of all trajectories together, which is the Euclidean length of their
    speeds after each is divided by its own limit.
    """

    own: Floats
    joint: float


@dataclass(frozen=True)
class TooFast(Step[Speeds]):
    """Blank the fewest readings that leave a steady path where a trajectory exceeds 1.4 times its learned speed limit.

    A *trajectory* is a column that moves smoothly and far, such as a GPS position. All of a stream's trajectories are
    judged together, as one path. In a row that is left out of the path, only the columns that are off the path are
    blanked. If the position jumps away and stays away for over 24 readings, it is kept, as a real jump.

    The limit is learned from the sample, so the step has no settings.

    Examples
    --------
    The sample moves by 0.5 to 1.5 with each reading, so a sudden excursion of 20 is blanked.

    >>> from cleanlane.steps.series import Timeline
    >>> def series(values):
    ...     timeline = Timeline.of_sorted(None, np.zeros(len(values), dtype=int), ["a"], None)
    ...     return Series(np.array([values], dtype=float), timeline)
    >>> state = TooFast().fit(series(np.cumsum(1 + 0.5 * np.sin(np.arange(400) / 10))))
    >>> TooFast().apply(series([0, 1, 2, 23, 4, 5, 6]), state).tolist()
    [[0.0, 1.0, 2.0, nan, 4.0, 5.0, 6.0]]
    """

    name = "too_fast"
    reason = "too fast"
    uses = Uses.KEY | Uses.TIME
    # The tuner measures errors in σ, and so cannot see this step's worth. A stream with trajectories always gets it.
    for_streams = for_tables = False

    def fit(self, series: Series) -> Speeds:
        """Return the speed limits of the sample's trajectories, which are the columns that move smoothly and far."""
        velocity = _velocity(series.values, _ticks(series), series.timeline.starts)
        own = np.array([_limit(line, sigma) for line, sigma in zip(velocity, spread(series.values), strict=True)])
        is_trajectory = np.isfinite(own)
        speed = np.linalg.norm(velocity[is_trajectory] / own[is_trajectory, None], axis=0)
        speed = speed[speed > 0]
        return Speeds(own=own, joint=_highest_real_speed(speed) if len(speed) else np.inf)

    def apply(self, series: Series, state: Speeds) -> Floats:
        """Return the series' values, with NaN in the cells where a trajectory leaves its steady path too fast."""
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
        """Return how many readings from before a batch the step needs, which is 24.

        A position that jumps away and comes back is blanked only if it returns within that many readings.
        """
        return _REACH


@dataclass(frozen=True)
class FillPath(Step[Speeds]):
    """Fill a gap of up to 24 readings in a trajectory, such as a GPS position, along a straight line in time.

    The line runs between the readings on either side of the gap, so the gap must have both. Other columns and longer
    gaps are left for a later step. The step has no settings.

    Trajectories need a fill of their own because the tuner chooses the other fills by their error in standard
    deviations. On that scale, missing a trajectory by the distance of several readings does not show.

    Examples
    --------
    >>> from cleanlane.steps.series import Timeline
    >>> def series(values):
    ...     timeline = Timeline.of_sorted(None, np.zeros(len(values), dtype=int), ["a"], None)
    ...     return Series(np.array([values], dtype=float), timeline)
    >>> state = FillPath().fit(series(np.cumsum(1 + 0.5 * np.sin(np.arange(400) / 10))))
    >>> FillPath().apply(series([0, 1, np.nan, np.nan, 4, np.nan]), state).round(1).tolist()
    [[0.0, 1.0, 2.0, 3.0, 4.0, nan]]
    """

    name = "fill_path"
    reason = "interpolated along its path"
    uses = Uses.KEY | Uses.TIME
    for_streams = for_tables = False

    def fit(self, series: Series) -> Speeds:
        """Return the speed limits that `TooFast` would learn. A finite limit marks a column as a trajectory to fill."""
        return TooFast().fit(series)

    def apply(self, series: Series, state: Speeds) -> Floats:
        """Return the series' values with each gap of up to 24 readings in a trajectory filled along a straight line."""
        gaps = gaps_of(series)
        is_short = gaps.row_after - gaps.row_before <= _REACH + 1
        is_filled = np.isfinite(state.own)[gaps.column] & is_short & ~np.isnan(gaps.before + gaps.after)
        return series.changed(gaps.cells[is_filled], gaps.line[is_filled])


def _ticks(series: Series) -> Floats:
    """Return each row's time, counted in the stream's usual intervals between readings."""
    return series.timeline.times / (series.timeline.interval or 1)


def _without_ties(ticks: Floats, starts: Mask) -> Floats:
    """Return the rows' times, with each row that repeats the previous row's time moved to one interval after that row.

    Both `ticks` and the result are counted in usual intervals between readings. The rows that follow are delayed by as
    much, until their own times catch up, as when a stuck clock is set right.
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
    """Return each reading's change from the previous one per usual interval of time, as a matrix [column, row].

    A change that took less than one interval counts as taking one. The result is NaN in the rows that `starts` marks,
    which have no previous reading.
    """
    elapsed = np.where(starts, np.nan, np.maximum(np.diff(ticks, prepend=0), 1))
    return np.diff(values, axis=1, prepend=0) / elapsed


def _limit(velocity: Floats, sigma: float) -> float:
    """Return one column's speed limit in its unit per usual interval, or infinity if the column is not a trajectory.

    `velocity` has the column's changes per interval in the sample, and `sigma` is its standard deviation. A trajectory
    changes its speed smoothly, has more than ten distinct speeds, and needs over 25 intervals at the limit to cross
    `sigma`. At least 200 speeds are needed to tell.
    """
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
    """Return a speed that only faults exceed, estimated from a sample's speeds and in their unit.

    The result is q94 × max(q94 / q80, 1.05)², where q80 and q94 are the 80th and the 94th percentile. One speed in
    twenty may come from a fault, so no higher percentile is safe. A longer tail gets a wider margin.
    """
    q80, q94 = np.quantile(speed, [0.8, 0.94])
    return float(q94 * max(q94 / q80, 1.05) ** 2)


def _parts_around(alarms: Ints, starts: Mask) -> list[slice]:
    """Return slices that cover the readings within 24 of an alarm, which is a reading that was reached too fast.

    `alarms` holds the indexes of those readings. No slice crosses the start of a stretch, which is one sensor's
    unbroken run of rows.
    """
    is_near = np.zeros(len(starts), dtype=bool)
    is_near[np.clip(alarms[:, None] + np.arange(-_REACH, _REACH), 0, len(starts) - 1)] = True
    first, lengths = runs(starts | (is_near != np.roll(is_near, 1)))
    return [slice(start, start + length) for start, length in zip(first, lengths, strict=True) if is_near[start]]


def _off_the_path(path: Floats, ticks: Floats) -> Mask:
    """Return a mask of the cells that stray from the steadiest path through some readings, and so are to be blanked.

    `path` and the result are matrices [trajectory, reading]. In `path`, a distance of 1 is what the speed limit allows
    in one usual interval. `ticks` has each reading's time in such intervals.
    """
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
    """Return the cost of each move that a steady path could make from one reading to a later one.

    The path is the series of positions that is left once the faulty readings are dropped. Entry [reading, n] is the
    cost of coming to that reading from an earlier one, and leaving out the n readings between them. The cost is n, plus
    a penalty for ending away from where the local median velocity leads.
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
    """Return the indexes of the readings to keep, so that the path through them has the least total cost.

    The method is dynamic programming. `costs[reading, n]` is the cost of coming to a reading after leaving out the n
    before it. Each reading that is left out before the path's start or after its end costs 1.
    """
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
