"""The features by which trees correct the autoregression's fill, one row for each missing cell.

Saved trees find a feature by its place, so neither the order nor the meaning of these may change.
The *estimate* is the autoregression's fill. A value *from the estimate* is its difference from that, in σ.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.steps.fills import Banks
from cleanlane.steps.learned.equations import solve_banded
from cleanlane.steps.learned.model import Filler
from cleanlane.steps.learned.peers import peer_values
from cleanlane.steps.learned.trees import FeatureMatrix, NamedFeatures
from cleanlane.steps.series import Series
from cleanlane.steps.statistics import DAY

_NEAR_AN_EDGE = 2  # rows
_LARGEST_ALTERNATIVE = 5  # σ, so that one wild value does not decide the blend


class GapKind(IntEnum):
    """Where a missing cell lies. Each kind has its own weights in a saved blend."""

    SINGLE = 0
    NEAR_AN_EDGE = 1
    DEEP = 2
    DEEP_IN_AN_OUTAGE = 3  # most other columns are missing too


@dataclass(frozen=True)
class GapModel:
    """What is learned in order to estimate and describe missing cells."""

    filler: Filler
    sigma: Floats
    partners: Ints  # [column, n]: the columns whose moves correlate most with its own, strongest first
    signs: Floats  # [column, n]: the sign of each of those correlations


@dataclass(frozen=True)
class Gaps:
    """The missing cells of a series, each with its estimate and its features."""

    cells: Ints
    column: Ints
    kind: Ints  # a `GapKind`
    estimate: Floats
    line: Floats  # the straight line between its neighbours
    spans_switch: Mask  # any correction would then blur the estimate
    alternatives: Floats  # [cell, n]: other estimates, from the estimate
    features: FeatureMatrix

    def blended(self, blend: Floats) -> Floats:
        """The linear part of the correction, in σ: the alternatives, weighted by `blend[column, kind]`."""
        return (self.alternatives * blend[self.column, self.kind]).sum(axis=1)

    def features_with(self, blended: Floats) -> FeatureMatrix:
        """All features for the trees, given the result of `blended`."""
        last: NamedFeatures = {
            # The linear part of the correction, in σ.
            "blend": blended,
        }
        return self.features.beside(FeatureMatrix.of(last))


def describe_gaps(series: Series, model: GapModel) -> Gaps:
    """Estimate each missing cell of a series, and compute its features."""
    return _GapFeatures(series, model).gaps()


class _GapFeatures:
    """Each vector here has one entry for each missing cell."""

    def __init__(self, series: Series, model: GapModel) -> None:
        self._series = series
        self._model = model
        filler = model.filler
        neighbours = Banks.of(series)
        self._neighbours = neighbours
        self._cells = neighbours.track.cells
        self._column = neighbours.track.column
        self._row = neighbours.track.row
        self._sigma = model.sigma[self._column]
        self._stretch_first = series.timeline.first[self._row]
        self._stretch_last = series.timeline.last[self._row]
        self._rows_in_a_day = round(DAY / (series.timeline.interval or 1))

        self._since = np.where(np.isnan(neighbours.before), np.nan, self._row - neighbours.row_before)
        self._until = np.where(np.isnan(neighbours.after), np.nan, neighbours.row_after - self._row)
        # How far across its gap it is, by rows: 1 with no neighbour before it, or else 0 with none after it.
        self._share = np.where(np.isnan(self._since), 1.0, np.nan_to_num(self._since / (self._since + self._until)))

        expected = filler.model.scaling.expected(series)
        self._expected = expected.take(self._cells)
        self._standard = series.with_values(filler.model.scaling.forward(series.values, expected))
        self._completed = filler.model.complete(self._standard, solve_banded)
        self._standard_estimate = self._completed.take(self._cells)
        self._line = neighbours.straight_line(series.timeline.times)
        estimate = np.where(
            filler.resting[self._column],
            filler.at_rest(self._line, self._column),
            self._as_readings(self._standard_estimate),
        )
        self._estimate = neighbours.switched(estimate, filler.switch)

    def gaps(self) -> Gaps:
        """The cells, with all that is known of them."""
        filled = self._series.changed(self._cells, self._estimate)
        place = self._of_the_place()
        alternatives = self._alternatives(filled)
        alternative_matrix = np.nan_to_num(np.column_stack(list(alternatives.values())))

        kind = np.where(place["others_missing"] > 0.5, GapKind.DEEP_IN_AN_OUTAGE, GapKind.DEEP)
        kind[place["depth"] <= _NEAR_AN_EDGE] = GapKind.NEAR_AN_EDGE
        kind[place["width"] == 2] = GapKind.SINGLE
        return Gaps(
            cells=self._cells,
            column=self._column,
            kind=kind,
            estimate=self._estimate,
            line=self._line,
            spans_switch=self._neighbours.spans_switch(self._model.filler.switch),
            alternatives=np.clip(alternative_matrix, -_LARGEST_ALTERNATIVE, _LARGEST_ALTERNATIVE),
            features=FeatureMatrix.of(place | alternatives | self._of_own_column(filled) | self._of_partners()),
        )

    def _of_the_place(self) -> NamedFeatures:
        timeline = self._series.timeline
        is_missing = np.isnan(self._series.values)
        return {
            # The number of the cell's column, as a category.
            "column": self._column,
            # The rows since the neighbour before the gap.
            "rows_since": self._since,
            # The rows until the neighbour after the gap.
            "rows_until": self._until,
            # The rows to the nearer neighbour.
            "depth": np.fmin(self._since, self._until),
            # The rows from one neighbour to the other: 2 for a single missing cell.
            "width": self._since + self._until,
            # The seconds since midnight, UTC; 0 if the stream has no time.
            "time_of_day": timeline.times[self._row] % DAY if timeline.interval else np.zeros(len(self._cells)),
            # The estimate as a standard value: how unusual it is for the sensor and the time of day.
            "standard_estimate": self._standard_estimate,
            # The estimate, in σ.
            "estimate": self._estimate / self._sigma,
            # The share of the other columns that are missing in its row.
            "others_missing": (is_missing.sum(axis=0)[self._row] - 1) / max(len(is_missing) - 1, 1),
            # Whether the first partner is missing in its row.
            "partner_1_missing": is_missing[self._model.partners[self._column, 0], self._row],
        }

    def _alternatives(self, filled: Floats) -> NamedFeatures:
        """Other estimates, each from the estimate. A saved blend has their weights in this order."""
        line = self._from_estimate(self._line)
        nearer_neighbour = np.where(self._share < 0.5, self._neighbours.before, self._neighbours.after)
        return {
            # The straight line between the neighbours.
            "line": line,
            # The nearer neighbour.
            "nearer_neighbour": self._from_estimate(nearer_neighbour),
            # The estimate, corrected by the model's error on the other sensors.
            "by_peers": self._by_peers(),
            # The straight line, bent as the same rows were a day earlier.
            "as_day_before": line + self._bend(filled, self._column, -self._rows_in_a_day) / self._sigma,
            # The straight line, bent as the same rows are a day later.
            "as_day_after": line + self._bend(filled, self._column, self._rows_in_a_day) / self._sigma,
        }

    def _of_own_column(self, filled: Floats) -> NamedFeatures:
        """Other values of the cell's column, each from the estimate."""
        neighbours = self._neighbours

        def value_in(rows: Ints) -> Floats:
            return self._from_estimate(self._at(filled, self._column, rows))

        return {
            # The neighbour before the gap.
            "before": self._from_estimate(neighbours.before),
            # The neighbour after the gap.
            "after": self._from_estimate(neighbours.after),
            # The second value before the gap.
            "second_before": value_in(neighbours.row_before - 1),
            # The third value before the gap.
            "third_before": value_in(neighbours.row_before - 2),
            # The second value after the gap.
            "second_after": value_in(neighbours.row_after + 1),
            # The third value after the gap.
            "third_after": value_in(neighbours.row_after + 2),
            # The value a day before the cell.
            "day_before": value_in(self._row - self._rows_in_a_day),
            # The value a day after the cell.
            "day_after": value_in(self._row + self._rows_in_a_day),
        }

    def _of_partners(self) -> NamedFeatures:
        """What the partner columns do, in standard values. One that moves the opposite way has its sign reversed."""
        partners = self._model.partners[self._column].T
        signs = self._model.signs[self._column].T
        values = self._completed[partners, self._row]
        bends = self._bend(self._completed, partners)
        return {
            # How far each partner is from its own straight line across the gap.
            **{f"partner_{number}_bend": bend for number, bend in enumerate(signs * bends, 1)},
            # Each partner's value in the cell's row.
            **{f"partner_{number}_value": value for number, value in enumerate(signs * values, 1)},
            # The first partner's step to the next row.
            "partner_1_next_step": signs[0] * (self._at(self._completed, partners[0], self._row + 1) - values[0]),
            # The first partner's step from the row before.
            "partner_1_last_step": signs[0] * (values[0] - self._at(self._completed, partners[0], self._row - 1)),
        }

    def _by_peers(self) -> Floats:
        """Hide the same gap in the other sensors' mean. The model misses that much as it misses this sensor."""
        peers = peer_values(self._standard)
        if peers is None:
            return np.full(len(self._cells), np.nan)
        gapped = np.where(np.isnan(peers), self._completed, peers)
        gapped.put(self._cells, np.nan)
        completed = self._model.filler.model.complete(self._series.with_values(gapped), solve_banded)
        error = (peers - completed).take(self._cells)
        corrected = self._as_readings(self._standard_estimate + error)
        return np.where(np.isnan(error), np.nan, self._from_estimate(corrected))

    def _as_readings(self, standard: Floats) -> Floats:
        filler = self._model.filler
        readings = filler.model.scaling.backward(standard, self._expected, self._column)
        return filler.bounded(readings, self._column, self._line)

    def _from_estimate(self, readings: Floats) -> Floats:
        return (readings - self._estimate) / self._sigma

    def _at(self, matrix: Floats, lines: Ints, rows: Ints) -> Floats:
        """`matrix[lines, rows]`; NaN for a row outside the cell's stretch."""
        first, last = self._stretch_first, self._stretch_last
        return np.where((rows < first) | (rows > last), np.nan, matrix[lines, np.clip(rows, first, last)])

    def _bend(self, matrix: Floats, lines: Ints, lag: int = 0) -> Floats:
        """How far `lines`, at the cell's row, lie above their straight line across the gap; all `lag` rows later."""
        start = np.clip(self._neighbours.row_before + lag, self._stretch_first, self._stretch_last)
        end = np.clip(self._neighbours.row_after + lag, self._stretch_first, self._stretch_last)
        value = self._at(matrix, lines, self._row + lag)
        return value - matrix[lines, start] * (1 - self._share) - matrix[lines, end] * self._share
