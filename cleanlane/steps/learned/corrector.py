"""The step `fill_by_trees`, which corrects the autoregression's fills for what a linear model cannot see."""

from dataclasses import dataclass, replace

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.steps.base import PerColumn, Step, by_column, tunable
from cleanlane.steps.faults import plant
from cleanlane.steps.learned.folds import Fold, folds
from cleanlane.steps.learned.gap_features import ALTERNATIVES, PARTNERS, DescribedGaps, GapKind, GapModel, describe_gaps
from cleanlane.steps.learned.model import FillByModel
from cleanlane.steps.learned.trees import FeatureMatrix, Trees
from cleanlane.steps.scope import Uses
from cleanlane.steps.series import Series
from cleanlane.steps.spans import spread_out
from cleanlane.steps.statistics import precision, spread

_ROWS_IN_A_MOVE = 3  # partners are found by their moves over this many rows, in which noise counts for less
_GAP_RATE = 3  # gaps are planted at this many times the usual share of faults
_ROWS_FOR_AN_OUTAGE = 500
_LONGEST_OUTAGE = 24  # rows
_TREE_ROUNDS = 100
_BLEND_ROUNDS = 8
_LEAST_RESIDUAL = 0.01  # σ; it bounds the weight of a case that the blend already fits
_PRIOR_CASES = 30  # the blend is drawn toward zero as if by so many cases


@dataclass(frozen=True)
class Corrector:
    """The state that `FillByTrees` learns: a model that estimates gaps, and the weights and trees that correct it."""

    model: GapModel
    alternatives: tuple[str, ...]  # the features that `blend` weighs
    blend: Floats  # [column, kind of gap, alternative]: the weights of the linear correction
    trees: Trees  # they predict the error that the blend leaves


@dataclass(frozen=True)
class _PlantedGaps:
    """The training cases of `FillByTrees` from one third of the sample: cells that were blanked on purpose.

    Each cell comes with its features, and with the error of the autoregression's estimate for it.
    """

    described: DescribedGaps
    error: Floats  # the truth less the estimate, in σ; NaN where the sample has a gap of its own


@dataclass(frozen=True)
class FillByTrees(Step[Corrector]):
    """Fill each gap from time and the other columns, and correct the fill by the other sensors and by boosted trees.

    Each fill is estimate + trust × (blend + trees). The estimate is that of a vector autoregression, as in
    `fill_by_model`. The blend is a weighted sum of the differences between other estimates and that one. They include
    the straight line across the gap, and an estimate from the batch's other sensors. Boosted trees predict the error
    that is left. The weights and the trees are trained on gaps that are planted in the sample.

    Parameters
    ----------
    trust
        The weight of the correction, from 0 (the autoregression's estimate alone) to 1 (the whole correction). It has
        no unit. Give one number, or one for each column.
    effort
        The approximate size of the training data in which gaps are planted, in cells.

    Examples
    --------
    The second column is about twice the first. Fifteen readings of the first are hidden, and the fills recover them to
    within 0.2 degrees.

    >>> from cleanlane.steps.series import Timeline
    >>> rng = np.random.default_rng(0)
    >>> celsius = 20 + 5 * np.sin(np.arange(600) / 10) + rng.normal(0, 0.3, 600)
    >>> values = np.array([celsius, 2 * celsius + rng.normal(0, 0.05, 600)]).round(1)
    >>> sample = Series(values, Timeline.of_sorted(None, np.zeros(600, dtype=int), ["roof"], None))
    >>> step = FillByTrees(effort=6000)
    >>> batch = sample.take(np.arange(40))
    >>> batch.values[0, 9:24] = np.nan
    >>> filled = step.apply(batch, step.fit(sample))
    >>> filled[0, [9, 16, 23]].round().tolist()
    [24.0, 25.0, 24.0]
    >>> bool(np.abs(filled - values[:, :40]).max() < 0.2)
    True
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
        """Return the autoregression and its correction, trained by planting gaps in readings taken to be good."""
        filler = FillByModel().fit(series)
        partners, signs = _partners(filler.model.standard(series))
        model = GapModel(filler=filler, sigma=spread(series.values), partners=partners, signs=signs)
        decimals = precision(series.values)
        rng = np.random.default_rng(0)
        training_sets = [_plant_gaps(fold, model, decimals, rng) for fold in folds(series, self.effort, rng)]
        blend = _fit_blend(training_sets, columns=len(series.values))
        return Corrector(model=model, alternatives=ALTERNATIVES, blend=blend, trees=_fit_trees(training_sets, blend))

    def apply(self, series: Series, state: Corrector) -> Floats:
        """Return the series' matrix of values with every gap filled. The series is not modified."""
        if not np.isnan(series.values).any():
            return series.values
        described = describe_gaps(series, state.model)
        gaps = described.gaps
        filler = state.model.filler
        blended, features = described.blended(state.alternatives, state.blend)
        correction = blended + state.trees.predict(features)
        correction[described.is_final] = 0
        fills = described.estimate + correction * (by_column(self.trust, series) * state.model.sigma)[gaps.column]
        return series.changed(gaps.cells, filler.bounded(fills, gaps))

    def lookback(self, state: Corrector) -> int:
        """Return how many earlier readings of each sensor the step needs, which is the autoregression's longest lag."""
        return int(state.model.filler.model.lags[-1])


def _partners(standard: Series) -> tuple[Ints, Floats]:
    """Return the columns whose changes correlate most with each column's own, and the signs of those correlations.

    Both results are [column, rank], with up to four ranks and the strongest correlation first.
    """
    moves = np.nan_to_num(standard.values[:, _ROWS_IN_A_MOVE:] - standard.values[:, :-_ROWS_IN_A_MOVE])
    moves /= np.linalg.norm(moves, axis=1, keepdims=True) + 1e-12
    correlation = moves @ moves.T
    np.fill_diagonal(correlation, 0)
    partners = np.argsort(-np.abs(correlation), axis=1)[:, :PARTNERS]
    return partners, np.sign(np.take_along_axis(correlation, partners, axis=1))


def _plant_gaps(fold: Fold, model: GapModel, decimals: Ints, rng: np.random.Generator) -> _PlantedGaps:
    """Return training cases for the fill, made by blanking cells in copies of one fold of the sample.

    The blanked cells are those of randomly planted faults and outages. They are estimated by an autoregression that has
    not seen the fold, which is one third of the sample by time.
    """
    truth = fold.copies
    is_blanked = plant(truth, model.sigma, decimals, rng, _GAP_RATE).kinds >= 0
    is_blanked |= _outages(len(truth), rng)
    gapped = truth.with_values(np.where(is_blanked, np.nan, truth.values))
    described = describe_gaps(gapped, replace(model, filler=FillByModel().fit(fold.rest)))
    gaps = described.gaps
    return _PlantedGaps(
        described, error=(truth.values.take(gaps.cells) - described.estimate) / model.sigma[gaps.column]
    )


def _outages(rows: int, rng: np.random.Generator) -> Mask:
    """Return a mask of random runs of rows in which a sensor is to send nothing at all: about one row in forty."""
    first = rng.integers(rows, size=rows // _ROWS_FOR_AN_OUTAGE)
    lengths = rng.integers(1, _LONGEST_OUTAGE + 1, len(first))
    return np.isin(np.arange(rows), spread_out(first, lengths))


def _fit_blend(training_sets: list[_PlantedGaps], columns: int) -> Floats:
    """Return the weights with which other ways of filling a gap best correct the autoregression's estimate.

    The result is [column, `GapKind`, alternative]. An alternative is another way of filling a cell, such as the
    straight line across its gap. Its weight multiplies its difference from the estimate. The weights minimise the
    absolute error in the gaps that were made on purpose in `training_sets`.
    """
    alternatives = np.concatenate([planted.described.alternatives(ALTERNATIVES) for planted in training_sets])
    column_of_case = np.concatenate([planted.described.gaps.column for planted in training_sets])
    kind_of_case = np.concatenate([planted.described.kind for planted in training_sets])
    error = np.concatenate([planted.error for planted in training_sets])
    blend = np.zeros((columns, len(GapKind), alternatives.shape[1]))
    for column, kind in np.ndindex(columns, len(GapKind)):
        chosen = (column_of_case == column) & (kind_of_case == kind) & ~np.isnan(error)
        blend[column, kind] = _least_absolute_deviations(alternatives[chosen], error[chosen])
    return blend


def _least_absolute_deviations(inputs: Floats, target: Floats) -> Floats:
    """Return the weights w that minimise Σ |target − inputs · w|, found by reweighted least squares with a ridge."""
    weights: Floats = np.zeros(inputs.shape[1])
    for _ in range(_BLEND_ROUNDS):
        weighted = inputs.T / np.maximum(np.abs(target - inputs @ weights), _LEAST_RESIDUAL)
        gram = weighted @ inputs
        ridge = np.diag(1e-6 + _PRIOR_CASES * np.diag(gram) / max(len(target), 1))
        weights = np.asarray(np.linalg.solve(gram + ridge, weighted @ target), dtype=np.float64)
    return weights


def _fit_trees(training_sets: list[_PlantedGaps], blend: Floats) -> Trees:
    """Return trees trained to predict the error left in a fill after its linear correction by the weights `blend`."""
    features = []
    targets = []
    for planted in training_sets:
        blended, own = planted.described.blended(ALTERNATIVES, blend)
        has_truth = ~np.isnan(planted.error)
        features.append(own.rows(has_truth))
        targets.append((planted.error - blended)[has_truth])
    return Trees.median(FeatureMatrix.stacked(features), np.concatenate(targets), _TREE_ROUNDS)
