"""Builds test batches with planted faults and known true values, and paces the sending of such batches."""

import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.io.csv.delimited import write_delimited
from cleanlane.io.table import Patch, Table
from cleanlane.pipeline.preparing import arrange
from cleanlane.schema.model import Schema
from cleanlane.steps.faults import loss, plant
from cleanlane.tuning.sample.screened_sample import Sample
from cleanlane.workspace.state import TunedStream

_MAX_SECONDS_BEHIND = 1.0  # A sender that is further behind than this skips arrivals, to avoid a long burst.


@dataclass(frozen=True)
class SpoiledBatch:
    """A CSV test batch with planted faults, together with the true values against which its cleaning is scored.

    `dirty` holds the values as they are sent, and `truth` holds the values before the faults were planted. Both arrays
    are indexed [measurement column, row].
    """

    body: bytes  # CSV
    dirty: Floats
    truth: Floats
    stream: TunedStream

    def errors(self, changes: Sequence[dict[str, Any]]) -> tuple[float, float]:
        """Return the total error that was planted in the batch, and the total that is left after cleaning.

        `changes` is the batch's change log, as the HTTP API gives it. A cell's error is its distance from the true
        value in standard deviations, capped at 1.
        """
        lines = {column.name: line for line, column in enumerate(self.stream.schema.measurements)}
        long = self.stream.schema.long
        cleaned = self.dirty.copy()
        for change in changes:
            if change["applied"] and change["column"] in ([long.value] if long else lines):
                line = slice(None) if long else lines[change["column"]]
                cleaned[line, change["row"]] = np.nan if change["new"] is None else change["new"]
        planted = float(loss(self.dirty, self.truth, self.stream.sigma).sum())
        left = float(loss(cleaned, self.truth, self.stream.sigma).sum())
        return planted, left


class SpoiledTable(NamedTuple):
    """A table with planted faults, together with its measurements after and before the faults were planted.

    `dirty` and `truth` are indexed [measurement column, row].
    """

    table: Table
    dirty: Floats  # The values with the planted faults.
    truth: Floats  # The values before the faults were planted.


def spoil(table: Table, schema: Schema, rng: np.random.Generator) -> SpoiledTable:
    """Return a copy of a table with faults planted in its measurements, together with the dirty and true values.

    The faults are of the kinds that the tuner plants. Faults that the table already had stay as they are, and their
    true value is NaN, so that they are not scored.
    """
    readings = schema.read(table)
    sample = Sample.of(readings, schema)
    place_of_row = arrange(readings, schema.interval)[1]  # the sample is in order of sensor and time
    truth = sample.series.values[:, place_of_row]
    planted = plant(sample.series, sample.sigma, sample.decimals, rng).values[:, place_of_row]
    is_known = ~np.isnan(truth)  # the table's own faults stay as they are, and are not scored
    dirty = np.where(is_known, planted, readings.values[: len(truth)])
    is_spoiled = is_known & (planted != truth)
    if schema.long:
        return _spoiled_long(table, schema.long.value, readings.table_rows[: len(truth)], dirty, truth, is_spoiled)
    patches = {}
    for line, column in enumerate(schema.measurements):
        rows = np.flatnonzero(is_spoiled[line])
        patches[column.name] = Patch(rows, dirty[line, rows])
    return SpoiledTable(table=table.patched(patches), dirty=dirty, truth=truth)


def _spoiled_long(table: Table, value: str, rows: Ints, dirty: Floats, truth: Floats, is_spoiled: Mask) -> SpoiledTable:
    """Write planted faults into a long table, which has one row for each value, and return the spoiled table.

    `rows`, `dirty`, `truth` and `is_spoiled` are indexed [quantity, reading]. `rows` gives each cell's row in the
    table, or is negative if the cell has none. `value` names the table's column of values. The returned arrays are
    indexed [quantity, table row], so each table row has a number for its own quantity and NaN for the others.
    """
    order = np.argsort(rows[is_spoiled])
    patch = Patch(rows[is_spoiled][order], dirty[is_spoiled][order])
    by_row = np.full((2, len(rows), len(table)), np.nan)
    by_row[:, np.nonzero(rows >= 0)[0], rows[rows >= 0]] = dirty[rows >= 0], truth[rows >= 0]
    return SpoiledTable(table.patched({value: patch}), *by_row)


def spoiled_batches(
    table: Table, stream: TunedStream, count: int, seed: int, rows: int | None = None
) -> list[SpoiledBatch]:
    """Return `count` CSV test batches that are cut from the table's rows in order, with planted faults.

    Each batch has `rows` rows, which defaults to the tuned batch size. The table is used again as often as needed, and
    each pass over the table gets different faults.
    """
    rng = np.random.default_rng(seed)
    rows = rows or stream.lanes["fast"].batch_rows
    batches: list[SpoiledBatch] = []
    while len(batches) < count:
        spoiled = spoil(table, stream.schema, rng)
        starts = range(0, max(len(table) - rows, 0) + 1, rows)  # of whole batches, or of one short one
        for start in starts[: count - len(batches)]:
            part = np.arange(start, min(start + rows, len(table)))
            body = write_delimited(spoiled.table.take(part))
            batches.append(
                SpoiledBatch(body=body, dirty=spoiled.dirty[:, part], truth=spoiled.truth[:, part], stream=stream)
            )
    return batches


def poisson_ticks(rate: float | Callable[[float], float], seconds: float, seed: int | None = None) -> Iterator[float]:
    """Sleep until each arrival of a Poisson process, and yield the arrival's time in seconds from the start.

    The process ends after `seconds`. `rate` is the arrivals per second, as a number or as a function of the time from
    the start. A caller that falls up to a second behind catches up, and arrivals that are further behind are skipped.
    """
    rng = random.Random(seed)
    started = time.monotonic()
    due = 0.0
    while due < seconds and time.monotonic() - started < seconds:
        time.sleep(max(started + due - time.monotonic(), 0))
        yield due
        due = max(due, time.monotonic() - started - _MAX_SECONDS_BEHIND)
        due += rng.expovariate(rate(due) if callable(rate) else rate)
