"""What the other sensors read at the same time."""

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.compiled import compiled
from cleanlane.steps.series import Series


def peer_values(standard: Series) -> Floats | None:
    """For each cell, the mean over the other keys at its time; NaN where they have none, and None if all are.

    A step sees one batch, so these are the sensors that travel in it.
    """
    timeline = standard.timeline
    if timeline.interval is None or len(timeline.keys) < 2:
        return None
    # A tick is a time rounded to the interval. A group is the rows of one key at one tick.
    ticks, tick = np.unique(np.round(timeline.times / timeline.interval), return_inverse=True)
    groups, group = np.unique(tick * len(timeline.keys) + timeline.key_of_row, return_inverse=True)
    if len(groups) == len(ticks):
        return None

    known = ~np.isnan(standard.values)
    total, count = np.zeros((2, *known.shape))
    for figures, sums in ((np.where(known, standard.values, 0.0), total), (known.astype(np.float64), count)):
        by_tick, by_group = np.zeros((len(known), len(ticks))), np.zeros((len(known), len(groups)))
        _add_up_others(np.ascontiguousarray(figures), tick, group, by_tick, by_group, sums)
    return np.divide(total, count, out=np.full(total.shape, np.nan), where=count > 0)


@compiled
def _add_up_others(figures: Floats, tick: Ints, group: Ints, by_tick: Floats, by_group: Floats, sums: Floats) -> None:
    """For each cell, the sum over the other keys at its tick."""
    for line in range(len(figures)):
        for row in range(len(tick)):
            by_tick[line, tick[row]] += figures[line, row]
            by_group[line, group[row]] += figures[line, row]
        for row in range(len(tick)):
            sums[line, row] = by_tick[line, tick[row]] - by_group[line, group[row]]
