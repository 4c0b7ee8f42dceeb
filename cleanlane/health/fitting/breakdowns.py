"""Finds the extreme and erratic readings of a failing instrument in a sample, before anything is learned from it."""

import numpy as np

from cleanlane.arrays import Floats, Mask
from cleanlane.steps.series import Series, runs
from cleanlane.steps.statistics import (
    distance_outside,
    quantile,
    quantile_by_column,
)

_FENCE = 4  # a value is far if it lies more than this many interquartile ranges outside the quartiles
_LEAP = 100  # a leap is more than this many times the upper quartile of the steps among values that are not far
# Far values are erratic if their median step is over this share of their distance from the quartiles.
_ERRATIC_STEP = 0.08
_ONE_SIZE = 1.25  # two leaps are of one size if their ratio is under this
_COARSEST = 0.1  # the coarsest resolution of a sensor, as a share of its level. A drop to zero is far more


def without_breakdowns(sample: Series) -> Series:
    """Return the sample with NaN in place of the extreme and erratic readings of a failing instrument.

    Such readings can be too many for an outer quantile to exclude. They are a stretch that lies over 4 interquartile
    ranges outside the quartiles, has a huge sudden change in it, and keeps varying widely.

    Two things that look similar are kept. A machine that is switched on also moves far at once, but then runs steadily.
    So does a sensor with a coarse resolution, but always by the same amount.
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
        """Return the `share` quantile of `figures` for each column.

        `figures` has one entry per `chosen` reading.
        """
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
