"""Puts readings in order when a sensor's clock goes back, as at the end of summer time or after a restart."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.errors import InputError, quoted
from cleanlane.io.cells.keys import occurrences, rows_by_key

# At most this many consecutive rows can have a wrong time, which must lie over this many intervals ahead.
_MOST_AHEAD = 12
# The least mean number of readings between two backward steps of a clock. Shorter runs are just rows out of order.
_SHORTEST_RUN = 8
_FEWEST_TIES = 3
# In seconds. If a clock repeats a period shorter than this, both passes are fitted into that period.
_LONGEST_FOLD = 2 * 3600
_ROUGHER = 1.5  # A clock was set back only if sorting by time makes the values rougher by more than this factor.


def check_zone(zone: str) -> str:
    """Return `zone` unchanged, or raise `InputError` if it is not a valid time zone.

    A valid zone is a name in the time zone database, such as Europe/Berlin, or an offset such as +01:00.
    """
    try:
        pc.assume_timezone(pa.scalar(0, pa.timestamp("s")), zone)
    except pa.ArrowException:
        raise InputError(f"{quoted(zone)} is no time zone. Give one such as Europe/Berlin, or +01:00.") from None
    return zone


def in_utc(local: Floats, key_of_row: Ints, zone: str) -> Floats:
    """Convert local times in the time zone `zone` to UTC. Both are in seconds since 1970.

    When summer time ends, one local hour occurs twice. A time in that hour is taken as the second occurrence if the
    row's sensor has already reached that time, and otherwise as the first.
    """
    moments = pa.array(np.round(local * 1e6).astype("datetime64[us]"))

    def converted(choice: str) -> Floats:
        zoned = pc.assume_timezone(moments, zone, ambiguous=choice, nonexistent="latest")
        return zoned.view(pa.int64()).to_numpy() / 1e6

    first = converted("earliest")
    second = converted("latest")
    is_ambiguous = first != second
    if not is_ambiguous.any():
        return first
    for rows in rows_by_key(key_of_row):
        rows = _oldest_first(rows, local)
        rows = rows[is_ambiguous[rows]]
        for night in np.unique(local[rows] // 86400):
            own = rows[local[rows] // 86400 == night]
            again = own[1:][local[own[1:]] <= np.maximum.accumulate(local[own[:-1]])]
            first[again] = second[again]
    return first


def rows_far_ahead(times: Floats, key_of_row: Ints, interval: float) -> Mask:
    """Mark each row whose time is wrong because it lies far in the future.

    Such a row takes the place of its sensor's next scheduled reading, but has a time over 12 intervals ahead. Up to 12
    consecutive rows are marked, and only if the sensor's times then return to their schedule. `times` are in seconds,
    and `interval` is the usual number of seconds between two readings of one sensor.

    >>> rows_far_ahead(np.array([0.0, 60.0, 9e8, 180.0, 240.0]), np.zeros(5, int), interval=60).tolist()
    [False, False, True, False, False]
    """
    is_ahead = np.zeros(len(times), dtype=bool)
    if not (times[:-1] - times[1:]).max(initial=0) > _MOST_AHEAD * interval:
        return is_ahead
    rows = np.argsort(key_of_row, kind="stable")
    steps = np.where(np.diff(key_of_row[rows]) == 0, np.diff(times[rows]) / interval, np.nan)
    leaps = np.flatnonzero(~(np.abs(steps - 1) < 0.5))
    there, back = leaps[:-1], leaps[1:]
    skipped = (times[rows[back + 1]] - times[rows[there]]) / interval - (back - there + 1)
    is_alone = (np.diff(leaps, prepend=-2)[:-1] > 1) | (np.diff(leaps, append=len(steps) + 1)[1:] > 1)
    is_wrong = (
        (steps[there] > _MOST_AHEAD)
        & (steps[back] < 0)
        & (np.abs(skipped) < 0.5)
        & (back - there <= _MOST_AHEAD)
        & is_alone
    )
    for first, last in zip(there[is_wrong].tolist(), back[is_wrong].tolist(), strict=True):
        is_ahead[rows[first + 1 : last + 1]] = True
    return is_ahead


def in_sequence(times: Floats, key_of_row: Ints, values: Floats) -> Floats:
    """Return the times, adjusted so that sorting by them puts each sensor's readings in the order they were taken.

    Where a clock was set back, the readings from before and after the change overlap in time, and sorting would shuffle
    them together. The later readings are therefore moved after the earlier ones. Rows that merely came late keep their
    times.

    `values`, indexed [column, row], tells a clock that was set back from rows that came late, because readings are
    smooth only in their true order.
    """
    order = np.argsort(key_of_row, kind="stable")
    is_one_key = key_of_row[order[1:]] == key_of_row[order[:-1]]
    does_not_advance = is_one_key & (times[order[1:]] <= times[order[:-1]])
    if not does_not_advance.any():
        return times
    times = times.copy()
    counts = np.bincount(key_of_row)
    ends = counts.cumsum()
    for key in np.unique(key_of_row[order[1:][does_not_advance]]).tolist():
        if counts[key] >= _SHORTEST_RUN:
            rows = _oldest_first(order[ends[key] - counts[key] : ends[key]], times)
            rows = _with_passes_apart(rows, times)
            if (step := float(np.median(np.diff(times[rows])))) > 0:  # the way back from a wrong time is no restart
                rows = rows[~rows_far_ahead(times[rows], key_of_row[rows], step)]
            times[rows] = _separated(times[rows], values[:, rows])
    return times


def _oldest_first(rows: Ints, times: Floats) -> Ints:
    return rows[::-1] if np.sign(np.diff(times[rows])).sum() < 0 else rows


def _with_passes_apart(rows: Ints, times: Floats) -> Ints:
    """Return one sensor's row indices, reordered so that the two passes through a repeated hour follow one another.

    An hour repeats when summer time ends. A file that was sorted by local time has the two passes interleaved, as pairs
    of rows with equal times.
    """
    own = times[rows]
    steps = np.diff(own)
    tied = own[1:][steps == 0]
    if (steps < 0).any() or len(tied) < _FEWEST_TIES:
        return rows
    is_second = occurrences(own) > 0
    place = own.copy()
    for hour in np.split(tied, np.flatnonzero(np.diff(tied) > _LONGEST_FOLD) + 1):
        if _FEWEST_TIES <= len(hour) == len(np.unique(hour)) and hour[-1] - hour[0] < _LONGEST_FOLD:
            place[is_second & (own >= hour[0]) & (own <= hour[-1])] = hour[-1]
    return rows[np.lexsort((is_second, place))]


def _separated(times: Floats, values: Floats) -> Floats:
    """Return one sensor's times, shifted so that readings from before and after a clock was set back do not overlap.

    The readings from each backward jump of the clock to the next are moved past the earlier times that they overlap.
    They are moved only if `values`, indexed [column, row], are smoother in the given order than in time order. If the
    clock just repeats a period of under two hours, the readings of the first and the second time round are each
    squeezed into half of that period instead. `times` is changed in place.
    """
    steps = np.diff(times)
    starts = np.flatnonzero(steps < 0) + 1
    if not len(starts) or len(starts) > len(times) / _SHORTEST_RUN or not (steps > 0).any():
        return times
    step = float(np.median(steps[steps > 0]))
    for start, stop in zip(starts.tolist(), [*starts[1:].tolist(), len(times)], strict=True):
        run = times[start:stop]
        begin = run[0]
        # A clock that starts at one value after each restart may be set right later in the run.
        leaps = np.flatnonzero(np.diff(run) > max(_LONGEST_FOLD, 1000 * step))
        run = run[: leaps[0] + 1] if len(leaps) else run
        is_overlapped = (times[:start] >= begin) & (times[:start] <= run[-1])
        if not is_overlapped.any():
            continue
        end = times[:start][is_overlapped].max()
        is_shared = np.zeros(len(times), dtype=bool)
        is_shared[: start + len(run)] = np.append(is_overlapped, run <= end)
        if not _is_smoother_as_given(times, values, is_shared):
            continue
        is_fold = times[start - 1] - begin < min(_LONGEST_FOLD, begin) and times[start - 1] >= end
        if is_fold:  # each pass gets half of the stretch
            length = times[start - 1] + step - begin
            earlier = times[:start]
            is_first_pass = (earlier >= begin) & (earlier < begin + length)
            earlier[is_first_pass] = begin + (earlier[is_first_pass] - begin) / 2
            is_second_pass = run < begin + length
            run[is_second_pass] = begin + (length + run[is_second_pass] - begin) / 2
        else:
            run += _end_of_stretch(times[:start], end, step) + step - begin
    return times


def _end_of_stretch(times: Floats, inside: float, step: float) -> float:
    """Return the last of `times` that follows the time `inside` with no long gap on the way.

    A long gap is over two hours and over 1,000 times `step`, the usual number of seconds between readings.
    """
    later = np.sort(times[times >= inside])
    silences = np.flatnonzero(np.diff(later) > max(_LONGEST_FOLD, 1000 * step))
    return float(later[silences[0] if len(silences) else -1])


def _is_smoother_as_given(times: Floats, values: Floats, rows: Mask) -> bool:
    as_given = values[:, rows]
    by_time = as_given[:, np.argsort(times[rows], kind="stable")]
    given, ordered = (np.nansum(np.abs(np.diff(own, axis=1)), axis=1) for own in (as_given, by_time))
    moves = (given > 0) & (ordered > 0)
    return bool(moves.any() and np.log(ordered[moves] / given[moves]).mean() > np.log(_ROUGHER))
