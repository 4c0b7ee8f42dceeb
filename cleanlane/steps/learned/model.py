"""The steps that use the autoregression alone: a fill and a detector."""

import math
from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats, Mask
from cleanlane.compiled import compiled, contiguous, shared
from cleanlane.steps.base import PerColumn, Step, by_column, tunable
from cleanlane.steps.gaps import Gaps, gaps_of, switched
from cleanlane.steps.learned.autoregression import Autoregression
from cleanlane.steps.scope import Uses
from cleanlane.steps.series import Series
from cleanlane.steps.spans import smaller
from cleanlane.steps.statistics import mostly_at_rest, quantile, switch_size
from cleanlane.steps.track import is_edge

_ROWS_AROUND = 12  # on either side of a gap
_FAR_FROM_THE_LEVEL = 2  # standard values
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

    def fills(
        self, series: Series, gaps: Gaps, completed: Floats, expected: Floats, trust: Floats
    ) -> tuple[Floats, Mask]:
        """Return each missing cell's fill, as `FillByModel` describes it, and whether the model was overruled there.

        `completed` is the series in the model's standardised units, with its gaps estimated. `expected` is the result
        of `Scaling.expected`.
        """
        estimates = self.bounded(
            self.model.scaling.backward(completed.take(gaps.cells), expected.take(gaps.cells), gaps.column), gaps
        )
        is_overruled = np.empty(len(estimates), dtype=bool)
        _find_pulls_to_the_level(
            gaps, contiguous(series.values), completed, series.timeline.starts, estimates, is_overruled
        )
        _fill(gaps, trust, self.resting, self.median, self.switch, is_overruled, estimates)
        return estimates, is_overruled

    def bounded(self, fills: Floats, gaps: Gaps) -> Floats:
        """Return the fills within the sample's range, widened to hold the straight line across each gap.

        The bounds keep a concentration, say, from becoming negative.
        """
        low, high = np.fmin(self.low[gaps.column], gaps.line), np.fmax(self.high[gaps.column], gaps.line)
        return np.fmin(np.fmax(fills, low), high)


@compiled
def _find_pulls_to_the_level(
    gaps: Gaps, values: Floats, standard: Floats, starts: Mask, estimates: Floats, is_pulled: Mask
) -> None:
    """Mark each estimate that is pulled toward the sensor's learned level, although the sensor has moved away from it.

    All readings around such a gap lie far to one side of that level, and the estimate is nearer to it than any of them.
    """
    nearest = math.nan
    side = 0
    for cell in range(len(estimates)):
        column, row = gaps.column[cell], gaps.row[cell]
        if starts[row] or not math.isnan(values[column, row - 1]):  # a new gap begins
            neighbour = gaps.row_after[cell] if starts[row] else gaps.row_before[cell]
            side = 1 if standard[column, neighbour] > 0 else -1
            nearest = _nearest_to_the_level(
                values[column], standard[column], starts, row, row + gaps.length[cell], side
            )
        is_pulled[cell] = side * (nearest - estimates[cell]) > 0


@shared
def _nearest_to_the_level(values: Floats, standard: Floats, starts: Mask, first: int, stop: int, side: int) -> float:
    """Return the reading around a gap that is nearest to the level, if all lie far to this side of it; else NaN."""
    start, end = first, stop
    while start > first - _ROWS_AROUND and not starts[start]:
        start -= 1
    while end < stop + _ROWS_AROUND and not is_edge(starts, end):
        end += 1
    nearest = math.nan
    for row in range(start, end):
        if not math.isnan(values[row]):
            if side * standard[row] < _FAR_FROM_THE_LEVEL:
                return math.nan
            nearest = side * smaller(side * nearest, side * values[row])
    return nearest


@compiled
def _fill(
    gaps: Gaps, trust: Floats, resting: Mask, median: Floats, switch: Floats, is_overruled: Mask, fills: Floats
) -> None:
    """Overwrite the model's estimates in `fills` with the final fills."""
    for cell in range(len(fills)):
        column, line, fill = gaps.column[cell], gaps.line[cell], fills[cell]
        if resting[column] or is_overruled[cell]:
            fill = median[column] if math.isnan(line) else line
        elif not math.isnan(line):
            fill = line + trust[column] * (fill - line)
        fills[cell] = switched(fill, gaps.before[cell], gaps.after[cell], switch[column])


@dataclass(frozen=True)
class FillByModel(Step[Filler]):
    """Fill each gap with line + trust × (estimate − line).

    The estimate is the most likely value under the autoregression, given the readings around the gap in every column.
    The line is the straight one between the gap's neighbours. A column that is mostly at rest takes the line.
    So does a gap in a sensor that has moved far from its usual level, if the model only draws it back to that level.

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
        gaps = gaps_of(series)
        if not len(gaps.cells):
            return series.values
        expected = state.model.scaling.expected(series)
        completed = state.model.complete(series.with_values(state.model.scaling.forward(series.values, expected)))
        return series.changed(
            gaps.cells, state.fills(series, gaps, completed, expected, by_column(self.trust, series))[0]
        )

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
