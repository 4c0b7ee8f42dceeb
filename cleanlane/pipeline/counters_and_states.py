"""Fills the gaps in the numeric columns that steps do not see: counters, angles, flags, categories and constants.

The module also finds the faults of counters.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.schema.column import Kind
from cleanlane.steps.fills import FillForward, Interpolate
from cleanlane.steps.gaps import gaps_of
from cleanlane.steps.series import Series, runs
from cleanlane.steps.spans import LONGEST
from cleanlane.steps.statistics import quantile_by_column
from cleanlane.steps.track import Track, track_of

DIP = "a total that leaps and comes back"
FALL = "a total that has fallen: it was reset, or will come back"
LEAP = "a total that leaps far up and stays there"
DIP_FINDER = "counter", DIP
ACTORS = (
    (FillForward.name, FillForward.reason),
    (Interpolate.name, "counted evenly"),
    (Interpolate.name, "turned the short way round"),
    DIP_FINDER,
    ("counter", FALL),
    ("counter", LEAP),
)
_HELD, _COUNTED, _TURNED = range(3)  # indexes into `ACTORS`
_LEAP = 10  # a dip may begin with a fall, or with a rise of over this many times the median step
_LASTING_LEAP = 1000  # a lasting leap is over this many times the median rise in the same time
_FEWEST_STEPS = 8
_LONGEST_STALE = 6  # the most readings for which a stale total is repeated


class CounterFaults(NamedTuple):
    """The faulty cells of a series' counter columns, as flat indexes into its [column, row] matrix.

    In a dip, the counter moves away, up or down, and then returns to its count. Dips are repaired. A fall is a drop at
    the last reading, which may yet prove to be a reset. A leap is a huge rise that stays. Falls and leaps are only
    doubted.
    """

    dips: Ints  # the counter leaps away, up or down, and then back to where it would have counted to
    falls: Ints  # the counter has fallen at its last reading, so a dip cannot be told from a reset yet
    leaps: Ints  # the counter leaps far up and stays there


def counter_faults(series: Series, kinds: Sequence[Kind]) -> CounterFaults:
    """Return the cells in which a counter dips and comes back, has just fallen, or leaps far up and stays.

    `kinds` has the kind of each column of `series`, and only counters are examined. After a true reset or a rollover, a
    counter counts on from the new value, and is left alone.
    """
    is_counter = np.array([kind is Kind.COUNTER for kind in kinds])
    track = track_of(np.where(is_counter[:, None], series.values, np.nan), series.timeline.starts)
    values = track.values
    rises = np.zeros(len(values))
    np.subtract(values[1:], values[:-1], out=rises[1:], where=~track.starts[1:])
    none = np.empty(0, dtype=np.int64)
    if not len(values) or (rises.min() >= 0 and rises.max() <= _LASTING_LEAP * rises[rises > 0].min(initial=np.inf)):
        return CounterFaults(none, none, none)
    stretch = track.starts.cumsum() - 1
    usual = quantile_by_column(np.abs(rises), stretch, stretch[-1] + 1, 0.5)[stretch]
    is_dip = _dips(track, (rises < 0) | (rises > _LEAP * usual))
    follows_a_dip = np.roll(is_dip, 1)

    # After a long dip, a counter leaps back to where it was. That is no fault.
    highest_before = _highest_before(values, track.starts)
    timeline = series.timeline
    intervals = np.diff(timeline.times[track.cells % len(series)], prepend=0) / (timeline.interval or 1)
    has_a_habit = (usual > 0) & (np.bincount(stretch)[stretch] > _FEWEST_STEPS)
    is_leap = has_a_habit & ~track.starts & (values - highest_before > _LASTING_LEAP * usual * np.maximum(intervals, 1))
    is_fall = (rises < 0) & np.append(track.starts[1:], True) & ~np.roll(is_leap, 1)
    is_new = ~is_dip & ~follows_a_dip
    return CounterFaults(track.cells[is_dip], track.cells[is_fall & is_new], track.cells[is_leap & is_new])


def fill_held(series: Series, kinds: Sequence[Kind]) -> tuple[Ints, Floats, Ints]:
    """Return the fills for the gaps in columns that are not measurements, such as counters, angles and states.

    The result is three arrays: the flat indexes of the missing cells, their fills, and each fill's method as an index
    into `ACTORS`, this module's list of (step name, reason) pairs. `kinds` has each column's kind. A gap with no
    reading before it gets NaN.
    """
    gaps = gaps_of(series)
    return gaps.cells, *between(gaps.before, gaps.after, gaps.share, np.array(kinds)[gaps.column])


def between(before: Floats, after: Floats, share: Floats, kinds: NDArray[np.str_]) -> tuple[Floats, Ints]:
    """Return the values that lie a `share` of the way between pairs of readings, and each one's method in `ACTORS`.

    `kinds` has the kind of column for each pair. A counter is interpolated, unless it was reset. An angle turns the
    short way round. A plain number that is no time series gets NaN, and any other kind holds the value `before`.
    """
    rise = after - before
    counts = (kinds == Kind.COUNTER) & (rise >= 0)  # across a reset, a counter is only held
    turns = (kinds == Kind.ANGLE) & ~np.isnan(rise)

    lowest_angle = np.where(np.fmin(before, after) < 0, -180, 0)
    shortest_turn = (rise + 180) % 360 - 180
    turned = (before + share * shortest_turn - lowest_angle) % 360 + lowest_angle
    fill = np.where(counts, before + share * rise, np.where(turns, turned, before))
    return np.where(kinds == Kind.NUMBER, np.nan, fill), np.where(counts, _COUNTED, np.where(turns, _TURNED, _HELD))


def _dips(track: Track, is_jump: Mask) -> Mask:
    values = track.values
    first, lengths = runs(track.starts | is_jump)
    stop = first + lengths
    is_inside = ~track.starts[first] & ~np.append(track.starts, True)[stop]
    is_short = track.cells[stop - 1] - track.cells[first] < LONGEST
    before, after = values[first - 1], values[stop % len(values)]
    away, back = values[first] - before, values[stop - 1] - after
    has_counted_on = (after >= before) & (after - before <= 0.5 * np.minimum(np.abs(away), np.abs(back)))
    # A day's rain rises from zero and is reset to it, which is no dip.
    # A stale value is one: it appears from zero, stays as it is, and gives way to a total that has begun to count.
    is_flat = (values[first] == values[stop - 1]) & (lengths <= _LONGEST_STALE)
    is_stale = is_flat & (after > 0) & (values[first] > _LEAP * after)
    dips = np.flatnonzero(is_inside & is_short & has_counted_on & (away * back > 0) & ((before > 0) | is_stale))
    # Between two dips lie good readings, which leap just as they do. Dips are the shorter.
    is_dip = np.zeros(len(values), dtype=bool)
    for dip in dips[np.argsort(lengths[dips], kind="stable")].tolist():
        is_dip[first[dip] : stop[dip]] = not (is_dip[first[dip] - 1] or is_dip[stop[dip]])
    return is_dip


def _highest_before(values: Floats, starts: Mask) -> Floats:
    """Return, for each reading, the highest earlier reading in its segment.

    `starts` marks the first reading of each segment, which is one sensor's run of readings with no long silence. The
    result at such a first reading has no meaning.
    """
    stretches = np.split(values, np.flatnonzero(starts)[1:])
    return np.roll(np.concatenate([np.maximum.accumulate(own) for own in stretches]), 1)
