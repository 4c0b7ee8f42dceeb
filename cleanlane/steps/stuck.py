"""The flat-line test, a step that finds a sensor that keeps repeating its last value."""

import math
from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.compiled import compiled
from cleanlane.steps.base import PerColumn, Step, by_column, tunable
from cleanlane.steps.scope import Uses
from cleanlane.steps.series import Series, runs
from cleanlane.steps.spans import is_among
from cleanlane.steps.statistics import quantile_by_column
from cleanlane.steps.track import Track, next_jump

# All lengths are in readings.
_HARMLESS_RUN = 3  # a run this short is never stuck, whatever `k` is
_SHORT_RUN = 4  # a column whose usual runs are no longer than this is never really flat
_LONGEST_FAULT = 48  # in any other column, a longer run is taken for a machine at a standstill
_LONGEST_LOOKBACK = 16

_RESTS_PER_COLUMN = 3
_FEWEST_RECURRENCES = 3  # a pattern that the sample shows less often may be a fault of its own
_LEAST_SHARE_OF_A_REST = 0.1  # a resting value must have this share of the readings in its column's long runs


@dataclass(frozen=True)
class Repeats:
    """The state that `Stuck` learns: how long each column usually repeats a value, and which repeats are normal."""

    usual_run: Floats  # each column's longest usual run of one value, in readings
    rests: Floats  # [column, n]: the values on which each column really stays, padded with NaN
    freezes: bool  # whether whole rows repeat in the sample, as they do where a source pads its own gaps


def repeats(series: Series) -> tuple[Track, Floats, Ints, Ints]:
    """Find the runs in which a sensor repeats one value in a column, and return them with the readings.

    The result is the series' `Track` of known readings, the values of those readings, each run's first position among
    them, and each run's length. A value that is not repeated is a run of length 1.
    """
    track = series.track
    return track, track.values, *runs(track.starts | (track.steps > 0))


def resting_values(series: Series) -> Floats:
    """Return up to three values for each column on which it really stays, such as 0 or a detection limit.

    The result is a matrix [column, 3], padded with NaN. Call a run of over four equal readings *long*. A value counts
    if it has at least three long runs, and those hold at least a tenth of the readings in all the column's long runs.
    Zero also counts if its long runs hold over 48 readings.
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
    """Blank all but the first reading of a run of one value that is over `k` times as long as the column's usual runs.

    A run of up to three readings is always kept. So is a run of a *resting value*, which is one that the sample's
    column really stays on, such as 0. A row that repeats the one before it in most columns is kept, if the sample has
    several long spells of such rows. In a column whose usual runs are longer than four readings, a run of over 48 is
    kept, as a machine at a standstill.

    Parameters
    ----------
    k
        The longest run that is kept, in usual runs. A usual run is the 99.7th percentile of the lengths of the
        sample's runs, and at least 2 readings.

    Examples
    --------
    The sample never repeats a value, so three equal readings are kept, but five are too many.

    >>> from cleanlane.steps.series import Timeline
    >>> def series(values):
    ...     timeline = Timeline.of_sorted(None, np.zeros(len(values), dtype=int), ["a"], None)
    ...     return Series(np.array([values], dtype=float), timeline)
    >>> state = Stuck().fit(series([1, 2, 3, 4, 5]))
    >>> Stuck().apply(series([1, 1, 1, 2, 2, 2, 2, 2, 3]), state).tolist()
    [[1.0, 1.0, 1.0, 2.0, nan, nan, nan, nan, 3.0]]
    """

    name = "stuck"
    reason = "stuck"
    uses = Uses.KEY | Uses.TIME
    for_tables = False

    k: PerColumn = tunable(1.5, low=0.7, high=12)

    def fit(self, series: Series) -> Repeats:
        """Return how long each column of the sample usually repeats a value, and which repeats are normal."""
        track, values, first, lengths = repeats(series)
        column = track.column[first]
        rests = resting_values(series)
        is_moving = ~(values[first, None] == rests[column]).any(axis=1)
        usual = quantile_by_column(lengths[is_moving].astype(np.float64), column[is_moving], len(rests), 0.997)
        _, frozen_lengths = runs(~_repeated_rows(series))
        long_freezes = np.count_nonzero(frozen_lengths > 2 * _SHORT_RUN)
        return Repeats(usual_run=np.maximum(usual, 2), rests=rests, freezes=bool(long_freezes >= _FEWEST_RECURRENCES))

    def apply(self, series: Series, state: Repeats) -> Floats:
        """Return the series' values, with NaN in all but the first reading of each unusually long run of one value."""
        limit = np.maximum(by_column(self.k, series) * state.usual_run, _HARMLESS_RUN)
        values = series.edited_by(_blank_repeats, limit, state.usual_run, state.rests)
        if state.freezes and values is not series.values:
            return np.where(_repeated_rows(series), series.values, values)
        return values

    def lookback(self, state: Repeats) -> int:
        """Return how many earlier readings the step needs: `k` usual runs of one value plus 2, and at most 16.

        A usual run is the length, in readings, that the sample's runs of one repeated value seldom exceed. The column
        with the largest result decides.
        """
        longest_kept = np.max(np.asarray(self.k) * state.usual_run)
        return int(min(longest_kept + 2, _LONGEST_LOOKBACK))


@compiled
def _blank_repeats(track: Track, limit: Floats, usual_run: Floats, rests: Floats, edited: Floats) -> bool:
    has_edited = False
    first = 0
    while first < len(track.values):
        column = track.column[first]
        stop = next_jump(track, first, 0.0)
        is_standstill = stop - first > _LONGEST_FAULT and usual_run[column] > _SHORT_RUN
        if stop - first > limit[column] and not (is_standstill or is_among(track.values[first], rests[column])):
            for position in range(first + 1, stop):  # the first of a run was a real reading
                edited[track.cells[position]] = math.nan
            has_edited = True
        first = stop
    return has_edited


def _repeated_rows(series: Series) -> Mask:
    """Return a mask of the rows that repeat the row before them in at least three columns and 70% of all columns."""
    same = np.count_nonzero(series.values[:, 1:] == series.values[:, :-1], axis=0)
    return np.append(False, same >= max(3, 0.7 * len(series.values))) & ~series.timeline.starts
