"""The columns that steps do not see: counters, angles, flags, categories and constants. Their gaps are filled."""

from collections.abc import Sequence

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.steps.fills import Banks, FillForward, Interpolate
from cleanlane.steps.series import Series, Track
from cleanlane.steps.spans import Spans, steps_of
from cleanlane.steps.statistics import quantile_by_column
from cleanlane.tables.schema import Kind

DIP = "a total that leaps and comes back"
DIP_FINDER = "counter", DIP
ACTORS = (
    (FillForward.name, FillForward.reason),
    (Interpolate.name, "counted evenly"),
    (Interpolate.name, "turned the short way round"),
    DIP_FINDER,
)
_LEAP = 10  # times the step that nine in ten stay under
_FEWEST_STEPS = 8


def counter_dips(series: Series, kinds: Sequence[Kind]) -> Ints:
    """The cells in which a counter leaps away, up or down, and then leaps back to where it would have counted to.

    After a true reset it counts on from the new value, and is left alone.
    """
    is_counter = np.array([kind is Kind.COUNTER for kind in kinds])
    track = Track.of(~np.isnan(series.values) & is_counter[:, None], series.timeline)
    values = series.values.take(track.cells)
    if len(values) <= _FEWEST_STEPS or not (np.diff(values)[~track.starts[1:]] < 0).any():
        return np.empty(0, dtype=np.int64)
    steps = steps_of(track, values)
    usual = quantile_by_column(steps, track.column, len(kinds), 0.9)
    spans = Spans.between(track, np.flatnonzero(steps > _LEAP * usual[track.column]), 1)
    (before, after), (away, back) = spans.banks(values), spans.jumps(values)
    has_counted_on = (after >= before) & (after - before <= 0.5 * np.minimum(np.abs(away), np.abs(back)))
    spans = spans.where(has_counted_on & (away * back > 0))
    # Between two dips lie good readings, which leap just as they do. Dips are the shorter.
    by_length = spans.where(np.argsort(spans.lengths, kind="stable"))
    is_dip = np.zeros(len(values) + 1, dtype=bool)
    for first, stop in zip(by_length.first.tolist(), by_length.stop.tolist(), strict=True):
        is_dip[first:stop] = not (is_dip[first - 1] or is_dip[stop])
    return track.cells[is_dip[:-1]]


def fill_held(series: Series, kinds: Sequence[Kind]) -> tuple[Ints, Floats, Ints]:
    """The missing cells, their fills, and for each its entry in `ACTORS`. A gap with nothing before it stays."""
    banks = Banks.of(series)
    is_counter, is_angle = (
        np.array([kind is wanted for kind in kinds])[banks.track.column] for wanted in (Kind.COUNTER, Kind.ANGLE)
    )
    share, rise = banks.share(series.timeline.times), banks.after - banks.before
    counts, turns = is_counter & (rise >= 0), is_angle & ~np.isnan(rise)  # across a reset, a counter is only held
    lowest = np.where(np.fmin(banks.before, banks.after) < 0, -180, 0)
    turned = (banks.before + share * ((rise + 180) % 360 - 180) - lowest) % 360 + lowest
    fill = np.where(counts, banks.before + share * rise, np.where(turns, turned, banks.before))
    return banks.track.cells, fill, counts + 2 * turns
