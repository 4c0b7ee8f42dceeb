"""Teaching trees which suspects are faults, and turning that on the sample itself."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.steps.faults import FAULTS, Planted, plant
from cleanlane.steps.learned.autoregression import Autoregression
from cleanlane.steps.learned.evidence import SPEAK_FOR, Evidence, examine
from cleanlane.steps.learned.rehearsal import Rehearsal, rehearsals
from cleanlane.steps.learned.suspects import Fault, Habits, Suspects
from cleanlane.steps.learned.trees import Trees
from cleanlane.steps.series import Series

# A run spoils many cells but is one case to learn from, so runs are planted more often, and gaps, which need no
# finding, less. Weights bring the odds half way back to the usual mix.
_OFTEN = {"lost reading": 1, "outage": 1, "stuck": 2, "run of slips": 8, "offset": 12, "noise": 5}
_OFTEN |= {"stuck with noise": 8, "wrong gain": 8}
_TIMES = np.array([_OFTEN.get(fault.name, 2) * fault.is_taught for fault in FAULTS], dtype=np.float64)
_NOISE = [fault.name for fault in FAULTS].index("noise")
_LIKE_THE_PLANTED = 0.5


@dataclass(frozen=True)
class Lesson:
    """The suspects in a rehearsal with planted faults, and which of their remedies are right."""

    model: Autoregression
    habits: Habits
    features: Floats
    fault: Ints
    is_right: Mask
    weight: Floats

    @classmethod
    def of(cls, part: Rehearsal) -> "Lesson":
        """Plant, suspect and check."""
        model, habits, truth = Autoregression.fit(part.rest), Habits.of(part.rest), part.copies
        planted = plant(truth, habits.sigma, habits.decimals, np.random.default_rng(part.rows[0]), _TIMES)
        suspects, evidence = examine(truth.with_values(planted.values), model, habits)
        is_right = _is_right(suspects, evidence, truth.values, planted, habits.sigma)
        kind = planted.kinds.take(suspects.spans.track.cells[(suspects.spans.first + suspects.spans.stop) // 2])
        weight = np.where(is_right, (np.maximum(_TIMES[kind], 1) / 2) ** -0.5, 1.0)
        return cls(model, habits, evidence.features, suspects.fault, is_right, weight)


def learn(lessons: Sequence[Lesson], rounds: int = 100) -> Trees:
    """Trees that give the chance that a suspect's remedy is right."""
    taught = [lesson for lesson in lessons if len(lesson.fault)]
    if not taught:
        return Trees.none()
    features, verdicts, weights = (
        np.concatenate(parts) for parts in zip(*((t.features, t.is_right, t.weight) for t in taught), strict=True)
    )
    return Trees.classifier(features, verdicts, weights, SPEAK_FOR, rounds)


def own_faults(sample: Series, effort: int) -> Mask:
    """The sample's cells that look as planted faults do. Each part is judged by trees that learned from the others.

    The sample's faults are taught as real events, so where there are many, not even the plainest planted fault gets
    a chance near 1. Chances are therefore measured against those of the planted faults (Elkan and Noto's correction).
    """
    parts = list(rehearsals(sample, effort, np.random.default_rng(1)))
    lessons, faulty = [Lesson.of(part) for part in parts], np.zeros(sample.values.shape, dtype=bool)
    for part, lesson in zip(parts, lessons, strict=True):
        suspects, evidence = examine(sample.take(part.rows), lesson.model, lesson.habits)
        trees = learn([other for other in lessons if other is not lesson], rounds=30)
        planted, kinds = trees.predict(lesson.features[lesson.is_right]), lesson.fault[lesson.is_right]
        usual = np.array([np.quantile(planted[kinds == k], 0.6) if (kinds == k).any() else 1.0 for k in Fault])
        chance = trees.predict(evidence.features)
        is_fault = chance > np.maximum(_LIKE_THE_PLANTED * usual, 0.05)[suspects.fault]
        # The bursts of a column at rest, such as rain, are its signal.
        spares = lesson.habits.resting[suspects.spans.column] & (suspects.fault != Fault.STUCK)
        spans = suspects.spans.where(is_fault & ~spares)
        faulty[spans.track.column[spans.positions], part.rows[spans.track.row[spans.positions]]] = True
    return faulty


def _is_right(suspects: Suspects, evidence: Evidence, truth: Floats, planted: Planted, sigma: Floats) -> Mask:
    """Which remedies cover a planted fault and little else, and take most of its error away."""
    spans = suspects.spans
    cells = spans.track.cells[spans.positions]
    true, mended = truth.take(cells), evidence.mended(suspects, np.arange(len(spans)))
    covers = spans.each(np.add, planted.kinds.take(cells) >= 0) >= 0.8 * spans.lengths
    is_noise = planted.kinds.take(spans.track.cells[spans.first]) == _NOISE
    before, after = (spans.each(np.add, np.abs(values - true)) for values in (planted.values.take(cells), mended))
    is_whole = evidence.size * sigma[spans.column] * spans.lengths > 0.5 * before
    return covers & np.choose(
        suspects.fault,
        [
            is_whole & ~is_noise,  # or every wobble of a restless column would be taught as a spike
            True,
            is_whole,
            after < 0.06 * spans.each(np.add, np.abs(true)),
            after < 0.4 * before,
        ],
    )
