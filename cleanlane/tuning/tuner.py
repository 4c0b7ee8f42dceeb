"""From a sample to a tuned stream."""

import math
import statistics
import time
import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from threadpoolctl import threadpool_limits

from cleanlane.arrays import Floats
from cleanlane.cleaner import Cleaner
from cleanlane.errors import InputError, quoted
from cleanlane.lane.lane import Lane
from cleanlane.lane.text import read_texts
from cleanlane.steps import Step
from cleanlane.tables.columns import ColumnTable
from cleanlane.tables.delimited import write_delimited
from cleanlane.tables.frames import FrameTable
from cleanlane.tables.profile import Hints, find_schema
from cleanlane.tables.schema import Schema
from cleanlane.tables.table import Table, as_arrow
from cleanlane.tables.times import DateOrder
from cleanlane.tuning.assessment import Assessment
from cleanlane.tuning.budget import Budget
from cleanlane.tuning.findings import Findings
from cleanlane.tuning.report import Report, Section, percent
from cleanlane.tuning.sample import Sample
from cleanlane.tuning.words import TextTuning, tune_text
from cleanlane.workspace.folder import DEFAULT_STREAM, check_stream_name
from cleanlane.workspace.state import Stream

if TYPE_CHECKING:
    import pandas as pd

MIN_ROWS = 20
_ROWS_KEPT = 5_000
_TEXT_ROWS, _TEXT_SHARE = 50_000, 0.1
_NOTHING_TO_CLEAN = "no column holds measurements that vary, or text. See what was found with: cleanlane inspect FILE"


@dataclass(frozen=True)
class Options:
    """How to tune."""

    stream: str = DEFAULT_STREAM
    budget: float = 60
    batch_rows: int = 500
    seed: int = 0
    scheduler: str | None = None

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

    stream: Stream
    report: Report


def tune_stream(
    table: Table,
    schema: Schema,
    options: Options,
    truth: Table | None = None,
    on_score: Callable[[], None] = lambda: None,
) -> Tuning:
    """Search for the lanes, fit them on the whole sample, and measure them."""
    if len(table) < MIN_ROWS:
        raise InputError(
            f"{len(table)} rows are too few to learn from. Give {MIN_ROWS} at least; thousands are better."
        )
    if truth is not None and schema.target:
        raise InputError("lanes are tuned either on the truth or for a target. Give one of them.")
    readings, budget = schema.read(table), Budget(options.budget, options.scheduler, on_score)
    with threadpool_limits(1):
        if schema.target:
            from cleanlane.tuning.models.lanes import tune_for_target
            from cleanlane.tuning.models.search import Effort

            effort = Effort(options.budget, seed=options.seed, scheduler=options.scheduler)
            (lanes, report), sigma = tune_for_target(table, schema, effort, on_score), Sample.of(readings, schema).sigma
        else:
            true = None if truth is None else _aligned(truth, table, schema)
            sample = Sample.of(readings, schema, None if true is None else schema.read(true).values).bounded()
            lanes, report, sigma = _tune_for_faults(
                sample, _text_tuning(table, true, schema, options, budget), schema, options, budget
            )
        lanes = _timed(lanes, table, schema, options.batch_rows)
    latest = np.arange(len(table)) if readings.times is None else np.argsort(readings.times, kind="stable")
    excerpt = write_delimited(table.take(latest[-_ROWS_KEPT:]))
    stream = Stream(options.stream, schema, {lane.name: lane for lane in lanes}, sigma, excerpt)
    return Tuning(stream, replace(report, title=stream.name, sections=[_overview(lanes, report), *report.sections]))


def _text_tuning(
    table: Table, truth: Table | None, schema: Schema, options: Options, budget: Budget
) -> TextTuning | None:
    if not any(column.name != schema.key for column in schema.texts):
        return None
    rows = np.arange(len(table))[-_TEXT_ROWS:]
    given, true = (None if part is None else read_texts(part.take(rows), schema) for part in (table, truth))
    seconds = options.budget * (_TEXT_SHARE if schema.measurements else 0.5)
    return tune_text(given or {}, true, schema, options.seed, budget.terms(is_long=False), seconds)


def _tune_for_faults(
    sample: Sample, text: TextTuning | None, schema: Schema, options: Options, budget: Budget
) -> tuple[list[Lane], Report, Floats]:
    """Every lane has the same steps for text. F is that of the measurements, if there are any."""
    faults = "Faults were planted in" if sample.as_sent is None else "The truth was set against"
    method = (
        f"{faults} a third of the sample, and that was cleaned by steps fitted on the rest. "
        "Error left is 0% for a perfect repair, and 100% for none."
    )
    repairs, sections = (text.repairs, [text.section]) if text else (None, [])
    if not schema.measurements or (sample.as_sent is not None and not sample.screened.any()):
        if text is None:
            raise InputError(
                _NOTHING_TO_CLEAN if sample.as_sent is None else "the truth is the same as the sample. Check both."
            )
        facts: dict[str, Any] = {"lanes": {name: {"harm": text.harm} for name in ("fast", "thorough")}}
        return (
            [Lane(name, (), repairs, text.failure) for name in facts["lanes"]],
            Report("", method, sections, facts),
            sample.sigma,
        )
    sample = budget.screen(sample)
    pipelines, exam = budget.search(sample, options.batch_rows, options.seed)
    states = budget.fit(sample, list(pipelines.values()))
    assessed = {pipeline: Assessment.of(pipeline, exam, schema) for pipeline in set(pipelines.values())}
    findings, lanes = (
        Findings(schema, pipelines, {name: assessed[pipeline] for name, pipeline in pipelines.items()}),
        [],
    )
    for name, found in findings.lanes.items():
        stages = tuple((step, states[type(step)]) for step in pipelines[name] if isinstance(step, Step))
        lanes.append(Lane(name, stages, repairs, found.failure, found.confidence))
    facts = {
        "lanes": {name: {"harm": found.harm, "by_fault": found.by_fault()} for name, found in findings.lanes.items()}
    }
    return lanes, Report("", method, [*findings.sections(), *sections], facts, findings.pictures), sample.sigma


def _aligned(truth: Table, table: Table, schema: Schema) -> Table:
    """The truth under the sample's names. Columns go by name, or else by position if they are as many."""
    if len(truth) != len(table):
        raise InputError(
            f"the truth has {len(truth):,} rows and the sample {len(table):,}. Give the same rows, in the same order."
        )
    names = schema.locate(truth)
    if len(names) < len(schema.names) == len(truth.names):
        names = dict(zip(schema.names, truth.names, strict=True))
    if absent := [column.name for column in (*schema.measurements, *schema.texts) if column.name not in names]:
        raise InputError(
            f"the truth has no column {quoted(absent[0])}. Give it the sample's columns; an empty cell is not scored."
        )
    return ColumnTable({ours: as_arrow(truth.column(theirs)) for ours, theirs in names.items()})


def _timed(lanes: list[Lane], table: Table, schema: Schema, batch_rows: int) -> list[Lane]:
    """Each lane with its median time over some batches of the sample, each with a few gaps to fill."""
    medians: dict[tuple[object, ...], float] = {}
    for lane in (lane for lane in lanes if lane.steps not in medians):
        seconds = []
        for start in np.linspace(0, max(len(table) - batch_rows, 0), 5).astype(np.int64):
            batch = table.take((start + np.arange(batch_rows)) % len(table))
            readings = schema.read(batch)
            readings.values.ravel()[::37] = np.nan
            clean = partial(lane.clean, batch, readings, schema)
            seconds.append(min(timeit.repeat(clean, timer=time.thread_time, number=1, repeat=2)))
        medians[lane.steps] = statistics.median(seconds)
    return [replace(lane, seconds_per_batch=medians[lane.steps], batch_rows=batch_rows) for lane in lanes]


def _overview(lanes: list[Lane], report: Report) -> Section:
    harms = {name: f"{facts['harm']:.2%}" for name, facts in report.facts.get("lanes", {}).items()}
    rows = [
        [
            lane.name,
            percent(lane.failure),
            harms.get(lane.name, ""),
            f"{1000 * lane.seconds_per_batch:.3g} ms",
            ", ".join(step.name for step in lane.steps),
        ]
        for lane in lanes
    ]
    return Section(
        "Lanes", ["lane", ">error left", ">good cells changed", f">time for {lanes[0].batch_rows} rows", "steps"], rows
    )
