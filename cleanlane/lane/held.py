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
_HELD, _COUNTED, _TURNED = range(3)  # places in `ACTORS`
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
    before, after = spans.banks(values)
    away, back = spans.jumps(values)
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
    is_counter = np.array([kind is Kind.COUNTER for kind in kinds])[banks.track.column]
    is_angle = np.array([kind is Kind.ANGLE for kind in kinds])[banks.track.column]
    share = banks.share(series.timeline.times)
    rise = banks.after - banks.before
    counts = is_counter & (rise >= 0)  # across a reset, a counter is only held
    turns = is_angle & ~np.isnan(rise)

    lowest_angle = np.where(np.fmin(banks.before, banks.after) < 0, -180, 0)
    shortest_turn = (rise + 180) % 360 - 180
    turned = (banks.before + share * shortest_turn - lowest_angle) % 360 + lowest_angle
    fill = np.where(counts, banks.before + share * rise, np.where(turns, turned, banks.before))
    return banks.track.cells, fill, np.where(counts, _COUNTED, np.where(turns, _TURNED, _HELD))
