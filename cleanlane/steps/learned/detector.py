"""The step `fault_by_trees`, whose boosted trees learn to tell planted faults from the sample's real events."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.compiled import compiled, shared
from cleanlane.steps.base import PerColumn, Step, by_column, tunable
from cleanlane.steps.learned.autoregression import Autoregression
from cleanlane.steps.learned.candidate_features import describe_candidates
from cleanlane.steps.learned.candidates import CandidateKind, Candidates
from cleanlane.steps.learned.column_norms import NormRecords, Norms
from cleanlane.steps.learned.folds import folds
from cleanlane.steps.learned.training import TrainingSet, train_detector
from cleanlane.steps.learned.trees import Trees
from cleanlane.steps.scope import Uses
from cleanlane.steps.series import Series
from cleanlane.steps.spans import is_among, neighbours
from cleanlane.steps.track import Track
from cleanlane.steps.units import LOOKBACK

# The weight of each `CandidateKind`, which decides between candidates that overlap. Slips and offsets weigh most,
# because undoing a fault recovers the readings, and a fill does not.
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
    """The state that `FaultByTrees` learns: an autoregression, each column's normal statistics, and the trees."""

    model: Autoregression
    norms: Norms
    trees: Trees


@dataclass(frozen=True)
class FaultByTrees(Step[Detector]):
    """Blank spikes, stuck runs and bursts of noise, and undo slips of unit and offsets, where boosted trees find them.

    Loose rules find the runs of readings that may be faults, and propose a repair for each. The trees, which are
    trained on artificial faults planted in the sample, give the probability p that this repair is right. Let s be the
    size of the repair in the column's standard deviations, less 0.01 and at most 1. The repair is made if
    `p / (1 − p) > certainty / (1 − certainty) × (s + 0.15) / s`. So a small repair needs a higher probability than a
    large one.

    A column that mostly holds one value, as rain does, or that switches, as a lamp does, can need a higher certainty
    than the setting, because its real events look like faults.

    Parameters
    ----------
    certainty
        The probability, from 0 to 1, that a repair must exceed in the formula above. A higher value repairs less.
        Give one number, or one for each column.
    effort
        The approximate size of the training data in which faults are planted, in cells.

    Examples
    --------
    One reading is ten times too large, and a later one is a spike. The first is rescaled, and the second is blanked.

    >>> from cleanlane.steps.series import Timeline
    >>> rng = np.random.default_rng(0)
    >>> celsius = 20 + 5 * np.sin(np.arange(600) / 10) + rng.normal(0, 0.3, 600)
    >>> values = np.array([celsius, 2 * celsius + rng.normal(0, 0.05, 600)]).round(1)
    >>> sample = Series(values, Timeline.of_sorted(None, np.zeros(600, dtype=int), ["roof"], None))
    >>> step = FaultByTrees(effort=20_000)
    >>> batch = sample.take(np.arange(40))
    >>> batch.values[0, [15, 28]] = [248.0, 35.0]
    >>> cleaned, reasons = step.explain(batch, step.fit(sample))
    >>> cleaned[0, [14, 15, 16, 28]].tolist()
    [24.6, 24.8, 24.8, nan]
    >>> [step.reasons[reason] for reason in reasons[0, [15, 28]]]
    ['slip of unit', 'spike']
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
        """Return the trees and the models behind them, trained by planting faults in readings taken to be good."""
        training_sets = [TrainingSet.of(fold) for fold in folds(series, self.effort, np.random.default_rng(0))]
        return Detector(model=Autoregression.fit(series), norms=Norms.of(series), trees=train_detector(training_sets))

    def apply(self, series: Series, state: Detector) -> Floats:
        """Return the series' matrix of values with each fault undone or set to NaN. The series is not modified."""
        return self.explain(series, state)[0]

    def explain(self, series: Series, state: Detector) -> tuple[Floats, Ints | None]:
        """Return the series' repaired values, and a matrix that gives each changed cell's index into `reasons`.

        The second result is None if no fault was found.
        """
        described = describe_candidates(series, state.model, state.norms)
        if not len(described.features):
            return series.values, None
        chance = state.trees.predict(described.features)
        priority = np.zeros(len(chance))
        size = described.features.named("repair_size")
        certainty = by_column(self.certainty, series)
        _decide(series.track, described.candidates, chance, size, certainty, state.norms.records, priority)
        faults = priority.nonzero()[0]
        if not len(faults):
            return series.values, None

        # Where faults overlap, the one with the highest priority is written last, and so stands.
        faults = faults[priority[faults].argsort(kind="stable")]
        cells, repairs = described.repaired(faults)
        reasons = np.zeros(series.values.shape, dtype=np.int64)
        reasons.put(cells, described.candidates.kind[faults].repeat(described.lengths[faults]))
        return series.changed(cells, repairs), reasons

    def lookback(self, state: Detector) -> int:
        """Return how many earlier readings of each sensor the step needs, which is at least the model's longest lag."""
        return max(int(state.model.lags[-1]), LOOKBACK)


@compiled
def _decide(
    track: Track,
    candidates: Candidates,
    chance: Floats,
    size: Floats,
    setting: Floats,
    norms: NormRecords,
    priority: Floats,
) -> None:
    """Write a positive number into `priority` for each possible fault whose repair is worth the risk of a false alarm.

    `chance` is the probability that each repair is right, and `size` is its size in the column's standard deviations.
    `setting` is each column's `certainty`, which is the probability that a repair must exceed. A small repair must
    exceed it by more than a large one. Where two repairs overlap, the one with the higher priority stands.
    """
    for index in range(len(chance)):
        first, stop, kind = candidates.first[index], candidates.stop[index], candidates.kind[index]
        column = track.column[first]
        certainty = max(setting[column], _least_certainty(track, first, stop, kind, norms[column]))
        gain = min(max(size[index] - _TOO_SMALL_TO_REPAIR, 0), 1)
        benefit = chance[index] * (1 - certainty) * gain
        risk = (1 - chance[index]) * certainty * (gain + _COST_OF_A_FALSE_ALARM)
        if benefit > risk:
            priority[index] = chance[index] * _PREFERENCE[kind] * math.sqrt(stop - first)


@shared
def _least_certainty(track: Track, first: int, stop: int, kind: int, own: Any) -> float:
    """Return the least probability of being right that a possible fault's repair needs, whatever the step's setting is.

    The result is 0 in most columns, which leaves the decision to the setting `certainty`. It can be higher in a column
    that mostly holds one value, or that switches between states. A shower of rain looks like a spike, and a lamp that
    is off for lunch looks like an offset. Such events are too rare to count for much in the error that the tuner
    minimises, but they are what the column is for.
    """
    if own.resting:
        return _least_certainty_of_a_burst(track, first, stop, own)
    may_be_a_switch = kind == CandidateKind.OFFSET or (stop - first <= _LONGEST_BURST and kind != CandidateKind.SLIP)
    return _VERY_SURE if own.switched and may_be_a_switch else 0.0


@shared
def _least_certainty_of_a_burst(track: Track, first: int, stop: int, own: Any) -> float:
    """Return the least probability of being right that a repair needs in a column that mostly holds one value.

    A burst of readings in such a column, like a shower of rain, is usually real. So it gets 1, and is never repaired.
    There are three exceptions. An impossible burst, which is below the sample's range or far above it, gets 0. Over
    seven readings of one repeated value get 0.8. A single reading gets 0.98 if both of its neighbours are values on
    which the column really stays, such as 0.
    """
    least, most = math.inf, -math.inf
    for position in range(first, stop):
        least, most = min(least, track.values[position]), max(most, track.values[position])
    if not (least >= own.low and most <= own.high + _RANGES_FOR_A_BURST * (own.high - own.low)):
        return 0.0
    if least == most and stop - first > _LONGEST_BURST:
        return _FAIRLY_SURE
    before, after = neighbours(track, first, stop)
    return _VERY_SURE if stop - first == 1 and is_among(before, own.rests) and is_among(after, own.rests) else _NEVER
