"""The whole search, within a time: sequences, then settings, then columns; first of rules, then of all steps."""

import math
import random
import time
from collections.abc import Sequence
from typing import Any

from cleanlane.steps import STEPS, Step
from cleanlane.steps.fills import Interpolate
from cleanlane.steps.model import FillByModel, OutlierByModel
from cleanlane.steps.outliers import OutOfRange, Spike
from cleanlane.steps.stuck import Stuck
from cleanlane.steps.units import UnitSlip
from cleanlane.tuning.columns import tune_columns
from cleanlane.tuning.evaluator import Evaluator
from cleanlane.tuning.evolution import evolve
from cleanlane.tuning.frontier import choose_lanes, quickest_of_the_best
from cleanlane.tuning.hyperband import affordable_resources, hyperband
from cleanlane.tuning.objective import Pipeline

_RULES_SHARE = 0.25  # of the time: rules are that much quicker to score
_SEQUENCES_TO_TUNE = 6
_USUAL_CHECKS = (UnitSlip(), OutOfRange(), Spike(), Stuck())


def search(evaluator: Evaluator, seed: int, deadline: float) -> dict[str, Pipeline]:
    """The lanes' pipelines. However short the time, the two sequences that an engineer would try first are scored."""
    rng = random.Random(seed)
    steps = [step() for step in STEPS.values()]
    by_rules, by_model = (*_USUAL_CHECKS, Interpolate()), (*_USUAL_CHECKS, FillByModel())
    started = time.monotonic()
    evaluator.rank([by_rules, by_model], math.inf)
    # That included fitting, so it is the measure of what fitting and scoring the winners will take afterwards.
    deadline -= 2.5 * (time.monotonic() - started)
    rules = [step for step in steps if step.is_rule]
    fast = _search_among(evaluator, rules, [by_rules], rng, _part_way(deadline, _RULES_SHARE))
    checks = [step for step in fast if not step.fills]
    seeds = [by_model, (*checks, FillByModel()), (*checks, OutlierByModel(), FillByModel())]
    _search_among(evaluator, steps, seeds, rng, deadline)
    return choose_lanes(evaluator.scores)


def _search_among(
    evaluator: Evaluator, steps: Sequence[Step[Any]], seeds: list[Pipeline], rng: random.Random, deadline: float
) -> Pipeline:
    started, before = time.monotonic(), len(evaluator.scores)
    sequences = evolve(evaluator, steps, seeds, rng, _part_way(deadline, 0.35))[:_SEQUENCES_TO_TUNE]
    pace = (len(evaluator.scores) - before) / max(time.monotonic() - started, 1e-3)
    until = _part_way(deadline, 0.5)
    resources = affordable_resources(len(sequences), pace * (until - time.monotonic()))
    tuned = hyperband(evaluator, sequences, resources, rng, until)
    best = quickest_of_the_best({pipeline: evaluator.scores[pipeline] for pipeline in tuned})
    return tune_columns(evaluator, best, deadline)


def _part_way(deadline: float, share: float) -> float:
    now = time.monotonic()
    return now + share * (deadline - now)
