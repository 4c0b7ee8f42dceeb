"""Finding the wild readings of a failing probe in a sample, before anything has been learned from it."""

import numpy as np

from cleanlane.arrays import Floats, Mask
from cleanlane.steps.series import Series, runs
from cleanlane.steps.statistics import (
    distance_outside,
    quantile,
    quantile_by_column,
)

_FENCE = 4  # interquartile ranges outside the quartiles, where a value is far
_LEAP = 100  # times the upper quartile of the steps among the values that are not far
_ERRATIC_STEP = 0.08  # the median step among the far values, over their distance from the quartiles
_ONE_SIZE = 1.25  # the ratio of two leaps
_COARSEST = 0.1  # a sensor's resolution, over its level; a drop to zero is far more


def without_breakdowns(sample: Series) -> Series:
    """Without the wild runs of a failing probe, which can be too many for an outer quantile to exclude.

    In a smooth column, such a run leaps far from the middle half of the values, and is erratic while it is there.
    A machine that is switched on leaps too, but then runs steadily. A coarse sensor leaps too, but always equally far.
    """
    track = sample.track
    values = track.values
    column = track.column
    low, high = quantile(sample.values, 0.25), quantile(sample.values, 0.75)
    fence = np.where(high > low, _FENCE * (high - low), np.inf)[column]
    distance = distance_outside(values, low[column], high[column])
    is_far = distance > fence
    first, lengths = runs(track.starts | (is_far != np.roll(is_far, 1)))
    if not len(first):
        return sample

    def quantile_among(chosen: Mask, figures: Floats, share: float) -> Floats:
        """A quantile of each column's `figures`, which are those of the `chosen` readings."""
        return quantile_by_column(figures, column[chosen], len(low), share)

    steps = track.steps
    usual_step = quantile_among(~is_far, steps[~is_far], 0.75)[column]
    is_leap = steps > np.maximum(_LEAP * usual_step, fence / 2)
    run_has_a_leap = np.maximum.reduceat(is_leap, first).repeat(lengths)

    is_erratic = quantile_among(is_far, steps[is_far] / distance[is_far], 0.5) > _ERRATIC_STEP
    nearer = quantile_among(is_far, distance[is_far], 0.25)
    further = quantile_among(is_far, distance[is_far], 0.75)
    is_coarse = (further < _ONE_SIZE * nearer) & (further < _COARSEST * np.abs(low))

    is_breakdown = is_far & run_has_a_leap & (is_erratic & ~is_coarse)[column] & (usual_step > 0)
    return sample.with_values(sample.changed(track.cells[is_breakdown]))
