"""The two steps that use the autoregression without trees: the fill `FillByModel` and the detector `OutlierByModel`."""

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
    """The state that `FillByModel` learns: an autoregression, and each column's range, median and kind of movement.

    The kind of movement is whether the column holds one value most of the time, as rain does, and whether it switches
    between states, as a lamp does.
    """

    model: Autoregression
    low: Floats  # the sample's range
    high: Floats
    resting: Mask  # whether the column holds one value most of the time, as rain does
    median: Floats
    switch: Floats  # the least change that counts as a switch in a column that moves as a lamp does; else infinite

    def fills(
        self, series: Series, gaps: Gaps, completed: Floats, expected: Floats, trust: Floats
    ) -> tuple[Floats, Mask]:
        """Return the value that fills each missing cell, and a mask of the cells in which the model was overruled.

        A fill is line + trust × (estimate − line). The line is the straight one across the gap, the estimate is the
        autoregression's, and `trust` is each column's weight from 0 to 1. The model is overruled where a sensor has
        moved far from its usual level, and the estimate only draws it back. The line alone is used there, and in a
        column that mostly holds one value.

        `completed` is the series with its gaps estimated, rescaled to mean 0 and deviation 1. `expected` is what each
        cell should be from its sensor's level and the time of day alone, as `Scaling.expected` gives it.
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
        """Return the fills clipped to their column's range in the tuning sample.

        The bounds keep a concentration, say, from becoming negative. They are widened for each cell as far as is needed
        to hold the straight line across its gap.
        """
        low, high = np.fmin(self.low[gaps.column], gaps.line), np.fmax(self.high[gaps.column], gaps.line)
        return np.fmin(np.fmax(fills, low), high)


@compiled
def _find_pulls_to_the_level(
    gaps: Gaps, values: Floats, standard: Floats, starts: Mask, estimates: Floats, is_pulled: Mask
) -> None:
    """Mark in `is_pulled` each estimate of a missing cell that only draws a sensor back to a usual level it has left.

    The usual level is the sensor's mean in the tuning sample, plus the daily cycle. All readings within 12 rows of such
    a gap lie at least 2 standard deviations to one side of that level, and the estimate is nearer to it than any of
    them.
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
    """Return the reading, within 12 rows of a gap, that is nearest to the sensor's learned level.

    That level is the sensor's mean in the tuning sample, plus the daily cycle. The result is NaN unless all those
    readings lie at least 2 standard deviations from the level, on the given `side`: 1 for above and -1 for below. The
    gap covers the rows from `first` up to, but not including, `stop`.
    """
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
    """Overwrite the autoregression's estimates in `fills` with the values that the gaps finally get.

    Each estimate is mixed with the straight line across its gap, by the column's `trust`. The line alone is used in the
    cells that `is_overruled` marks, and in a column that mostly holds one value. Those cells get the column's median if
    their gap has neither a reading before it nor one after it. A gap across a switch, such as a lamp's, takes the
    neighbouring reading that is nearer to its fill.
    """
    for cell in range(len(fills)):
        column, line, fill = gaps.column[cell], gaps.line[cell], fills[cell]
        if resting[column] or is_overruled[cell]:
            fill = median[column] if math.isnan(line) else line
        elif not math.isnan(line):
            fill = line + trust[column] * (fill - line)
        fills[cell] = switched(fill, gaps.before[cell], gaps.after[cell], switch[column])


@dataclass(frozen=True)
class FillByModel(Step[Filler]):
    """Fill each gap with its most likely values, given the readings around it in every column.

    Each fill is line + trust × (estimate − line). The estimate is the most likely value under a vector autoregression,
    which is a linear model of time and of the other columns. The line is the straight one between the readings on
    either side of the gap.

    A column that mostly holds one value, as rain does, takes the line. So does a gap in a sensor that has moved far
    from its usual level, if the model only draws it back to that level.

    Parameters
    ----------
    trust
        The weight of the model's estimate, from 0 (the straight line) to 1 (the estimate alone). It has no unit.
        Give one number, or one for each column.

    Examples
    --------
    The second column is about twice the first, so it shows the peak that a straight line would cut off.

    >>> from cleanlane.steps.series import Timeline
    >>> rng = np.random.default_rng(0)
    >>> celsius = 20 + 5 * np.sin(np.arange(600) / 10) + rng.normal(0, 0.3, 600)
    >>> values = np.array([celsius, 2 * celsius + rng.normal(0, 0.05, 600)]).round(1)
    >>> sample = Series(values, Timeline.of_sorted(None, np.zeros(600, dtype=int), ["roof"], None))
    >>> state = FillByModel().fit(sample)
    >>> batch = sample.take(np.arange(40))
    >>> batch.values[0, 8:25:4].tolist()
    [23.4, 24.0, 24.8, 24.5, 23.6]
    >>> batch.values[0, 9:24] = np.nan
    >>> FillByModel().apply(batch, state)[0, 8:25:4].round(1).tolist()
    [23.4, 24.0, 24.8, 24.6, 23.6]
    >>> FillByModel(trust=0).apply(batch, state)[0, 8:25:4].round(1).tolist()
    [23.4, 23.4, 23.5, 23.6, 23.6]
    """

    name = "fill_by_model"
    reason = "estimated from time and the other columns"
    uses = Uses.KEY | Uses.TIME | Uses.MEASUREMENTS
    for_tables = False
    is_rule = False
    fills = True

    trust: PerColumn = tunable(1.0, low=0, high=1)

    def fit(self, series: Series) -> Filler:
        """Return the autoregression and the columns' statistics, learned from readings that are taken to be good."""
        return Filler(
            model=Autoregression.fit(series),
            low=quantile(series.values, 0, np.nan),
            high=quantile(series.values, 1, np.nan),
            resting=mostly_at_rest(series.values),
            median=quantile(series.values, 0.5, np.nan),
            switch=switch_size(series),
        )

    def apply(self, series: Series, state: Filler) -> Floats:
        """Return the series' matrix of values with every gap filled. The series is not modified."""
        gaps = gaps_of(series)
        if not len(gaps.cells):
            return series.values
        expected = state.model.scaling.expected(series)
        completed = state.model.complete(series.with_values(state.model.scaling.forward(series.values, expected)))
        return series.changed(
            gaps.cells, state.fills(series, gaps, completed, expected, by_column(self.trust, series))[0]
        )

    def lookback(self, state: Filler) -> int:
        """Return how many earlier readings of each sensor the step needs, which is the model's longest lag."""
        return int(state.model.lags[-1])


@dataclass(frozen=True)
class SurpriseModel:
    """The state that `OutlierByModel` learns: an autoregression, and how far good readings usually stray from it."""

    model: Autoregression
    usual_surprise: Floats  # for each column, in standard deviations; infinite if the column mostly holds one value


@dataclass(frozen=True)
class OutlierByModel(Step[SurpriseModel]):
    """Blank a value that is unusually far from what the readings around it and the other columns imply.

    This finds faults that look plausible in their own column. A cell's *surprise* is its distance, in standard
    deviations, from the value that a vector autoregression gives it from all other cells. One wrong cell also makes
    those around it surprising, so a cell is blanked only if none in its row or the adjacent rows is more surprising.

    The step never blanks a sensor's first row in the series, its first row after a long silence, or a column that
    mostly holds one value.

    Parameters
    ----------
    k
        The highest surprise that is kept, as a multiple of the column's usual surprise. The usual surprise is the
        99.5th percentile in the sample, and at least 2.5 standard deviations. Give one number, or one for each column.

    Examples
    --------
    The second column is about twice the first. A reading of 22.8 is well within the first column's range, but it does
    not fit the second column.

    >>> from cleanlane.steps.series import Timeline
    >>> rng = np.random.default_rng(0)
    >>> celsius = 20 + 5 * np.sin(np.arange(600) / 10) + rng.normal(0, 0.3, 600)
    >>> values = np.array([celsius, 2 * celsius + rng.normal(0, 0.05, 600)]).round(1)
    >>> sample = Series(values, Timeline.of_sorted(None, np.zeros(600, dtype=int), ["roof"], None))
    >>> step = OutlierByModel()
    >>> batch = sample.take(np.arange(40))
    >>> batch.values[0, 15] = 22.8
    >>> step.apply(batch, step.fit(sample))[0, 14:18].tolist()
    [24.6, nan, 24.8, 24.9]
    """

    name = "outlier_by_model"
    reason = "at odds with time and the other columns"
    uses = Uses.KEY | Uses.TIME | Uses.MEASUREMENTS
    for_tables = False
    is_rule = False

    k: PerColumn = tunable(3, low=1.2, high=20)

    def fit(self, series: Series) -> SurpriseModel:
        """Return the autoregression, and how far each column usually strays from it, learned from good readings."""
        model = Autoregression.fit(series)
        surprise = np.where(np.isnan(series.values), np.nan, model.surprise(model.standard(series)))
        usual = np.maximum(quantile(surprise, 0.995, np.inf), _LEAST_USUAL_SURPRISE)
        return SurpriseModel(model, np.where(mostly_at_rest(series.values), np.inf, usual))

    def apply(self, series: Series, state: SurpriseModel) -> Floats:
        """Return the series' matrix of values with each outlier set to NaN. The series is not modified."""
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
        """Return how many earlier readings of each sensor the step needs, which is the model's longest lag."""
        return int(state.model.lags[-1])
