"""Searches for the lanes' pipelines before a deadline, first among rules and then among all steps.

Rules are the steps that are cheap enough for `fast`. Each of the two searches finds sequences of steps, then tunes
their settings, and then tunes those for each column.
"""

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
    """Return an instance, with default settings, of each step for measurements that the search may try.

    If the sample has no time column, its rows may be in no order, so the steps for unordered tables are included too.
    """
    steps = (step for step in STEPS.values() if issubclass(step, Step))
    return [step() for step in steps if step.for_streams or (step.for_tables and not has_time)]


def search_rules(evaluator: Evaluator, steps: Sequence[Step[Any]], rng: random.Random, deadline: float) -> Pipeline:
    """Search among the rule-based steps, and return the best pipeline, which is meant for the `fast` lane.

    However near the deadline is, one default pipeline is always scored. It has the steps for slips of unit, values out
    of range, spikes, offsets and stuck runs, and then interpolates.
    """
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
    """Search among pipelines that add models to the rules of `fast`, and return each lane's pipeline by name.

    Rules are the cheap steps, and `fast` is the best pipeline that has only those. `models` are the slower, learned
    steps that the budget has time for.
    """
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
    """Return whether a pipeline may serve as a lane that is slower than `fast`.

    The pipeline must have a learned model, which is a step that is too slow for `fast`. If it finds faults with boosted
    trees, it must also fill gaps with them, because a plainer fill wins only by chance.
    """
    names = {step.name for step in pipeline}
    if FaultByTrees.name in names:
        return FillByTrees.name in names
    return not all(step.is_rule for step in pipeline)


def _may_be_tried(pipeline: Pipeline) -> bool:
    """Return whether a pipeline is short enough, has no step twice, and has no fill before its last step.

    A fill is a step that estimates missing values. A step after it would have nothing to do, or would judge its
    guesses. A step that comes twice finds no more faults, but may erase more of a real event.
    """
    fills_early = any(step.fills for step in pipeline[:-1])
    return len(pipeline) <= _MAX_STEPS and has_no_step_twice(pipeline) and not fills_early


def _eligible(evaluator: Evaluator) -> dict[Pipeline, Score]:
    """Return the scores of the evaluated pipelines that can serve as lanes.

    Such a pipeline ends in a fill. It also has the step `out_of_range`, which guards against kinds of fault that are
    not planted.
    """
    return {
        pipeline: score
        for pipeline, score in evaluator.scores.items()
        if pipeline[-1].fills and any(isinstance(step, OutOfRange) for step in pipeline)
    }


def _search_among(
    evaluator: Evaluator, steps: Sequence[Primitive[Any]], seeds: list[Pipeline], rng: random.Random, deadline: float
) -> Pipeline:
    """Search for the best pipeline of the given steps, starting from the `seeds`, and return it.

    The search evolves sequences of steps, tunes the settings of the best few, and then tunes the winner for each
    column. The evaluator must already have scored the first seed.
    """
    space = Space(steps=steps, allows=_may_be_tried, price=priced)
    first_generation = [*seeds, *((step,) for step in steps)]
    sequences = evolve(evaluator, space, first_generation, rng, evaluator.part_way(deadline, _SHARE_FOR_SEQUENCES))
    settings_deadline = evaluator.part_way(deadline, _SHARE_FOR_SETTINGS)
    tuned = tune_settings(evaluator, sequences[:_SEQUENCES_TO_TUNE], rng, settings_deadline)
    eligible = _eligible(evaluator)
    best = best_of({pipeline: eligible[pipeline] for pipeline in (*tuned, seeds[0]) if pipeline in eligible})
    return tune_columns(evaluator, best, deadline)
