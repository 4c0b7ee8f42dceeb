"""Blanking the evident faults of a sample, before anything has been learned from it."""

import numpy as np

from cleanlane.arrays import Floats, Mask
from cleanlane.steps.series import Series, runs
from cleanlane.steps.spans import steps_of
from cleanlane.steps.statistics import (
    distance_outside,
    mostly_at_rest,
    neighbour_band,
    quantile,
    quantile_by_column,
    spread,
    usual_jumps,
)
from cleanlane.steps.stuck import Stuck
from cleanlane.steps.units import Offset, Steps, UnitSlip

DIRTY_SHARE = 0.005  # a column with more evident faults than this has subtle ones too

_FENCE = 4  # interquartile ranges outside the quartiles, where a value is far
_LEAP = 100  # times the upper quartile of the steps among the values that are not far
_ERRATIC_STEP = 0.08  # the median step among the far values, over their distance from the quartiles
_ONE_SIZE = 1.25  # the ratio of two leaps
_COARSEST = 0.1  # a sensor's resolution, over its level; a drop to zero is far more

_MARGIN = 4  # widths of the range from the 5th to the 95th percentile
_MARGIN_AT_REST = 20

# A spike lies further than both of these from its neighbours.
_SPIKE_JUMPS = 8  # times the 95th percentile of the jumps
_SPIKE_SIGMAS = 2.5


def without_evident_faults(sample: Series) -> Series:
    """The sample with its evident faults blanked.

    The limits are wide on purpose. A real event that is screened out can no longer show the tuner
    that erasing it does harm.
    """
    given = sample.values
    if not len(given):
        return sample
    sample = _without_breakdowns(sample)
    sample = _without_far_values(sample)
    sample = _without_spikes(sample)

    is_dirty = share_blanked(given, sample.values) > DIRTY_SHARE
    without_slips = UnitSlip().apply(sample, UnitSlip().fit(sample))
    # `Offset.fit` exempts switched columns. Offsets would make a smooth column look switched, so it is not used here.
    without_offsets = Offset().apply(sample, Steps.of(sample))
    is_corrected = (without_slips != sample.values) | (without_offsets != sample.values)
    sample = sample.with_values(np.where(is_dirty[:, None] & is_corrected, np.nan, sample.values))
    return _without_stuck_runs(sample)


def share_blanked(before: Floats, after: Floats) -> Floats:
    """Each column's share of known values that are now missing. It is 0 for a column that had none."""
    known_before = np.count_nonzero(~np.isnan(before), axis=1)
    known_after = np.count_nonzero(~np.isnan(after), axis=1)
    return 1 - (known_after + 1) / (known_before + 1)


def _without_breakdowns(sample: Series) -> Series:
    """Without the wild runs of a failing probe, which can be too many for an outer quantile to exclude.

    In a smooth column, such a run leaps far from the middle half of the values, and is erratic while it is there.
    A machine that is switched on leaps too, but then runs steadily. A coarse sensor leaps too, but always equally far.
    """
    track, values = sample.known()
    column = track.column
    low, high = quantile(sample.values, 0.25), quantile(sample.values, 0.75)
    fence = np.where(high > low, _FENCE * (high - low), np.inf)[column]
    distance = distance_outside(values, low[column], high[column])
    is_far = distance > fence
    first, lengths = runs(track.starts | (is_far != np.roll(is_far, 1)))
    if not len(first):
        return sample

    def quantile_among(chosen: Mask, figures: Floats, share: float) -> Floats:
        """For each column, a quantile of the `figures`, which are those of the `chosen` readings."""
        return quantile_by_column(figures, column[chosen], len(low), share)

    steps = steps_of(track, values)
    usual_step = quantile_among(~is_far, steps[~is_far], 0.75)[column]
    is_leap = steps > np.maximum(_LEAP * usual_step, fence / 2)
    run_has_a_leap = np.maximum.reduceat(is_leap, first).repeat(lengths)

    is_erratic = quantile_among(is_far, steps[is_far] / distance[is_far], 0.5) > _ERRATIC_STEP
    nearer = quantile_among(is_far, distance[is_far], 0.25)
    further = quantile_among(is_far, distance[is_far], 0.75)
    is_coarse = (further < _ONE_SIZE * nearer) & (further < _COARSEST * np.abs(low))

    is_breakdown = is_far & run_has_a_leap & (is_erratic & ~is_coarse)[column] & (usual_step > 0)
    return sample.with_values(sample.changed(track.cells[is_breakdown]))


def _without_far_values(sample: Series) -> Series:
    is_at_rest = mostly_at_rest(sample.values)
    # For a column at rest, the usual range is that of its bursts.
    is_median = sample.values == quantile(sample.values, 0.5)[:, None]
    active = np.where(is_at_rest[:, None] & is_median, np.nan, sample.values)
    low, high = quantile(active, 0.05), quantile(active, 0.95)
    margin = np.where(high > low, np.where(is_at_rest, _MARGIN_AT_REST, _MARGIN) * (high - low), np.inf)
    is_far = (active < (low - margin)[:, None]) | (active > (high + margin)[:, None])
    return sample.with_values(sample.changed(np.flatnonzero(is_far)))


def _without_spikes(sample: Series) -> Series:
    limit = np.maximum(_SPIKE_JUMPS * usual_jumps(sample, 0.95)[0], _SPIKE_SIGMAS * spread(sample.values))
    limit[mostly_at_rest(sample.values)] = np.inf
    track, values = sample.known()
    low, high, *_ = neighbour_band(track, values)
    is_spike = distance_outside(values, low, high) > limit[track.column]
    return sample.with_values(sample.changed(track.cells[is_spike]))


def _without_stuck_runs(sample: Series) -> Series:
    step = Stuck(k=4)
    return sample.with_values(step.apply(sample, step.fit(sample)))
