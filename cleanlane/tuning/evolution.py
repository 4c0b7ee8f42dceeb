"""The search for good sequences of steps, each with its default settings (SAGA, section 3)."""

import random
import time
from collections.abc import Sequence
from typing import Any

from cleanlane.steps import Step
from cleanlane.tuning.evaluator import Evaluator
from cleanlane.tuning.frontier import priced
from cleanlane.tuning.objective import Pipeline

POPULATION = 16
MAX_GENERATIONS = 15
PATIENCE = 3
MAX_STEPS = 7


def evolve(
    evaluator: Evaluator, steps: Sequence[Step[Any]], seeds: Sequence[Pipeline], rng: random.Random, deadline: float
) -> list[Pipeline]:
    """The sequences that survived some generation, best first.

    The first generation is the seeds and each step alone. The better half of each one lives on and is
    joined by its variations, until three generations bring no gain.
    """

    def fitness(pipeline: Pipeline) -> float:
        return priced(pipeline, evaluator.scores[pipeline])

    population: list[Pipeline] = [*seeds, *((step,) for step in steps)]
    survivors: dict[Pipeline, None] = {}
    best: list[float] = []
    for _ in range(MAX_GENERATIONS):
        if not (parents := sorted(evaluator.rank(population, deadline), key=fitness)[: POPULATION // 2]):
            break
        survivors |= dict.fromkeys(parents)
        best.append(fitness(parents[0]))
        if time.monotonic() >= deadline or (len(best) > PATIENCE and best[-1] >= best[-1 - PATIENCE]):
            break
        weights = [1 / rank for rank in range(1, len(parents) + 1)]
        offspring = (vary(rng.choices(parents, weights)[0], rng.choice(parents), steps, rng) for _ in range(200))
        fresh = (child for child in offspring if _worth_scoring(child) and child not in evaluator.scores)
        population = [*parents, *dict.fromkeys(fresh)][:POPULATION]
    return sorted(survivors, key=fitness)


def _worth_scoring(pipeline: Pipeline) -> bool:
    """A fill comes last: a second one would have nothing to do, and a check after it would judge its guesses.

    A step that comes twice only wears down what the first left of a real event.
    """
    is_varied = len({step.name for step in pipeline}) == len(pipeline)
    return is_varied and len(pipeline) <= MAX_STEPS and not any(step.fills for step in pipeline[:-1])


def vary(pipeline: Pipeline, mate: Pipeline, steps: Sequence[Step[Any]], rng: random.Random) -> Pipeline:
    """One of the four transitions, at random: addition, crossover, mutation or removal."""
    child = list(pipeline)
    match rng.choice(("addition", "crossover", "mutation", "removal")):
        case "crossover":
            child[rng.randint(1, len(child)) :] = mate[rng.randrange(len(mate)) :]
        case "mutation" if len(child) > 1:
            one, other = rng.sample(range(len(child)), 2)
            child[one], child[other] = child[other], child[one]
        case "removal" if len(child) > 1:
            del child[rng.randrange(len(child))]
        case _:
            child.insert(rng.randint(0, len(child)), rng.choice(steps))
    return tuple(child)
