"""Measures how long each tuned lane takes to clean a batch."""

import statistics
import time
import timeit
from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from cleanlane.io.table import Table
from cleanlane.pipeline.cleaning import clean_batch
from cleanlane.pipeline.lane import Lane, linked
from cleanlane.sequencer import Sequencer
from cleanlane.workspace.state import TunedStream

_BATCHES = 5
_CELLS_FOR_A_GAP = 199  # a prime, so that the gaps of different columns fall in different rows


def with_timed_lanes(stream: TunedStream, lanes: Iterable[Lane], table: Table, batch_rows: int) -> TunedStream:
    """Return the stream with the given lanes, each with its measured seconds for a batch of `batch_rows` rows.

    The batches are taken from `table`. Lanes with the same steps are timed once, and get the same time. Each lane is
    also given a reference to the next slower one, and a cascade lane is added if there is none.
    """
    seconds: dict[Hashable, float] = {}
    measured = []
    for lane in linked(lanes).values():
        if lane.work not in seconds:
            seconds[lane.work] = _median_seconds(stream, lane, table, batch_rows)
        measured.append(replace(lane, seconds_per_batch=seconds[lane.work], batch_rows=batch_rows))
    return replace(stream, lanes=linked(measured))


def _median_seconds(stream: TunedStream, lane: Lane, table: Table, batch_rows: int) -> float:
    """Return the median processor time, in seconds, that a lane takes to clean a batch.

    The batches are taken at even distances along the table. A few of their cells are emptied, so that the lane has gaps
    to fill.
    """
    schema = stream.schema
    seconds = []
    for start in np.linspace(0, max(len(table) - batch_rows, 0), _BATCHES).astype(np.int64):
        batch = table.take((start + np.arange(batch_rows)) % len(table))
        readings = schema.read(batch)
        readings.values.ravel()[::_CELLS_FOR_A_GAP] = np.nan
        context = Sequencer().advance(replace(stream, lanes={lane.name: lane}), readings, schema)
        clean = partial(clean_batch, lane, batch, readings, schema, context)
        seconds.append(min(timeit.repeat(clean, timer=time.thread_time, number=1, repeat=2)))
    return statistics.median(seconds)
