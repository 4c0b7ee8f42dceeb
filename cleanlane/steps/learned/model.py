"""The steps that use the autoregression alone: a fill and a detector."""

from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.steps.base import PerColumn, Step, by_column, tunable
from cleanlane.steps.fills import Banks
from cleanlane.steps.learned.autoregression import Autoregression
from cleanlane.steps.scope import Uses
from cleanlane.steps.series import Series
from cleanlane.steps.statistics import mostly_at_rest, quantile, switch_size

_LEAST_USUAL_SURPRISE = 2.5  # standard deviations; one Gaussian value in eighty is further out


@dataclass(frozen=True)
class Filler:
    """What `FillByModel` learns: the model, and figures for each column."""

    model: Autoregression
    low: Floats  # the sample's range
    high: Floats
    resting: Mask  # whether it is mostly at rest
    median: Floats
    switch: Floats  # see `switch_size`

    def bounded(self, fill: Floats, column: Ints, line: Floats) -> Floats:
        """`fill` within the sample's range, widened to hold the straight `line`. No concentration becomes negative."""
        return np.fmin(np.fmax(fill, np.fmin(self.low[column], line)), np.fmax(self.high[column], line))

    def at_rest(self, line: Floats, column: Ints) -> Floats:
        """The fill for a column that is mostly at rest: the straight `line`, or its median where there is no line."""
        return np.where(np.isnan(line), self.median[column], line)


@dataclass(frozen=True)
class FillByModel(Step[Filler]):
    """Fill each gap with line + trust × (estimate − line).

    The estimate is the most likely value under the autoregression, given the readings around the gap in every column.
    The line is the straight one between the gap's neighbours. A column that is mostly at rest takes the line.

    Parameters:
        trust: the weight of the estimate, from 0 to 1.
    """

    name = "fill_by_model"
    reason = "estimated from time and the other columns"
    uses = Uses.KEY | Uses.TIME | Uses.MEASUREMENTS
    for_tables = False
    is_rule = False
    fills = True

    trust: PerColumn = tunable(1.0, low=0, high=1)

    def fit(self, series: Series) -> Filler:
        return Filler(
            model=Autoregression.fit(series),
            low=quantile(series.values, 0, np.nan),
            high=quantile(series.values, 1, np.nan),
            resting=mostly_at_rest(series.values),
            median=quantile(series.values, 0.5, np.nan),
            switch=switch_size(series),
        )

    def apply(self, series: Series, state: Filler) -> Floats:
        neighbours = Banks.of(series)
        cells = neighbours.track.cells
        column = neighbours.track.column
        if not len(cells):
            return series.values
        scaling = state.model.scaling
        expected = scaling.expected(series)
        standard = state.model.complete(series.with_values(scaling.forward(series.values, expected)))
        estimate = scaling.backward(standard.take(cells), expected.take(cells), column)
        line = neighbours.straight_line(series.timeline.times)
        estimate = state.bounded(estimate, column, line)
        line = np.where(np.isnan(line) & ~state.resting[column], estimate, state.at_rest(line, column))
        trust = np.where(state.resting, 0.0, by_column(self.trust, series))[column]
        return series.changed(cells, neighbours.switched(line + trust * (estimate - line), state.switch))

    def lookback(self, state: Filler) -> int:
        return int(state.model.lags[-1])


@dataclass(frozen=True)
class SurpriseModel:
    """What `OutlierByModel` learns."""

    model: Autoregression
    usual_surprise: Floats  # for each column, in standard deviations; infinite if it is mostly at rest


@dataclass(frozen=True)
class OutlierByModel(Step[SurpriseModel]):
    """Blank a value whose surprise is unusually high. This finds faults that look plausible in their own column.

    A cell's surprise is its distance from what all other cells imply, in standard deviations. One wrong cell also makes
    those around it surprising, so a cell is blanked only if none in its row or the adjacent rows is more surprising.

    Parameters:
        k: the limit, in usual surprises. A usual surprise is the sample's 99.5th percentile, and at least 2.5.
    """

    name = "outlier_by_model"
    reason = "at odds with time and the other columns"
    uses = Uses.KEY | Uses.TIME | Uses.MEASUREMENTS
    for_tables = False
    is_rule = False

    k: PerColumn = tunable(3, low=1.2, high=20)

    def fit(self, series: Series) -> SurpriseModel:
        model = Autoregression.fit(series)
        surprise = np.where(np.isnan(series.values), np.nan, model.surprise(model.standard(series)))
        usual = np.maximum(quantile(surprise, 0.995, np.inf), _LEAST_USUAL_SURPRISE)
        return SurpriseModel(model, np.where(mostly_at_rest(series.values), np.inf, usual))

    def apply(self, series: Series, state: SurpriseModel) -> Floats:
        surprise = state.model.surprise(state.model.standard(series))
        surprise[np.isinf(state.usual_surprise)] = 0
        starts = series.timeline.starts
        in_row = surprise.max(axis=0)
        in_row_before = np.where(starts, 0, np.roll(in_row, 1))
        in_row_after = np.roll(np.where(starts, 0, in_row), -1)
        is_peak = surprise >= np.maximum(in_row, np.maximum(in_row_before, in_row_after))
        limit = by_column(self.k, series) * state.usual_surprise
        is_fault = (surprise > limit[:, None]) & is_peak
        # With nothing before it, a reading of a new sensor or a new season would be blanked for its level alone.
        is_fault[:, starts] = False
        return series.changed(np.flatnonzero(is_fault))

    def lookback(self, state: SurpriseModel) -> int:
        return int(state.model.lags[-1])
