"""The search for real faults in the tuning sample itself, which comes with no labels."""

import numpy as np

from cleanlane.arrays import Floats, Mask
from cleanlane.steps.learned.candidate_features import describe_candidates
from cleanlane.steps.learned.candidates import CandidateKind
from cleanlane.steps.learned.folds import folds
from cleanlane.steps.learned.training import TrainingSet, train_detector
from cleanlane.steps.learned.trees import Trees
from cleanlane.steps.series import Series

_ROUNDS = 30  # few, since a detector is trained for each fold
_SHARE_OF_PLANTED_CHANCE = 0.5  # a candidate that gets this much of a planted fault's chance is a fault
_LEAST_CHANCE = 0.05  # however little the planted faults get


def own_faults(sample: Series, effort: int) -> Mask:
    """Return a mask of the sample's cells that look like the artificial faults which the detector is trained on.

    The sample is split into three folds by time, and each fold is searched by a detector trained on the others.
    `effort` is about how many cells of training data faults are planted in.

    In training, the sample's own faults are labelled as real events. So where there are many, not even the plainest
    planted fault gets a probability near 1. Probabilities are therefore measured against those of the planted faults
    (Elkan and Noto's correction).
    """
    all_folds = list(folds(sample, effort, np.random.default_rng(1)))
    training_sets = [TrainingSet.of(fold) for fold in all_folds]
    is_faulty = np.zeros(sample.values.shape, dtype=bool)
    for fold, held_out in zip(all_folds, training_sets, strict=True):
        trees = train_detector([other for other in training_sets if other is not held_out], _ROUNDS)
        threshold = np.maximum(_SHARE_OF_PLANTED_CHANCE * _chance_of_planted(trees, held_out), _LEAST_CHANCE)
        described = describe_candidates(sample.take(fold.rows), held_out.model, held_out.norms)
        candidates = described.candidates
        is_fault = trees.predict(described.features) > threshold[candidates.kind]
        # The bursts of a column at rest, such as rain, are real.
        is_burst = held_out.norms.resting[described.column] & (candidates.kind != CandidateKind.STUCK)
        column, row = np.divmod(described.repaired(is_fault & ~is_burst)[0], len(fold.rows))
        is_faulty[column, fold.rows[row]] = True
    return is_faulty


def _chance_of_planted(trees: Trees, held_out: TrainingSet) -> Floats:
    """Return, for each kind of fault, the 60th percentile of the probabilities that the trees give planted faults.

    The result is indexed by `CandidateKind`. The faults come from `held_out`, a third of the sample that the trees were
    not trained on. A kind with no planted fault there gets 1.
    """
    chances = trees.predict(held_out.features.rows(held_out.is_right))
    kinds = held_out.kind[held_out.is_right]
    by_kind = (chances[kinds == kind] for kind in CandidateKind)
    return np.array([np.quantile(own, 0.6) if len(own) else 1.0 for own in by_kind])
