"""Skips evaluations whose scores are already known, by pruning with monotonicity (SAGA, section 4.2).

A step that changed nothing will also change nothing with milder settings, which are those that change fewer cells. SAGA
is the search method of Siddiqi, Kern and Boehm.
"""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from cleanlane.steps import Primitive
from cleanlane.tuning.objectives.base import Pipeline, Score


def without_idle_steps(pipeline: Pipeline, score: Score) -> Pipeline:
    """Return the pipeline without the steps that, according to its `score`, changed nothing in the data."""
    return tuple(step for place, step in enumerate(pipeline) if place not in score.idle)


class Pruner:
    """Deduces the scores of some pipelines from earlier evaluations, so that they need not be evaluated.

    A step that changed nothing also changes nothing with milder settings. So a deduced score is exactly the one that an
    evaluation would give.
    """

    def __init__(self) -> None:
        # Both are keyed by pipelines without their idle steps.
        self._idle_after: defaultdict[Pipeline, set[Primitive[Any]]] = defaultdict(set)
        self._scores: dict[Pipeline, Score] = {}

    def note(self, pipeline: Pipeline, score: Score) -> None:
        """Remember an evaluated pipeline's score, and which of its steps changed nothing in the data."""
        self._scores[without_idle_steps(pipeline, score)] = score
        for place in score.idle:
            self._idle_after[without_idle_steps(pipeline[:place], score)].add(pipeline[place])

    def known(self, pipeline: Pipeline) -> Score | None:
        """Return a pipeline's score if it can be deduced from earlier evaluations, and otherwise None.

        The score is known if leaving out the steps that are sure to change nothing gives a pipeline that has been
        evaluated.
        """
        core: Pipeline = ()
        idle = []
        for place, step in enumerate(pipeline):
            if any(map(step.is_milder_than, self._idle_after.get(core, ()))):
                idle.append(place)
            else:
                core += (step,)
        return replace(self._scores[core], idle=tuple(idle)) if core in self._scores else None
