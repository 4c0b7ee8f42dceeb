"""Test traffic: batches whose true values are known, and the pace to send them at."""

import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.lane.numbers import arrange
from cleanlane.steps.faults import loss, plant
from cleanlane.tables.delimited import write_delimited
from cleanlane.tables.schema import Schema
from cleanlane.tables.table import Patch, Table
from cleanlane.tuning.sample import Sample
from cleanlane.workspace.state import Stream

_MOST_BEHIND = 1.0  # seconds


@dataclass(frozen=True)
class SpoiledBatch:
    """A batch with planted faults. Its matrices have one line for each of the stream's measurements."""

    body: bytes  # CSV
    dirty: Floats
    truth: Floats
    stream: Stream

    def errors(self, changes: Sequence[dict[str, Any]]) -> tuple[float, float]:
        """The error that was planted, and the error that is left after these changes."""
        lines = {column.name: line for line, column in enumerate(self.stream.schema.measurements)}
        cleaned = self.dirty.copy()
        for change in changes:
            if change["column"] in lines and change["applied"]:
                cleaned[lines[change["column"]], change["row"]] = np.nan if change["new"] is None else change["new"]
        planted, left = (float(loss(values, self.truth, self.stream.sigma).sum()) for values in (self.dirty, cleaned))
        return planted, left


def spoil(table: Table, schema: Schema, rng: np.random.Generator) -> tuple[Table, Floats, Floats]:
    """The table with faults of the tuner's kinds, and its measurements as they now are and as they truly were."""
    readings = schema.read(table)
    sample, places = Sample.of(readings, schema), arrange(readings, schema.interval)[1]
    truth, planted = (
        sample.series.values[:, places],
        plant(sample.series, sample.sigma, sample.decimals, rng).values[:, places],
    )
    is_known = ~np.isnan(truth)  # the table's own faults stay as they are, and are not scored
    dirty = np.where(is_known, planted, readings.values[: len(truth)])
    spoiled = [np.flatnonzero(line) for line in is_known & (planted != truth)]
    patches = {c.name: Patch(at, line[at]) for c, at, line in zip(schema.measurements, spoiled, dirty, strict=True)}
    return table.patched(patches), dirty, truth


def spoiled_batches(table: Table, stream: Stream, count: int, seed: int) -> list[SpoiledBatch]:
    """Batches of the table's rows in order, with faults. Each pass over the table has other faults."""
    rng, rows = np.random.default_rng(seed), stream.lanes["fast"].batch_rows
    batches: list[SpoiledBatch] = []
    while len(batches) < count:
        whole, dirty, truth = spoil(table, stream.schema, rng)
        for start in range(0, max(len(table) - rows, 0) + 1, rows)[: count - len(batches)]:
            part = np.arange(start, min(start + rows, len(table)))
            batches.append(SpoiledBatch(write_delimited(whole.take(part)), dirty[:, part], truth[:, part], stream))
    return batches


def poisson_ticks(rate: float | Callable[[float], float], seconds: float, seed: int | None = None) -> Iterator[float]:
    """Sleep until each next arrival, and yield its time. A caller that falls a little behind catches up."""
    rng, started, due = random.Random(seed), time.monotonic(), 0.0
    while due < seconds and time.monotonic() - started < seconds:
        time.sleep(max(started + due - time.monotonic(), 0))
        yield due
        due = max(due, time.monotonic() - started - _MOST_BEHIND)
        due += rng.expovariate(rate(due) if callable(rate) else rate)
