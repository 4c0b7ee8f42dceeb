"""The search for lanes, within a time: sequences, then settings, then columns; first of rules, then of all steps."""

import random
from collections.abc import Sequence
from typing import Any

from cleanlane.steps import (
    STEPS,
    FaultByTrees,
    FillByMice,
    FillByModel,
    FillByTrees,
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
from cleanlane.tuning.objectives.base import Pipeline, Score, has_no_step_twice
from cleanlane.tuning.search.columns import tune_columns
from cleanlane.tuning.search.evaluator import Evaluator
from cleanlane.tuning.search.frontier import best_of, choose_lanes, priced
from cleanlane.tuning.search.hyperband import tune_settings
from cleanlane.tuning.search.sequences import Space, evolve

_MAX_STEPS = 7
_SEQUENCES_TO_TUNE = 4
_USUAL = (UnitSlip(), OutOfRange(), Spike(), Offset(), Stuck(), Interpolate())

# Each is a share of the time that is left when its part of the search begins.
_SHARE_FOR_OTHER_RULES = 0.4
_SHARE_FOR_USUAL_RULES = 0.6
_SHARE_FOR_TREES = 0.4
_SHARE_FOR_SEQUENCES = 0.3
_SHARE_FOR_SETTINGS = 0.25


def steps_for_lanes(*, has_time: bool) -> list[Step[Any]]:
    """The steps to search among. Without a time the rows may be in no order, so those for tables are tried too."""
    steps = (step for step in STEPS.values() if issubclass(step, Step))
    return [step() for step in steps if step.for_streams or (step.for_tables and not has_time)]


def search_rules(evaluator: Evaluator, steps: Sequence[Step[Any]], rng: random.Random, deadline: float) -> Pipeline:
    """The best pipeline of rules. However short the time, the one that an engineer would try first is scored."""
    evaluator.require(_USUAL)
    rules = [step for step in steps if step.is_rule]
    searched = _search_among(evaluator, rules, [_USUAL], rng, evaluator.part_way(deadline, _SHARE_FOR_OTHER_RULES))
    # Before it is tuned for each column, a rule can do more harm than good, so the sequence with all of them stays in.
    usual = tune_columns(evaluator, _USUAL, evaluator.part_way(deadline, _SHARE_FOR_USUAL_RULES))
    finalists = {pipeline: score for pipeline, score in _eligible(evaluator).items() if pipeline in (usual, searched)}
    best = best_of(finalists)

    without_one_detector = [best[:place] + best[place + 1 :] for place in range(len(best) - 1)]
    evaluator.rank(without_one_detector, deadline)
    tune_columns(evaluator, best_of(_eligible(evaluator)), deadline)
    return best_of(_eligible(evaluator))


def search_models(
    evaluator: Evaluator, fast: Pipeline, models: Sequence[Step[Any]], rng: random.Random, deadline: float
) -> dict[str, Pipeline]:
    """The lanes' pipelines. `models` are the steps beyond rules that there is time for."""
    rules = fast[:-1]  # without the fill
    model_of_name = {step.name: step for step in models}
    tree_detector = model_of_name.get(FaultByTrees.name)
    tree_fill = model_of_name.get(FillByTrees.name)
    seeds: list[Pipeline] = [(*rules, FillByModel())]
    if tree_detector and tree_fill:
        range_test = next(step for step in fast if isinstance(step, OutOfRange))
        by_trees: Pipeline = (tree_detector, range_test, tree_fill)
        seeds.append((*rules, tree_fill))  # for a stream whose real events the detector takes for faults
        evaluator.require(fast, *seeds, by_trees)
        # One column that the trees misjudge can hide their lead, so they are tuned for each before they compete.
        by_trees = tune_columns(evaluator, by_trees, evaluator.part_way(deadline, _SHARE_FOR_TREES))
        seeds += [by_trees, (*rules, tree_detector, tree_fill)]
    else:
        evaluator.require(fast, *seeds)
        seeds.append((*rules, OutlierByModel(), FillByModel()))
    if FillByMice() in models:
        seeds.append((*rules, FillByMice()))
    _search_among(evaluator, [*rules, *models], seeds, rng, deadline)
    eligible = _eligible(evaluator).items()
    lanes = choose_lanes(
        {pipeline: score for pipeline, score in eligible if pipeline == fast or _can_be_slow_lane(pipeline)}
    )
    if evaluator.counts_evaluations:
        lanes.pop("balanced", None)  # it is chosen by its time, which differs between machines
    return lanes


def _can_be_slow_lane(pipeline: Pipeline) -> bool:
    """Whether it has a model, and fills by trees if it finds faults by them: a plainer fill wins only by noise."""
    names = {step.name for step in pipeline}
    if FaultByTrees.name in names:
        return FillByTrees.name in names
    return not all(step.is_rule for step in pipeline)


def _may_be_tried(pipeline: Pipeline) -> bool:
    """Whether it is short enough, has no step twice, and has no fill before its last step.

    A step after a fill would have nothing to do, or would judge the fill's guesses. A step that comes twice only
    wears down what the first left of a real event.
    """
    fills_early = any(step.fills for step in pipeline[:-1])
    return len(pipeline) <= _MAX_STEPS and has_no_step_twice(pipeline) and not fills_early


def _eligible(evaluator: Evaluator) -> dict[Pipeline, Score]:
    """The scored pipelines that can be lanes: they end in a fill, and have `out_of_range` for faults not planted."""
    return {
        pipeline: score
        for pipeline, score in evaluator.scores.items()
        if pipeline[-1].fills and any(isinstance(step, OutOfRange) for step in pipeline)
    }


def _search_among(
    evaluator: Evaluator, steps: Sequence[Primitive[Any]], seeds: list[Pipeline], rng: random.Random, deadline: float
) -> Pipeline:
    """The best pipeline of these steps, by sequences, settings and columns in turn. The first seed must be scored."""
    space = Space(steps=steps, allows=_may_be_tried, price=priced)
    first_generation = [*seeds, *((step,) for step in steps)]
    sequences = evolve(evaluator, space, first_generation, rng, evaluator.part_way(deadline, _SHARE_FOR_SEQUENCES))
    settings_deadline = evaluator.part_way(deadline, _SHARE_FOR_SETTINGS)
    tuned = tune_settings(evaluator, sequences[:_SEQUENCES_TO_TUNE], rng, settings_deadline)
    eligible = _eligible(evaluator)
    best = best_of({pipeline: eligible[pipeline] for pipeline in (*tuned, seeds[0]) if pipeline in eligible})
    return tune_columns(evaluator, best, deadline)
