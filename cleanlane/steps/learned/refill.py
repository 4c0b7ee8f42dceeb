"""Filling gaps by the autoregression, corrected by trees for what a linear model cannot see."""

from dataclasses import dataclass, replace

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.steps.base import PerColumn, Step, by_column, tunable
from cleanlane.steps.faults import plant
from cleanlane.steps.fills import Banks
from cleanlane.steps.learned.model import FillByModel, Filler
from cleanlane.steps.learned.peers import peer_values
from cleanlane.steps.learned.rehearsal import rehearsals
from cleanlane.steps.learned.trees import Trees
from cleanlane.steps.scope import Uses
from cleanlane.steps.series import Series
from cleanlane.steps.spans import spread_out
from cleanlane.steps.statistics import DAY, precision, spread

_PARTNERS = 4
_KINDS = 4
_MORE_GAPS = 3  # times the usual share


@dataclass(frozen=True)
class Guide:
    """What describing a gap takes."""

    filler: Filler
    sigma: Floats
    partners: Ints  # [column, n]: the columns that move most like it
    signs: Floats


@dataclass(frozen=True)
class Corrector:
    guide: Guide
    blend: Floats  # [column, kind of gap, hint]
    trees: Trees


@dataclass(frozen=True)
class Gaps:
    """The missing cells of a series. Hints and features are differences from the estimate, in standard deviations."""

    cells: Ints
    column: Ints
    kind: Ints  # a lone cell, near a bank, deep in a gap, or in an outage of most columns
    estimate: Floats
    line: Floats
    is_final: Mask  # across a switch, where any correction would blur the estimate
    hints: Floats  # other estimates, to be blended in
    features: Floats

    def blended(self, blend: Floats) -> Floats:
        """The linear part of the correction."""
        return (self.hints * blend[self.column, self.kind]).sum(axis=1)

    def with_blend(self, blend: Floats) -> Floats:
        """The features, and that part as one more."""
        return np.column_stack([self.features, self.blended(blend)])


@dataclass(frozen=True)
class FillByTrees(Step[Corrector]):
    """Fill each gap as `fill_by_model` does, then correct it by the other sensors and by boosted trees.

    They learn from gaps that are planted in about `effort` cells. `trust` is the weight of the correction.
    """

    name = "fill_by_trees"
    reason = "estimated from time, the other columns and the other sensors"
    uses = Uses.KEY | Uses.TIME | Uses.MEASUREMENTS
    for_tables = False
    is_rule = False
    fills = True

    trust: PerColumn = tunable(1.0, low=0, high=1)
    effort: int = 100_000

    def fit(self, series: Series) -> Corrector:
        rng, sigma, filler = np.random.default_rng(0), spread(series.values), FillByModel().fit(series)
        guide = Guide(filler, sigma, *_partners(filler.model.standard(series)))
        rehearsed = []
        for part in rehearsals(series, self.effort, rng):
            truth = part.copies
            spoiled = plant(truth, sigma, precision(series.values), rng, _MORE_GAPS).kinds >= 0
            spoiled |= _outages(len(truth), rng)
            gapped = truth.with_values(np.where(spoiled, np.nan, truth.values))
            gaps = _describe(gapped, replace(guide, filler=FillByModel().fit(part.rest)))
            rehearsed.append((gaps, (truth.values.take(gaps.cells) - gaps.estimate) / sigma[gaps.column]))
        blend = np.zeros((len(sigma), _KINDS, rehearsed[0][0].hints.shape[1]))
        for column, kind in np.ndindex(*blend.shape[:2]):
            cases = [np.column_stack([g.hints, m])[(g.column == column) & (g.kind == kind)] for g, m in rehearsed]
            blend[column, kind] = _least_deviations(np.concatenate(cases))
        features = [gaps.with_blend(blend)[~np.isnan(miss)] for gaps, miss in rehearsed]
        targets = [(miss - gaps.blended(blend))[~np.isnan(miss)] for gaps, miss in rehearsed]
        return Corrector(guide, blend, Trees.median(np.concatenate(features), np.concatenate(targets), 100))

    def apply(self, series: Series, state: Corrector) -> Floats:
        if not np.isnan(series.values).any():
            return series.values
        gaps = _describe(series, state.guide)
        correction = gaps.blended(state.blend) + state.trees.predict(gaps.with_blend(state.blend))
        correction[gaps.is_final] = 0
        fill = gaps.estimate + correction * (by_column(self.trust, series) * state.guide.sigma)[gaps.column]
        return series.changed(gaps.cells, state.guide.filler.bounded(fill, gaps.column, gaps.line))

    def lookback(self, state: Corrector) -> int:
        return int(state.guide.filler.model.lags[-1])


def _outages(rows: int, rng: np.random.Generator) -> Mask:
    """Runs of rows in which a sensor sends nothing at all: about one row in forty."""
    first = rng.integers(rows, size=rows // 500)
    return np.isin(np.arange(rows), spread_out(first, rng.integers(1, 25, len(first))))


def _describe(series: Series, guide: Guide) -> Gaps:
    model, banks, times = guide.filler.model, Banks.of(series), series.timeline.times
    cells, column, row = banks.track.cells, banks.track.column, banks.track.row
    expected = model.scaling.expected(series)
    standard = series.with_values(model.scaling.forward(series.values, expected))
    whole, line = model.complete(standard), banks.straight_line(times)

    def reading(value: Floats) -> Floats:
        return guide.filler.bounded(model.scaling.backward(value, expected.take(cells), column), column, line)

    own = whole.take(cells)
    estimate = np.where(guide.filler.resting[column], guide.filler.at_rest(line, column), reading(own))
    estimate = banks.switched(estimate, guide.filler.switch)
    filled, sigma = series.changed(cells, estimate), guide.sigma[column]
    since = np.where(np.isnan(banks.before), np.nan, row - banks.row_before)
    until = np.where(np.isnan(banks.after), np.nan, banks.row_after - row)
    share = np.nan_to_num(since / (since + until), nan=0.0) + np.isnan(since)
    first, last = series.timeline.first[row], series.timeline.last[row]

    def at(matrix: Floats, lines: Ints, rows: Ints) -> Floats:
        return np.where((rows < first) | (rows > last), np.nan, matrix[lines, np.clip(rows, first, last)])

    def bump(matrix: Floats, lines: Ints, lag: int = 0) -> Floats:
        """How far another line, or this one on another day, strays from straight between the rows of the banks."""
        start, end = (np.clip(rows + lag, first, last) for rows in (banks.row_before, banks.row_after))
        return at(matrix, lines, row + lag) - matrix[lines, start] * (1 - share) - matrix[lines, end] * share

    peer = np.full(len(cells), np.nan)
    if (others := peer_values(standard)) is not None:
        # The model misses the other sensors' readings, across the same gap, much as it misses this one's.
        gapped = np.where(np.isnan(others), whole, others)
        gapped.put(cells, np.nan)
        missed = (others - model.complete(series.with_values(gapped))).take(cells)
        peer = np.where(np.isnan(missed), np.nan, reading(own + missed) - estimate) / sigma
    day = round(DAY / (series.timeline.interval or 1))
    straight = (line - estimate) / sigma
    daily = [straight + bump(filled, column, lag) / sigma for lag in (-day, day)]
    nearest = (np.where(share < 0.5, banks.before, banks.after) - estimate) / sigma
    partners, signs = guide.partners[column].T, guide.signs[column].T
    is_missing = np.isnan(series.values)
    others_missing = (is_missing.sum(axis=0)[row] - 1) / max(len(whole) - 1, 1)
    features = [
        column,
        since,
        until,
        np.fmin(since, until),
        since + until,
        times[row] % DAY if series.timeline.interval else np.zeros(len(cells)),
        own,
        estimate / sigma,
        others_missing,
        is_missing[partners[0], row],
        straight,
        nearest,
        peer,
        *daily,
        *((bank - estimate) / sigma for bank in (banks.before, banks.after)),
        *((at(filled, column, banks.row_before - n) - estimate) / sigma for n in (1, 2)),
        *((at(filled, column, banks.row_after + n) - estimate) / sigma for n in (1, 2)),
        *((at(filled, column, row + lag) - estimate) / sigma for lag in (-day, day)),
        *(signs * bump(whole, partners)),
        *(signs * whole[partners, row]),
        signs[0] * (at(whole, partners[0], row + 1) - whole[partners[0], row]),
        signs[0] * (whole[partners[0], row] - at(whole, partners[0], row - 1)),
    ]
    hints = np.clip(np.nan_to_num(np.column_stack([straight, nearest, peer, *daily])), -5, 5)
    depth = np.fmin(since, until)
    kind = np.where(since + until == 2, 0, np.where(depth <= 2, 1, np.where(others_missing > 0.5, 3, 2)))
    return Gaps(
        cells, column, kind, estimate, line, banks.spans_switch(guide.filler.switch), hints, np.column_stack(features)
    )


def _partners(standard: Series) -> tuple[Ints, Floats]:
    moves = np.nan_to_num(standard.values[:, 3:] - standard.values[:, :-3])
    moves /= np.linalg.norm(moves, axis=1, keepdims=True) + 1e-12
    likeness = moves @ moves.T
    np.fill_diagonal(likeness, 0)
    partners = np.argsort(-np.abs(likeness), axis=1)[:, :_PARTNERS]
    return partners, np.sign(np.take_along_axis(likeness, partners, axis=1))


def _least_deviations(cases: Floats) -> Floats:
    """The blend with the least absolute error, by reweighted least squares, drawn toward none where cases are few."""
    cases = cases[~np.isnan(cases[:, -1])]
    hints, miss, blend = cases[:, :-1], cases[:, -1], np.zeros(cases.shape[1] - 1)
    for _ in range(8):
        weighted = hints.T / np.maximum(np.abs(miss - hints @ blend), 0.01)
        gram = weighted @ hints
        blend = np.linalg.solve(gram + np.diag(1e-6 + 30 * np.diag(gram) / max(len(miss), 1)), weighted @ miss)
    return blend
