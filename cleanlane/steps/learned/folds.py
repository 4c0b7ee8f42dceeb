"""The split of the tuning sample into three folds by time, on which boosted trees are trained.

Each fold comes with copies of its rows, in which artificial faults can be planted. The copies are cut into short
pieces, as a stream is cut into batches.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from cleanlane.arrays import Ints
from cleanlane.steps.series import DAY, Series

_FOLDS = 3
_ROWS_FITTED = 15_000  # at most, which bounds the time of each fold's fit
_MOST_COPIES = 60
# The mean lengths, in rows, of the stretches that copies are cut into. They take turns, to imitate both large batches
# and small ones with their history.
_MEAN_STRETCHES = np.array([300, 300, 50])
_ROWS_IN_A_TURN = 331  # a prime, so that the turns fall on other rows in each copy
_SHARE_WITHOUT_PEERS = 0.2  # of the stretches, since a batch may hold only one sensor
_ERA = 7 * DAY * 10_000  # seconds between copies; whole weeks, so that the time of day stays

# The same `rest` must be the same object for every step, so that they share its fitted autoregression.
_SPLITS: WeakKeyDictionary[Series, list[tuple[Ints, Series]]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Fold:
    """One third of the tuning sample by time, together with the other two thirds, on which a model for it is fitted.

    A model that is fitted on `rest` meets the fold as it will meet future data, which has drifted and has new extremes.
    Trees that only saw a model on its own training data would take all of that for faults.
    """

    rows: Ints  # the indexes of the fold's rows in the sample
    rest: Series  # a subsample of the other rows
    copies: Series  # copies of the fold's rows, to plant faults in


def folds(sample: Series, cells: int, rng: np.random.Generator) -> Iterator[Fold]:
    """Yield the three folds of a sample, each with copies of its rows to plant faults in.

    The copies of all three folds together have about `cells` cells.
    """
    if sample not in _SPLITS:
        _SPLITS[sample] = list(_split(sample))
    for rows, rest in _SPLITS[sample]:
        yield Fold(rows=rows, rest=rest, copies=_copies(sample.take(rows), cells // _FOLDS, rng))


def _split(sample: Series) -> Iterator[tuple[Ints, Series]]:
    """Split a sample into thirds by time, and yield each third's row indexes with a subsample of the other rows."""
    time_rank = np.argsort(np.argsort(sample.timeline.times, kind="stable"))
    fold_of_row = time_rank * _FOLDS // len(sample)
    for fold in range(_FOLDS):
        rest = sample.take(np.flatnonzero(fold_of_row != fold))
        yield np.flatnonzero(fold_of_row == fold), rest.thinned(_ROWS_FITTED)


def _copies(sample: Series, cells: int, rng: np.random.Generator) -> Series:
    """Return a series of about `cells` cells from the sample, cut into stretches of random lengths as batches are.

    A larger sample is thinned, and a smaller one is repeated up to 60 times. Each copy is moved to a distant time of
    its own, so that the sensors of one copy are never compared with those of another. Some single stretches are moved
    too, so that they have no other sensor to be compared with, as in a batch that holds only one sensor.
    """
    wanted_rows = max(cells // len(sample.values), 1)
    part = sample.thinned(wanted_rows)
    copies = min(max(round(wanted_rows / len(part)), 1), _MOST_COPIES)
    series = part.take(np.tile(np.arange(len(part)), copies))

    row = np.arange(len(series))
    mean_stretch = _MEAN_STRETCHES[row // _ROWS_IN_A_TURN % len(_MEAN_STRETCHES)]
    starts = series.timeline.starts | (rng.random(len(series)) < 1 / mean_stretch)
    stretch = starts.cumsum()
    is_alone = rng.random(stretch[-1] + 1) < _SHARE_WITHOUT_PEERS
    era = np.where(is_alone[stretch], copies + stretch, row // len(part))
    return Series(series.values, replace(series.timeline, starts=starts, times=series.timeline.times + era * _ERA))
