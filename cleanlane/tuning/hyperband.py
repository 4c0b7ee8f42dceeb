"""The search for the settings of given sequences of steps (SAGA, section 4)."""

import math
import random
from collections.abc import Sequence
from dataclasses import replace

from cleanlane.tuning.evaluator import Evaluator
from cleanlane.tuning.objective import Pipeline

ETA = 2


def schedule(pipelines: int, resources: int) -> list[list[tuple[int, int]]]:
    """For each bucket, most promising first, its rounds: how many pipelines, and how many settings each tries.

    Every bucket starts with as many pipelines. The best get many tries at once; the doubtful get few,
    and the better half of them gets twice as many in the next round.
    """
    buckets = max(1, min(int(math.log(resources, ETA)), pipelines))
    size = math.ceil(pipelines / buckets)
    plans = []
    for halvings in range(buckets):
        tries = max(1, resources * (buckets - halvings) / buckets / ETA**halvings)
        plans.append([(max(1, size // ETA**turn), int(tries * ETA**turn)) for turn in range(halvings + 1)])
    return plans


def affordable_resources(pipelines: int, evaluations: float) -> int:
    """The largest resource value, up to the paper's 50, whose schedule needs no more evaluations than this."""
    fits = (
        r for r in range(50, 2, -1) if sum(n * t for plan in schedule(pipelines, r) for n, t in plan) <= evaluations
    )
    return next(fits, 2)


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
    size = plans[0][0][0]
    best = list(ranked)
    buckets = [list(range(start, min(start + size, len(best)))) for start in range(0, len(best), size)]
    for turn in range(len(plans)):
        # All buckets advance together, so that each round is one flat batch of work for the pool.
        trials: dict[int, list[Pipeline]] = {}
        for bucket, plan in zip(buckets, plans, strict=False):
            if turn < len(plan):
                survivors, tries = plan[turn]
                bucket[:] = sorted(bucket, key=lambda index: evaluator.scores[best[index]].loss)[:survivors]
                trials |= {
                    index: [best[index][:keep] + _resample(best[index][keep:], rng) for _ in range(tries)]
                    for index in bucket
                }
        evaluator.rank((trial for group in trials.values() for trial in group), deadline)
        for index, group in trials.items():
            best[index] = evaluator.rank([best[index], *group], deadline)[0]
    return evaluator.rank(best, deadline)


def _resample(pipeline: Pipeline, rng: random.Random) -> Pipeline:
    """The pipeline with about two settings drawn anew. Drawing all at once almost never beats the defaults."""
    chance = 2 / max(1, sum(len(step.ranges()) for step in pipeline))
    return tuple(
        replace(step, **{name: span.at(rng.random()) for name, span in step.ranges().items() if rng.random() < chance})
        for step in pipeline
    )
