"""The search for the settings of given sequences of steps (SAGA, section 4)."""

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
_SETTINGS_DRAWN = 2  # for one try, on average


class Round(NamedTuple):
    """One round of a bucket."""

    pipelines: int
    tries: int  # of other settings, for each pipeline


def schedule(pipelines: int, resources: int) -> list[list[Round]]:
    """For each bucket, most promising first, its rounds.

    Every bucket starts with as many pipelines. The best get many tries at once; the doubtful get few,
    and the better half of them gets twice as many in the next round.
    """
    buckets = max(1, min(int(math.log(resources, ETA)), pipelines))
    size = math.ceil(pipelines / buckets)
    plans = []
    for halvings in range(buckets):
        tries = max(1, resources * (buckets - halvings) / buckets / ETA**halvings)
        plans.append([Round(max(1, size // ETA**turn), int(tries * ETA**turn)) for turn in range(halvings + 1)])
    return plans


def affordable_resources(pipelines: int, evaluations: float) -> int:
    """The largest resource value whose schedule needs no more evaluations than this."""
    for resources in range(_MOST_RESOURCES, _FEWEST_RESOURCES, -1):
        needed = sum(turn.pipelines * turn.tries for plan in schedule(pipelines, resources) for turn in plan)
        if needed <= evaluations:
            return resources
    return _FEWEST_RESOURCES


def tune_settings(
    evaluator: Evaluator, ranked: Sequence[Pipeline], rng: random.Random, deadline: float, keep: int = 0
) -> list[Pipeline]:
    """Hyperband with the resources that the evaluator's pace so far allows. The first `keep` steps are left alone."""
    resources = affordable_resources(len(ranked), evaluator.pace() * (deadline - evaluator.now()))
    return hyperband(evaluator, ranked, resources, rng, deadline, keep) if ranked else []


def hyperband(
    evaluator: Evaluator, ranked: Sequence[Pipeline], resources: int, rng: random.Random, deadline: float, keep: int = 0
) -> list[Pipeline]:
    """Each of the scored sequences with the best settings that were found for it, best first."""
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
    """The pipeline with about two settings drawn anew. Drawing all at once almost never beats the defaults."""
    chance = _SETTINGS_DRAWN / max(1, sum(len(step.ranges()) for step in pipeline))
    return tuple(
        replace(step, **{name: span.at(rng.random()) for name, span in step.ranges().items() if rng.random() < chance})
        for step in pipeline
    )
