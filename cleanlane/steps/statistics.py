"""Robust statistics that several steps learn from a sample, such as each column's quantiles and usual changes.

Most functions take a matrix [column, row] or a `Series`, and return one figure for each column.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.compiled import compiled, inlined
from cleanlane.schema.inference.kinds import decimals_of
from cleanlane.steps.series import DAY, Series
from cleanlane.steps.spans import beyond, middle_two
from cleanlane.steps.track import Track, is_edge

_DAILY_RIDGE = 10  # draws the daily cycle toward none where readings are few
_FARTHEST_NEIGHBOUR = 8  # rows; a reading beyond a longer gap is no neighbour
_SHARE_AT_REST = 0.75  # a column is mostly at rest if over this share of its readings have one value
_POOLED_WEIGHT = 0.1  # the mean of all sensors counts as so many readings, so a sensor with none gets that mean
_READINGS_FOR_PRECISION = 5000  # more would only take longer

# These floors keep a column that is smooth in the sample from having its first small kink called a fault.
_LEAST_JUMP = 0.05  # standard deviations
_LEAST_STEP = 0.03

_SWITCH_WINDOW = 16  # readings
_SWITCH_STRIDE = 4  # readings from one window to the next
_FEWEST_MOVES = 8  # windows with a large move; fewer show no pattern
_SHARE_IN_ONE_STEP = 0.55  # in a switched column, one step makes this share of the distance that a window travels


def quantile(values: Floats, share: float, default: float = 0.0) -> Floats:
    """Return the `share` quantile of each column of a matrix [column, row], ignoring missing cells.

    `share` is from 0 to 1. A column whose cells are all missing gets `default`.
    """
    known = (line[~np.isnan(line)] for line in values)
    return np.array([np.quantile(line, share) if len(line) else default for line in known])


def quantile_by_column(figures: Floats, column: Ints, columns: int, share: float) -> Floats:
    """Return the `share` quantile of each column's figures, or infinity for a column that has none.

    `figures` is one flat array for all columns, and `column` says which column each figure belongs to. `columns` is the
    number of columns, and `share` is from 0 to 1.
    """
    groups = (figures[column == index] for index in range(columns))
    return np.array([np.quantile(group, share) if len(group) else np.inf for group in groups])


def mean(values: Floats) -> Floats:
    """Return the mean of each column of a matrix [column, row], ignoring missing cells. An empty column gets 0."""
    return np.nansum(values, axis=1) / np.maximum(np.count_nonzero(~np.isnan(values), axis=1), 1)


def spread(values: Floats) -> Floats:
    """Return the standard deviation σ of each column of a matrix [column, row], ignoring missing cells.

    An empty or constant column gets 1, so that it is always safe to divide by the result.
    """
    known = (line[~np.isnan(line)] for line in values)
    deviations = np.array([line.std() if len(line) else 0.0 for line in known])
    return np.where(deviations == 0, 1.0, deviations)


def mostly_at_rest(values: Floats) -> Mask:
    """Return a mask of the columns that hold one value in over three quarters of their readings, as rain does.

    The bursts of such a column are real, and must not be taken for faults.
    """
    at_median = np.count_nonzero(values == quantile(values, 0.5)[:, None], axis=1)
    return at_median > _SHARE_AT_REST * (~np.isnan(values)).sum(axis=1)


@inlined
def neighbour_band(track: Track, position: int) -> tuple[float, float, bool]:
    """Return the band in which a reading agrees with its neighbours, as (low, high, is at an end).

    The neighbours are the two readings on each side of `position`, and the band runs between the middle two of those
    four values. Clipping the reading to the band gives the five-point median. A ramp or a change of level stays inside
    the band, but a spike one or two readings wide does not.

    A reading is at an end if it is a sensor's first or last, or lies beside a long gap. The neighbours on its other
    side then count twice.
    """
    values = track.values
    has_before = not _is_break(track, position)
    has_after = not _is_break(track, position + 1)
    before = values[position - 1] if has_before else math.nan
    after = values[position + 1] if has_after else math.nan
    earlier = values[position - 2] if has_before and not _is_break(track, position - 1) else before
    later = values[position + 2] if has_after and not _is_break(track, position + 2) else after
    if not has_before:
        before, earlier = after, later
    elif not has_after:
        after, later = before, earlier
    low, high = middle_two(earlier, before, after, later)
    return low, high, not (has_before and has_after)


@inlined
def _is_break(track: Track, position: int) -> bool:
    return is_edge(track.starts, position) or track.cells[position] - track.cells[position - 1] > _FARTHEST_NEIGHBOUR


def distances_from_the_median(track: Track) -> Floats:
    """Return each reading's distance from the median of itself and the two readings on each side, in its own unit."""
    distances = np.empty(len(track.values))
    _measure_distances(track, distances)
    return distances


@compiled
def _measure_distances(track: Track, distances: Floats) -> None:
    for position in range(len(distances)):
        low, high, _ = neighbour_band(track, position)
        distances[position] = beyond(track.values[position], low, high)


def distance_outside(values: Floats, low: Floats, high: Floats) -> Floats:
    """Return how far each value lies below `low` or above `high`. The result is 0 between them, or if both are NaN."""
    return np.fmax(np.fmax(low - values, values - high), 0.0)


def usual_jumps(series: Series, share: float) -> tuple[Floats, Floats]:
    """Return two arrays that say how far a good reading of each column may stand out, in the column's unit.

    The first is for readings with neighbours on both sides. It is the `share` quantile of the distance from the
    five-point median, but at least the column's resolution and 5% of its standard deviation.

    The second is for the readings at either end of a sensor's unbroken run. It is the `share` quantile of the change
    from one reading to the next, and is never smaller than the first.
    """
    track = series.track
    jump = quantile_by_column(distances_from_the_median(track), track.column, len(series.values), share)
    jump = np.maximum(jump, np.maximum(_LEAST_JUMP * spread(series.values), _resolution(series.values)))
    return jump, np.maximum(_step_quantile(series, share), jump)


def usual_step(series: Series, share: float) -> Floats:
    """Return the `share` quantile of each column's absolute change from one reading to the next, in the column's unit.

    The result is at least the column's resolution and 3% of its standard deviation. A column with no two consecutive
    readings gets its standard deviation.
    """
    step = _step_quantile(series, share)
    sigma = spread(series.values)
    floor = np.maximum(_LEAST_STEP * sigma, _resolution(series.values))
    return np.where(np.isinf(step), sigma, np.maximum(step, floor))


def _step_quantile(series: Series, share: float) -> Floats:
    track = series.track
    is_inside = ~track.starts
    return quantile_by_column(track.steps[is_inside], track.column[is_inside], len(series.values), share)


def precision(values: Floats) -> Ints:
    """Return how many decimals each column of a matrix [column, row] is written with, such as -2 for whole hundreds."""
    return np.array([_decimals(line[~np.isnan(line)][:: len(line) // _READINGS_FOR_PRECISION + 1]) for line in values])


def _decimals(known: Floats) -> int:
    """Return how many decimals a column's known values are written with, or a negative number if they end in zeros.

    The result is -1 for tens, -2 for hundreds and -3 for thousands. That takes a column of whole numbers with at least
    ten distinct values, in which nine in ten of the nonzero values end in so many zeros.
    """
    decimals = decimals_of(known)
    if decimals or len(np.unique(known)) < 10:
        return decimals
    nonzero = known[known != 0]
    return -sum(1 for zeros in (1, 2, 3) if np.mean(nonzero % 10**zeros == 0) >= 0.9)


def switch_size(series: Series) -> Floats:
    """Return the least change that counts as a switch in each column, or infinity for a column that does not switch.

    A column *switches* if it makes its large moves from one reading to the next, as a lamp does. Its least switch is
    its standard deviation. A column that holds one value most of the time does not count as switching.
    """
    sizes = spread(series.values)
    for line, values in enumerate(series.values):
        if not _moves_in_single_steps(values, series.timeline.starts, sizes[line]):
            sizes[line] = np.inf
    return np.where(mostly_at_rest(series.values), np.inf, sizes)


def _moves_in_single_steps(values: Floats, starts: Mask, sigma: float) -> bool:
    """Return whether a column makes its large moves all at once, as a lamp does, and not gradually.

    The test looks at windows of 16 readings whose ends differ by more than `sigma`, and needs at least eight of them.
    In the median window, one change between consecutive readings must make at least 55% of the distance travelled.
    """
    steps = np.where(starts, np.nan, np.abs(np.diff(values, prepend=np.nan)))
    if len(steps) < _SWITCH_WINDOW:
        return False
    windows = sliding_window_view(steps, _SWITCH_WINDOW)[::_SWITCH_STRIDE]
    first = np.arange(len(windows)) * _SWITCH_STRIDE
    has_moved = np.abs(values[first + _SWITCH_WINDOW - 1] - values[first]) > sigma
    windows = windows[has_moved & ~np.isnan(windows).any(axis=1)]
    if len(windows) < _FEWEST_MOVES:
        return False
    return bool(np.median(windows.max(axis=1) / windows.sum(axis=1)) >= _SHARE_IN_ONE_STEP)


def daily_cycle(centred: Series) -> Floats:
    """Return each column's daily cycle as weights on the six `daily_waves`, in a matrix [column, wave].

    `centred` holds the readings less their sensor's mean. The weights are fitted by ridge regression. They are all zero
    if the series has no time, or spans under three days.
    """
    times = centred.timeline.times
    waves = centred.timeline.daily_waves
    weights = np.zeros((len(centred.values), len(waves)))
    if not centred.timeline.interval or np.ptp(times) < 3 * DAY:
        return weights
    for column, line in enumerate(centred.values):
        known = ~np.isnan(line)
        seen = waves[:, known]
        weights[column] = np.linalg.solve(seen @ seen.T + _DAILY_RIDGE * np.eye(len(waves)), seen @ line[known])
    return weights


def key_levels(series: Series) -> Floats:
    """Return each sensor's mean in each column, as a matrix [column, sensor].

    One more entry, the last, holds the mean over all sensors. A sensor with no readings in a column gets that mean too.
    """
    keys = len(series.timeline.keys)
    levels = np.zeros((len(series.values), keys + 1))
    for column, line in enumerate(series.values):
        known = ~np.isnan(line)
        key = series.timeline.key_of_row[known]
        pooled = line[known].mean() if known.any() else np.nan
        total = np.bincount(key, weights=line[known], minlength=keys)
        count = np.bincount(key, minlength=keys)
        levels[column, :-1] = (total + _POOLED_WEIGHT * pooled) / (count + _POOLED_WEIGHT)
        levels[column, -1] = pooled
    return levels


def level_of_row(series: Series, positions: dict[str, int]) -> Ints:
    """Return the index of each row's sensor in a matrix of learned means, such as `key_levels` gives.

    `positions` maps each key of the sample to its index. A sensor that was not in the sample gets -1, which picks the
    mean over all sensors.
    """
    return np.array([positions.get(key, -1) for key in series.timeline.keys])[series.timeline.key_of_row]


def _resolution(values: Floats) -> Floats:
    """Return each column's resolution, which is the median distance between its sorted distinct values.

    A column with fewer than two distinct values gets 0.
    """
    steps = (np.diff(np.unique(line[~np.isnan(line)])) for line in values)
    return np.array([np.median(step) if len(step) else 0.0 for step in steps])
