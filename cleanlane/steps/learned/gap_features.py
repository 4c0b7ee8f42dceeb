"""The features by which boosted trees correct the autoregression's fill, with one record for each missing cell.

The *estimate* is the autoregression's fill. A value *from the estimate* is its difference from that fill, in units of
the column's standard deviation σ. A gap's *neighbours* are the readings just before and after it.

Saved trees find a feature by its name. So a feature may be added or moved, but one whose meaning changes needs a new
name.
"""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.compiled import compiled, contiguous, inlined, shared
from cleanlane.steps.gaps import Gaps, gaps_of
from cleanlane.steps.learned.model import Filler
from cleanlane.steps.learned.peers import peer_values
from cleanlane.steps.learned.trees import FeatureMatrix, FeatureRecords, feature_type
from cleanlane.steps.series import DAY, Series
from cleanlane.steps.spans import smaller

PARTNERS = 4  # how many partners a column has: the other columns whose moves correlate most with its own

# Other ways to fill the cell, each as its difference from the estimate, in σ. The linear part of the correction is a
# weighted sum of them.
ALTERNATIVES = (
    "line",  # the straight line between the neighbours
    "nearer_neighbour",
    "by_peers",  # the estimate, corrected by the model's error on the other sensors
    "as_day_before",  # the straight line, bent as the same rows were a day earlier
    "as_day_after",  # the straight line, bent as the same rows are a day later
)
_OF_THE_PLACE = (
    "rows_since",  # the rows since the neighbour before the gap
    "rows_until",  # the rows until the neighbour after the gap
    "depth",  # the rows to the nearer neighbour
    "width",  # the rows from one neighbour to the other: 2 for a single missing cell
    "time_of_day",  # the seconds since midnight, UTC; 0 if the stream has no time
    "standard_estimate",  # the estimate as a standard value: how unusual it is for the sensor and the time of day
    "estimate",  # the estimate itself, in σ
    "others_missing",  # the share of the other columns that are missing in its row
    "partner_1_missing",  # whether the first partner is missing in its row
)
# Other values of the cell's column, each from the estimate: the three on either side of the gap, and those a day away.
_OF_OWN_COLUMN = (
    "before",
    "after",
    "second_before",
    "third_before",
    "second_after",
    "third_after",
    "day_before",
    "day_after",
)
# The features of the column's partners, in standard values. A partner that moves the opposite way is reversed in sign.
_OF_PARTNERS = (
    *(f"partner_{number + 1}_bend" for number in range(PARTNERS)),  # its distance from its straight line over the gap
    *(f"partner_{number + 1}_value" for number in range(PARTNERS)),  # its value in the cell's row
    "partner_1_next_step",  # the first partner's step to the next row
    "partner_1_last_step",  # its step from the row before
)
_BLEND = "blend"  # the linear part of the correction, in σ
_FEATURES = feature_type(*_OF_THE_PLACE, *ALTERNATIVES, *_OF_OWN_COLUMN, *_OF_PARTNERS, _BLEND)

_NEAR_AN_EDGE = 2  # rows
_LARGEST_ALTERNATIVE = 5  # σ, so that one wild value does not decide the blend


class GapKind(IntEnum):
    """The place of a missing cell in its gap: alone, within two rows of a reading, or deeper inside.

    A cell deep inside a gap is of a kind of its own if most other columns are missing too. Each kind has its own saved
    weights in the linear correction that `FillByTrees` applies to a fill.
    """

    SINGLE = 0
    NEAR_AN_EDGE = 1
    DEEP = 2
    DEEP_IN_AN_OUTAGE = 3  # most other columns are missing too


@dataclass(frozen=True)
class GapModel:
    """The learned state that is needed to estimate missing cells, and to compute their features for trees."""

    filler: Filler
    sigma: Floats
    partners: Ints  # [column, n]: the columns whose moves correlate most with its own, strongest first
    signs: Floats  # [column, n]: the sign of each of those correlations


@dataclass(frozen=True)
class DescribedGaps:
    """The missing cells of a series, each with the autoregression's estimate and with its features for trees."""

    gaps: Gaps
    kind: Ints  # a `GapKind`
    estimate: Floats
    is_final: Mask  # where a rule has replaced the model's estimate, so that the learned correction does not apply
    records: FeatureRecords  # the features; the one named `blend` is set only by `blended`

    def alternatives(self, names: tuple[str, ...]) -> Floats:
        """Return how far the named other ways of filling each cell lie from the model's estimate, as [cell, name].

        The differences are in the column's standard deviations, and are clipped to 5 either way. An alternative that a
        cell lacks, such as that by other sensors when there are none, gives 0.
        """
        matrix = np.array([self.records[name] for name in names]).T
        return np.where(np.isnan(matrix), 0.0, matrix).clip(-_LARGEST_ALTERNATIVE, _LARGEST_ALTERNATIVE)

    def blended(self, names: tuple[str, ...], weights: Floats) -> tuple[Floats, FeatureMatrix]:
        """Return the linear correction of each missing cell's estimate, and the matrix of all the cells' features.

        The correction is in the column's standard deviations, and is also stored as the feature `blend`. It is a
        weighted sum of the alternative fills in `names`. `weights` is [column, kind of gap, alternative].
        """
        blend = (self.alternatives(names) * weights[self.gaps.column, self.kind]).sum(axis=1)
        self.records[_BLEND] = blend
        return blend, FeatureMatrix.of_records(self.records)


class _Completed(NamedTuple):
    """A series whose missing cells hold their estimates, both in the columns' units and as standard values.

    A standard value is a reading rescaled to mean 0 and deviation 1. Both matrices are [column, row].
    """

    readings: Floats
    standard: Floats
    first_row: Ints  # the first row of each row's stretch
    last_row: Ints  # the last row of each row's stretch
    rows_in_a_day: int


def describe_gaps(series: Series, model: GapModel) -> DescribedGaps:
    """Return the missing cells of a series, each with the autoregression's estimate and its features for trees."""
    gaps = gaps_of(series)
    filler = model.filler
    timeline = series.timeline
    expected = filler.model.scaling.expected(series)
    standard = series.with_values(filler.model.scaling.forward(series.values, expected))
    completed = filler.model.complete(standard)
    estimate, is_overruled = filler.fills(series, gaps, completed, expected, np.ones(len(completed)))

    features = np.empty(len(estimate), _FEATURES)
    is_missing = np.isnan(series.values)
    features["others_missing"] = (is_missing.sum(axis=0)[gaps.row] - 1) / max(len(is_missing) - 1, 1)
    features["partner_1_missing"] = is_missing[model.partners[gaps.column, 0], gaps.row]
    features["time_of_day"] = timeline.times[gaps.row] % DAY if timeline.interval else 0
    features["by_peers"] = (_by_peers(standard, completed, expected, gaps, filler) - estimate) / model.sigma[
        gaps.column
    ]
    readings = contiguous(series.changed(gaps.cells, estimate))
    whole = _Completed(readings, completed, timeline.first, timeline.last, round(DAY / (timeline.interval or 1)))
    kind = np.empty(len(estimate), np.int64)
    _describe(gaps, whole, model.sigma, contiguous(model.partners), contiguous(model.signs), kind, features)
    spans_a_switch = np.abs(gaps.after - gaps.before) > filler.switch[gaps.column]
    return DescribedGaps(
        gaps=gaps, kind=kind, estimate=estimate, is_final=is_overruled | spans_a_switch, records=features
    )


def _by_peers(standard: Series, completed: Floats, expected: Floats, gaps: Gaps, filler: Filler) -> Floats | float:
    """Return each missing cell's estimate, corrected by the error that the model makes on the other sensors.

    The same gap is hidden in the mean of the other sensors, and the autoregression fills it. The model is assumed to
    miss this sensor by as much as it misses that mean. The result is in the columns' units, and is NaN where no other
    sensor has a value at that time.
    """
    peers = peer_values(standard)
    if peers is None:
        return np.nan
    gapped = np.where(np.isnan(peers), completed, peers)
    gapped.put(gaps.cells, np.nan)
    corrected = (completed + peers - filler.model.complete(standard.with_values(gapped))).take(gaps.cells)
    readings = filler.model.scaling.backward(corrected, expected.take(gaps.cells), gaps.column)
    return np.where(np.isnan(corrected), np.nan, filler.bounded(readings, gaps))


@compiled
def _describe(
    gaps: Gaps, whole: _Completed, sigma: Floats, partners: Ints, signs: Floats, kind: Ints, features: FeatureRecords
) -> None:
    for cell in range(len(features)):
        feature = features[cell]
        column, row = gaps.column[cell], gaps.row[cell]
        since = feature.rows_since = math.nan if math.isnan(gaps.before[cell]) else row - gaps.row_before[cell]
        until = feature.rows_until = math.nan if math.isnan(gaps.after[cell]) else gaps.row_after[cell] - row
        feature.column = column
        feature.depth = smaller(since, until)
        feature.width = since + until
        feature.standard_estimate = whole.standard[column, row]
        feature.estimate = whole.readings[column, row] / sigma[column]
        if feature.width == 2:
            kind[cell] = GapKind.SINGLE.value
        elif feature.depth <= _NEAR_AN_EDGE:
            kind[cell] = GapKind.NEAR_AN_EDGE.value
        else:
            kind[cell] = GapKind.DEEP_IN_AN_OUTAGE.value if feature.others_missing > 0.5 else GapKind.DEEP.value

        share = 1.0 if math.isnan(since) else 0.0 if math.isnan(until) else since / (since + until)
        place = _Place(
            row, gaps.row_before[cell], gaps.row_after[cell], whole.first_row[row], whole.last_row[row], share
        )
        _describe_own_column(gaps, cell, whole, place, sigma[column], feature)
        _describe_partners(whole.standard, place, partners[column], signs[column], feature)


class _Place(NamedTuple):
    """The rows that locate one missing cell: its own row, those around its gap, and the ends of its sensor's stretch.

    A stretch is one sensor's run of rows with no long silence in it.
    """

    row: int
    row_before: int  # the row just before the cell's gap
    row_after: int  # the row just after the cell's gap
    first_row: int  # the first row of the cell's stretch
    last_row: int  # the last row of the cell's stretch
    share: float  # how far across its gap it is, by rows: 1 with no neighbour before it, or else 0 with none after it


@shared
def _describe_own_column(gaps: Gaps, cell: int, whole: _Completed, place: _Place, sigma: float, feature: Any) -> None:
    line = whole.readings[gaps.column[cell]]
    estimate = line[place.row]
    day = whole.rows_in_a_day
    feature.line = (gaps.line[cell] - estimate) / sigma
    feature.before = (gaps.before[cell] - estimate) / sigma
    feature.after = (gaps.after[cell] - estimate) / sigma
    feature.nearer_neighbour = feature.before if place.share < 0.5 else feature.after
    feature.as_day_before = feature.line + _bend(line, place, -day) / sigma
    feature.as_day_after = feature.line + _bend(line, place, day) / sigma
    feature.second_before = (_at(line, place, place.row_before - 1) - estimate) / sigma
    feature.third_before = (_at(line, place, place.row_before - 2) - estimate) / sigma
    feature.second_after = (_at(line, place, place.row_after + 1) - estimate) / sigma
    feature.third_after = (_at(line, place, place.row_after + 2) - estimate) / sigma
    feature.day_before = (_at(line, place, place.row - day) - estimate) / sigma
    feature.day_after = (_at(line, place, place.row + day) - estimate) / sigma


@shared
def _describe_partners(standard: Floats, place: _Place, partners: Ints, signs: Floats, feature: Any) -> None:
    feature.partner_1_bend, feature.partner_1_value = _of_a_partner(standard, place, partners, signs, 0)
    feature.partner_2_bend, feature.partner_2_value = _of_a_partner(standard, place, partners, signs, 1)
    feature.partner_3_bend, feature.partner_3_value = _of_a_partner(standard, place, partners, signs, 2)
    feature.partner_4_bend, feature.partner_4_value = _of_a_partner(standard, place, partners, signs, 3)
    first = standard[partners[0]]
    feature.partner_1_next_step = signs[0] * (_at(first, place, place.row + 1) - first[place.row])
    feature.partner_1_last_step = signs[0] * (first[place.row] - _at(first, place, place.row - 1))


@inlined
def _of_a_partner(standard: Floats, place: _Place, partners: Ints, signs: Floats, rank: int) -> tuple[float, float]:
    """Return two features of a partner, which is a column that moves together with the one that has the gap.

    The first is how far the partner lies above its own straight line across the gap. The second is its value in the
    missing cell's row. Both are in standard values (readings rescaled to mean 0 and deviation 1), and are reversed in
    sign if the partner moves the opposite way. `rank` 0 is the most correlated partner. Both are NaN if the stream has
    too few columns for a partner of this rank.
    """
    if rank >= len(partners):
        return math.nan, math.nan
    line = standard[partners[rank]]
    return signs[rank] * _bend(line, place, 0), signs[rank] * line[place.row]


@inlined
def _at(line: Floats, place: _Place, row: int) -> float:
    """Return a column's value in a row, or NaN if that row is outside the missing cell's unbroken run of rows."""
    return line[row] if place.first_row <= row <= place.last_row else math.nan


@shared
def _bend(line: Floats, place: _Place, lag: int) -> float:
    """Return how far a column lies, in a missing cell's row, above the straight line between its values around the gap.

    `line` holds the column's values. All three rows are first moved `lag` rows later, so a lag of one day gives the
    shape that the column has at the same time on the next day.
    """
    start = min(max(place.row_before + lag, place.first_row), place.last_row)
    end = min(max(place.row_after + lag, place.first_row), place.last_row)
    return _at(line, place, place.row + lag) - line[start] * (1 - place.share) - line[end] * place.share
