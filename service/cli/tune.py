"""The `cleanlane tune` command, which fits lanes to a sample and saves them in a workspace."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import Annotated, Any

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from typer import Option

from cleanlane.errors import InputError, located, quoted
from cleanlane.io.formats import read_file
from cleanlane.io.table import Table
from cleanlane.labels.file import read_rows
from cleanlane.labels.rows import LabelRow, entries_of
from cleanlane.schema.model import Schema
from cleanlane.stream_names import KIND_MARK, input_of
from cleanlane.tuning.options import Options
from cleanlane.tuning.report.page import ReportSection
from cleanlane.tuning.report.sample_description import in_words
from cleanlane.tuning.tuner import Tuning, check_new_labels, tune_stream
from cleanlane.workspace.folder import (
    DEFAULT_STREAM,
    REPORT_FILE,
    SETTINGS_FILE,
    STATE_FOLDER,
    check_destination,
    open_workspace,
    report_path,
    save_stream,
    set_flags,
    stream_names,
)
from cleanlane.workspace.labels import add_rows, merged, stored_rows
from service.cli import terminal
from service.cli.device_kinds import KindSample, hints_for, streams_for_kinds
from service.cli.inspect import hints_from, schema_as_json
from service.cli.options import (
    BadRows,
    BatchRows,
    DateOrder,
    Json,
    Key,
    Missing,
    Sample,
    Seed,
    StreamName,
    Time,
    Timezone,
    Value,
    Wide,
)
from service.cli.samples import read_sample, remember_topic, topic_address, with_its_schema
from service.settings.loading import read_settings
from service.settings.routing import add_routing_table

_REPORT_SECONDS = 2  # the part of the time budget that is kept for writing the report
_KINDS_NOT_LISTED = ("measurement", "key", "time", "target", "values")  # earlier notes name these columns


def tune(
    sample: Sample,
    out: Annotated[Path, Option(metavar="DIR", help="The workspace to write, or to add this stream to.")],
    stream: StreamName = "readings",
    key: Key = None,
    time: Time = None,
    missing: Missing = None,
    date_order: DateOrder = None,
    timezone: Timezone = None,
    value: Value = None,
    wide: Wide = False,
    bad_rows: BadRows = None,
    truth: Annotated[
        Path | None, Option(metavar="FILE", help="The same rows with their true values, to tune on.")
    ] = None,
    target: Annotated[str | None, Option(metavar="COL", help="Tune for a model that predicts this column.")] = None,
    batch_rows: BatchRows = 500,
    budget: Annotated[float, Option(metavar="SECONDS", help="The most time to take.")] = 60,
    seed: Seed = 0,
    scheduler: Annotated[str | None, Option(metavar="URL", help="Search on this Dask scheduler's workers.")] = None,
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="Verdicts to learn from, beside the workspace's own.")
    ] = None,
    step: Annotated[
        list[str] | None, Option(metavar="NAME", help="A step that every lane must have. May be repeated.")
    ] = None,
    evaluations: Annotated[
        int | None, Option(metavar="N", help="Try so many pipelines, for the same lanes on any machine.")
    ] = None,
    candidate: Annotated[
        bool, Option("--candidate", help="Keep the new tuning, and leave the present one in force.")
    ] = False,
    one_kind: Annotated[bool, Option("--one-kind", help="Take all rows for one kind of device.")] = False,
    flags: Annotated[
        bool | None,
        Option(
            "--flags/--no-flags",
            help="Whether all output has <column>_flag.  [default: on for a new stream; another keeps its setting]",
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Learn a fast and a thorough lane from a sample.

    The sensor key, the time and the missing-value codes are detected where they are evident. The lanes, their settings
    and a report are written to the workspace that --out names.
    """
    hints = replace(hints_from(key, time, missing, date_order, timezone), target=target, value=value, is_wide=wide)
    options = Options(
        stream=stream,
        budget=budget,
        batch_rows=batch_rows,
        seed=seed,
        scheduler=scheduler,
        evaluations=evaluations,
        steps=tuple(step or ()),
        flags=flags,
    )
    started = monotonic()
    check_destination(out)
    if candidate and not ((out / SETTINGS_FILE).exists() and stream in open_workspace(out).streams):
        raise InputError(f"{out} has no tuning of {quoted(stream)} to leave in force. Tune without --candidate.")
    new_rows = read_rows(labels, stream) if labels else []
    address = topic_address(sample)
    # How to reach a cluster may be set in the workspace already.
    settings = read_settings(open_workspace(out) if address and (out / SETTINGS_FILE).exists() else None)
    needs_all = bool(truth or new_rows or stored_rows(out))  # these may be about any of its rows
    given = read_sample(sample, settings, skips_bad_rows=bad_rows == "skip", needs_all=needs_all)
    true_table = read_file(truth, settings.limits) if truth else None
    is_one_kind = one_kind or truth or target or labels or candidate or value or KIND_MARK in stream
    streams = {} if is_one_kind else streams_for_kinds(given, stream, out)
    results: list[dict[str, Any]] = []
    for name, (own, when) in (streams or {stream: KindSample(given, {})}).items():
        with located(f"{given.name}, the kind {name}" if streams else given.name):
            own_hints = hints_for(own, hints) if streams else hints
            table, schema = with_its_schema(own, own_hints, skips_bad_rows=bad_rows == "skip")
            _say_what_was_found(len(table), schema)
        rows = _labels_to_learn_from(out, name, new_rows, table, schema)
        seconds = budget
        if not evaluations:  # reading counts against the budget, but the search gets at least half of it
            left = max(len(streams) - len(results), 1)
            seconds = max(
                (budget - (monotonic() - started)) / left - _REPORT_SECONDS, budget / 2 / max(len(streams), 1)
            )
        with located(given.name):
            own_options = replace(options, stream=name, budget=seconds)
            tuning = tune_into(
                out, table, schema, own_options, true_table, labels=rows, is_candidate=candidate, when=when
            )
        if flags is not None:
            set_flags(out, name, are_on=flags)
        report = out / STATE_FOLDER / tuning.stream.version / REPORT_FILE if candidate else report_path(out, name)
        results.append(_as_json(tuning, schema, len(table), report))
        if not json:
            _print_report(tuning, out, report, is_candidate=candidate)
        for warning in tuning.report.warnings:
            terminal.notes.print(terminal.printable(f"Warning: {warning}"))
    if new_rows:
        add_rows(open_workspace(out), new_rows)
    if address:
        remember_topic(out, stream, address, settings.kafka.schema_registry)
    if json:
        terminal.print_json(results[0] | ({"further_kinds": results[1:]} if streams else {}))


def _labels_to_learn_from(out: Path, stream: str, new: list[LabelRow], table: Table, schema: Schema) -> list[LabelRow]:
    """Return the verdicts that a stream's tuning learns from: the workspace's stored ones, merged with `new`.

    The verdicts are checked against the sample here, so that a mistake shows before the long search and not after.
    """
    if new:
        check_new_labels(new, stream, schema, schema.places(table).keys)
    others = set(map(input_of, stream_names(out))) - {input_of(stream)}
    rows = [
        row
        for row in merged(stored_rows(out), new, DEFAULT_STREAM if others else input_of(stream))
        if row.stream == stream
    ]
    entries_of(rows, schema)
    return rows


def tune_into(
    out: Path,
    table: Table,
    schema: Schema,
    options: Options,
    truth: Table | None = None,
    *,
    labels: Sequence[LabelRow] = (),
    is_candidate: bool = False,
    when: Mapping[str, str] = {},
) -> Tuning:
    """Tune a stream while showing a progress bar, save the tuning in the workspace `out`, and return the tuning.

    `when` is the field and value that identify the stream's kind of device. With `is_candidate`, the tuning is saved
    but not put in force.
    """
    columns = TextColumn("Tuning"), BarColumn(), TextColumn("{task.fields[tried]} pipelines tried"), TimeElapsedColumn()
    started = monotonic()
    tried = 0
    with Progress(*columns, console=terminal.notes, refresh_per_second=4) as progress:
        task = progress.add_task("", total=options.budget, tried=0)

        def on_score() -> None:
            nonlocal tried
            tried += 1
            elapsed = min(monotonic() - started, 0.99 * options.budget)  # the bar is full only once all is saved
            progress.update(task, completed=elapsed, tried=tried)

        tuning = tune_stream(table, schema, options, truth, on_score, labels=labels)
        stream = replace(tuning.stream, settings=tuning.stream.settings.model_copy(update={"when": dict(when)}))
        version = save_stream(stream, out, tuning.report.html(), is_candidate=is_candidate)
        progress.update(task, completed=options.budget)
    add_routing_table(out, tuning.stream)
    return replace(tuning, stream=replace(tuning.stream, version=version))


def print_section(section: ReportSection) -> None:
    """Print one section of a tuning's report, as a title and a table."""
    terminal.results.print(f"\n{section.title}")
    terminal.results.print(terminal.table(section.headings, section.rows))


def _as_json(tuning: Tuning, schema: Schema, rows: int, report: Path) -> dict[str, Any]:
    facts = tuning.report.facts
    lanes = [
        {
            "name": lane.name,
            "failure": lane.failure,
            "seconds_per_batch": lane.seconds_per_batch,
            "batch_rows": lane.batch_rows,
            "steps": [step.name for step in lane.steps],
            **facts.get("lanes", {}).get(lane.name, {}),
        }
        for lane in tuning.stream.distinct_lanes
    ]
    return {
        "stream": tuning.stream.name,
        "model": tuning.stream.version,
        "rows": rows,
        **schema_as_json(schema),
        "missing": {column.name: column.missing for column in schema.numbers if column.missing},
        **facts,
        "lanes": lanes,
        "warnings": tuning.report.warnings,
        "report": str(report),
    }


def _print_report(tuning: Tuning, out: Path, report: Path, *, is_candidate: bool) -> None:
    for section in reversed(tuning.report.sections):  # the lanes come last, so that they stay on the screen
        print_section(section)
    terminal.notes.print(terminal.printable(tuning.report.method))
    if is_candidate:
        terminal.notes.print(f"\nKept {tuning.stream.version} as a candidate. This report is in {report}.")
        terminal.notes.print(f"Next: cleanlane tunings compare {tuning.stream.version} --using {out} --file FILE")
        return
    terminal.notes.print(f"\nWrote {out}. Its settings are in {out / SETTINGS_FILE}, and this report in {report}.")
    terminal.notes.print(f"Next: cleanlane clean FILE --using {out}, or cleanlane serve {out}")


def _say_what_was_found(rows: int, schema: Schema) -> None:
    terminal.notes.print(terminal.printable(f"{rows:,} rows. {in_words(schema)}"))
    names_by_code = defaultdict(list)
    names_by_kind = defaultdict(list)
    for column in (*schema.columns, *schema.quantities):
        if column.kind not in _KINDS_NOT_LISTED:
            names_by_kind[column.kind].append(column.name)
        for code in column.missing:
            names_by_code[code].append(column.name)
    for code, names in names_by_code.items():
        where = "every numeric column" if len(names) == len(schema.numbers) else ", ".join(names)
        terminal.notes.print(terminal.printable(f"{code:g} stands for missing in {where}."))
    if own_codes := sum(bool(own.missing) for own in schema.sensors):
        terminal.notes.print(f"{own_codes:,} series have codes for missing of their own. They are in {SETTINGS_FILE}.")
    line = f"Measurements to clean: {len(schema.measurements)}."
    others = [f"{name} ({kind})" for kind, names in names_by_kind.items() for name in names]
    if others:
        line += f" Other columns: {', '.join(others)}."
    terminal.notes.print(terminal.printable(line))
