"""Runs SAGA's search for the cleaning pipelines that serve a predictive model best.

SAGA is the method of Siddiqi, Kern and Boehm. The search chooses the steps for text, then evolves sequences of steps,
then tunes their settings, and finally picks the few best pipelines.
"""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

from loky import cpu_count

from cleanlane.errors import InputError
from cleanlane.plugins import load_steps
from cleanlane.steps import STEPS, Dataset, EncodeDate, EncodeOneHot, FillMedian, Primitive, Scale
from cleanlane.steps.base import Stage
from cleanlane.tuning.models.validation import CrossValidation, Model
from cleanlane.tuning.objectives.base import Pipeline, Score
from cleanlane.tuning.search.clock import USABLE_SHARE
from cleanlane.tuning.search.evaluator import Evaluator, EvaluatorSettings
from cleanlane.tuning.search.hyperband import tune_settings
from cleanlane.tuning.search.pools import PoolSettings
from cleanlane.tuning.search.pruning import without_idle_steps
from cleanlane.tuning.search.sequences import Space, evolve

_MAX_STEPS = 12
_SEQUENCES_TO_TUNE = 8
_PRICE_OF_A_STEP = 0.0005  # of the usual pipeline's loss
_SECONDS_WORTH_A_POOL = 8
_EVALUATIONS_WORTH_A_POOL = 50
_TIMEOUT_SHARE = 0.25  # of the budget, for one pipeline
_SHORTEST_TIMEOUT = 10  # seconds
_SHARE_FOR_TEXT = 0.2  # of the time that is left when that part begins
_SHARE_FOR_SEQUENCES = 0.6
_USUAL = (FillMedian(), EncodeOneHot(), EncodeDate(), Scale())


@dataclass(frozen=True)
class Effort:
    """The settings that say how long a search for a model's pipelines runs, and on which processes.

    `budget` is in seconds. If `evaluations` is given, the search tries that many pipelines instead, and its result does
    not depend on the clock.
    """

    budget: float = 60
    evaluations: int | None = None
    seed: int = 0
    processes: int | None = None
    scheduler: str | None = None
    gain: float | None = None  # The search stops once a pipeline beats the dirty score by this much.

    def __post_init__(self) -> None:
        for name in ("budget", "evaluations", "processes"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InputError(f"{name} cannot be {value}. Give a number above 0.")

    def evaluator_settings(self) -> EvaluatorSettings:
        """Return the settings for the search's `Evaluator`: its pool, its timeout and the unit of its deadlines.

        Unless `processes` is given, a short search runs in this process, and a long one on all cores.
        """
        if self.evaluations is None:
            is_worth_a_pool = self.budget >= _SECONDS_WORTH_A_POOL
        else:
            is_worth_a_pool = self.evaluations >= _EVALUATIONS_WORTH_A_POOL
        processes = self.processes or (cpu_count() if is_worth_a_pool else 1)
        return EvaluatorSettings(
            pool=PoolSettings(processes=processes, scheduler=self.scheduler),
            timeout=max(_TIMEOUT_SHARE * self.budget, _SHORTEST_TIMEOUT),
            counts_evaluations=self.evaluations is not None,
        )


class ScoredPipeline(NamedTuple):
    """A pipeline, including its steps' settings, paired with the score that it got in the search."""

    pipeline: Pipeline
    score: Score


@dataclass(frozen=True)
class SearchOutcome:
    """The pipelines that a search for a model has found, and counts of the work that the search did."""

    ranked: list[ScoredPipeline]  # each sequence of steps that beat the dirty data, with its best settings; best first
    dirty: Score  # the score with no cleaning steps
    evaluated: int
    pruned: int
    dropped: dict[Pipeline, str]


def search_for_model(
    table: Dataset, model: Model, required: Pipeline, effort: Effort, settings: EvaluatorSettings | None = None
) -> SearchOutcome:
    """Search for the pipelines that give the model its best cross-validated score, and return the outcome.

    Every pipeline starts with the `required` steps. If `settings` is None, the evaluator's settings follow from
    `effort`.
    """
    objective = CrossValidation(table, model, effort.seed)
    return search(objective, table, required, effort, settings or effort.evaluator_settings())


def search(
    objective: CrossValidation, table: Dataset, required: Pipeline, effort: Effort, settings: EvaluatorSettings
) -> SearchOutcome:
    """Run SAGA's search for the pipelines with the best score under `objective`, and return the outcome.

    Every pipeline starts with the `required` steps. However short the time, the usual pipeline is always scored: a
    median fill, encodings of text and dates, and scaling.
    """
    rng = random.Random(effort.seed)
    load_steps()
    steps = [step() for step in STEPS.values() if step.for_tables and step.suits(table)]
    required_names = {step.name for step in required}
    text_steps = [step for step in steps if step.stage is Stage.TEXT and step.name not in required_names]
    other_steps = [step for step in steps if step.stage is not Stage.TEXT]
    usual = tuple(step for step in _USUAL if step.suits(table))

    with Evaluator(objective, settings) as evaluator:
        deadline = effort.evaluations or evaluator.now() + USABLE_SHARE * effort.budget
        evaluator.require((), required + usual)
        dirty = evaluator.scores[()]
        price_of_a_step = _PRICE_OF_A_STEP * abs(evaluator.scores[required + usual].loss)
        space = Space(
            steps=other_steps,
            allows=lambda pipeline: _may_be_tried(pipeline, required),
            price=lambda pipeline, score: score.loss + price_of_a_step * (len(pipeline) - len(score.idle)),
            good_enough=-math.inf if effort.gain is None else dirty.loss - effort.gain,
        )

        head = _best_head(evaluator, required, text_steps, usual, evaluator.part_way(deadline, _SHARE_FOR_TEXT))
        seeds = [head + tail for tail in (usual, *_usual_with_each(other_steps, usual, table))]
        sequences = evolve(evaluator, space, seeds, rng, evaluator.part_way(deadline, _SHARE_FOR_SEQUENCES))
        if min(score.loss for score in evaluator.scores.values()) > space.good_enough:
            trimmed = dict.fromkeys(_trimmed(pipeline, evaluator.scores[pipeline], required) for pipeline in sequences)
            ranked = evaluator.rank(list(trimmed)[:_SEQUENCES_TO_TUNE], deadline)
            tune_settings(evaluator, ranked, rng, deadline, keep=len(required))

    best_of_sequence: dict[tuple[str, ...], ScoredPipeline] = {}
    # Ties go by the pipeline's text, so that the result does not depend on which process finished first.
    by_price = sorted(evaluator.scores, key=lambda one: (space.price(one, evaluator.scores[one]), repr(one)))
    for pipeline in by_price:
        score = evaluator.scores[pipeline]
        if score.loss < dirty.loss:
            active = _trimmed(pipeline, score, required)
            sequence = tuple(step.name for step in active)
            best_of_sequence.setdefault(sequence, ScoredPipeline(active, replace(score, idle=())))
    return SearchOutcome(
        ranked=list(best_of_sequence.values()),
        dirty=dirty,
        evaluated=evaluator.tried - evaluator.pruned,
        pruned=evaluator.pruned,
        dropped=evaluator.dropped,
    )


def top_k(outcome: SearchOutcome, k: int) -> list[ScoredPipeline]:
    """Return the `k` best pipelines of a search, sorted by their scores with the best first.

    The pipelines are chosen with a small penalty for each step, but are sorted without that penalty.
    """
    return sorted(outcome.ranked[:k], key=lambda entry: entry.score.loss)


def _may_be_tried(pipeline: Pipeline, required: Pipeline) -> bool:
    """Return whether the search for a model may evaluate a pipeline.

    The pipeline must start with the `required` steps, and must not be too long or have one step twice in a row. Its
    steps must come in the order of their stages: text, repairs, and then encodings.
    """
    stages = [step.stage for step in pipeline if step.stage is not Stage.TRAINING]
    return (
        pipeline[: len(required)] == required
        and stages == sorted(stages)
        and all(one.name != other.name for one, other in pairwise(pipeline))
        and len(pipeline) <= _MAX_STEPS
    )


def _trimmed(pipeline: Pipeline, score: Score, required: Pipeline) -> Pipeline:
    """Return the pipeline without the steps that changed nothing in the data, but with all `required` steps."""
    idle = tuple(place for place in score.idle if place >= len(required))
    return without_idle_steps(pipeline, replace(score, idle=idle))


def _best_head(
    evaluator: Evaluator, required: Pipeline, text_steps: Sequence[Primitive[Any]], usual: Pipeline, deadline: float
) -> Pipeline:
    """Return the steps that begin each pipeline that the search starts from: `required`, and the best steps for text.

    The candidates are no text step, each single text step, and all the text steps that help on their own. Each
    candidate is scored in front of `usual`, the default pipeline, which fills, encodes and scales the table.
    """
    head_of_trial = {(*required, step, *usual): (*required, step) for step in text_steps}
    usual_loss = evaluator.scores[required + usual].loss
    scored = evaluator.rank(head_of_trial, deadline)
    helpful = [head_of_trial[trial][-1] for trial in scored if evaluator.scores[trial].loss < usual_loss]
    together = (*required, *(step for step in text_steps if step in helpful))
    head_of_trial |= {required + usual: required, together + usual: together}
    return head_of_trial[evaluator.rank(head_of_trial, deadline)[0]]


def _usual_with_each(steps: Sequence[Primitive[Any]], usual: Pipeline, table: Dataset) -> list[Pipeline]:
    """Return the pipelines that the search starts from: one for each step, made by adding that step to `usual`.

    `usual` is the default pipeline, which fills, encodes and scales the table. A step that fills replaces its fill, and
    any other step is inserted where it can act. A step is tried within that pipeline because few steps show their worth
    alone. The pipelines with quick, rule-based steps come first.
    """
    fills = tuple(step for step in usual if step.stage is Stage.REPAIR)
    encodings = usual[len(fills) :]
    without_text = replace(table, texts={})
    others = [step for step in steps if step not in usual]
    seeds = []
    for step in sorted(others, key=lambda step: (not step.is_rule, step.stage)):
        if step.stage is Stage.REPAIR:
            seeds.append((step, *encodings) if step.fills else (step, *usual))
        elif not step.suits(without_text):  # it must see the text before that is encoded
            seeds.append((*fills, step, *encodings))
        else:
            seeds.append((*usual, step))
    return seeds
