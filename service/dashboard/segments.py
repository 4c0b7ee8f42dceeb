"""Converts finished batches into segments, the form in which the dashboard stores readings.

A segment is two Arrow tables. The table `readings` has a row for each row that came in. The table `marks` has a row for
each entry of the change logs. A `serial` number, which each reading is given, joins the two tables.
"""

import zlib
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cleanlane.arrays import Ints
from cleanlane.faults import Flag
from cleanlane.io.cells.keys import listed_key
from service.dashboard.results import ShownBatch
from service.fleet.stream import times_of
from service.jobs.outcomes import Status

VALUE = "value:"  # the prefix of a segment's column that holds a numeric column's raw values
# The prefix of the mask of a numeric column's unchecked cells. A segment with no such cells lacks the mask.
UNCHECKED = "unchecked:"
WHOLE_ROW = ""  # the column name of a mark that is about a whole row
BUCKETS = 16
_MARKS = pa.schema(
    {
        "key": pa.string(),
        "serial": pa.int64(),
        "column": pa.string(),
        "flag": pa.uint8(),
        "applied": pa.bool_(),
        "old": pa.float64(),  # `old` and `new` are NaN where there is no number
        "new": pa.float64(),
        "old_text": pa.string(),  # `old_text` and `new_text` are set only for a column of text
        "new_text": pa.string(),
        "reason": pa.string(),
    }
)


class Fate(IntEnum):
    """What became of an input row: cleaned, passed on raw under overload, failed, or dropped.

    The numbers are stored on disk, so they must never change.
    """

    CLEANED = 0
    DISCARDED = 1
    FAILED = 2
    DROPPED = 3


_FATES = {Status.CLEANED: Fate.CLEANED, Status.DISCARDED: Fate.DISCARDED, Status.FAILED: Fate.FAILED}


class Segment(NamedTuple):
    """A chunk of the dashboard's stored readings, with their marks (change log entries), as two Arrow tables.

    The column `serial` links each mark to its reading.
    """

    readings: pa.Table
    marks: pa.Table

    @classmethod
    def joined(cls, segments: Sequence[Self]) -> Self:
        """Return these segments concatenated into one. A column that a segment lacks is null in that segment's rows."""
        return cls(*(pa.concat_tables(tables, promote_options="default") for tables in zip(*segments, strict=True)))

    @classmethod
    def decoded(cls, *encoded: bytes) -> Self:
        """Return the segment rebuilt from the two Arrow IPC streams that `Segment.encoded` produced."""
        return cls(*(pa.ipc.open_stream(part).read_all() for part in encoded))

    def encoded(self) -> list[bytes]:
        """Return the segment's two tables, readings and then marks, each as an LZ4-compressed Arrow IPC stream."""
        parts = []
        for table in self:
            sink = pa.BufferOutputStream()
            options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
            with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
                writer.write_table(table.combine_chunks())
            parts.append(sink.getvalue().to_pybytes())
        return parts

    def of_sensor(self, key: str) -> Self:
        """Return a segment with only the readings and the change log entries of the sensor with this key."""
        return type(self)(*(table.filter(pc.equal(table["key"], key)) for table in self))


def bucket_of(key: str) -> int:
    """Return the number of the storage bucket that holds a sensor's readings, which is a hash of its key.

    All of a sensor's readings are in one bucket, so that its chart has to read only that bucket.
    """
    return zlib.crc32(key.encode()) % BUCKETS


def segments_of(results: Sequence[ShownBatch], first_serial: int) -> Iterator[tuple[int, Segment]]:
    """Convert finished batches into segments for storage, and yield (bucket, segment) for each bucket in use.

    A segment is a chunk of readings with their change log entries, and a bucket holds the sensors whose keys hash to
    it. All the batches must have the same numeric columns. Their rows get consecutive serial numbers, starting at
    `first_serial`.
    """
    keys = [listed_key(key) for result in results for key in result.readings.keys]
    first_keys = accumulate((len(result.readings.keys) for result in results), initial=0)
    key_of_row = np.concatenate([one.readings.key_of_row + at for one, at in zip(results, first_keys, strict=False)])
    first_rows = list(accumulate((len(result.readings) for result in results), initial=0))
    values = np.concatenate([result.readings.as_sent for result in results], axis=1)
    is_absent = np.concatenate([result.readings.table_rows < 0 for result in results], axis=1)
    is_unchecked = np.concatenate([result.is_unchecked for result in results], axis=1)
    names = [column.name for column in results[0].schema.numbers]
    readings = pa.table(
        {
            "key": pa.array(keys, pa.string()).take(key_of_row),
            "serial": first_serial + np.arange(len(key_of_row)),
            "time": np.concatenate([times_of(result.readings, result.received) for result in results]),
            "fate": _fates(results, first_rows),
            **{VALUE + name: pa.array(values[line], mask=is_absent[line]) for line, name in enumerate(names)},
            **{UNCHECKED + name: is_unchecked[line] for line, name in enumerate(names) if is_unchecked[line].any()},
        }
    )
    row_of_mark, fields = _marks(results, first_rows)
    own = {name: readings[name].take(row_of_mark) for name in ("key", "serial")}
    marks = pa.table(own | fields, _MARKS)

    bucket_of_row = np.array(list(map(bucket_of, keys)), np.uint8)[key_of_row]
    bucket_of_mark = bucket_of_row[row_of_mark]
    for bucket in np.flatnonzero(np.bincount(bucket_of_row)).tolist():
        yield bucket, Segment(readings.filter(bucket_of_row == bucket), marks.filter(bucket_of_mark == bucket))


def _fates(results: Sequence[ShownBatch], first_rows: list[int]) -> np.ndarray:
    fates = np.array([_FATES[result.status] for result in results], np.uint8).repeat(np.diff(first_rows))
    for result, first in zip(results, first_rows, strict=False):
        if result.changes.remarks:
            fates[[first + row for row in result.changes.dropped]] = Fate.DROPPED
    return fates


class _IndexedMarks(NamedTuple):
    """Change log entries as parallel arrays, in which column names, reasons and texts are still list indices."""

    row: Ints
    column: Ints
    reason: Ints
    flag: np.ndarray
    applied: np.ndarray
    old: np.ndarray
    new: np.ndarray
    first_word: Ints  # for text, the offset of the codes `old` and `new` in the list of words; NaN for a number


def _marks(results: Sequence[ShownBatch], first_rows: list[int]) -> tuple[Ints, dict[str, pa.Array]]:
    """Return the change log entries of these batches as their row numbers, and their other fields by name.

    Rows are numbered through all the batches, and `first_rows` has the number of each batch's first row.
    """
    columns = [WHOLE_ROW]
    reasons: list[str] = []
    words: list[str] = []
    parts = [_remarks(results[0], 0, 0, count=0)]
    for result, first in zip(results, first_rows, strict=False):
        changes = result.changes
        if len(changes):
            is_text = changes.column >= len(changes.names) - changes.text_columns
            parts.append(
                _IndexedMarks(
                    row=changes.row + first,
                    column=changes.column + len(columns),
                    reason=changes.cause + len(reasons),
                    flag=changes.flag,
                    applied=changes.applied,
                    old=changes.old,
                    new=changes.new,
                    first_word=np.where(is_text, len(words), np.nan),
                )
            )
            columns += result.names
            reasons += [reason for _, reason in changes.causes]
            words += changes.words or []
        if changes.remarks:
            parts.append(_remarks(result, first, len(reasons), len(changes.remarks)))
            reasons += [remark.reason for remark in changes.remarks]
    entries = _IndexedMarks(*map(np.concatenate, zip(*parts, strict=True)))
    is_number = np.isnan(entries.first_word)

    def texts(codes: np.ndarray) -> pa.Array:
        positions = pa.array(codes + entries.first_word, from_pandas=True).cast(pa.int64())
        return pa.array(words, pa.string()).take(positions)

    return entries.row, {
        "column": pa.array(columns, pa.string()).take(entries.column),
        "flag": pa.array(entries.flag),
        "applied": pa.array(entries.applied),
        "old": pa.array(np.where(is_number, entries.old, np.nan)),
        "new": pa.array(np.where(is_number, entries.new, np.nan)),
        "old_text": texts(entries.old),
        "new_text": texts(entries.new),
        "reason": pa.array(reasons, pa.string()).take(entries.reason),
    }


def _remarks(result: ShownBatch, first_row: int, first_reason: int, count: int) -> _IndexedMarks:
    """Return the first `count` of a batch's change log entries about whole rows, as parallel arrays.

    Such an entry says that a row was dropped or is suspect. The entries' rows are offset by `first_row`, and their
    reasons are numbered from `first_reason`.
    """
    remarks = result.changes.remarks[:count]
    nothing = np.full(count, np.nan)
    return _IndexedMarks(
        row=np.array([first_row + remark.row for remark in remarks], np.int64),
        column=np.zeros(count, np.int64),
        reason=first_reason + np.arange(count),
        flag=np.array([Flag.BAD if remark.is_dropped else Flag.SUSPECT for remark in remarks], np.uint8),
        applied=np.zeros(count, bool),
        old=nothing,
        new=nothing,
        first_word=nothing,
    )
