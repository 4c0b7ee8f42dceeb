"""The learned detector: boosted trees that tell planted faults from the sample's real events."""

from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.steps.base import PerColumn, Step, by_column, tunable
from cleanlane.steps.learned.autoregression import Autoregression
from cleanlane.steps.learned.candidate_features import describe_candidates
from cleanlane.steps.learned.candidates import CandidateKind, Candidates
from cleanlane.steps.learned.column_norms import Norms
from cleanlane.steps.learned.folds import folds
from cleanlane.steps.learned.training import TrainingSet, train_detector
from cleanlane.steps.learned.trees import Trees
from cleanlane.steps.scope import Uses
from cleanlane.steps.series import Series
from cleanlane.steps.units import LOOKBACK

# By `CandidateKind`, for candidates that overlap. Undoing a fault recovers the readings, and a fill does not.
_PREFERENCE = np.array([1, 1, 0.9, 2, 1.3])
_TOO_SMALL_TO_REPAIR = 0.01  # σ
_COST_OF_A_FALSE_ALARM = 0.15  # σ, beside the error that it adds

_LONGEST_BURST = 7  # readings
_RANGES_FOR_A_BURST = 10  # how far a burst may exceed the sample's range
_FAIRLY_SURE = 0.8
_VERY_SURE = 0.98
_NEVER = 1.0  # a certainty that no candidate reaches


@dataclass(frozen=True)
class Detector:
    """What `FaultByTrees` learns."""

    model: Autoregression
    habits: Norms  # workspaces store it under this name
    trees: Trees


@dataclass(frozen=True)
class FaultByTrees(Step[Detector]):
    """Blank spikes, stuck runs and bursts of noise, and undo slips and offsets, where boosted trees find them.

    The trees give each candidate the chance p that its repair is right. With s the size of that repair in σ, less 0.01
    and at most 1, it is made if p / (1 − p) > certainty / (1 − certainty) × (s + 0.15) / s. So a small repair needs a
    higher chance than a large one.

    Parameters:
        certainty: a chance, from 0 to 1.
        effort: about how many cells of training data to plant faults in.
    """

    name = "fault_by_trees"
    reason = "suspect"
    uses = Uses.KEY | Uses.TIME | Uses.MEASUREMENTS
    for_tables = False
    reasons = ("spike", "stuck", "erratic", "slip of unit", "offset")  # by `CandidateKind`
    is_rule = False

    certainty: PerColumn = tunable(0.6, low=0.6, high=0.98)
    effort: int = 100_000

    def fit(self, series: Series) -> Detector:
        training_sets = [TrainingSet.of(fold) for fold in folds(series, self.effort, np.random.default_rng(0))]
        return Detector(model=Autoregression.fit(series), habits=Norms.of(series), trees=train_detector(training_sets))

    def apply(self, series: Series, state: Detector) -> Floats:
        return self.explain(series, state)[0]

    def explain(self, series: Series, state: Detector) -> tuple[Floats, Ints | None]:
        described = describe_candidates(series, state.model, state.habits)
        candidates = described.candidates
        chance = state.trees.predict(described.features)
        certainty = by_column(self.certainty, series)[candidates.spans.column]
        certainty = np.maximum(certainty, _least_certainty(candidates, state.habits))
        size = np.clip(described.repairs.size - _TOO_SMALL_TO_REPAIR, 0, 1)
        benefit = chance * (1 - certainty) * size
        risk = (1 - chance) * certainty * (size + _COST_OF_A_FALSE_ALARM)
        faults = np.flatnonzero(benefit > risk)

        # Where faults overlap, the one with the highest priority is written last, and so stands.
        priority = chance * _PREFERENCE[candidates.kind] * np.sqrt(candidates.spans.lengths)
        faults = faults[np.argsort(priority[faults])]
        spans = candidates.spans.where(faults)
        cells = spans.track.cells[spans.positions]
        reasons = np.zeros(series.values.shape, dtype=np.int64)
        reasons.put(cells, candidates.kind[faults].repeat(spans.lengths))
        return series.changed(cells, described.repairs.applied(candidates, faults)), reasons

    def lookback(self, state: Detector) -> int:
        return max(int(state.model.lags[-1]), LOOKBACK)


def _least_certainty(candidates: Candidates, norms: Norms) -> Floats:
    """The certainty that each candidate needs, whatever the setting is. It is 0 in most columns.

    A shower looks like a spike, and a lamp that is off for lunch looks like an offset. Such events are too rare to
    count for much in F, but they are what the column is for.
    """
    column = candidates.spans.column
    kind = candidates.kind
    is_short = candidates.spans.lengths <= _LONGEST_BURST
    may_be_a_switch = (kind == CandidateKind.OFFSET) | (is_short & (kind != CandidateKind.SLIP))
    if_not_resting = np.where(norms.switched[column] & may_be_a_switch, _VERY_SURE, 0.0)
    return np.where(norms.resting[column], _least_certainty_of_bursts(candidates, norms), if_not_resting)


def _least_certainty_of_bursts(candidates: Candidates, norms: Norms) -> Floats:
    """For a column that is mostly at rest. A burst is kept, unless it is impossible, long and flat, or one reading."""
    spans = candidates.spans
    readings = candidates.values[spans.positions]
    least, most = spans.each(np.minimum, readings), spans.each(np.maximum, readings)
    low, high = norms.low[spans.column], norms.high[spans.column]
    is_possible = (least >= low) & (most <= high + _RANGES_FOR_A_BURST * (high - low))
    is_long_and_flat = (least == most) & (spans.lengths > _LONGEST_BURST)
    neighbours = spans.banks(candidates.values)
    is_between_rests = (neighbours[:, :, None] == norms.rests[spans.column]).any(axis=2).all(axis=0)
    certainty = np.full(len(spans), _NEVER)
    certainty[is_between_rests & (spans.lengths == 1)] = _VERY_SURE
    certainty[is_long_and_flat] = _FAIRLY_SURE
    certainty[~is_possible] = 0
    return certainty
