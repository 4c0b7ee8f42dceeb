"""Searches with Hyperband for the best settings of given sequences of steps (SAGA, section 4)."""

import math
import random
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cleanlane.tuning.objectives.base import Pipeline
from cleanlane.tuning.search.evaluator import Evaluator

ETA = 2  # each round has this many times fewer pipelines than the last, and this many times more tries
_MOST_RESOURCES = 50  # the paper's value
_FEWEST_RESOURCES = 2
_SETTINGS_DRAWN = 2  # One try draws so many settings anew, on average.


class Round(NamedTuple):
    """One round of the Hyperband search for settings: how many pipelines take part, and how many settings each may try.

    Hyperband splits the pipelines by rank into groups, called buckets. In each bucket, the better half of one round
    goes on to the next.
    """

    pipelines: int
    tries: int  # how many other settings each pipeline tries


def schedule(pipelines: int, resources: int) -> list[list[Round]]:
    """Return the Hyperband schedule for a number of ranked pipelines: a list of rounds for each bucket.

    The pipelines are split by rank into buckets of equal size, with the most promising bucket first. `resources` is the
    number of settings that each pipeline of that first bucket tries, all in one round. In a later bucket the pipelines
    start with few tries. The better half of them goes on to the next round, and gets twice as many.
    """
    buckets = max(1, min(int(math.log(resources, ETA)), pipelines))
    size = math.ceil(pipelines / buckets)
    plans = []
    for halvings in range(buckets):
        tries = max(1, resources * (buckets - halvings) / buckets / ETA**halvings)
        plans.append([Round(max(1, size // ETA**turn), int(tries * ETA**turn)) for turn in range(halvings + 1)])
    return plans


def affordable_resources(pipelines: int, evaluations: float) -> int:
    """Return how many settings each of the best pipelines can try, if Hyperband may make `evaluations` tries in all.

    `pipelines` is the number of pipelines to tune. The result is between 2 and 50, and is what `schedule` takes as
    `resources`.
    """
    for resources in range(_MOST_RESOURCES, _FEWEST_RESOURCES, -1):
        needed = sum(turn.pipelines * turn.tries for plan in schedule(pipelines, resources) for turn in plan)
        if needed <= evaluations:
            return resources
    return _FEWEST_RESOURCES


def tune_settings(
    evaluator: Evaluator, ranked: Sequence[Pipeline], rng: random.Random, deadline: float, keep: int = 0
) -> list[Pipeline]:
    """Tune the settings of the `ranked` pipelines with Hyperband, and return the tuned pipelines, best first.

    The number of tries is chosen to fit before the deadline, at the evaluator's pace so far. The first `keep` steps of
    each pipeline keep their settings.
    """
    resources = affordable_resources(len(ranked), evaluator.pace() * (deadline - evaluator.now()))
    return hyperband(evaluator, ranked, resources, rng, deadline, keep) if ranked else []


def hyperband(
    evaluator: Evaluator, ranked: Sequence[Pipeline], resources: int, rng: random.Random, deadline: float, keep: int = 0
) -> list[Pipeline]:
    """Run Hyperband, and return each of the `ranked` pipelines with the best settings found for it, best first.

    The pipelines must already be scored, and be given best first. `resources` is the number of settings that each of
    the most promising pipelines tries. The first `keep` steps of each pipeline keep their settings.
    """
    plans = schedule(len(ranked), resources)
    size = plans[0][0].pipelines
    best = list(ranked)  # each sequence with its best settings so far; a bucket holds places in this list
    buckets = [list(range(start, min(start + size, len(best)))) for start in range(0, len(best), size)]
    for turn in range(len(plans)):
        # All buckets advance together, so that each round is one flat batch of work for the pool.
        trials: dict[int, list[Pipeline]] = {}
        for bucket, plan in zip(buckets, plans, strict=False):
            if turn < len(plan):
                bucket.sort(key=lambda index: evaluator.scores[best[index]].loss)
                del bucket[plan[turn].pipelines :]
                for index in bucket:
                    fixed, tuned = best[index][:keep], best[index][keep:]
                    trials[index] = [fixed + _resample(tuned, rng) for _ in range(plan[turn].tries)]
        evaluator.rank((trial for group in trials.values() for trial in group), deadline)
        for index, group in trials.items():
            best[index] = evaluator.rank([best[index], *group], deadline)[0]
    return evaluator.rank(best, deadline)


def _resample(pipeline: Pipeline, rng: random.Random) -> Pipeline:
    """Return the pipeline with about two of its steps' settings drawn anew at random.

    Drawing all settings at once almost never beats the defaults.
    """
    chance = _SETTINGS_DRAWN / max(1, sum(len(step.ranges()) for step in pipeline))
    return tuple(
        replace(step, **{name: span.at(rng.random()) for name, span in step.ranges().items() if rng.random() < chance})
        for step in pipeline
    )
