"""Computes the robust statistics of a column's fingerprint, for each window of consecutive readings.

A fingerprint is the summary by which a renamed column is recognised. Throughout this module, `windows` is indexed
[column, window, row], and `keys` and `hours` are indexed [window, row].
"""

from enum import IntEnum

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask

FEWEST = 24  # A window needs this many values for any statistic other than its median.
_HARMONICS = 4  # The number of harmonics with which the daily cycle is fitted.
_HOURS_FOR_A_CYCLE = 18  # A window that spans fewer hours does not show the daily cycle.
_LEAST_SIZE = 0.05  # keeps the correlation of identical columns finite


class Trait(IntEnum):
    """The statistics of a single column that its fingerprint records. Each member is an index into an array of them.

    A fingerprint is the summary by which a renamed column is recognised. `LEVEL` (the median), `WIDTH` (of the range)
    and `STEP` (the typical change between readings) change with the column's unit. `DECIMALS` and `GRID` (the spacing
    of the values) describe the rounding of the values, which a change of unit destroys.
    """

    LEVEL = 0  # the median
    WIDTH = 1  # log(90th percentile - 10th percentile)
    STEP = 2  # log(typical move from one reading to the next)
    SMOOTHNESS = 3  # log(typical move over 6 readings / over 1)
    SWING = 4  # log(typical move over 12 readings / over 24), which shows the daily cycle of hourly data
    SKEW = 5  # Kelly's: (90th percentile + 10th percentile - 2 median) / (90th percentile - 10th percentile)
    REPEATS = 6  # the share of readings that equal the one before
    DECIMALS = 7  # the mean number of digits, counted from the hundreds down
    GRID = 8  # log(a small usual distance between two neighbouring values)


class Tie(IntEnum):
    """The statistics of a pair of columns that a fingerprint records. Each member is an index into an array of them.

    A fingerprint is the summary by which a renamed column is recognised. `OF_VALUES` and `OF_MOVES` are the
    correlations of the columns' values and of their changes, and do not depend on the units. `RATIO_OF_MOVES`, which
    compares the sizes of their changes, and `EXCESS`, which says how far one lies above the other, do.
    """

    OF_VALUES = 0  # the correlation of their values, on Fisher's scale
    OF_MOVES = 1  # the correlation of their changes over two readings, without the daily cycle
    RATIO_OF_MOVES = 2  # log(the first's typical move / the second's)
    EXCESS = 3  # how far the first lies above the second, relative to their sizes


def quantiles(values: Floats, *shares: float) -> Floats:
    """Return the nearest-rank quantiles of `values` along the last axis, ignoring NaN.

    `shares` are the quantiles to take, from 0 to 1, and the result's first axis has one entry for each.
    `np.nanquantile` is avoided because it would loop over the other axes.
    """
    ordered = np.sort(values)  # NaN comes last
    last = np.maximum(np.count_nonzero(~np.isnan(values), axis=-1, keepdims=True) - 1, 0)
    ranks = [np.rint(last * share).astype(np.int64) for share in shares]
    return np.array([np.take_along_axis(ordered, rank, axis=-1)[..., 0] for rank in ranks])


def median_and_spread(figures: Floats) -> Floats:
    """Return the median of `figures` along the last axis, and a robust estimate of their standard deviation.

    The two results are stacked along a new first axis. NaN is ignored.
    """
    low, median, high = quantiles(figures, 0.05, 0.5, 0.95)
    return np.array([median, np.maximum(high - median, median - low) / 1.8])


def traits_by_window(windows: Floats, keys: Ints) -> Floats:
    """Return every single-column statistic (`Trait`) for each window of readings, indexed [trait, column, window].

    `windows` holds the values, indexed [column, window, row]. `keys` holds each row's sensor, indexed [window, row]. A
    statistic is NaN where its window has too few values.
    """

    def log_move(lag: int) -> Floats:
        sizes = np.abs(_moves(windows, keys, lag))
        return _if_enough(np.log(quantiles(sizes, 0.4, 0.5, 0.6, 0.7, 0.8).mean(axis=0)), sizes)

    with np.errstate(all="ignore"):
        low, median, high = quantiles(windows, 0.1, 0.5, 0.9)
        steps = _moves(windows, keys, 1)
        log_step = log_move(1)
        traits = {
            Trait.LEVEL: median,
            Trait.WIDTH: _if_enough(np.log(high - low), steps),
            Trait.STEP: log_step,
            Trait.SMOOTHNESS: log_move(6) - log_step,
            Trait.SWING: log_move(12) - log_move(24),
            Trait.SKEW: _if_enough((high + low - 2 * median) / (high - low), steps),
            Trait.REPEATS: _mean_over_known(steps == 0, steps),
            Trait.DECIMALS: _mean_digits(windows),
            Trait.GRID: _log_grid(windows),
        }
    return np.array([traits[trait] for trait in Trait])


def ties_by_window(windows: Floats, keys: Ints, hours: Floats) -> Floats:
    """Return every statistic of a pair of columns (`Tie`) for each window of readings.

    The result is indexed [tie, column, other column, window]. `windows` holds the values, indexed [column, window,
    row]. `keys` and `hours` hold each row's sensor and hour of the day, indexed [window, row].
    """
    with np.errstate(all="ignore"):
        value_correlation, _ = _correlation_and_ratio(windows)
        moves = _without_daily_cycle(_moves(windows, keys, 2), hours)
        move_correlation, move_ratio = _correlation_and_ratio(moves)
        median_difference = quantiles(windows[:, None] - windows, 0.5)[0]
        both_sizes = _size(windows[:, None]) + _size(windows)
        excess = np.arcsinh(median_difference / both_sizes * 10)  # linear up to a tenth, then logarithmic
    return np.array([value_correlation, move_correlation, move_ratio, excess])


def _moves(windows: Floats, keys: Ints, lag: int) -> Floats:
    """Return each value minus the value `lag` rows before it in the same window.

    The difference is NaN where the earlier row belongs to another sensor, or lies before the window's start.
    """
    moves = np.full(windows.shape, np.nan)
    moves[..., lag:] = np.where(keys[:, lag:] == keys[:, :-lag], windows[..., lag:] - windows[..., :-lag], np.nan)
    return moves


def _if_enough(figure: Floats, source: Floats) -> Floats:
    """Return each window's statistic `figure`, or NaN where it is not finite or rests on too few values.

    A window needs at least `FEWEST` values in `source` that are not NaN.
    """
    is_enough = np.count_nonzero(~np.isnan(source), axis=-1) >= FEWEST
    return np.where(is_enough & np.isfinite(figure), figure, np.nan)


def _mean_over_known(amounts: Mask | Ints, source: Floats) -> Floats:
    """Return each window's sum of `amounts`, divided by the number of its values in `source` that are not NaN.

    The result is NaN for a window with fewer than `FEWEST` such values.
    """
    return _if_enough(np.sum(amounts, axis=-1) / np.count_nonzero(~np.isnan(source), axis=-1), source)


def _mean_digits(windows: Floats) -> Floats:
    """Return the mean number of digits in each window's values, counted from the hundreds place down.

    A value's count is how many of nine roundings, from thousands to five decimals, change the value. Values of zero are
    left out.
    """
    nonzero = np.where(windows == 0, np.nan, windows)
    is_changed = [(nonzero.round(decimals) != nonzero) & ~np.isnan(nonzero) for decimals in range(-3, 6)]
    return _mean_over_known(np.sum(is_changed, axis=0), nonzero)


def _log_grid(windows: Floats) -> Floats:
    gaps = np.diff(np.sort(windows), prepend=np.nan)
    small_gap = quantiles(np.where(gaps > 0, gaps, np.nan), 0.15)[0]
    return _if_enough(np.log(small_gap), windows)


def _size(values: Floats) -> Floats:
    """Return a robust measure of how far the values typically lie from zero, along the last axis.

    The measure is the mean of the 45th, 60th and 75th percentiles of the absolute values.
    """
    return quantiles(np.abs(values), 0.45, 0.6, 0.75).mean(axis=0)


def _correlation_and_ratio(windows: Floats) -> tuple[Floats, Floats]:
    """Return the robust correlation and the log ratio of spreads for each pair of columns x and y, in each window.

    Both arrays are indexed [x, y, window]. The ratio is log(size(x) / size(y)), where size is a robust spread about the
    median. The correlation is Gnanadesikan and Kettenring's, on Fisher's scale: log(size(u + v) / size(u - v)), where u
    and v are x and y scaled to size 1.
    """
    paired = windows[:, None] + 0 * windows  # [x, y, window, row]: x, but NaN where y is
    paired -= quantiles(paired, 0.5)[0, ..., None]
    sizes = _size(paired)
    u = paired / sizes[..., None]
    v = u.swapaxes(0, 1)
    correlation = np.log((_size(u + v) + _LEAST_SIZE) / (_size(u - v) + _LEAST_SIZE))
    ratio = np.log(sizes / sizes.swapaxes(0, 1))
    known = np.where(np.isfinite(u), u, np.nan)
    return _if_enough(correlation, known), _if_enough(ratio, known)


def _without_daily_cycle(moves: Floats, hours: Floats) -> Floats:
    """Return the changes between readings, `moves`, with each window's daily cycle subtracted.

    The cycle is fitted by a ridge regression on the harmonics of the day, from each row's hour in `hours`. It is
    removed because any two columns with a daily cycle correlate. What remains is shared only by readings of the same
    moment.
    """
    angles = np.arange(1, _HARMONICS + 1)[:, None] * hours[:, None] * np.pi / 12
    waves = np.nan_to_num(np.concatenate([np.sin(angles), np.cos(angles)], axis=1))  # [window, wave, row]
    waves *= (np.ptp(hours, axis=1) > _HOURS_FOR_A_CYCLE)[:, None, None]
    low, high = quantiles(moves, 0.05, 0.95)[..., None]
    clipped = np.nan_to_num(np.clip(moves, low, high)).swapaxes(0, 1)  # [window, column, row]
    weights = np.linalg.solve(waves @ waves.mT + np.eye(2 * _HARMONICS), waves @ clipped.mT)
    return moves - (weights.mT @ waves).swapaxes(0, 1)
