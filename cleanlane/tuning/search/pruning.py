"""Pruning by monotonicity: a step that changed nothing also changes nothing with milder settings (SAGA, 4.2)."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from cleanlane.steps import Primitive
from cleanlane.tuning.objectives.base import Pipeline, Score


def without_idle_steps(pipeline: Pipeline, score: Score) -> Pipeline:
    """The pipeline without the steps that changed nothing."""
    return tuple(step for place, step in enumerate(pipeline) if place not in score.idle)


class Pruner:
    """Knows some scores without an evaluation. They are exactly those that an evaluation would give."""

    def __init__(self) -> None:
        # Both are keyed by pipelines without their idle steps.
        self._idle_after: defaultdict[Pipeline, set[Primitive[Any]]] = defaultdict(set)
        self._scores: dict[Pipeline, Score] = {}

    def note(self, pipeline: Pipeline, score: Score) -> None:
        """Learn from an evaluation."""
        self._scores[without_idle_steps(pipeline, score)] = score
        for place in score.idle:
            self._idle_after[without_idle_steps(pipeline[:place], score)].add(pipeline[place])

    def known(self, pipeline: Pipeline) -> Score | None:
        """The score, if the pipeline comes down to one that has been evaluated."""
        core: Pipeline = ()
        idle = []
        for place, step in enumerate(pipeline):
            if any(map(step.is_milder_than, self._idle_after.get(core, ()))):
                idle.append(place)
            else:
                core += (step,)
        return replace(self._scores[core], idle=tuple(idle)) if core in self._scores else None
