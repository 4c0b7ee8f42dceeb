"""`cleanlane tune`."""

import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from cleanlane.errors import located
from cleanlane.tables.formats import name_of, read_file
from cleanlane.tables.profile import Hints, find_schema
from cleanlane.tables.schema import Schema
from cleanlane.tables.table import Table
from cleanlane.tuning.options import Options
from cleanlane.tuning.report import Section
from cleanlane.tuning.tuner import Tuning, tune_stream
from cleanlane.workspace.folder import SETTINGS_FILE, check_destination, report_path, save_stream
from service.commands import terminal
from service.commands.inspect import choices, in_words
from service.settings.loading import read_settings
from service.settings.routing import add_routing_table

_REPORT_SECONDS = 2


def run_tune(sample: Path, truth: Path | None, out: Path, hints: Hints, options: Options, as_json: bool) -> None:
    """Tune a stream into a workspace, and print its report."""
    started, limits = time.monotonic(), read_settings().limits
    check_destination(out)
    table, true = read_file(sample, limits), read_file(truth, limits) if truth else None
    with located(name_of(sample)):
        schema = find_schema(table, hints)
        _say_what_was_found(len(table), schema)
        budget = max(options.budget - (time.monotonic() - started) - _REPORT_SECONDS, options.budget / 2)
        tuning = tune_into(out, table, schema, replace(options, budget=budget), true)
    stream, facts, report = tuning.stream, tuning.report.facts, report_path(out, options.stream)
    if as_json:
        fields = ("name", "failure", "seconds_per_batch", "batch_rows")
        lanes = [
            {field: getattr(lane, field) for field in fields}
            | {"steps": [step.name for step in lane.steps], **facts.get("lanes", {}).get(lane.name, {})}
            for lane in stream.lanes.values()
        ]
        missing = {column.name: column.missing for column in schema.numbers if column.missing}
        about = {"stream": stream.name, "rows": len(table), **choices(schema), "missing": missing}
        terminal.print_json(about | facts | {"lanes": lanes, "report": str(report)})
        return
    for section in reversed(tuning.report.sections):  # the lanes last, where the eye is
        print_section(section)
    terminal.notes.print(terminal.printable(tuning.report.method))
    if stream.lanes["thorough"].failure > stream.lanes["fast"].failure:
        terminal.notes.print("Here thorough is no better than fast. Give it a longer --budget, or a larger sample.")
    terminal.notes.print(f"\nWrote {out}. Its settings are in {out / SETTINGS_FILE}, and this report in {report}.")
    terminal.notes.print(f"Next: cleanlane clean FILE --using {out}, or cleanlane serve {out}")


def tune_into(out: Path, table: Table, schema: Schema, options: Options, truth: Table | None = None) -> Tuning:
    """Tune with a progress bar, and save."""
    columns = TextColumn("Tuning"), BarColumn(), TextColumn("{task.fields[tried]} pipelines tried"), TimeElapsedColumn()
    started, tried = time.monotonic(), 0
    with Progress(*columns, console=terminal.notes, refresh_per_second=4) as progress:
        task = progress.add_task("", total=options.budget, tried=0)

        def on_score() -> None:
            nonlocal tried
            tried += 1
            progress.update(task, completed=min(time.monotonic() - started, 0.99 * options.budget), tried=tried)

        tuning = tune_stream(table, schema, options, truth, on_score)
        save_stream(tuning.stream, out, tuning.report.html())
        progress.update(task, completed=options.budget)
    add_routing_table(out, tuning.stream)
    return tuning


def print_section(section: Section) -> None:
    """One table of the report."""
    terminal.results.print(f"\n{section.title}")
    terminal.results.print(terminal.table(section.headings, section.rows))


def _say_what_was_found(rows: int, schema: Schema) -> None:
    terminal.notes.print(f"{rows:,} rows. {in_words(schema)}")
    by_code, by_kind = defaultdict(list), defaultdict(list)
    for column in schema.columns:
        by_kind[column.kind].append(column.name)
        for code in column.missing:
            by_code[code].append(column.name)
    for code, names in by_code.items():
        where = "every numeric column" if len(names) == len(schema.numbers) else ", ".join(names)
        terminal.notes.print(terminal.printable(f"{code:g} stands for missing in {where}."))
    others = [
        f"{name} ({kind})"
        for kind, names in by_kind.items()
        for name in names
        if kind not in ("measurement", "key", "time", "target")
    ]
    unjudged = f" Other columns: {', '.join(others)}." if others else ""
    terminal.notes.print(terminal.printable(f"Measurements to clean: {len(schema.measurements)}.{unjudged}"))
