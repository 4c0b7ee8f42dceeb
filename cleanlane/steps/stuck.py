"""The flat-line test: finding a sensor that repeats its last value."""

from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.steps.base import PerColumn, Step, by_column, tunable
from cleanlane.steps.scope import Uses
from cleanlane.steps.series import Series, Track, runs
from cleanlane.steps.spans import spread_out
from cleanlane.steps.statistics import quantile_by_column

# All lengths are in readings.
_HARMLESS_RUN = 3  # a run this short is never stuck, whatever `k` is
_SHORT_RUN = 4  # a column whose usual runs are no longer than this is never really flat
_LONGEST_FAULT = 48  # in any other column, a longer run is taken for a machine at a standstill
_LONGEST_LOOKBACK = 16

_RESTS_PER_COLUMN = 3
_FEWEST_RECURRENCES = 3  # what the sample shows less often may be a fault of its own
_LEAST_SHARE_OF_A_REST = 0.1  # of the readings in all of a column's long runs


@dataclass(frozen=True)
class Repeats:
    """What `Stuck` learns."""

    usual_run: Floats  # for each column, in readings
    rests: Floats  # [column, n]: its resting values
    freezes: bool  # whether whole rows repeat in the sample, as they do where a source pads its own gaps


def repeats(series: Series) -> tuple[Track, Floats, Ints, Ints]:
    """The known cells, their values, and the first position and the length of each run of one value."""
    track, values = series.known()
    starts = track.starts.copy()
    starts[1:] |= values[1:] != values[:-1]
    return track, values, *runs(starts)


def resting_values(series: Series) -> Floats:
    """For each column, up to three values on which it really stays, such as 0 or a detection limit; padded with NaN.

    A value counts if long runs return to it again and again. Zero also counts if the column stays on it for long.
    """
    track, values, first, lengths = repeats(series)
    rests = np.full((len(series.values), _RESTS_PER_COLUMN), np.nan)
    for column in range(len(rests)):
        is_long = (track.column[first] == column) & (lengths > _SHORT_RUN)
        distinct, value_of_run, visits = np.unique(values[first[is_long]], return_inverse=True, return_counts=True)
        readings = np.bincount(value_of_run, lengths[is_long], len(distinct))
        recurs = (visits >= _FEWEST_RECURRENCES) & (readings >= _LEAST_SHARE_OF_A_REST * readings.sum())
        is_rest = recurs | ((distinct == 0) & (readings > _LONGEST_FAULT))
        most_frequent = distinct[is_rest][np.argsort(-readings[is_rest])][:_RESTS_PER_COLUMN]
        rests[column, : len(most_frequent)] = most_frequent
    return rests


@dataclass(frozen=True)
class Stuck(Step[Repeats]):
    """Blank all but the first reading of an unusually long run of one value.

    A run of a resting value is kept. So are rows that repeat whole, if the sample has such rows.

    Parameters:
        k: the longest run that is kept, in usual runs. A usual run is the 99.7th percentile of the lengths of the
            sample's runs, and at least 2 readings.
    """

    name = "stuck"
    reason = "stuck"
    uses = Uses.KEY | Uses.TIME
    for_tables = False

    k: PerColumn = tunable(1.5, low=0.7, high=12)

    def fit(self, series: Series) -> Repeats:
        track, values, first, lengths = repeats(series)
        column = track.column[first]
        rests = resting_values(series)
        is_moving = ~(values[first, None] == rests[column]).any(axis=1)
        usual = quantile_by_column(lengths[is_moving].astype(np.float64), column[is_moving], len(rests), 0.997)
        _, frozen_lengths = runs(~_repeated_rows(series))
        long_freezes = np.count_nonzero(frozen_lengths > 2 * _SHORT_RUN)
        return Repeats(usual_run=np.maximum(usual, 2), rests=rests, freezes=bool(long_freezes >= _FEWEST_RECURRENCES))

    def apply(self, series: Series, state: Repeats) -> Floats:
        track, values, first, lengths = repeats(series)
        limit = np.maximum(by_column(self.k, series) * state.usual_run, _HARMLESS_RUN)
        long = np.flatnonzero(lengths > limit.min())  # few runs pass, which keeps the rest cheap
        first, lengths = first[long], lengths[long]
        column = track.column[first]
        is_resting = (values[first, None] == state.rests[column]).any(axis=1)
        is_standstill = (lengths > _LONGEST_FAULT) & (state.usual_run[column] > _SHORT_RUN)
        is_stuck = (lengths > limit[column]) & ~(is_resting | is_standstill)
        positions = spread_out(first[is_stuck] + 1, lengths[is_stuck] - 1)  # the first of a run was a real reading
        if state.freezes and len(positions):
            positions = positions[~_repeated_rows(series)[track.row[positions]]]
        return series.changed(track.cells[positions])

    def lookback(self, state: Repeats) -> int:
        longest_kept = np.max(np.asarray(self.k) * state.usual_run)
        return int(min(longest_kept + 2, _LONGEST_LOOKBACK))


def _repeated_rows(series: Series) -> Mask:
    """The rows in which at least three columns, and at least 70% of all, hold the value of the row before."""
    same = np.count_nonzero(series.values[:, 1:] == series.values[:, :-1], axis=0)
    return np.append(False, same >= max(3, 0.7 * len(series.values))) & ~series.timeline.starts
