"""The training of the trees that `fault_by_trees` uses to tell faults from real events.

Artificial faults are planted in a fold (a third) of the sample. Rules then find the runs of readings that may be
faults, and each run is labelled by whether its proposed repair is right.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.steps.faults import FAULTS, Planted, plant
from cleanlane.steps.learned.autoregression import Autoregression
from cleanlane.steps.learned.candidate_features import SIGNS_OF_A_FAULT, Described, describe_candidates
from cleanlane.steps.learned.candidates import CandidateKind
from cleanlane.steps.learned.column_norms import Norms
from cleanlane.steps.learned.folds import Fold
from cleanlane.steps.learned.trees import FeatureMatrix, Trees

# How many times its usual share each fault gets. A run spoils many cells but is one case to learn from, so runs are
# planted more often. Gaps need no finding, so they are planted less often.
_DEFAULT_RATE = 2
_RATE_BY_NAME = {
    "lost reading": 1,
    "outage": 1,
    "noise": 5,
    "run of slips": 8,
    "stuck with noise": 8,
    "wrong gain": 8,
    "offset": 12,
}
_RATES = np.array([_RATE_BY_NAME.get(fault.name, _DEFAULT_RATE) if fault.is_taught else 0.0 for fault in FAULTS])
_NOISE = [fault.name for fault in FAULTS].index("noise")

# What makes a repair right.
_LEAST_SHARE_FAULTY = 0.8  # of the candidate's cells
_LEAST_SHARE_MOVED = 0.5  # of the planted error, by the refill of a blanked candidate
_MOST_ERROR_AFTER_A_SLIP = 0.06  # of the true values
_MOST_ERROR_AFTER_AN_OFFSET = 0.4  # of the planted error


@dataclass(frozen=True)
class TrainingSet:
    """The detector's training cases from one fold of the sample, in which artificial faults were planted.

    Each case is a run of readings that may be a fault. It is labelled by whether its proposed repair is right.
    """

    model: Autoregression  # this and `norms` are fitted on the other folds
    norms: Norms
    features: FeatureMatrix
    kind: Ints
    is_right: Mask  # the label
    weight: Floats

    @classmethod
    def of(cls, fold: Fold) -> "TrainingSet":
        """Return the training set of one fold, by planting faults in copies of its rows and labelling the cases.

        A fold is one third of the sample by time. A case is a run of readings that may be a fault, and its label says
        whether its proposed repair is right.
        """
        model = Autoregression.fit(fold.rest)
        norms = Norms.of(fold.rest)
        truth = fold.copies
        planted = plant(truth, norms.sigma, norms.decimals, np.random.default_rng(fold.rows[0]), _RATES)
        described = describe_candidates(truth.with_values(planted.values), model, norms)
        is_right = _is_right(described, truth.values, planted, norms.sigma)

        # The weights bring the odds of each fault half way back, on a log scale, to the usual mix.
        first, stop, _ = described.candidates
        planted_kind = planted.kinds.take(described.track.cells[(first + stop) // 2])
        weight = np.where(is_right, (np.maximum(_RATES[planted_kind], 1) / _DEFAULT_RATE) ** -0.5, 1.0)
        return cls(
            model=model,
            norms=norms,
            features=described.features,
            kind=described.candidates.kind,
            is_right=is_right,
            weight=weight,
        )


def train_detector(training_sets: Sequence[TrainingSet], rounds: int = 100) -> Trees:
    """Train and return trees that give the probability that the repair proposed for a possible fault is right.

    `rounds` is the number of boosting rounds. With too few cases to learn from, the model always predicts 0.
    """
    with_cases = [training_set for training_set in training_sets if len(training_set.features)]
    if not with_cases:
        return Trees.none()
    return Trees.classifier(
        features=FeatureMatrix.stacked([training_set.features for training_set in with_cases]),
        labels=np.concatenate([training_set.is_right for training_set in with_cases]),
        weights=np.concatenate([training_set.weight for training_set in with_cases]),
        rising=SIGNS_OF_A_FAULT,
        rounds=rounds,
    )


def _is_right(described: Described, truth: Floats, planted: Planted, sigma: Floats) -> Mask:
    """Return a mask of the possible faults whose proposed repair is right, judged against the faults that were planted.

    A repair is right if its run covers a planted fault and little else, and it takes most of that fault's error away.
    """
    candidates = described.candidates
    lengths = described.lengths
    cells, repaired = described.repaired(slice(None))
    true = truth.take(cells)

    def total(figures: Floats | Mask) -> Floats:
        """Return the sum of `figures`, which has an entry for each cell, over each possibly faulty run."""
        return np.add.reduceat(figures, lengths.cumsum() - lengths, dtype=np.float64)

    error_before = total(np.abs(planted.values.take(cells) - true))
    error_after = total(np.abs(repaired - true))
    covers_a_fault = total(planted.kinds.take(cells) >= 0) >= _LEAST_SHARE_FAULTY * lengths
    moved = described.features.named("repair_size") * sigma[described.column] * lengths
    moves_enough = moved > _LEAST_SHARE_MOVED * error_before
    is_in_noise = planted.kinds.take(described.track.cells[candidates.first]) == _NOISE
    is_right_as: dict[CandidateKind, Mask] = {
        # A part of a burst of noise is no spike, or every wobble of a noisy column would be learned as one.
        CandidateKind.SPIKE: moves_enough & ~is_in_noise,
        CandidateKind.STUCK: np.ones(len(lengths), dtype=bool),
        CandidateKind.ERRATIC: moves_enough,
        CandidateKind.SLIP: error_after < _MOST_ERROR_AFTER_A_SLIP * total(np.abs(true)),
        CandidateKind.OFFSET: error_after < _MOST_ERROR_AFTER_AN_OFFSET * error_before,
    }
    return covers_a_fault & np.choose(candidates.kind, [is_right_as[kind] for kind in CandidateKind])
