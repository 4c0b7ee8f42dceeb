"""Steps that use a learned model of time and of the other columns."""

from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.steps.base import PerColumn, Step, by_column, tunable
from cleanlane.steps.fills import Banks
from cleanlane.steps.learned.autoregression import Autoregression
from cleanlane.steps.scope import Uses
from cleanlane.steps.series import Series
from cleanlane.steps.statistics import mostly_at_rest, quantile, switch_size


@dataclass(frozen=True)
class Filler:
    model: Autoregression
    low: Floats
    high: Floats
    resting: Mask
    median: Floats
    switch: Floats

    def bounded(self, fill: Floats, column: Ints, line: Floats) -> Floats:
        """Never beyond both the sample's range and the gap's own ends: no negative concentrations."""
        return np.fmin(np.fmax(fill, np.fmin(self.low[column], line)), np.fmax(self.high[column], line))

    def at_rest(self, line: Floats, column: Ints) -> Floats:
        """The fill for a column that is mostly at rest: the line between the banks, or else its median."""
        return np.where(np.isnan(line), self.median[column], line)


@dataclass(frozen=True)
class FillByModel(Step[Filler]):
    """Fill each gap with its most likely values, given the readings around it in every column.

    `trust` is the model's weight against a straight line. A column that is mostly at rest takes the line.
    """

    name = "fill_by_model"
    reason = "estimated from time and the other columns"
    uses = Uses.KEY | Uses.TIME | Uses.MEASUREMENTS
    for_tables = False
    is_rule = False
    fills = True

    trust: PerColumn = tunable(1.0, low=0, high=1)

    def fit(self, series: Series) -> Filler:
        low, median, high = (quantile(series.values, share, np.nan) for share in (0, 0.5, 1))
        return Filler(Autoregression.fit(series), low, high, mostly_at_rest(series.values), median, switch_size(series))

    def apply(self, series: Series, state: Filler) -> Floats:
        banks = Banks.of(series)
        cells, column = banks.track.cells, banks.track.column
        if not len(cells):
            return series.values
        scaling = state.model.scaling
        expected = scaling.expected(series)
        standard = state.model.complete(series.with_values(scaling.forward(series.values, expected)))
        estimate = scaling.backward(standard.take(cells), expected.take(cells), column)
        line = banks.straight_line(series.timeline.times)
        estimate = state.bounded(estimate, column, line)
        line = np.where(np.isnan(line) & ~state.resting[column], estimate, state.at_rest(line, column))
        trust = np.where(state.resting, 0.0, by_column(self.trust, series))[column]
        return series.changed(cells, banks.switched(line + trust * (estimate - line), state.switch))

    def lookback(self, state: Filler) -> int:
        return int(state.model.lags[-1])


@dataclass(frozen=True)
class Judge:
    model: Autoregression
    usual_surprise: Floats


@dataclass(frozen=True)
class OutlierByModel(Step[Judge]):
    """Blank values that are over `k` times the usual distance from what their surroundings imply.

    This finds faults that look plausible in their own column. One wrong cell also makes its neighbours
    surprising, so only the most surprising cell within a row of it is blanked.
    """

    name = "outlier_by_model"
    reason = "at odds with time and the other columns"
    uses = Uses.KEY | Uses.TIME | Uses.MEASUREMENTS
    for_tables = False
    is_rule = False

    k: PerColumn = tunable(3, low=1.2, high=20)

    def fit(self, series: Series) -> Judge:
        model = Autoregression.fit(series)
        surprise = np.where(np.isnan(series.values), np.nan, model.surprise(model.standard(series)))
        usual = np.maximum(quantile(surprise, 0.995, np.inf), 2.5)
        return Judge(model, np.where(mostly_at_rest(series.values), np.inf, usual))

    def apply(self, series: Series, state: Judge) -> Floats:
        surprise = state.model.surprise(state.model.standard(series))
        surprise[np.isinf(state.usual_surprise)] = 0
        in_row = surprise.max(axis=0)
        starts = series.timeline.starts
        earlier, later = np.where(starts, 0, np.roll(in_row, 1)), np.roll(np.where(starts, 0, in_row), -1)
        limit = by_column(self.k, series) * state.usual_surprise
        doubtful = (surprise > limit[:, None]) & (surprise >= np.maximum(in_row, np.maximum(earlier, later)))
        # With nothing before it, a reading of a new sensor or a new season would be judged on its level alone.
        doubtful[:, starts] = False
        return series.changed(np.flatnonzero(doubtful))

    def lookback(self, state: Judge) -> int:
        return int(state.model.lags[-1])
