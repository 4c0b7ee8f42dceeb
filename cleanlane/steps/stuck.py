"""Finding a sensor that repeats its last value."""

from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.steps.base import PerColumn, Step, by_column, tunable
from cleanlane.steps.scope import Uses
from cleanlane.steps.series import Series, Track, runs
from cleanlane.steps.spans import spread_out
from cleanlane.steps.statistics import quantile_by_column

_RESTS_PER_COLUMN = 3
_LIVELY_RUN = 4  # a column whose runs are no longer than this is never flat for real
_LONGEST_FAULT = 48  # in any other column, a longer run is taken for a machine at a standstill


@dataclass(frozen=True)
class Repeats:
    usual_run: Floats
    rests: Floats  # such as 0, or a detection limit
    freezes: bool  # whether whole rows repeat in the sample, as they do where a source pads its own gaps


def repeats(series: Series) -> tuple[Track, Floats, Ints, Ints]:
    """The known cells, their values, and the first position and the length of each run of one value."""
    track, values = series.known()
    starts = track.starts.copy()
    starts[1:] |= values[1:] != values[:-1]
    return track, values, *runs(starts)


def resting_values(series: Series) -> Floats:
    """For each column, the few values that it really dwells on, padded with NaN."""
    track, values, first, lengths = repeats(series)
    rests = np.full((len(series.values), _RESTS_PER_COLUMN), np.nan)
    for index, line in enumerate(rests):
        long = (track.column[first] == index) & (lengths > _LIVELY_RUN)
        dwelt, which, visits = np.unique(values[first[long]], return_inverse=True, return_counts=True)
        readings = np.bincount(which, lengths[long], len(dwelt))
        real = ((visits >= 3) & (readings >= 0.1 * readings.sum())) | ((dwelt == 0) & (readings > _LONGEST_FAULT))
        chosen = dwelt[real][np.argsort(-readings[real])][:_RESTS_PER_COLUMN]
        line[: len(chosen)] = chosen
    return rests


@dataclass(frozen=True)
class Stuck(Step[Repeats]):
    """Blank the repeats in a run of one value that is over `k` times as long as the column's usual longest."""

    name = "stuck"
    reason = "stuck"
    uses = Uses.KEY | Uses.TIME
    for_tables = False

    k: PerColumn = tunable(1.5, low=0.7, high=12)

    def fit(self, series: Series) -> Repeats:
        track, values, first, lengths = repeats(series)
        column, value, columns = track.column[first], values[first], len(series.values)
        rests = resting_values(series)
        moving = ~(value[:, None] == rests[column]).any(axis=1)
        usual = quantile_by_column(lengths[moving].astype(np.float64), column[moving], columns, 0.997)
        frozen = runs(~_repeated_rows(series))[1]
        return Repeats(np.maximum(usual, 2), rests, bool(np.count_nonzero(frozen > 2 * _LIVELY_RUN) >= 3))

    def apply(self, series: Series, state: Repeats) -> Floats:
        track, values, first, lengths = repeats(series)
        limit = np.maximum(by_column(self.k, series) * state.usual_run, 3)
        long = np.flatnonzero(lengths > limit.min())
        first, lengths, column = first[long], lengths[long], track.column[first[long]]
        stuck = (lengths > limit[column]) & ~(values[first, None] == state.rests[column]).any(axis=1)
        stuck &= (lengths <= _LONGEST_FAULT) | (state.usual_run[column] <= _LIVELY_RUN)
        positions = spread_out(first[stuck] + 1, lengths[stuck] - 1)  # the first of a run was a real reading
        if state.freezes and len(positions):
            positions = positions[~_repeated_rows(series)[track.row[positions]]]
        return series.changed(track.cells[positions])

    def lookback(self, state: Repeats) -> int:
        return int(min(np.max(np.asarray(self.k) * state.usual_run) + 2, 16))


def _repeated_rows(series: Series) -> Mask:
    """The rows in which three or more columns, and all but a few, hold the value of the row before."""
    same = np.count_nonzero(series.values[:, 1:] == series.values[:, :-1], axis=0)
    return np.append(False, same >= max(3, 0.7 * len(series.values))) & ~series.timeline.starts
