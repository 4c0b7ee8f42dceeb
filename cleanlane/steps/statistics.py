"""Robust statistics that several steps learn, one figure for each column."""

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
_SHARE_AT_REST = 0.75  # of a column's readings
_POOLED_WEIGHT = 0.1  # readings; it gives a key with none of its own the level of all keys
_READINGS_FOR_PRECISION = 5000  # more would only take longer

# These floors keep a column that is smooth in the sample from having its first small kink called a fault.
_LEAST_JUMP = 0.05  # standard deviations
_LEAST_STEP = 0.03

_SWITCH_WINDOW = 16  # readings
_SWITCH_STRIDE = 4  # readings from one window to the next
_FEWEST_MOVES = 8  # windows with a large move; fewer show no pattern
_SHARE_IN_ONE_STEP = 0.55  # of the distance that a window travels


def quantile(values: Floats, share: float, default: float = 0.0) -> Floats:
    """Each line's quantile, without its missing cells; `default` for a line that has no others."""
    known = (line[~np.isnan(line)] for line in values)
    return np.array([np.quantile(line, share) if len(line) else default for line in known])


def quantile_by_column(figures: Floats, column: Ints, columns: int, share: float) -> Floats:
    """The quantile of the figures that belong to each column; infinite where none do."""
    groups = (figures[column == index] for index in range(columns))
    return np.array([np.quantile(group, share) if len(group) else np.inf for group in groups])


def mean(values: Floats) -> Floats:
    """Each line's mean; 0 where it has none."""
    return np.nansum(values, axis=1) / np.maximum(np.count_nonzero(~np.isnan(values), axis=1), 1)


def spread(values: Floats) -> Floats:
    """Each line's standard deviation, σ. It is 1 for an empty or constant line, so that it can be divided by."""
    known = (line[~np.isnan(line)] for line in values)
    deviations = np.array([line.std() if len(line) else 0.0 for line in known])
    return np.where(deviations == 0, 1.0, deviations)


def mostly_at_rest(values: Floats) -> Mask:
    """Which columns hold one value in over three quarters of their readings, as rain does. Their bursts are real."""
    at_median = np.count_nonzero(values == quantile(values, 0.5)[:, None], axis=1)
    return at_median > _SHARE_AT_REST * (~np.isnan(values)).sum(axis=1)


@inlined
def neighbour_band(track: Track, position: int) -> tuple[float, float, bool]:
    """Return the lower and the higher of the middle two of a reading's four neighbours, and whether it is at an end.

    Clipping a value to this band gives the five-point median. A ramp or a step stays inside it; a spike
    one or two readings wide does not. At an end of a stretch or of a long gap, the other side counts twice.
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
    """Return each reading's distance from its five-point median."""
    distances = np.empty(len(track.values))
    _measure_distances(track, distances)
    return distances


@compiled
def _measure_distances(track: Track, distances: Floats) -> None:
    for position in range(len(distances)):
        low, high, _ = neighbour_band(track, position)
        distances[position] = beyond(track.values[position], low, high)


def distance_outside(values: Floats, low: Floats, high: Floats) -> Floats:
    """How far each value lies outside its band; 0 inside it, or where there is no band."""
    return np.fmax(np.fmax(low - values, values - high), 0.0)


def usual_jumps(series: Series, share: float) -> tuple[Floats, Floats]:
    """Each column's `share` quantile of the distance from the five-point median, and of the step between readings.

    The first is for readings inside a stretch. The second, which is never smaller, is for those at its ends.
    """
    track = series.track
    jump = quantile_by_column(distances_from_the_median(track), track.column, len(series.values), share)
    jump = np.maximum(jump, np.maximum(_LEAST_JUMP * spread(series.values), _resolution(series.values)))
    return jump, np.maximum(_step_quantile(series, share), jump)


def usual_step(series: Series, share: float) -> Floats:
    """Each column's `share` quantile of the step from one reading to the next; its σ if it has no steps."""
    step = _step_quantile(series, share)
    sigma = spread(series.values)
    floor = np.maximum(_LEAST_STEP * sigma, _resolution(series.values))
    return np.where(np.isinf(step), sigma, np.maximum(step, floor))


def _step_quantile(series: Series, share: float) -> Floats:
    track = series.track
    is_inside = ~track.starts
    return quantile_by_column(track.steps[is_inside], track.column[is_inside], len(series.values), share)


def precision(values: Floats) -> Ints:
    """How many decimals each line is written with; -2 for one that counts in hundreds."""
    return np.array([_decimals(line[~np.isnan(line)][:: len(line) // _READINGS_FOR_PRECISION + 1]) for line in values])


def _decimals(known: Floats) -> int:
    """Negative if there are at least ten distinct values, all whole, and nine in ten end in zeros."""
    decimals = decimals_of(known)
    if decimals or len(np.unique(known)) < 10:
        return decimals
    nonzero = known[known != 0]
    return -sum(1 for zeros in (1, 2, 3) if np.mean(nonzero % 10**zeros == 0) >= 0.9)


def switch_size(series: Series) -> Floats:
    """For each switched column, the least difference that counts as a switch, which is its σ. Infinite for the others.

    A switched column makes its large moves in one step, as a lamp does.
    """
    sizes = spread(series.values)
    for line, values in enumerate(series.values):
        if not _moves_in_single_steps(values, series.timeline.starts, sizes[line]):
            sizes[line] = np.inf
    return np.where(mostly_at_rest(series.values), np.inf, sizes)


def _moves_in_single_steps(values: Floats, starts: Mask, sigma: float) -> bool:
    """Whether, in the windows that move by over `sigma`, one step usually makes most of the distance."""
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
    """Each column's weights on `daily_waves`, by ridge regression; zeros if the readings span under three days."""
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
    """Each key's mean in each column, as [column, key]. One more entry, the last, is the mean over all keys."""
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
    """For each row, its key's entry among learned levels; the pooled entry for a key never seen."""
    return np.array([positions.get(key, -1) for key in series.timeline.keys])[series.timeline.key_of_row]


def _resolution(values: Floats) -> Floats:
    """Each line's median distance between its distinct values."""
    steps = (np.diff(np.unique(line[~np.isnan(line)])) for line in values)
    return np.array([np.median(step) if len(step) else 0.0 for step in steps])
