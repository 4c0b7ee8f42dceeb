"""Which results of the fast pipeline are worth the thorough one's time."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cleanlane.arrays import Floats, Mask
from cleanlane.lane.redo import neighbourhood
from cleanlane.lane.trace import Trace
from cleanlane.steps.learned.autoregression import Autoregression
from cleanlane.steps.series import Series, runs
from cleanlane.steps.spans import spread_out
from cleanlane.steps.statistics import mostly_at_rest, quantile, spread
from cleanlane.steps.stuck import Repeats, Stuck, repeats

REACH = 3, 2
_MOST_REDONE = 0.6  # of the rows, neighbours included; past this, cutting them out saves less than it loses
_WORTH_OF_A_GAP = 0.3
_RIDDLED = 0.009  # faults for each cell; a batch with more is redone whole, as most rows are near one
_SHIFT_OF_NOTE = 0.05  # standard deviations
_LONG = 3  # readings


@dataclass(frozen=True)
class Doubts:
    """A model to hold results against. One linear pass over a batch costs far less than solving for its gaps."""

    model: Autoregression
    usual_surprise: Floats
    sigma: Floats
    repeats: Repeats
    threshold: float = 1.0
    gain: float = 1.0  # the share of thorough's gain over fast that it keeps where faults are few

    @classmethod
    def fit(cls, series: Series) -> Self:
        """Learn from readings that are taken to be good."""
        model = Autoregression.fit(series)
        surprise = np.where(np.isnan(series.values), np.nan, model.surprise(model.standard(series)))
        usual = np.where(mostly_at_rest(series.values), np.inf, np.maximum(quantile(surprise, 0.999, np.inf), 4))
        return cls(model, usual, spread(series.values), Stuck().fit(series))

    def of_rows(self, fast: Trace, matters: Mask) -> Mask:
        """The rows to redo. Only the cells that `matters` marks can give cause."""
        given, matters = fast.given.values[: len(self.sigma)], matters[: len(self.sigma)]
        changed = (fast.values[: len(given)] != given) & matters
        # Where a fault was found, others hide. A gap hides none, and so counts for less.
        faults = np.where(np.isnan(given), _WORTH_OF_A_GAP, 1)[:, 1:][changed[:, 1:] & ~changed[:, :-1]]
        if faults.sum() > _RIDDLED * np.count_nonzero(matters):
            return np.ones(len(fast.given), dtype=bool)
        doubted = np.flatnonzero(((self._of_cells(fast, matters) > self.threshold) & matters).any(axis=0))
        wanted, around = matters.sum(axis=0) > 0, neighbourhood(doubted, fast.given.timeline, REACH)
        return np.isin(np.arange(len(wanted)), doubted) | (wanted[around].sum() > _MOST_REDONE * wanted.sum())

    def _of_cells(self, fast: Trace, matters: Mask) -> Floats:
        """A repair is doubted by how far the model would move it, and any other cell by how much it surprises."""
        given = fast.given.with_values(fast.given.values[: len(self.sigma)])
        values, scaling = fast.values[: len(self.sigma)], self.model.scaling
        expected = scaling.expected(given)
        is_void = np.isnan(values) | (np.isnan(given.values) & ~matters)  # a long gap's fill would drag the others
        standard = np.where(is_void, 0.0, scaling.forward(values, expected))
        pull, precision = self.model.pull(given.with_values(standard))[0], self.model.precision(given)
        doubt = np.abs(pull) / np.sqrt(precision) / self.usual_surprise[:, None]
        # One wrong cell makes its whole row surprising, and those beside it.
        doubt[:, doubt.max(axis=0) < np.maximum(*(np.roll(doubt.max(axis=0), side) for side in (1, -1))) / 2] = 0
        column, row = place = np.nonzero(values != given.values)
        implied = scaling.backward(standard[place] - pull[place] / precision[place], expected[place], column)
        doubt[column, row] = np.abs(implied - values[place]) / self.sigma[column] / _SHIFT_OF_NOTE

        # In a run, each cell is judged by neighbours that are just as wrong.
        cells = column * len(given) + row
        first, lengths = runs(np.diff(cells, prepend=-2) != 1)
        doubt.put(cells, np.maximum(doubt.take(cells), np.where(lengths >= _LONG, 2 * lengths, 0).repeat(lengths)))
        track, known, first, lengths = repeats(given)
        column = track.column[first]
        long = np.flatnonzero(lengths > np.maximum(self.repeats.usual_run[column], _LONG))
        long = long[~(known[first[long], None] == self.repeats.rests[column[long]]).any(axis=1)]
        doubt.put(track.cells[spread_out(first[long], lengths[long])], (2 * lengths[long]).repeat(lengths[long]))
        return doubt
