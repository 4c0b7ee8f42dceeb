"""Generates the demo's traffic by repeating the same batches with ever later timestamps.

On request, one sensor's column is frozen at a constant value, so that the demo has a lasting fault to show.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from service.loadtest.traffic import SpoiledBatch

BROKEN_SENSOR = "station-3"
BROKEN_COLUMN = "pm25"
_FROZEN_VALUE = b"21.7"
_HOUR = np.timedelta64(1, "h")


class _BatchTemplate:
    """A CSV batch of the demo's fleet, split in advance so that it is quick to rewrite with later timestamps.

    The template holds the rows twice: as they are, and with the demo's broken sensor frozen at one value.
    """

    def __init__(self, batch: SpoiledBatch) -> None:
        self._batch = batch
        self._header, *lines = batch.body.splitlines()
        cells = [line.split(b",") for line in lines]
        self.times = np.array([row[0].decode() for row in cells], "datetime64[s]")
        self._sound = [b",".join(row[1:]) for row in cells]

        place = self._header.split(b",").index(BROKEN_COLUMN.encode())
        is_frozen = [row[1] == BROKEN_SENSOR.encode() for row in cells]
        for row in np.flatnonzero(is_frozen):
            cells[row][place] = _FROZEN_VALUE
        self._broken = [b",".join(row[1:]) for row in cells]
        self._truth_if_broken = batch.truth.copy()  # a lasting fault is not repaired, and so is not scored
        line = [column.name for column in batch.stream.schema.measurements].index(BROKEN_COLUMN)
        self._truth_if_broken[line, is_frozen] = np.nan

    def written(self, later_by: np.timedelta64, is_broken: bool) -> SpoiledBatch:
        times = (self.times + later_by).astype("S").tolist()
        lines = map(b",".join, zip(times, self._broken if is_broken else self._sound, strict=True))
        truth = self._truth_if_broken if is_broken else self._batch.truth
        return replace(self._batch, body=b"\n".join([self._header, *lines, b""]), truth=truth)


def endless_feed(batches: Sequence[SpoiledBatch], is_broken: Callable[[], bool], most: float) -> Iterator[SpoiledBatch]:
    """Yield `batches` over and over, with their timestamps moved later by whole days on each pass.

    The `batches` must follow each other in time. `is_broken` is called for each batch that is yielded. While it returns
    True, the demo's broken sensor is frozen at one value in one column. The timestamps begin so long ago that the first
    `most` batches all lie in the past.
    """
    all_rows = list(map(_BatchTemplate, batches))
    days = np.ceil((all_rows[-1].times[-1] - all_rows[0].times[0]) / (24 * _HOUR))
    period = np.timedelta64(int(days), "D")  # Whole days keep the daily cycle at the same hours.
    first_day = np.datetime64("today") - math.ceil(most / len(batches)) * period
    shift = first_day - all_rows[0].times[0].astype("datetime64[D]") - np.timedelta64(1, "D")
    for turn in count():
        for rows in all_rows:
            yield rows.written(shift + turn * period, is_broken())
