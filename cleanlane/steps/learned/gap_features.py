"""The features by which trees correct the autoregression's fill, one record for each missing cell.

Saved trees find a feature by its name. So a feature may be added or moved, but one whose meaning changes needs a new
name. The *estimate* is the autoregression's fill. A value *from the estimate* is its difference from that, in σ.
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

PARTNERS = 4  # for each column: the other columns whose moves correlate most with its own

# Other estimates, each from the estimate. The linear part of the correction is a weighted sum of them.
ALTERNATIVES = (
    "line",  # the straight line between the neighbours
    "nearer_neighbour",
    "by_peers",  # the estimate, corrected by the model's error on the other sensors
    "as_day_before",  # the straight line, bent as the same rows were a day earlier
    "as_day_after",  # the straight line, bent as the same rows are a day later
)
_OF_THE_PLACE = (
    "rows_since",  # the neighbour before the gap
    "rows_until",  # the neighbour after the gap
    "depth",  # the rows to the nearer neighbour
    "width",  # the rows from one neighbour to the other: 2 for a single missing cell
    "time_of_day",  # the seconds since midnight, UTC; 0 if the stream has no time
    "standard_estimate",  # the estimate as a standard value: how unusual it is for the sensor and the time of day
    "estimate",  # in σ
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
# These are in standard values. A partner that moves the opposite way has its sign reversed.
_OF_PARTNERS = (
    *(f"partner_{number + 1}_bend" for number in range(PARTNERS)),  # its distance from its straight line over the gap
    *(f"partner_{number + 1}_value" for number in range(PARTNERS)),  # in the cell's row
    "partner_1_next_step",  # the first partner's step to the next row
    "partner_1_last_step",  # its step from the row before
)
_BLEND = "blend"  # the linear part of the correction, in σ
_FEATURES = feature_type(*_OF_THE_PLACE, *ALTERNATIVES, *_OF_OWN_COLUMN, *_OF_PARTNERS, _BLEND)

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
class DescribedGaps:
    """The missing cells of a series, each with its estimate and its features."""

    gaps: Gaps
    kind: Ints  # a `GapKind`
    estimate: Floats
    is_final: Mask  # its estimate is not the model's own, so a correction that was learned of the model does not fit it
    records: FeatureRecords  # their `blend` is not set yet

    def alternatives(self, names: tuple[str, ...]) -> Floats:
        """Return these other estimates as [cell, alternative], with 0 for one that a cell lacks."""
        matrix = np.array([self.records[name] for name in names]).T
        return np.where(np.isnan(matrix), 0.0, matrix).clip(-_LARGEST_ALTERNATIVE, _LARGEST_ALTERNATIVE)

    def blended(self, names: tuple[str, ...], weights: Floats) -> tuple[Floats, FeatureMatrix]:
        """Return the linear part of the correction in σ, and all features. `weights` is [column, kind, alternative]."""
        blend = (self.alternatives(names) * weights[self.gaps.column, self.kind]).sum(axis=1)
        self.records[_BLEND] = blend
        return blend, FeatureMatrix.of_records(self.records)


class _Completed(NamedTuple):
    """A series with its missing cells at their estimates. The matrices are [column, row]."""

    readings: Floats
    standard: Floats
    first_row: Ints  # this and the next: of each row's stretch
    last_row: Ints
    rows_in_a_day: int


def describe_gaps(series: Series, model: GapModel) -> DescribedGaps:
    """Estimate each missing cell of a series, and compute its features."""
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
    """Hide the same gap in the other sensors' mean. The model misses that much as it misses this sensor."""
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
    """The rows around one missing cell."""

    row: int
    row_before: int  # this and the next: on either side of its gap
    row_after: int
    first_row: int  # this and the next: of its stretch
    last_row: int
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
    """Return a partner's bend and value. Both are NaN if the stream has too few columns for a partner of this rank."""
    if rank >= len(partners):
        return math.nan, math.nan
    line = standard[partners[rank]]
    return signs[rank] * _bend(line, place, 0), signs[rank] * line[place.row]


@inlined
def _at(line: Floats, place: _Place, row: int) -> float:
    """Return a line's value in a row; NaN for a row outside the cell's stretch."""
    return line[row] if place.first_row <= row <= place.last_row else math.nan


@shared
def _bend(line: Floats, place: _Place, lag: int) -> float:
    """Return how far a line, at the cell's row, lies above its straight line across the gap; all `lag` rows later."""
    start = min(max(place.row_before + lag, place.first_row), place.last_row)
    end = min(max(place.row_after + lag, place.first_row), place.last_row)
    return _at(line, place, place.row + lag) - line[start] * (1 - place.share) - line[end] * place.share
