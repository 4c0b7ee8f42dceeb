"""The search for lanes, within a time: sequences, then settings, then columns; first of rules, then of all steps."""

import random
from collections.abc import Sequence
from typing import Any

from cleanlane.steps import (
    STEPS,
    FillByMice,
    FillByModel,
    Interpolate,
    Offset,
    OutlierByModel,
    OutOfRange,
    Primitive,
    Spike,
    Step,
    Stuck,
    UnitSlip,
)
from cleanlane.tuning.columns import tune_columns
from cleanlane.tuning.evaluator import Evaluator
from cleanlane.tuning.evolution import Space, evolve
from cleanlane.tuning.frontier import best_of, choose_lanes, priced
from cleanlane.tuning.hyperband import tune_settings
from cleanlane.tuning.objective import Pipeline, Score

_MAX_STEPS = 7
_SEQUENCES_TO_TUNE = 4
_USUAL = (UnitSlip(), OutOfRange(), Spike(), Offset(), Stuck(), Interpolate())


def steps_for_lanes(*, has_time: bool) -> list[Step[Any]]:
    """Without a time, the order of rows may or may not mean something, so steps of both sorts are tried."""
    steps = (step for step in STEPS.values() if issubclass(step, Step))
    return [step() for step in steps if step.for_streams or (step.for_tables and not has_time)]


def search_rules(evaluator: Evaluator, steps: Sequence[Step[Any]], rng: random.Random, deadline: float) -> Pipeline:
    """The best pipeline of rules. However short the time, the one that an engineer would try first is scored."""
    evaluator.require(_USUAL)
    # Before it is tuned for each column, a check can do more harm than good, so the sequence with all of them stays in.
    found = _search_among(evaluator, [s for s in steps if s.is_rule], [_USUAL], rng, evaluator.part_way(deadline, 0.4))
    tuned = [tune_columns(evaluator, _USUAL, evaluator.part_way(deadline, 0.6)), found]
    best = best_of({p: score for p, score in _complete(evaluator).items() if p in tuned})
    evaluator.rank([best[:place] + best[place + 1 :] for place in range(len(best) - 1)], deadline)
    tune_columns(evaluator, best_of(_complete(evaluator)), deadline)
    return best_of(_complete(evaluator))


def search_models(
    evaluator: Evaluator, fast: Pipeline, models: Sequence[Step[Any]], rng: random.Random, deadline: float
) -> dict[str, Pipeline]:
    """The lanes' pipelines. `models` are the steps beyond rules that there is time for."""
    checks, backstop = fast[:-1], next(step for step in fast if isinstance(step, OutOfRange))
    judge, refill = (
        next((step for step in models if step.name == name), None) for name in ("fault_by_trees", "fill_by_trees")
    )
    seeds: list[Pipeline] = [(*checks, FillByModel())]
    if judge and refill:
        by_trees: Pipeline = (judge, backstop, refill)
        evaluator.require(fast, *seeds, by_trees)
        # One column that the trees misjudge can hide their lead, so they are tuned for each before they compete.
        by_trees = tune_columns(evaluator, by_trees, evaluator.part_way(deadline, 0.4))
        seeds += [by_trees, (*checks, judge, refill)]
    else:
        evaluator.require(fast, *seeds)
        seeds += [(*checks, OutlierByModel(), FillByModel())]
    seeds += [(*checks, FillByMice())] * (FillByMice() in models)
    _search_among(evaluator, [*checks, *models], seeds, rng, deadline)
    complete = _complete(evaluator).items()
    return choose_lanes({p: score for p, score in complete if p == fast or _can_be_slow_lane(p)})


def _can_be_slow_lane(pipeline: Pipeline) -> bool:
    """It has a model. One that pays for trees to find faults fills by trees too: a plainer fill wins only by noise."""
    names = {step.name for step in pipeline}
    return not all(step.is_rule for step in pipeline) and ("fault_by_trees" not in names or "fill_by_trees" in names)


def _allows(pipeline: Pipeline) -> bool:
    """A fill comes last: a second one would have nothing to do, and a check after it would judge its guesses.

    A step that comes twice only wears down what the first left of a real event.
    """
    is_varied = len({step.name for step in pipeline}) == len(pipeline)
    return is_varied and len(pipeline) <= _MAX_STEPS and not any(step.fills for step in pipeline[:-1])


def _complete(evaluator: Evaluator) -> dict[Pipeline, Score]:
    """The pipelines that can be lanes. Each has `out_of_range`, whatever its score, for faults that are not planted."""
    return {
        pipeline: score
        for pipeline, score in evaluator.scores.items()
        if pipeline[-1].fills and any(isinstance(step, OutOfRange) for step in pipeline)
    }


def _search_among(
    evaluator: Evaluator, steps: Sequence[Primitive[Any]], seeds: list[Pipeline], rng: random.Random, deadline: float
) -> Pipeline:
    first = [*seeds, *((step,) for step in steps)]
    sequences = evolve(evaluator, Space(steps, _allows, priced), first, rng, evaluator.part_way(deadline, 0.3))
    tuned = tune_settings(evaluator, sequences[:_SEQUENCES_TO_TUNE], rng, evaluator.part_way(deadline, 0.25))
    complete = _complete(evaluator)
    return tune_columns(evaluator, best_of({p: complete[p] for p in (*tuned, seeds[0]) if p in complete}), deadline)
