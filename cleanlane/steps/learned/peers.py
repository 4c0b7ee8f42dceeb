"""What the other sensors read at the same time."""

import numpy as np

from cleanlane.arrays import Floats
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

    def over_others(line: Floats) -> Floats:
        """For each row, the sum over the other keys at its tick."""
        return np.subtract(np.bincount(tick, line)[tick], np.bincount(group, line)[group], dtype=np.float64)

    known = ~np.isnan(standard.values)
    total = np.array([over_others(line) for line in np.where(known, standard.values, 0.0)])
    count = np.array([over_others(line) for line in known.astype(np.float64)])
    return np.divide(total, count, out=np.full(total.shape, np.nan), where=count > 0)
