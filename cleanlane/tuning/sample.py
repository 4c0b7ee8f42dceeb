"""The sample without its own faults, which would otherwise be learned as normal and scored as truth."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.health.frames import framed
from cleanlane.health.verdicts import Verdicts
from cleanlane.lane.numbers import arrange
from cleanlane.steps.learned.lessons import own_faults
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
from cleanlane.tables.schema import Readings, Schema

_ROWS_USED = 60_000
_DIRTY = 0.005  # a column with more evident faults than this has subtle ones too
_ONE_SIZE = 1.25  # the ratio of two leaps
_COARSEST = 0.1  # a sensor's resolution, over its level; a drop to zero is far more


@dataclass(frozen=True)
class Sample:
    """The trusted measurements of a sample."""

    series: Series
    held: Floats  # the other numeric columns
    arrival: Ints  # each row's turn in the stream, which interleaves the keys
    sigma: Floats
    decimals: Ints
    screened: Floats  # each column's share of values that were taken for faults
    as_sent: Floats | None = None  # where the user has given the truth: the measurements with their real faults

    @classmethod
    def of(
        cls, readings: Readings, schema: Schema, truth: Floats | None = None, verdicts: Verdicts | None = None
    ) -> Self:
        """Sort the readings, and blank their evident faults; or put the true values, in the same order, for them.

        With health's `verdicts`, lasting faults are blanked too, and each sensor is in its frame, as steps will see it.
        """
        if verdicts is not None:
            values = readings.values if truth is not None else np.where(verdicts.is_plain, np.nan, readings.values)
            readings = replace(readings, values=framed(values, verdicts.frames, readings.key_of_row))
            truth = None if truth is None else framed(truth, verdicts.frames, readings.key_of_row)
        everything, places = arrange(readings, schema.interval)
        given, held = np.split(everything.values, [len(schema.measurements)])
        if truth is None:
            series = trusted(everything.with_values(given))
            faulty = _lost(given, series.values)
        else:
            series = everything.with_values(truth[: len(given), np.argsort(places)])
            faulty = np.mean((given != series.values) & ~np.isnan(series.values), axis=1)
        in_turn = places if readings.times is None else places[np.argsort(readings.times, kind="stable")]
        decimals = np.array([column.decimals for column in schema.measurements])
        return cls(
            series, held, np.argsort(in_turn), spread(series.values), decimals, faulty, None if truth is None else given
        )

    @property
    def is_dirty(self) -> Mask:
        """Which columns had many evident faults."""
        return (self.screened > _DIRTY) & (self.as_sent is None)

    def bounded(self) -> Self:
        """No more rows than tuning has use for."""
        rows = self.series.some_rows(_ROWS_USED)
        arrival = np.argsort(np.argsort(self.arrival[rows]))
        as_sent = None if self.as_sent is None else self.as_sent[:, rows]
        return replace(self, series=self.series.take(rows), held=self.held[:, rows], arrival=arrival, as_sent=as_sent)

    def without_subtle_faults(self, effort: int) -> Self:
        """With the dirty columns searched by trees. In a clean column, most of what they doubted would be real."""
        values = np.where(own_faults(self.series, effort) & self.is_dirty[:, None], np.nan, self.series.values)
        screened = self.screened + _lost(self.series.values, values)
        return replace(self, series=self.series.with_values(values), sigma=spread(values), screened=screened)


def _lost(before: Floats, after: Floats) -> Floats:
    return 1 - (np.count_nonzero(~np.isnan(after), axis=1) + 1) / (np.count_nonzero(~np.isnan(before), axis=1) + 1)


def trusted(sample: Series) -> Series:
    """The sample with its evident faults blanked.

    The limits are wide on purpose. A real event that is screened out can no longer show the tuner
    that erasing it does harm.
    """
    if not len(given := sample.values):
        return sample
    for screen in (_without_breakdowns, _without_far_values, _without_spikes):
        sample = screen(sample)
    is_dirty = _lost(given, sample.values) > _DIRTY
    # Offsets would make a smooth column look switched, so that exemption is left out here.
    for undone in (UnitSlip().apply(sample, UnitSlip().fit(sample)), Offset().apply(sample, Steps.of(sample))):
        sample = sample.with_values(np.where(is_dirty[:, None] & (undone != sample.values), np.nan, sample.values))
    return _without_stuck_runs(sample)


def _without_breakdowns(sample: Series) -> Series:
    """Without the fits of a failing probe, which can be too many for a quantile to see past.

    In a smooth column, they leap far from the middle half of its values, and toss about while they are there.
    A machine that is switched on leaps too, but then runs steadily. A coarse sensor leaps too, but always equally far.
    """
    track, values = sample.known()
    low, high = quantile(sample.values, 0.25), quantile(sample.values, 0.75)
    fence, steps = np.where(high > low, 4 * (high - low), np.inf)[track.column], steps_of(track, values)
    away = distance_outside(values, low[track.column], high[track.column])
    far, columns = away > fence, len(low)
    calm = quantile_by_column(steps[~far], track.column[~far], columns, 0.75)[track.column]
    tossing = quantile_by_column(steps[far] / away[far], track.column[far], columns, 0.5)[track.column] > 0.08
    nearer, further = (quantile_by_column(away[far], track.column[far], columns, share) for share in (0.25, 0.75))
    is_flicker = (further < _ONE_SIZE * nearer) & (further < _COARSEST * np.abs(low))
    tossing &= ~is_flicker[track.column]
    first, lengths = runs(track.starts | (far != np.roll(far, 1)))
    if not len(first):
        return sample
    leaps = np.maximum.reduceat(steps > np.maximum(100 * calm, fence / 2), first).repeat(lengths)
    return sample.with_values(sample.changed(track.cells[far & leaps & tossing & (calm > 0)]))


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
