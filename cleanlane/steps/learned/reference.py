"""The reference for candidates: a series with its most doubtful cells refilled by the autoregression."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.compiled import compiled
from cleanlane.steps.learned.autoregression import Autoregression
from cleanlane.steps.learned.equations import solve_sparse
from cleanlane.steps.learned.peers import peer_values
from cleanlane.steps.series import Series
from cleanlane.steps.spans import LONGEST

_LEAST_SCORE = 4.5  # standard deviations; chance rarely gives as much, even in thousands of runs
_SHORTEST_RUN = 4  # readings
_RIVAL_ROWS = 4  # a run is taken only if no better one starts within so many rows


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
        # Saved trees split on energies that are zero but for rounding. So another solver would change their answers.
        standard = model.complete(gapped, solve_sparse)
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
        rows_left = self.given.timeline.last - np.arange(len(self.given)) + 1
        best_score = np.zeros(self.pull.shape)
        best_length = np.zeros(self.pull.shape, dtype=np.int64)
        _score_runs(running_total(self.pull), self.model.scale_of_totals, rows_left, best_score, best_length)
        first = np.flatnonzero(best_score > _LEAST_SCORE)
        column, row = np.divmod(first, len(self.given))
        rivals = np.clip(row[:, None] + np.arange(-_RIVAL_ROWS, _RIVAL_ROWS + 1), 0, len(self.given) - 1)
        first = first[best_score.take(first) == best_score[column[:, None], rivals].max(axis=1)]
        return first, first + best_length.take(first) - 1


@compiled
def _score_runs(total: Floats, scale: Floats, rows_left: Ints, best_score: Floats, best_length: Ints) -> None:
    """For each cell, find the best of the runs that start there."""
    columns, rows = best_score.shape
    for column in range(columns):
        for length in range(_SHORTEST_RUN, min(LONGEST, rows) + 1):
            at_start = total[column]
            at_end = total[column, length:]
            scores = best_score[column]
            lengths = best_length[column]
            factor = scale[column, length - 1]
            for row in range(rows - length + 1):
                score = abs(at_end[row] - at_start[row]) * factor
                is_better = (score > scores[row]) & (rows_left[row] >= length)
                scores[row] = score if is_better else scores[row]
                lengths[row] = length if is_better else lengths[row]


def running_total(matrix: Floats) -> Floats:
    """Each line's sum up to, but not including, each row; so it has one row more."""
    total = np.zeros((len(matrix), matrix.shape[1] + 1))
    matrix.cumsum(axis=1, out=total[:, 1:])
    return total
