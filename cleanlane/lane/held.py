"""Filling the gaps of columns that are never judged: counters, angles, flags, categories and constants."""

from collections.abc import Sequence

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.steps.fills import Banks, FillForward, Interpolate
from cleanlane.steps.series import Series
from cleanlane.tables.schema import Kind

ACTORS = (
    (FillForward.name, FillForward.reason),
    (Interpolate.name, "counted evenly"),
    (Interpolate.name, "turned the short way round"),
)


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
