"""The whole search, within a time: sequences, then settings, then columns; first of rules, then of all steps."""

import math
import random
import time
from collections.abc import Sequence
from typing import Any

from cleanlane.steps import STEPS, Step
from cleanlane.steps.fills import Interpolate
from cleanlane.steps.learned.model import FillByModel, OutlierByModel
from cleanlane.steps.outliers import OutOfRange, Spike
from cleanlane.steps.stuck import Stuck
from cleanlane.steps.units import Offset, UnitSlip
from cleanlane.tuning.columns import tune_columns
from cleanlane.tuning.evaluator import Evaluator
from cleanlane.tuning.evolution import evolve
from cleanlane.tuning.frontier import best_of, choose_lanes
from cleanlane.tuning.hyperband import affordable_resources, hyperband
from cleanlane.tuning.objective import Pipeline, Score

_SEQUENCES_TO_TUNE = 4
_RULES = [step() for step in STEPS.values() if step.is_rule]
_USUAL = (UnitSlip(), OutOfRange(), Spike(), Offset(), Stuck(), Interpolate())


def search_rules(evaluator: Evaluator, rng: random.Random, deadline: float) -> Pipeline:
    """The best pipeline of rules. However short the time, the one that an engineer would try first is scored."""
    evaluator.rank([_USUAL], math.inf)
    # Before it is tuned for each column, a check can do more harm than good, so the sequence with all of them stays in.
    found = _search_among(evaluator, _RULES, [_USUAL], rng, _part_way(deadline, 0.4))
    tuned = [tune_columns(evaluator, _USUAL, _part_way(deadline, 0.6)), found]
    best = best_of({p: score for p, score in _complete(evaluator).items() if p in tuned})
    evaluator.rank([best[:place] + best[place + 1 :] for place in range(len(best) - 1)], deadline)
    tune_columns(evaluator, best_of(_complete(evaluator)), deadline)
    return best_of(_complete(evaluator))


def search_models(
    evaluator: Evaluator, fast: Pipeline, trees: Sequence[Step[Any]], rng: random.Random, deadline: float
) -> dict[str, Pipeline]:
    """The lanes' pipelines. `trees` are the check and the fill that learn by trees, where there is time for them."""
    checks = fast[:-1]
    seeds = [(*checks, FillByModel())]
    if trees:
        backstop = next(step for step in checks if isinstance(step, OutOfRange))
        seeds += [(trees[0], backstop, trees[1])]
    evaluator.rank([fast, *seeds], math.inf)
    if trees:
        seeds += [(*checks, *trees), (trees[0], backstop, FillByModel())]
    else:
        seeds += [(*checks, OutlierByModel(), FillByModel())]
    _search_among(evaluator, [*checks, OutlierByModel(), FillByModel(), *trees], seeds, rng, deadline)
    return choose_lanes({p: score for p, score in _complete(evaluator).items() if p == fast or not _is_rules(p)})


def _is_rules(pipeline: Pipeline) -> bool:
    return all(step.is_rule for step in pipeline)


def _complete(evaluator: Evaluator) -> dict[Pipeline, Score]:
    """The pipelines that can be lanes. Each keeps `out_of_range`, whatever its score, for failures of kinds that
    are not planted.
    """
    return {
        pipeline: score
        for pipeline, score in evaluator.scores.items()
        if pipeline[-1].fills and any(isinstance(step, OutOfRange) for step in pipeline)
    }


def _search_among(
    evaluator: Evaluator, steps: Sequence[Step[Any]], seeds: list[Pipeline], rng: random.Random, deadline: float
) -> Pipeline:
    started, before = time.monotonic(), len(evaluator.scores)
    sequences = evolve(evaluator, steps, seeds, rng, _part_way(deadline, 0.3))[:_SEQUENCES_TO_TUNE]
    pace = (len(evaluator.scores) - before) / max(time.monotonic() - started, 1e-3)
    until = _part_way(deadline, 0.25)
    resources = affordable_resources(len(sequences), pace * (until - time.monotonic()))
    tuned = hyperband(evaluator, sequences, resources, rng, until)
    complete = _complete(evaluator)
    return tune_columns(evaluator, best_of({p: complete[p] for p in (*tuned, seeds[0]) if p in complete}), deadline)


def _part_way(deadline: float, share: float) -> float:
    now = time.monotonic()
    return now + share * (deadline - now)
