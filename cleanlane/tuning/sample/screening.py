"""Blanks (sets to NaN) the evident faults of a sample, before any step has learned from the sample."""

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.health.fitting.breakdowns import without_breakdowns
from cleanlane.steps.series import Series
from cleanlane.steps.statistics import (
    distances_from_the_median,
    mostly_at_rest,
    quantile,
    spread,
    usual_jumps,
)
from cleanlane.steps.stuck import Stuck
from cleanlane.steps.units import Offset, Steps, UnitSlip

DIRTY_SHARE = 0.005  # a column with more evident faults than this has subtle ones too

_MARGIN = 4  # widths of the range from the 5th to the 95th percentile
_MARGIN_AT_REST = 20

# A spike lies further than both of these from its neighbours.
_SPIKE_JUMPS = 8  # times the 95th percentile of the jumps
_SPIKE_SIGMAS = 2.5


def without_evident_faults(sample: Series) -> Series:
    """Return the sample with its evident faults, such as wild values, spikes and stuck runs, set to NaN.

    The limits are wide on purpose. A real event that is screened out can no longer show the tuner that erasing such
    events does harm.
    """
    given = sample.values
    if not len(given):
        return sample
    sample = without_breakdowns(sample)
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
    """Return, for each column, the share of the values known in `before` that are missing in `after`.

    The share is 0 for a column that had no known values.
    """
    known_before = np.count_nonzero(~np.isnan(before), axis=1)
    known_after = np.count_nonzero(~np.isnan(after), axis=1)
    return 1 - (known_after + 1) / (known_before + 1)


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
    track = sample.track
    is_spike = distances_from_the_median(track) > limit[track.column]
    return sample.with_values(sample.changed(track.cells[is_spike]))


def _without_stuck_runs(sample: Series) -> Series:
    step = Stuck(k=4)
    return sample.with_values(step.apply(sample, step.fit(sample)))
