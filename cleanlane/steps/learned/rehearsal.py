"""Training data for the trees: copies of the sample, cut up as batches are, to plant faults in."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from cleanlane.arrays import Ints
from cleanlane.steps.series import Series

_FOLDS = 3
_ROWS_FITTED = 15_000
_MOST_COPIES = 60
_MEAN_STRETCHES = np.array([300, 300, 50])  # rows, in turn: as in large batches, and in small ones with their history
_FAR_AWAY = 7 * 86400 * 10_000  # whole weeks, so that the time of day stays
_PARTS: WeakKeyDictionary[Series, list[tuple[Ints, Series]]] = WeakKeyDictionary()  # so that their fits are shared


@dataclass(frozen=True)
class Rehearsal:
    """One part of a sample's time.

    What is fitted on the rest meets the part as it will meet the future: with new extremes, and drifted. Trees that
    only saw a model on its own data would take all of that for faults.
    """

    rows: Ints
    rest: Series
    copies: Series


def rehearsals(sample: Series, cells: int, rng: np.random.Generator) -> Iterator[Rehearsal]:
    """Each third of the sample, with about this many cells in all their copies."""
    if sample not in _PARTS:
        part = np.argsort(np.argsort(sample.timeline.times, kind="stable")) * _FOLDS // len(sample)
        _PARTS[sample] = [
            (np.flatnonzero(part == n), sample.take(np.flatnonzero(part != n)).thinned(_ROWS_FITTED))
            for n in range(_FOLDS)
        ]
    for rows, rest in _PARTS[sample]:
        yield Rehearsal(rows, rest, _copies(sample.take(rows), cells // _FOLDS, rng))


def _copies(sample: Series, cells: int, rng: np.random.Generator) -> Series:
    """About this many cells of the sample, repeated if it has fewer. Some stretches are moved away from their peers."""
    wanted = max(cells // len(sample.values), 1)
    part = sample.thinned(wanted)
    copies = min(max(round(wanted / len(part)), 1), _MOST_COPIES)
    series = part.take(np.tile(np.arange(len(part)), copies))
    timeline = series.timeline
    starts = timeline.starts | (rng.random(len(series)) < 1 / _MEAN_STRETCHES[np.arange(len(series)) // 331 % 3])
    stretch = starts.cumsum()
    alone = rng.random(stretch[-1] + 1) < 0.2
    era = np.where(alone[stretch], copies + stretch, np.arange(len(series)) // len(part))
    return Series(series.values, replace(timeline, starts=starts, times=timeline.times + era * _FAR_AWAY))
