"""Chooses which rows of the fast pipeline's result the cascade should redo with the thorough pipeline.

The cascade is the lane that runs the fast pipeline on every row, and the thorough one only on doubtful rows.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.pipeline.trace import Trace
from cleanlane.steps.learned.autoregression import Autoregression
from cleanlane.steps.series import Series, runs
from cleanlane.steps.spans import spread_out
from cleanlane.steps.statistics import mostly_at_rest, quantile, spread
from cleanlane.steps.stuck import Repeats, Stuck, repeats

REACH = 3, 2  # the rows before and after a doubted row that the thorough pipeline sees
# The largest share of rows to redo, with neighbours. Past it, cutting them out saves less than it loses.
_MOST_REDONE = 0.6
_WEIGHT_OF_A_GAP = 0.3  # a gap counts as this much of a fault. A wrong value suggests others nearby; a gap says less
_DENSE_FAULTS = 0.009  # faults for each cell; a batch with more is redone whole, as most rows are near one
_UNIT_OF_SHIFT = 0.05  # standard deviations: a repair that the model would move so far has a doubt of 1
_LONG_RUN = 3  # the fewest readings in a long run of repairs. A long run of repeats has more
_DOUBT_FOR_A_READING = 2  # the doubt that each reading adds to a long run
_USUAL_SURPRISE_QUANTILE = 0.999
_LEAST_USUAL_SURPRISE = 4  # standard deviations of the model's error


@dataclass(frozen=True)
class Doubts:
    """A linear model that scores how doubtful each cell of the fast pipeline's result is.

    The cascade lane cleans a row again with the thorough pipeline if one of its scores is over `threshold`. Scoring a
    batch costs far less than estimating its missing values. The fields are saved under their names.
    """

    model: Autoregression
    usual_surprise: Floats
    sigma: Floats
    repeats: Repeats
    threshold: float = 1.0
    gain: float = 1.0  # the share of thorough's gain over fast that the cascade keeps where faults are few

    @classmethod
    def fit(cls, series: Series) -> Self:
        """Return a model that scores doubtful cells, fitted to a series whose readings are taken to be good."""
        model = Autoregression.fit(series)
        surprise = np.where(np.isnan(series.values), np.nan, model.surprise(model.standard(series)))
        usual = np.maximum(quantile(surprise, _USUAL_SURPRISE_QUANTILE, np.inf), _LEAST_USUAL_SURPRISE)
        return cls(
            model=model,
            usual_surprise=np.where(mostly_at_rest(series.values), np.inf, usual),
            sigma=spread(series.values),
            repeats=Stuck().fit(series),
        )

    def of_rows(self, fast: Trace, matters: Mask) -> Mask:
        """Return a mask of the rows that the thorough pipeline should clean again, given the fast pipeline's result.

        Only the cells that the [column, row] mask `matters` marks are considered. Every row is marked if the fast
        pipeline has repaired more than about one fault in a hundred such cells, where a gap counts as 0.3 of a fault.
        Every row is also marked if the doubted rows and their neighbours are over 60% of the rows that have such a
        cell.
        """
        given = fast.given.values[: len(self.sigma)]
        matters = matters[: len(self.sigma)]
        changed = (fast.values[: len(given)] != given) & matters
        starts_a_fault = changed[:, 1:] & ~changed[:, :-1]
        weights = np.where(np.isnan(given), _WEIGHT_OF_A_GAP, 1)[:, 1:]
        every_row = np.ones(len(fast.given), dtype=bool)
        if weights[starts_a_fault].sum() > _DENSE_FAULTS * np.count_nonzero(matters):
            return every_row

        is_over_threshold = (self._of_cells(fast, matters) > self.threshold) & matters
        is_doubted = is_over_threshold.sum(axis=0) > 0
        row_matters = matters.sum(axis=0) > 0
        redone = fast.given.timeline.neighbourhood(np.flatnonzero(is_doubted), REACH)
        if row_matters[redone].sum() > _MOST_REDONE * row_matters.sum():
            return every_row
        return is_doubted

    def _of_cells(self, fast: Trace, matters: Mask) -> Floats:
        """Return a [column, row] matrix of doubt scores for the fast pipeline's result.

        A repaired cell is scored by how far the linear model would move it. Any other cell is scored by how much it
        surprises the model. Long runs of repairs, or of one repeated value, are scored by their length.
        """
        given = fast.given.with_values(fast.given.values[: len(self.sigma)])
        values = fast.values[: len(self.sigma)]
        scaling = self.model.scaling
        expected = scaling.expected(given)
        is_void = np.isnan(values) | (np.isnan(given.values) & ~matters)  # a long gap's fill would drag the others
        standard = np.where(is_void, 0.0, scaling.forward(values, expected))
        # Given all the other cells, the model expects each to be `standard - pull / precision`.
        pull = self.model.pull(given.with_values(standard))[0]
        precision = self.model.precision(given)
        doubt = np.abs(pull) / np.sqrt(precision) / self.usual_surprise[:, None]
        # One wrong cell makes its whole row surprising, and those beside it.
        of_row = doubt.max(axis=0)
        of_neighbours = np.maximum(np.roll(of_row, 1), np.roll(of_row, -1))
        doubt[:, of_row < of_neighbours / 2] = 0
        place = np.nonzero(values != given.values)
        column, row = place
        implied = scaling.backward(standard[place] - pull[place] / precision[place], expected[place], column)
        doubt[column, row] = np.abs(implied - values[place]) / self.sigma[column] / _UNIT_OF_SHIFT

        # The model misjudges a run, since each cell's neighbours are just as wrong. So runs are doubted by length.
        _doubt_long_repairs(doubt, repaired_cells=column * len(given) + row)
        self._doubt_long_repeats(doubt, given)
        return doubt

    def _doubt_long_repeats(self, doubt: Floats, given: Series) -> None:
        """Score each unusually long run of equal readings by its length, in the [column, row] matrix `doubt`.

        A run on a value that the column rests on, such as zero rain, is left alone.
        """
        track, known, first, lengths = repeats(given)
        column = track.column[first]
        long = np.flatnonzero(lengths > np.maximum(self.repeats.usual_run[column], _LONG_RUN))
        is_at_rest = (known[first[long], None] == self.repeats.rests[column[long]]).any(axis=1)
        long = long[~is_at_rest]
        cells = track.cells[spread_out(first[long], lengths[long])]
        doubt.put(cells, (_DOUBT_FOR_A_READING * lengths[long]).repeat(lengths[long]))


def _doubt_long_repairs(doubt: Floats, repaired_cells: Ints) -> None:
    """Raise the scores in `doubt` of each run of three or more repaired cells, to at least twice the run's length.

    `repaired_cells` has sorted flat indexes into `doubt`.
    """
    _, lengths = runs(np.diff(repaired_cells, prepend=-2) != 1)
    by_length = np.where(lengths >= _LONG_RUN, _DOUBT_FOR_A_READING * lengths, 0).repeat(lengths)
    doubt.put(repaired_cells, np.maximum(doubt.take(repaired_cells), by_length))
