"""An evolutionary search for good sequences of steps, which leaves their settings alone (SAGA, section 3)."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cleanlane.steps import Primitive
from cleanlane.tuning.objectives.base import Pipeline, Score
from cleanlane.tuning.search.evaluator import Evaluator

POPULATION = 16
MAX_GENERATIONS = 15
PATIENCE = 3  # generations without a gain
_OFFSPRING_DRAWN = 200  # far more than are needed, since many are not allowed or have been tried


@dataclass(frozen=True)
class Space:
    """The search space of `evolve`: the steps to use, which sequences are allowed, and how they are ranked."""

    steps: Sequence[Primitive[Any]]
    allows: Callable[[Pipeline], bool]
    price: Callable[[Pipeline, Score], float]  # gives the figure to rank by: the loss plus a penalty for each step
    good_enough: float = -math.inf  # a loss at which to stop


def evolve(
    evaluator: Evaluator, space: Space, seeds: Sequence[Pipeline], rng: random.Random, deadline: float
) -> list[Pipeline]:
    """Run an evolutionary search for sequences of steps, and return all that survived a generation, best first.

    The `seeds` are the first generation. The better half of each generation lives on, and is joined by variations of
    its members. The search ends when three generations bring no gain, after 15 generations, at the deadline, or when a
    loss is good enough.
    """

    def fitness(pipeline: Pipeline) -> float:
        return space.price(pipeline, evaluator.scores[pipeline])

    population = list(seeds)
    survivors: dict[Pipeline, None] = {}  # an ordered set
    best_fitnesses: list[float] = []  # of each generation
    for _ in range(MAX_GENERATIONS):
        parents = sorted(evaluator.rank(population, deadline), key=fitness)[: POPULATION // 2]
        if not parents:
            break
        survivors |= dict.fromkeys(parents)
        best_fitnesses.append(fitness(parents[0]))
        has_converged = len(best_fitnesses) > PATIENCE and best_fitnesses[-1] >= best_fitnesses[-1 - PATIENCE]
        if has_converged or evaluator.now() >= deadline or evaluator.scores[parents[0]].loss <= space.good_enough:
            break
        offspring = _offspring(parents, space.steps, rng)
        untried = [child for child in offspring if space.allows(child) and not evaluator.has_tried(child)]
        population = [*parents, *dict.fromkeys(untried)][:POPULATION]
    return sorted(survivors, key=fitness)


def _offspring(parents: Sequence[Pipeline], steps: Sequence[Primitive[Any]], rng: random.Random) -> list[Pipeline]:
    """Return many random variations of the parent pipelines, as candidates for the next generation.

    The `parents` must be sorted best first. A parent's chance of being varied is in proportion to 1 / its rank.
    """
    weights = [1 / rank for rank in range(1, len(parents) + 1)]
    children = []
    for _ in range(_OFFSPRING_DRAWN):
        (parent,) = rng.choices(parents, weights)
        children.append(vary(parent, rng.choice(parents), steps, rng))
    return children


def vary(pipeline: Pipeline, mate: Pipeline, steps: Sequence[Primitive[Any]], rng: random.Random) -> Pipeline:
    """Return a random variation of a pipeline, made by one of SAGA's four transitions.

    Addition inserts one of the `steps`. Crossover replaces the pipeline's end with an end of `mate`. Mutation swaps two
    steps, and removal deletes one.
    """
    child = list(pipeline)
    match rng.choice(("addition", "crossover", "mutation", "removal")):
        case "crossover" if child and mate:
            child[rng.randint(1, len(child)) :] = mate[rng.randrange(len(mate)) :]
        case "mutation" if len(child) > 1:
            one, other = rng.sample(range(len(child)), 2)
            child[one], child[other] = child[other], child[one]
        case "removal" if len(child) > 1:
            del child[rng.randrange(len(child))]
        case _:
            child.insert(rng.randint(0, len(child)), rng.choice(steps))
    return tuple(child)
