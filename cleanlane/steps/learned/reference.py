"""The reference for candidates: a series with its most doubtful cells refilled by the autoregression."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.steps.learned.autoregression import Autoregression
from cleanlane.steps.learned.peers import peer_values
from cleanlane.steps.series import Series
from cleanlane.steps.spans import LONGEST

_LEAST_SCORE = 4.5  # standard deviations; chance rarely gives as much, even in thousands of runs
_SHORTEST_RUN = 4  # readings
_RIVAL_STARTS = 9  # of the runs that start in so many adjacent rows, only the best is taken


@dataclass(frozen=True)
class Reference:
    """The series as it was given, and matrices of the same shape that describe the reference."""

    given: Series
    model: Autoregression
    is_refilled: Mask
    values: Floats  # in the columns' units
    expected: Floats  # see `Scaling.expected`
    standard: Floats  # the values as standard values
    pull: Floats  # see `Autoregression.pull`
    noise: Floats
    peers: Floats | None  # the other sensors' mean standard value

    @classmethod
    def of(cls, series: Series, doubted: Ints, model: Autoregression) -> Self:
        """Refill the `doubted` cells, and the missing ones."""
        expected = model.scaling.expected(series)
        gapped = series.with_values(model.scaling.forward(series.changed(doubted), expected))
        standard = model.complete(gapped)
        pull, noise = model.pull(series.with_values(standard))
        return cls(
            given=series,
            model=model,
            is_refilled=np.isnan(gapped.values),
            values=model.scaling.backward(standard, expected, np.arange(len(standard))[:, None]),
            expected=expected,
            standard=standard,
            pull=pull,
            noise=noise,
            peers=peer_values(gapped),
        )

    def pulled_runs(self) -> tuple[Ints, Ints]:
        """The first and the last cells of the runs that the model would shift as a whole.

        A run's score is its total pull, over the standard deviation of that total. In a noisy column an offset begins
        with no unusual jump, but it disagrees with the other columns, and so it scores high.
        """
        from scipy.ndimage import maximum_filter1d

        rows = len(self.given)
        total = running_total(self.pull)
        variance = self.model.coupling.cumsum(axis=1).cumsum(axis=2).diagonal(axis1=1, axis2=2)  # [column, length - 1]
        rows_left = self.given.timeline.last - np.arange(rows) + 1
        # Of the runs that start at each cell.
        best_score = np.zeros(self.pull.shape)
        best_length = np.zeros(self.pull.shape, dtype=np.int64)
        for length in range(_SHORTEST_RUN, min(LONGEST, rows_left.max()) + 1):
            starts = rows - length + 1
            score = np.abs(total[:, length:] - total[:, :starts])
            score *= (rows_left[:starts] >= length) / np.sqrt(np.maximum(variance[:, length - 1, None], 1e-9))
            np.putmask(best_length[:, :starts], score > best_score[:, :starts], length)
            np.maximum(best_score[:, :starts], score, out=best_score[:, :starts])
        is_peak = best_score == maximum_filter1d(best_score, _RIVAL_STARTS, axis=1)
        first = np.flatnonzero((best_score > _LEAST_SCORE) & is_peak)
        return first, first + best_length.take(first) - 1


def running_total(matrix: Floats) -> Floats:
    """Each line's sum up to, but not including, each row; so it has one row more."""
    return np.pad(matrix.cumsum(axis=1), ((0, 0), (1, 0)))
