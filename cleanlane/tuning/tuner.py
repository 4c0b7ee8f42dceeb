"""The entry points of tuning, which turn a sample into a tuned stream: `tune` and `tune_stream`."""

import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from cleanlane.cleaner import Cleaner
from cleanlane.errors import InputError, TuningWarning, quoted
from cleanlane.io.cells.times import DateOrder
from cleanlane.io.csv.delimited import write_delimited
from cleanlane.io.pandas_table import FrameTable
from cleanlane.io.table import Table
from cleanlane.labels.file import rows_of
from cleanlane.labels.marks import Marks
from cleanlane.labels.rows import LabelRow, entries_of, unknown_sensors
from cleanlane.machine_code import load_for_lanes
from cleanlane.pipeline.lane import Lane
from cleanlane.schema.fingerprints import fingerprints
from cleanlane.schema.inference.schema_search import Hints, find_schema
from cleanlane.schema.model import Schema
from cleanlane.tuning.driver import Driver
from cleanlane.tuning.fault_lanes import tune_for_faults
from cleanlane.tuning.options import Options
from cleanlane.tuning.report.expected_alarms import warning_of_a_thin_sample
from cleanlane.tuning.report.lane_differences import lane_differences, section_of
from cleanlane.tuning.report.page import Report, ReportSection, percent
from cleanlane.tuning.report.sample_description import in_words, warnings_on
from cleanlane.tuning.sample.screened_sample import Sample
from cleanlane.tuning.sample.sensor_health import EarlierHealth, SampleHealth
from cleanlane.tuning.sample.truth import aligned_truth
from cleanlane.tuning.timing import with_timed_lanes
from cleanlane.workspace.folder import DEFAULT_STREAM
from cleanlane.workspace.labels import labels_of
from cleanlane.workspace.state import TunedStream

if TYPE_CHECKING:
    import pandas as pd

MIN_ROWS = 20
_EXCERPT_ROWS = 5_000
_COMPARED_CELLS = 150_000  # The report compares the lanes on so many cells from the end of the sample.

_ABOUT_THE_CASCADE = (
    "runs fast, and then thorough on the rows in doubt. These figures are for so many planted faults that it redoes "
    "nearly every row. It saves time only if under 1% of the cells are faulty"
)


def tune(
    sample: "pd.DataFrame",
    *,
    key: str | Sequence[str] | None = None,
    time: str | Sequence[str] | None = None,
    missing: float | str | Sequence[float | str] = (),
    date_order: DateOrder | None = None,
    timezone: str | None = None,
    value: str | None = None,
    wide: bool = False,
    truth: "pd.DataFrame | None" = None,
    target: str | None = None,
    stream: str = DEFAULT_STREAM,
    batch_rows: int = 500,
    budget: float = 60,
    seed: int = 0,
    scheduler: str | None = None,
    labels: "pd.DataFrame | None" = None,
    steps: Sequence[str] = (),
    evaluations: int | None = None,
    flags: bool | None = None,
) -> Cleaner:
    """Tune a fast and a thorough lane on a sample of a stream, and return a `Cleaner` that runs them.

    The search uses all cores, and ends within about `budget` seconds. The sample may be dirty. Lanes are scored on
    faults that are planted in it, unless `truth` or `target` is given.

    Parameters
    ----------
    sample
        The rows to learn from. There must be at least 20, and thousands are better.
    key
        The name or names of the columns that tell sensors apart. By default they are found from the sample.
    time
        The name or names of the columns that hold the time. By default they are found from the sample.
    missing
        The code or codes that mean "no reading", such as -999. By default they are found from the sample.
    date_order
        The order in a date such as 03/04/2024: "dmy" for day first, or "mdy" for month first. It is needed only if the
        sample does not show the order.
    timezone
        The time zone of times that have no offset, such as "Europe/Berlin".
    value
        The name of the column that holds the values of a long table, which has one row for each value. By default it is
        found from the sample.
    wide
        If true, the sample is never taken for a long table.
    truth
        The true values of the sample's rows, in the same order. Lanes are then scored on the sample's real faults.
    target
        The name of a column to predict. Lanes are then scored by how well a linear model predicts that column. It
        cannot be given together with `truth`.
    stream
        The stream's name in the workspace.
    batch_rows
        The size of the batches that the lanes will get, in rows.
    budget
        The time for the tuning, in seconds. A larger budget also makes the search use more of the sample.
    seed
        The seed for the search and for the planted faults.
    scheduler
        The address of a Dask scheduler. The search then runs on that cluster.
    labels
        Users' verdicts on the sample to learn from, with the columns of `labels.csv`.
    steps
        The names of steps that every lane must have.
    evaluations
        The number of pipelines to try, in place of a time limit. The search then gives the same lanes on any machine.
    flags
        Where `<column>_flag` columns are added. By default `Cleaner.save` writes `flags = true` into a new stream, so
        that the commands and the service flag every value, while `Result.rows` keeps its batch's columns. With True,
        `Result.rows` gets the flags too. With False, nothing gets them.

    Raises
    ------
    InputError
        If the sample or an argument cannot be used.

    Warns
    -----
    TuningWarning
        If the sample may have been misread, or the lanes may be of little use.

    Examples
    --------
    This search is as short as possible. On real data, leave out `budget` and `evaluations`.

    >>> import cleanlane
    >>> import pandas as pd
    >>> sample = pd.DataFrame({"time": pd.date_range("2024-03-01", periods=600, freq="min")})
    >>> sample["celsius"] = (20 + np.sin(np.arange(600) / 10)).round(1)
    >>> cleaner = cleanlane.tune(sample, missing=-999, budget=1, evaluations=1)
    >>> batch = sample[:4].assign(celsius=[20.0, 20.1, -999, 20.3])
    >>> cleaner.clean(batch, lane="fast").rows["celsius"].tolist()
    [20.0, 20.1, 20.2, 20.3]
    """
    options = Options(
        stream=stream,
        budget=budget,
        batch_rows=batch_rows,
        seed=seed,
        scheduler=scheduler,
        evaluations=evaluations,
        steps=tuple(steps),
        flags=flags,
    )
    table = FrameTable(sample)
    times = [time] if isinstance(time, str) else list(time or ())
    codes = [missing] if isinstance(missing, str | int | float) else list(missing)
    schema = find_schema(
        table, Hints(key, times, codes, date_order, target, timezone=timezone, value=value, is_wide=wide)
    )
    rows = [] if labels is None else rows_of(FrameTable(labels), "labels", stream)
    check_new_labels(rows, stream, schema, schema.places(table).keys)
    tuning = tune_stream(table, schema, options, None if truth is None else FrameTable(truth), labels=rows)
    for warning in tuning.report.warnings:
        warnings.warn(warning, TuningWarning, stacklevel=2)
    return Cleaner(tuning.stream, tuning.report.html, rows)


def check_new_labels(rows: Sequence[LabelRow], stream: str, schema: Schema, sensors: Collection[str]) -> None:
    """Raise `InputError` if a label that was given with a sample is about another stream or an unknown sensor.

    `stream` is the name of the stream that is being tuned, and `sensors` are the keys in the sample.
    """
    for row in rows:
        if row.stream != stream:
            raise InputError(
                f"{row.place}: it is about the stream {quoted(row.stream)}, and {quoted(stream)} is being tuned. "
                "Correct it, or give that name as the stream."
            )
    if unknown := unknown_sensors(entries_of(rows, schema), set(sensors)):
        raise InputError(unknown[0])


@dataclass(frozen=True)
class Tuning:
    """The result of `tune_stream`: a tuned stream, and the tuner's report on it."""

    stream: TunedStream
    report: Report


def tune_stream(
    table: Table,
    schema: Schema,
    options: Options,
    truth: Table | None = None,
    on_score: Callable[[], None] = lambda: None,
    *,
    earlier: EarlierHealth | None = None,
    labels: Sequence[LabelRow] = (),
) -> Tuning:
    """Tune a stream on a sample whose schema is known, and return the tuned stream with its report.

    This learns the sensors' health, searches for the lanes, fits them on the whole sample, and measures them.

    `truth` has the true values of the sample's rows, if they are known. `on_score` is called after each pipeline that
    is scored. A refit passes `earlier`, the health profile that it keeps for the columns that are still there. `labels`
    are users' verdicts to learn from.
    """
    if len(table) < MIN_ROWS:
        raise InputError(
            f"{len(table)} rows are too few to learn from. Give {MIN_ROWS} at least; thousands are better."
        )
    if truth is not None and schema.target:
        raise InputError("lanes are tuned either on the truth or for a target. Give one of them.")
    load_for_lanes()
    readings = schema.read(table)
    marks = Marks.among(labels_of(entries_of(labels, schema)), readings, schema)
    health = None
    with threadpool_limits(1):
        if schema.target:
            from cleanlane.tuning.models.lanes import tune_for_target  # scikit-learn is slow to load

            lanes, report = tune_for_target(table, schema, options, on_score)
            sigma = Sample.of(readings, schema).sigma
        else:
            driver = Driver(options, on_score)
            true_table = None if truth is None else aligned_truth(truth, table, schema)
            if schema.numbers:
                health = SampleHealth.of(options.stream, table, readings, schema, earlier, marks)
            true_values = None if true_table is None else schema.read(true_table).values
            sample = Sample.of(readings, schema, true_values, health.judgements if health else None, marks).bounded()
            text = driver.search_text(table, true_table, schema)
            lanes, report, sigma = tune_for_faults(sample, text, schema, driver)
        profile = health.profile if health else None
        stream = TunedStream(name=options.stream, schema=schema, lanes={}, sigma=sigma, excerpt=b"", profile=profile)
        stream = with_timed_lanes(stream, lanes, table, options.batch_rows)

    times = schema.places(table).times if schema.long else readings.times
    by_time = np.arange(len(table)) if times is None else np.argsort(times, kind="stable")
    excerpt = write_delimited(table.take(by_time[-_EXCERPT_ROWS:]))
    stream = replace(
        stream, excerpt=excerpt, keys=tuple(readings.keys), prints=tuple(fingerprints(table, schema).values())
    )

    sections = [_overview(stream.distinct_lanes, report)]
    differences = {}
    if not (stream.lanes["fast"].is_copy or schema.target):
        latest = table.take(by_time[-_COMPARED_CELLS // len(table.names) :])
        differences = lane_differences(stream, latest)
        sections.append(section_of(differences, len(latest)))
    if health:
        sections += health.sections()
    sections += report.sections
    facts = report.facts | {"health": health.episodes if health else [], "lane_differences": differences}
    facts["expected"] = list(map(asdict, health.expected)) if health else []
    report = replace(report, title=stream.name, sections=sections, facts=facts)
    cautions = warnings_on(stream, table, readings) + warning_of_a_thin_sample(health.expected if health else ())
    if labels and not (marks and marks.is_judged.any()):
        cautions.append(
            "no verdict covers a reading of the sample, so nothing is learned from them. Check their times."
        )
    flags = {"flags": options.flags is not False, "python_flags": options.flags is not None}
    settings = stream.settings.model_copy(update=flags)
    return Tuning(replace(stream, settings=settings), replace(report, shape=in_words(schema), warnings=cautions))


def _overview(lanes: list[Lane], report: Report) -> ReportSection:
    """Return the report's table of the lanes: each one's error left, good cells changed, time and steps."""
    harms = {name: f"{facts['harm']:.2%}" for name, facts in report.facts.get("lanes", {}).items()}
    rows = []
    for lane in lanes:
        steps = ", ".join(step.name for step in lane.steps)
        if lane.is_cascading:
            steps = _ABOUT_THE_CASCADE
        milliseconds = f"{1000 * lane.seconds_per_batch:.3g} ms"
        rows.append([lane.name, percent(lane.failure), harms.get(lane.name, ""), milliseconds, steps])
    headings = ["lane", f">{report.measure}", ">good cells changed", f">time for {lanes[0].batch_rows} rows", "steps"]
    return ReportSection("Lanes", headings, rows)
