"""Merges many streams into a few classes of similar streams, so that the solver stays quick.

One run of the optimiser takes time in about the cube of its number of variables, which grows with the streams.
"""

from dataclasses import replace

import numpy as np

from queueing_models.single import Floats
from routing.problem import Ints, Problem


def classes_of(problem: Problem, most: int) -> Ints:
    """Group similar streams into at most `most` classes, and return each stream's class, numbered from 0.

    With no more streams than `most`, each stream is a class of its own. A stream should get the better lane first if it
    gains much quality for each second that it adds to the queues. So the streams are sorted by that gain, and the
    sorted list is cut where neighbours differ most. With priorities, the streams stay in priority order instead, so
    each class holds only neighbours in that order.
    """
    count = len(problem.rates)
    if count <= most:
        return np.arange(count)
    gain = np.ptp(problem.failure, axis=1) / (problem.weights * problem.mean.max(axis=1))
    worth = np.log(gain + 1e-3 * gain.max() + np.finfo(float).tiny)
    order = np.argsort(worth, kind="stable") if problem.discipline == "fifo" else np.arange(count)
    cuts = np.sort(np.argsort(-np.abs(np.diff(worth[order])), kind="stable")[: most - 1])
    classes = np.empty(count, np.int64)
    classes[order] = np.searchsorted(cuts, np.arange(count))
    return classes


def merged(problem: Problem, classes: Ints) -> Problem:
    """Return a copy of the problem in which the streams of each class are merged into one stream.

    `classes` gives each stream's class. A merged stream has the total rate of its members, and its other figures
    describe the mix of their batches.
    """
    rates = np.bincount(classes, problem.rates).astype(float)
    if len(rates) == len(classes):
        return problem
    mix = (classes == np.arange(len(rates))[:, None]) * problem.rates / rates[:, None]
    mean: Floats = mix @ problem.mean
    second_moment = mix @ ((1 + problem.scv) * problem.mean**2)
    return replace(
        problem,
        rates=rates,
        weights=mix @ problem.weights,
        arrival_scv=1 + mix @ (problem.arrival_scv - 1),
        mean=mean,
        scv=np.maximum(second_moment / mean**2 - 1, 0),
        failure=mix @ problem.failure,
    )
