"""From a sample to a tuned stream."""

import math
import statistics
import time
import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from cleanlane.cleaner import Cleaner
from cleanlane.errors import InputError
from cleanlane.lane.lane import Lane
from cleanlane.tables.delimited import write_delimited
from cleanlane.tables.frames import FrameTable
from cleanlane.tables.profile import Hints, find_schema
from cleanlane.tables.schema import Schema
from cleanlane.tables.table import Table
from cleanlane.tables.times import DateOrder
from cleanlane.tuning.assessment import Assessment
from cleanlane.tuning.budget import Budget
from cleanlane.tuning.report import Report
from cleanlane.tuning.sample import Sample
from cleanlane.workspace.folder import DEFAULT_STREAM, check_stream_name
from cleanlane.workspace.state import Stream

if TYPE_CHECKING:
    import pandas as pd

MIN_ROWS = 20
_ROWS_KEPT = 5_000


@dataclass(frozen=True)
class Options:
    """How to tune."""

    stream: str = DEFAULT_STREAM
    budget: float = 60
    batch_rows: int = 500
    seed: int = 0

    def __post_init__(self) -> None:
        check_stream_name(self.stream)
        if not 0 < self.budget < math.inf:
            raise InputError(f"the budget cannot be {self.budget}. Give a number of seconds above 0.")
        if self.batch_rows < 1:
            raise InputError(f"a batch cannot have {self.batch_rows} rows. Give 1 or more.")
        if self.seed < 0:
            raise InputError(f"the seed cannot be {self.seed}. Give 0 or more.")


def tune(
    sample: "pd.DataFrame",
    *,
    key: str | None = None,
    time: str | Sequence[str] | None = None,
    missing: float | str | Sequence[float | str] = (),
    date_order: DateOrder | None = None,
    stream: str = DEFAULT_STREAM,
    batch_rows: int = 500,
    budget: float = 60,
    seed: int = 0,
) -> Cleaner:
    """Tune a fast and a thorough lane on a sample of a stream, on all cores, within about `budget` seconds.

    `key` names the column that tells sensors apart, `time` the column or columns of the time, and `missing`
    the codes that mean no reading. Each is found from the sample if it is left out. `batch_rows` is the size
    of the batches that the lanes will get.
    """
    options = Options(stream, budget, batch_rows, seed)
    table = FrameTable(sample)
    times = [time] if isinstance(time, str) else list(time or ())
    codes = [missing] if isinstance(missing, str | int | float) else list(missing)
    tuning = tune_stream(table, find_schema(table, Hints(key, times, codes, date_order)), options)
    return Cleaner(tuning.stream, tuning.report.html)


@dataclass(frozen=True)
class Tuning:
    """A tuned stream, and the tuner's account of it."""

    stream: Stream
    report: Report


def tune_stream(table: Table, schema: Schema, options: Options, on_score: Callable[[], None] = lambda: None) -> Tuning:
    """Search for the lanes, fit them on the whole sample, and measure them."""
    budget = Budget(options.budget)
    if len(table) < MIN_ROWS:
        raise InputError(
            f"{len(table)} rows are too few to learn from. Give {MIN_ROWS} at least; thousands are better."
        )
    if not schema.measurements:
        raise InputError("no column holds measurements that vary. See what was found with: cleanlane inspect FILE")
    readings = schema.read(table)
    with threadpool_limits(1):
        sample = budget.screen(Sample.of(readings, schema).bounded())
        pipelines, exam = budget.search(sample, options.batch_rows, options.seed, on_score)
        states = budget.fit(sample, list(pipelines.values()))
        assessed = {pipeline: Assessment.of(pipeline, exam, schema) for pipeline in set(pipelines.values())}
        lanes: dict[str, Lane] = {}
        for name, pipeline in pipelines.items():
            stages, found = tuple((step, states[type(step)]) for step in pipeline), assessed[pipeline]
            lane = Lane(name, stages, found.confidence, found.failure, 0.0, options.batch_rows)
            same = [other for other in lanes if pipelines[other] == pipeline]
            lanes[name] = replace(lanes[same[0]], name=name) if same else _timed(lane, table, schema)
    latest = np.arange(len(table)) if readings.times is None else np.argsort(readings.times, kind="stable")
    stream = Stream(options.stream, schema, lanes, sample.sigma, write_delimited(table.take(latest[-_ROWS_KEPT:])))
    return Tuning(stream, Report(stream, len(table), {name: assessed[pipelines[name]] for name in lanes}))


def _timed(lane: Lane, table: Table, schema: Schema) -> Lane:
    """The lane with its median time over some batches of the sample, each with a few gaps to fill."""
    seconds = []
    for start in np.linspace(0, max(len(table) - lane.batch_rows, 0), 5).astype(np.int64):
        batch = table.take((start + np.arange(lane.batch_rows)) % len(table))
        readings = schema.read(batch)
        readings.values.ravel()[::37] = np.nan
        clean = partial(lane.clean, batch, readings, schema)
        seconds.append(min(timeit.repeat(clean, timer=time.thread_time, number=1, repeat=2)))
    return replace(lane, seconds_per_batch=statistics.median(seconds))
