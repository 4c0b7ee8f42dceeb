"""From a sample to a tuned stream."""

import statistics
import time
import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from cleanlane.arrays import Ints
from cleanlane.cleaner import Cleaner
from cleanlane.errors import InputError
from cleanlane.health.monitor import load_machine_code
from cleanlane.health.profile import Profile
from cleanlane.lane.cleaning import clean_batch
from cleanlane.lane.lane import Lane, linked
from cleanlane.lane.pipelines import CascadePipeline, RefitPipeline
from cleanlane.sequencer import Sequencer
from cleanlane.tables.delimited import write_delimited
from cleanlane.tables.fingerprints import fingerprints
from cleanlane.tables.frames import FrameTable
from cleanlane.tables.profile import Hints, find_schema
from cleanlane.tables.schema import Schema
from cleanlane.tables.table import Table
from cleanlane.tables.times import DateOrder
from cleanlane.tuning.budget import Budget
from cleanlane.tuning.options import Options
from cleanlane.tuning.repairs import aligned, tune_for_faults, tune_its_text
from cleanlane.tuning.report import Report, Section, percent
from cleanlane.tuning.sample import Sample
from cleanlane.tuning.sensors import SampleHealth
from cleanlane.workspace.folder import DEFAULT_STREAM
from cleanlane.workspace.state import TunedStream

if TYPE_CHECKING:
    import pandas as pd

MIN_ROWS = 20
_ROWS_KEPT = 5_000


def tune(
    sample: "pd.DataFrame",
    *,
    key: str | None = None,
    time: str | Sequence[str] | None = None,
    missing: float | str | Sequence[float | str] = (),
    date_order: DateOrder | None = None,
    truth: "pd.DataFrame | None" = None,
    target: str | None = None,
    stream: str = DEFAULT_STREAM,
    batch_rows: int = 500,
    budget: float = 60,
    seed: int = 0,
    scheduler: str | None = None,
) -> Cleaner:
    """Tune a fast and a thorough lane on a sample of a stream, on all cores, within about `budget` seconds.

    `key` names the column that tells sensors apart, `time` the column or columns of the time, and `missing`
    the codes that mean no reading. Each is found from the sample if it is left out. `batch_rows` is the size
    of the batches that the lanes will get. Lanes are scored on planted faults, unless there is the `truth` of the
    same rows, or a `target` column to predict. With a `scheduler`, the search runs on that Dask cluster.
    """
    options, table = Options(stream, budget, batch_rows, seed, scheduler), FrameTable(sample)
    times = [time] if isinstance(time, str) else list(time or ())
    codes = [missing] if isinstance(missing, str | int | float) else list(missing)
    schema = find_schema(table, Hints(key, times, codes, date_order, target))
    tuning = tune_stream(table, schema, options, None if truth is None else FrameTable(truth))
    return Cleaner(tuning.stream, tuning.report.html)


@dataclass(frozen=True)
class Tuning:
    """A tuned stream, and the tuner's account of it."""

    stream: TunedStream
    report: Report


def tune_stream(
    table: Table,
    schema: Schema,
    options: Options,
    truth: Table | None = None,
    on_score: Callable[[], None] = lambda: None,
    earlier: tuple[Profile, Ints] | None = None,
) -> Tuning:
    """Learn the sensors' health, search for the lanes, fit them on the whole sample, and measure them.

    `earlier` is for a refit: the tuned profile, and where each of its columns is now.
    """
    if len(table) < MIN_ROWS:
        raise InputError(
            f"{len(table)} rows are too few to learn from. Give {MIN_ROWS} at least; thousands are better."
        )
    if truth is not None and schema.target:
        raise InputError("lanes are tuned either on the truth or for a target. Give one of them.")
    load_machine_code()
    readings, budget = schema.read(table), Budget(options, on_score)
    health = None
    with threadpool_limits(1):
        if schema.target:
            from cleanlane.tuning.models.lanes import tune_for_target
            from cleanlane.tuning.models.search import Effort

            effort = Effort(options.budget, seed=options.seed, scheduler=options.scheduler)
            (lanes, report), sigma = tune_for_target(table, schema, effort, on_score), Sample.of(readings, schema).sigma
        else:
            health = SampleHealth.of(options.stream, table, readings, schema, earlier) if schema.numbers else None
            true = None if truth is None else aligned(truth, table, schema)
            true_values = None if true is None else schema.read(true).values
            sample = Sample.of(readings, schema, true_values, health.verdicts if health else None).bounded()
            lanes, report, sigma = tune_for_faults(sample, tune_its_text(table, true, schema, budget), schema, budget)
        stream = TunedStream(options.stream, schema, {}, sigma, b"", profile=health.profile if health else None)
        stream = timed(stream, lanes, table, options.batch_rows)
    latest = np.arange(len(table)) if readings.times is None else np.argsort(readings.times, kind="stable")
    excerpt = write_delimited(table.take(latest[-_ROWS_KEPT:]))
    prints = tuple(fingerprints(table, schema).values())
    stream = replace(stream, excerpt=excerpt, prints=prints)
    sections = [
        _overview(list(stream.lanes.values()), report),
        *(health.sections() if health else ()),
        *report.sections,
    ]
    facts = report.facts | {"health": health.episodes if health else []}
    return Tuning(stream, replace(report, title=stream.name, sections=sections, facts=facts))


def timed(stream: TunedStream, lanes: list[Lane], table: Table, batch_rows: int) -> TunedStream:
    """The stream with these lanes, each with its median time over some batches of the sample with a few gaps."""
    schema = stream.schema
    lanes = list(linked(lanes).values())
    medians: dict[tuple[object, ...], float] = {}

    def work(lane: Lane) -> tuple[object, ...]:
        first = lane.pipeline.fast if isinstance(lane.pipeline, CascadePipeline) else lane.pipeline
        return lane.steps, first.tuned.steps if isinstance(first, RefitPipeline) else None

    for lane in (lane for lane in lanes if work(lane) not in medians):
        seconds = []
        for start in np.linspace(0, max(len(table) - batch_rows, 0), 5).astype(np.int64):
            batch = table.take((start + np.arange(batch_rows)) % len(table))
            readings = schema.read(batch)
            readings.values.ravel()[::199] = np.nan
            context = Sequencer().advance(replace(stream, lanes={lane.name: lane}), readings, schema)
            clean = partial(clean_batch, lane, batch, readings, schema, context)
            seconds.append(min(timeit.repeat(clean, timer=time.thread_time, number=1, repeat=2)))
        medians[work(lane)] = statistics.median(seconds)
    measured = (replace(lane, seconds_per_batch=medians[work(lane)], batch_rows=batch_rows) for lane in lanes)
    return replace(stream, lanes=linked(measured))


def _overview(lanes: list[Lane], report: Report) -> Section:
    harms = {name: f"{facts['harm']:.2%}" for name, facts in report.facts.get("lanes", {}).items()}
    rows = [
        [
            lane.name,
            percent(lane.failure),
            harms.get(lane.name, ""),
            f"{1000 * lane.seconds_per_batch:.3g} ms",
            "fast's, then thorough's where in doubt"
            if lane.is_cascading
            else ", ".join(step.name for step in lane.steps),
        ]
        for lane in lanes
    ]
    return Section(
        "Lanes",
        ["lane", f">{report.measure}", ">good cells changed", f">time for {lanes[0].batch_rows} rows", "steps"],
        rows,
    )
