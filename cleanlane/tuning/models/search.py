"""SAGA's search for a model: the string stage, then sequences of steps, then their settings, then the top K."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from loky import cpu_count

from cleanlane.errors import InputError
from cleanlane.steps import STEPS, Dataset, EncodeDate, EncodeOneHot, FillMedian, Primitive, Scale
from cleanlane.steps.base import Stage
from cleanlane.tuning.evaluator import Evaluator, Terms
from cleanlane.tuning.evolution import Space, evolve
from cleanlane.tuning.hyperband import tune_settings
from cleanlane.tuning.models.validation import CrossValidation, Model
from cleanlane.tuning.objective import Pipeline, Score
from cleanlane.tuning.pools import Workforce
from cleanlane.tuning.pruning import core_of

_MAX_STEPS = 12
_SEQUENCES_TO_TUNE = 8
_PRICE_OF_A_STEP = 0.0005  # of the best loss's size
_WORTH_A_POOL = 8  # seconds
_USUAL = (FillMedian(), EncodeOneHot(), EncodeDate(), Scale())


@dataclass(frozen=True)
class Effort:
    """How long to search, and where. With a number of `evaluations`, the clock has no say in the result."""

    budget: float = 60
    evaluations: int | None = None
    seed: int = 0
    processes: int | None = None
    scheduler: str | None = None
    gain: float | None = None  # over the dirty score, at which to stop

    def __post_init__(self) -> None:
        for name in ("budget", "evaluations", "processes"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InputError(f"{name} cannot be {value}. Give a number above 0.")

    def terms(self) -> Terms:
        """For the evaluator. One pipeline may take a quarter of the budget, and at least ten seconds."""
        is_short = self.budget < _WORTH_A_POOL if self.evaluations is None else self.evaluations < 50
        workforce = Workforce(self.processes or (1 if is_short else cpu_count()), self.scheduler)
        return Terms(workforce, timeout=max(self.budget / 4, 10), counts=self.evaluations is not None)


@dataclass(frozen=True)
class Outcome:
    """Each structure that beat the dirty data, with its best settings and their score, best first."""

    ranked: list[tuple[Pipeline, Score]]
    dirty: Score
    evaluated: int
    pruned: int
    dropped: dict[Pipeline, str]


def search(objective: CrossValidation, table: Dataset, required: Pipeline, effort: Effort, terms: Terms) -> Outcome:
    """Every pipeline starts with the `required` steps. The usual one by hand is scored however short the time."""
    rng, steps = (
        random.Random(effort.seed),
        [step() for step in STEPS.values() if step.for_tables and step.suits(table)],
    )
    usual = tuple(step for step in _USUAL if step.suits(table))
    with Evaluator(objective, terms) as evaluator:
        deadline = effort.evaluations or evaluator.now() + 0.92 * effort.budget
        evaluator.require((), required + usual)
        dirty, unit = evaluator.scores[()], abs(evaluator.scores[required + usual].loss)

        def price(pipeline: Pipeline, score: Score) -> float:
            return score.loss + _PRICE_OF_A_STEP * unit * (len(pipeline) - len(score.idle))

        def allows(pipeline: Pipeline) -> bool:
            stages = [step.stage for step in pipeline if step.stage is not Stage.TRAINING]
            is_varied = all(one.name != other.name for one, other in pairwise(pipeline))
            return (
                pipeline[: len(required)] == required
                and stages == sorted(stages)
                and is_varied
                and len(pipeline) <= _MAX_STEPS
            )

        good_enough = -math.inf if effort.gain is None else dirty.loss - effort.gain
        space = Space([step for step in steps if step.stage is not Stage.TEXT], allows, price, good_enough)
        strings = [
            step for step in steps if step.stage is Stage.TEXT and step.name not in {own.name for own in required}
        ]
        head = _string_stage(evaluator, required, strings, usual, evaluator.part_way(deadline, 0.2))
        seeds = [head + tail for tail in (usual, *_with_each(space.steps, usual, table))]
        sequences = evolve(evaluator, space, seeds, rng, evaluator.part_way(deadline, 0.6))
        if min(score.loss for score in evaluator.scores.values()) > good_enough:
            cores = dict.fromkeys(_without_idle(p, evaluator.scores[p], required) for p in sequences)
            tune_settings(
                evaluator, evaluator.rank(list(cores)[:_SEQUENCES_TO_TUNE], deadline), rng, deadline, keep=len(required)
            )

    structures: dict[tuple[str, ...], tuple[Pipeline, Score]] = {}
    for pipeline, score in sorted(evaluator.scores.items(), key=lambda entry: (price(*entry), repr(entry[0]))):
        if score.loss < dirty.loss:
            core = _without_idle(pipeline, score, required)
            structures.setdefault(tuple(step.name for step in core), (core, replace(score, idle=())))
    return Outcome(
        list(structures.values()), dirty, evaluator.tried - evaluator.pruned, evaluator.pruned, evaluator.dropped
    )


def _without_idle(pipeline: Pipeline, score: Score, required: Pipeline) -> Pipeline:
    return core_of(pipeline, replace(score, idle=tuple(place for place in score.idle if place >= len(required))))


def _string_stage(
    evaluator: Evaluator, required: Pipeline, steps: Sequence[Primitive[Any]], usual: Pipeline, deadline: float
) -> Pipeline:
    """The steps for text that go first: those that help the usual pipeline alone, if they also do together."""
    heads = {(*required, step, *usual): (*required, step) for step in steps}
    loss = evaluator.scores[required + usual].loss
    helpful = [
        heads[pipeline][-1] for pipeline in evaluator.rank(heads, deadline) if evaluator.scores[pipeline].loss < loss
    ]
    together = (*required, *(step for step in steps if step in helpful))
    heads |= {required + usual: required, together + usual: together}
    return heads[evaluator.rank(heads, deadline)[0]]


def _with_each(steps: Sequence[Primitive[Any]], usual: Pipeline, table: Dataset) -> list[Pipeline]:
    """The usual pipeline with each step where it would go, the quick ones first. Alone, few steps show their worth."""
    repairs = sum(step.stage is Stage.REPAIR for step in usual)
    encoded, seeds = replace(table, texts={}), []
    for step in sorted((step for step in steps if step not in usual), key=lambda step: (not step.is_rule, step.stage)):
        if step.stage is Stage.REPAIR:
            seeds.append((step, *usual[repairs if step.fills else 0 :]))
        elif not step.suits(encoded):  # it needs the text
            seeds.append((*usual[:repairs], step, *usual[repairs:]))
        else:
            seeds.append((*usual, step))
    return seeds


def top_k(outcome: Outcome, k: int) -> list[tuple[Pipeline, Score]]:
    """The first K, in order of their scores. Each step counts a little against a pipeline in choosing them."""
    return sorted(outcome.ranked[:k], key=lambda entry: entry[1].loss)


def find(table: Dataset, model: Model, required: Pipeline, effort: Effort, terms: Terms | None = None) -> Outcome:
    """Search by cross-validation of the model."""
    return search(CrossValidation(table, model, effort.seed), table, required, effort, terms or effort.terms())
