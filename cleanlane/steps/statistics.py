"""Robust statistics that several steps learn, one figure for each column."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.steps.series import Series, Track, runs
from cleanlane.tables.kinds import decimals_of

DAY = 86400
_HARMONICS = 3
_FARTHEST_NEIGHBOUR = 8  # rows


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
    """Each line's standard deviation; 1 where it has none."""
    known = (line[~np.isnan(line)] for line in values)
    return np.array([(line.std() if len(line) else 0.0) or 1.0 for line in known])


def mostly_at_rest(values: Floats) -> Mask:
    """Which columns hold one value most of the time, as rain does. Their rare bursts are the signal."""
    known = ~np.isnan(values)
    return np.count_nonzero(values == quantile(values, 0.5)[:, None], axis=1) > 0.75 * known.sum(axis=1)


def neighbour_band(track: Track, values: Floats) -> tuple[Floats, Floats, Mask]:
    """For each cell, the middle two of its four nearest neighbours, and whether it ends a stretch.

    Clipping a value to this band gives the five-point median. A ramp or a step stays inside it; a spike
    one or two readings wide does not. Where a stretch ends or a long gap begins, the other side counts twice.
    """
    # Two NaN between stretches turn every neighbour into a plain slice; fmin and fmax pass over them.
    at_end = track.starts.copy()
    at_end[1:] |= track.cells[1:] - track.cells[:-1] > _FARTHEST_NEIGHBOUR
    first, lengths = runs(at_end)
    places = np.arange(len(values)) + np.repeat(2 * np.arange(len(first)), lengths)
    padded = np.full(len(values) + 2 * len(first) + 3, np.nan)
    padded[2:][places] = values
    lower, higher = np.fmin(padded[:-1], padded[1:]), np.fmax(padded[:-1], padded[1:])
    one, other = np.fmax(lower[:-3], lower[3:]).take(places), np.fmin(higher[:-3], higher[3:]).take(places)
    at_end[first + lengths - 1] = True
    return np.minimum(one, other), np.maximum(one, other), at_end


def distance_outside(values: Floats, low: Floats, high: Floats) -> Floats:
    """How far each value lies outside its band; 0 inside it, or where there is no band."""
    return np.fmax(np.fmax(low - values, values - high), 0.0)


def usual_jumps(series: Series, share: float) -> tuple[Floats, Floats]:
    """How far good readings stray from their neighbours: inside a stretch, and at its end."""
    track, values = series.known()
    columns = len(series.values)
    inside = distance_outside(values, *neighbour_band(track, values)[:2])
    steps = np.abs(np.diff(values))[~track.starts[1:]]
    # The floor keeps a column that is smooth in the sample from having its first small kink called a fault.
    floor = np.maximum(0.05 * spread(series.values), _resolution(series.values))
    jump = np.maximum(quantile_by_column(inside, track.column, columns, share), floor)
    step = quantile_by_column(steps, track.column[1:][~track.starts[1:]], columns, share)
    return jump, np.maximum(step, jump)


def usual_step(series: Series, share: float) -> Floats:
    """The step from one reading to the next that this share of steps stay under."""
    track, values = series.known()
    inside = ~track.starts[1:]
    step = quantile_by_column(np.abs(np.diff(values))[inside], track.column[1:][inside], len(series.values), share)
    floor = np.maximum(0.03 * spread(series.values), _resolution(series.values))
    return np.where(np.isinf(step), spread(series.values), np.maximum(step, floor))


def precision(values: Floats) -> Ints:
    """How many decimals each line is written with; -2 for one that counts in hundreds."""

    def of(known: Floats) -> int:
        if (decimals := decimals_of(known)) or len(np.unique(known)) < 10:
            return decimals
        return -sum(np.mean(known[known != 0] % 10**zeros == 0) >= 0.9 for zeros in (1, 2, 3))

    return np.array([of(line[~np.isnan(line)][:: len(line) // 5000 + 1]) for line in values])


def switch_size(series: Series) -> Floats:
    """For a column that makes its large moves in one step, as a lamp does, the size of one; else infinite."""
    sizes = spread(series.values)
    for line, values in enumerate(series.values):
        steps = np.abs(np.diff(values, prepend=np.nan))
        steps = np.where(series.timeline.starts, np.nan, steps)[: len(steps) // 4 * 4]
        windows = sliding_window_view(steps, 16)[::4] if len(steps) >= 16 else np.empty((0, 16))
        moved = np.abs(values[15::4][: len(windows)] - values[::4][: len(windows)]) > sizes[line]
        windows = windows[moved & ~np.isnan(windows).any(axis=1)]
        if len(windows) < 8 or np.median(windows.max(axis=1) / windows.sum(axis=1)) < 0.55:
            sizes[line] = np.inf
    return np.where(mostly_at_rest(series.values), np.inf, sizes)


def daily_waves(times: Floats) -> Floats:
    """The sines and cosines that a daily cycle is made of."""
    angles = np.arange(1, _HARMONICS + 1)[:, None] * (times % DAY) * (2 * np.pi / DAY)
    return np.concatenate([np.sin(angles), np.cos(angles)])


def daily_cycle(centred: Series) -> Floats:
    """Each column's weight on each of those waves; none if the readings span under three days."""
    weights, waves = np.zeros((len(centred.values), 2 * _HARMONICS)), daily_waves(centred.timeline.times)
    if centred.timeline.interval and np.ptp(centred.timeline.times) >= 3 * DAY:
        for own, line in zip(weights, centred.values, strict=True):
            seen = waves[:, ~np.isnan(line)]
            own[:] = np.linalg.solve(seen @ seen.T + 10 * np.eye(len(waves)), seen @ line[~np.isnan(line)])
    return weights


def key_levels(series: Series) -> Floats:
    """Each key's mean in each column, drawn toward the mean over all keys, which is the last entry."""
    keys, key_of_row = len(series.timeline.keys), series.timeline.key_of_row
    levels = np.zeros((len(series.values), keys + 1))
    for level, line in zip(levels, series.values, strict=True):
        known = ~np.isnan(line)
        level[-1] = line[known].mean() if known.any() else np.nan
        total, count = (np.bincount(key_of_row[known], weights, keys) for weights in (line[known], None))
        level[:-1] = (total + 0.1 * level[-1]) / (count + 0.1)
    return levels


def level_of_row(series: Series, positions: dict[str, int]) -> Ints:
    """For each row, its key's entry among learned levels; the pooled entry for a key never seen."""
    return np.array([positions.get(key, -1) for key in series.timeline.keys])[series.timeline.key_of_row]


def _resolution(values: Floats) -> Floats:
    steps = (np.diff(np.unique(line[~np.isnan(line)])) for line in values)
    return np.array([np.median(step) if len(step) else 0.0 for step in steps])
