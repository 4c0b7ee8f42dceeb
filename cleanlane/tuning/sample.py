"""The sample without its own faults, which would otherwise be learned as normal and scored as truth."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.lane.lane import arrange
from cleanlane.steps.series import Series
from cleanlane.steps.statistics import distance_outside, mostly_at_rest, neighbour_band, quantile, spread, usual_jumps
from cleanlane.steps.stuck import Stuck
from cleanlane.tables.schema import Readings, Schema


@dataclass(frozen=True)
class Sample:
    """The trusted measurements of a sample."""

    series: Series
    arrival: Ints  # each row's turn in the stream, which interleaves the keys
    sigma: Floats
    decimals: Ints

    @classmethod
    def of(cls, readings: Readings, schema: Schema) -> Self:
        """Sort and screen the readings."""
        everything, places = arrange(readings, schema.interval)
        series = trusted(everything.with_values(everything.values[: len(schema.measurements)]))
        in_turn = places if readings.times is None else places[np.argsort(readings.times, kind="stable")]
        decimals = np.array([column.decimals for column in schema.measurements])
        return cls(series, np.argsort(in_turn), spread(series.values), decimals)


def trusted(sample: Series) -> Series:
    """The sample with its evident faults blanked.

    The limits are wide on purpose. A real event that is screened out can no longer show the tuner
    that erasing it does harm.
    """
    for screen in (_without_far_values, _without_spikes, _without_stuck_runs):
        sample = screen(sample)
    return sample


def _without_far_values(sample: Series) -> Series:
    resting = mostly_at_rest(sample.values)
    # For a column at rest, the usual range is that of its bursts.
    active = np.where(
        resting[:, None] & (sample.values == quantile(sample.values, 0.5)[:, None]), np.nan, sample.values
    )
    low, high = quantile(active, 0.05), quantile(active, 0.95)
    margin = np.where(high > low, np.where(resting, 20, 4) * (high - low), np.inf)
    far = (active < (low - margin)[:, None]) | (active > (high + margin)[:, None])
    return sample.with_values(sample.changed(np.flatnonzero(far)))


def _without_spikes(sample: Series) -> Series:
    limit = np.maximum(8 * usual_jumps(sample, 0.95)[0], 2.5 * spread(sample.values))
    limit[mostly_at_rest(sample.values)] = np.inf
    track, values = sample.known()
    spikes = distance_outside(values, *neighbour_band(track, values)[:2]) > limit[track.column]
    return sample.with_values(sample.changed(track.cells[spikes]))


def _without_stuck_runs(sample: Series) -> Series:
    step = Stuck(k=4)
    return sample.with_values(step.apply(sample, step.fit(sample)))
