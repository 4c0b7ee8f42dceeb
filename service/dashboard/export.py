"""Exports the dashboard's stored readings as a long table, with one row for each value.

The table is produced in pieces, so that an export of any size takes little memory.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cleanlane.arrays import Ints
from cleanlane.faults import FLAG_WORDS, Flag
from service.dashboard.archive import Archive
from service.dashboard.segments import BUCKETS, UNCHECKED, VALUE, WHOLE_ROW, Fate, Segment, bucket_of
from service.dashboard.trace import FATES_IN_WORDS

_ROWS_AT_ONCE = 4096
_WORDS = pa.array([*FLAG_WORDS, "dropped"])


class Wanted(NamedTuple):
    """A filter that selects which of a stream's values or episodes to export.

    A `key` or `column` of None matches all. `start` and `end` are in seconds since 1970, and both are inclusive.
    """

    stream: str
    key: str | None
    column: str | None
    start: float
    end: float


def exported(archive: Archive, wanted: Wanted, *, has_times: bool) -> Iterator[pa.Table]:
    """Yield the stored values that a filter selects, as Arrow tables with one row for each value.

    Each sensor's values come in time order. If `has_times` says that the readings carry their own times, a reading that
    was cleaned twice appears once, with its later result.
    """
    for bucket in range(BUCKETS) if wanted.key is None else [bucket_of(wanted.key)]:
        for readings, marks in _in_time_order(archive, wanted, bucket):
            readings = _without_earlier_results(readings) if has_times else readings
            for start in range(0, len(readings), _ROWS_AT_ONCE):
                if len(values := _values_of(Segment(readings.slice(start, _ROWS_AT_ONCE), marks), wanted)):
                    yield values


def _in_time_order(archive: Archive, wanted: Wanted, bucket: int) -> Iterator[Segment]:
    """Yield the wanted readings of one bucket in time order, as segments (chunks of rows) that do not overlap in time.

    A bucket holds the sensors whose keys hash to it. Only stored segments whose periods overlap are held in memory
    together.
    """

    def within(segment: Segment) -> Segment:
        readings, marks = segment if wanted.key is None else segment.of_sensor(wanted.key)
        return Segment(readings.filter((pc.field("time") >= wanted.start) & (pc.field("time") <= wanted.end)), marks)

    starts = []
    latest: dict[int, Segment] = {}  # the next readings may be merged into the last segment, under a new number
    for number, stored in archive.segments(wanted.stream, bucket):
        latest = {number: (segment := within(stored))}
        if len(segment.readings):
            starts.append((pc.min(segment.readings["time"]).as_py(), number))
    starts.sort()
    held: list[Segment] = []
    for (_, number), (next_start, _) in zip(starts, [*starts[1:], (np.inf, 0)], strict=False):
        if found := latest.get(number) or archive.segment(number):  # or else it has expired meanwhile
            held.append(within(found))
        if held:
            readings, marks = Segment.joined(held)
            later = readings.filter(pc.field("time") >= next_start)
            held = [Segment(later, marks.filter(pc.is_in(marks["serial"], later["serial"].combine_chunks())))]
            due = readings.filter(pc.field("time") < next_start)
            yield Segment(due.sort_by([("time", "ascending"), ("serial", "ascending")]), marks)


def _without_earlier_results(readings: pa.Table) -> pa.Table:
    """Return the readings without duplicates, keeping the most recently stored copy of each.

    Rows are duplicates if they have the same sensor, the same time and the same raw values.
    """
    numbers = [name for name in readings.column_names if name.startswith(VALUE)]
    last = readings.group_by(["key", "time", *numbers], use_threads=False).aggregate([("serial", "max")])
    return readings.filter(pc.is_in(readings["serial"], last["serial_max"].combine_chunks()))


def _values_of(segment: Segment, wanted: Wanted) -> pa.Table:
    readings = segment.readings
    names = [name.removeprefix(VALUE) for name in readings.column_names if name.startswith(VALUE)]
    names = [name for name in names if wanted.column in (None, name)]
    if not names:
        return pa.table({})
    raw = np.column_stack([readings[VALUE + name].to_numpy() for name in names])
    is_sent = np.column_stack([readings[VALUE + name].is_valid().to_numpy() for name in names])
    flags = np.where(np.isnan(raw), Flag.MISSING, Flag.GOOD)
    for line, name in enumerate(names):
        if UNCHECKED + name in readings.column_names:
            flags[readings[UNCHECKED + name].fill_null(False).to_numpy(), line] = Flag.UNCHECKED

    value = raw.copy()
    reason = np.full(raw.shape, None, dtype=object)
    marks, rows = _marks_within(segment)
    lines = pc.index_in(marks["column"], pa.array(names)).fill_null(-1).to_numpy()
    reasons = marks["reason"].to_numpy()
    of_a_row = pc.equal(marks["column"], WHOLE_ROW).to_numpy()
    reason[rows[of_a_row]] = reasons[of_a_row, None]
    cells = rows[lines >= 0], lines[lines >= 0]
    flags[cells], reason[cells] = marks["flag"].to_numpy()[lines >= 0], reasons[lines >= 0]
    is_applied = marks["applied"].to_numpy() & (lines >= 0)
    value[rows[is_applied], lines[is_applied]] = marks["new"].to_numpy()[is_applied]
    fates = readings["fate"].to_numpy()
    for fate, (_, words) in FATES_IN_WORDS.items():
        flags[fates == fate], reason[fates == fate] = Flag.UNCHECKED, words
    flags[fates == Fate.DROPPED] = len(FLAG_WORDS)
    value[(fates == Fate.DROPPED) | (fates == Fate.FAILED)] = np.nan

    row, column = np.nonzero(is_sent)
    return pa.table(
        {
            "stream": pa.repeat(wanted.stream, len(row)),
            "key": readings["key"].take(row),
            "column": pa.array(names).take(column),
            "time": readings["time"].take(row),
            "raw": pa.array(raw[is_sent], mask=~np.isfinite(raw[is_sent])),
            "value": pa.array(value[is_sent], mask=~np.isfinite(value[is_sent])),
            "flag": _WORDS.take(flags[is_sent]),
            "reason": pa.array(reason[is_sent], pa.string()),
        }
    )


def _marks_within(segment: Segment) -> tuple[pa.Table, Ints]:
    """Return the change log entries that belong to a chunk of stored readings, and the row of each in that chunk."""
    rows = pc.index_in(segment.marks["serial"], segment.readings["serial"].combine_chunks()).fill_null(-1).to_numpy()
    return segment.marks.filter(rows >= 0), rows[rows >= 0]
