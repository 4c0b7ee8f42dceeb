"""Stores every sensor's latest readings, and each column's count of repairs, in the data folder."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from service.dashboard.results import ShownBatch
from service.dashboard.segments import Segment, bucket_of, segments_of
from service.storage.database import Database

# A bucket's next readings are merged into its last segment while that segment is smaller than this.
_SMALL_SEGMENT_BYTES = 2**15
_SEGMENTS_READ_AT_ONCE = 16


class Archive:
    """The dashboard's store of recent readings for charts and exports, and of each column's count of repairs.

    Readings are stored in segments (compressed chunks of rows), and each sensor's segments are in the bucket that its
    key hashes to. Any thread may use the archive. The database's lock orders the writes.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._next_serial = time.time_ns()  # higher than every serial number of an earlier run
        [(self._bytes,)] = database.query("SELECT total(size) FROM segments INDEXED BY segments_of_a_bucket")

    def add(self, results: Sequence[ShownBatch]) -> None:
        """Store the readings of these finished batches, with their change log entries, for charts and exports."""
        alike: defaultdict[tuple[str, ...], list[ShownBatch]] = defaultdict(list)
        for result in results:
            alike[result.stream, *(column.name for column in result.schema.numbers)].append(result)
        for (stream, *_), group in alike.items():
            for bucket, segment in segments_of(group, self._next_serial):
                self._append(stream, bucket, segment)
            self._next_serial += sum(len(result.readings) for result in group)

    def expire(self, written_before: float, max_bytes: int) -> None:
        """Delete the readings stored before a time, and then the oldest others until at most `max_bytes` are left.

        `written_before` is in seconds since 1970. Readings are deleted in whole segments (compressed chunks of rows).
        """
        with self._database.write() as transaction:
            while oldest := transaction.execute(
                "SELECT number, time, size FROM segments ORDER BY 1 LIMIT 1"
            ).fetchone():
                number, written, size = oldest
                if written >= written_before and self._bytes <= max_bytes:
                    return
                transaction.execute("DELETE FROM segments WHERE number = ?", (number,))
                self._bytes -= size

    def segments(self, stream: str, bucket: int) -> Iterator[tuple[int, Segment]]:
        """Yield (number, segment) for each stored chunk of readings in one of a stream's buckets, oldest first.

        A bucket holds the sensors whose keys hash to it. See `bucket_of`.
        """
        sql = (
            "SELECT number, readings, marks FROM segments"
            " WHERE stream = ? AND bucket = ? AND number > ? ORDER BY number LIMIT ?"
        )
        last = 0
        while rows := self._database.query(sql, stream, bucket, last, _SEGMENTS_READ_AT_ONCE):
            yield from ((number, Segment.decoded(*encoded)) for number, *encoded in rows)
            last = rows[-1][0]

    def segment(self, number: int) -> Segment | None:
        """Return the stored segment (chunk of readings) that has this number, or None if it is no longer kept."""
        rows = self._database.query("SELECT readings, marks FROM segments WHERE number = ?", number)
        return Segment.decoded(*rows[0]) if rows else None

    def of_sensor(self, stream: str, key: str) -> Segment | None:
        """Return all of a sensor's stored readings and change log entries as one `Segment`, or None if it has none."""
        found = (segment.of_sensor(key) for _, segment in self.segments(stream, bucket_of(key)))
        own = [segment for segment in found if len(segment.readings)]
        return Segment.joined(own) if own else None

    def count_repairs(self, results: Sequence[ShownBatch]) -> None:
        """Add the cells that were changed in these batches to each column's stored count of repairs.

        Both numeric and text cells count.
        """
        cells: Counter[tuple[str, str]] = Counter()
        for result in results:
            if len(changes := result.changes):
                counts = np.bincount(changes.column[changes.applied], minlength=len(changes.names)).tolist()
                cells.update({(result.stream, name): count for name, count in zip(result.names, counts, strict=True)})
        with self._database.write() as transaction:
            transaction.executemany(
                "INSERT INTO repairs VALUES (?, ?, ?)"
                ' ON CONFLICT (stream, "column") DO UPDATE SET cells = cells + excluded.cells',
                [(*subject, count) for subject, count in cells.items() if count],
            )

    def most_repaired(self, count: int) -> list[dict[str, object]]:
        """Return the `count` columns with the most changed cells so far, as records of stream, column and cells."""
        rows = self._database.query("SELECT * FROM repairs ORDER BY cells DESC LIMIT ?", count)
        return [{"stream": stream, "column": column, "cells": cells} for stream, column, cells in rows]

    def _append(self, stream: str, bucket: int, segment: Segment) -> None:
        with self._database.write() as transaction:
            sql = "SELECT number, size FROM segments WHERE stream = ? AND bucket = ? ORDER BY number DESC LIMIT 1"
            number, replaced = transaction.execute(sql, (stream, bucket)).fetchone() or (None, 0)
            if number and replaced < _SMALL_SEGMENT_BYTES:
                last = transaction.execute(
                    "SELECT readings, marks FROM segments WHERE number = ?", (number,)
                ).fetchone()
                segment = Segment.joined([Segment.decoded(*last), segment])
                transaction.execute("DELETE FROM segments WHERE number = ?", (number,))
            else:
                replaced = 0
            encoded = segment.encoded()
            size = sum(map(len, encoded))
            row = stream, bucket, time.time(), size, *encoded
            transaction.execute("INSERT INTO segments VALUES (NULL, ?, ?, ?, ?, ?, ?)", row)
        self._bytes += size - replaced
