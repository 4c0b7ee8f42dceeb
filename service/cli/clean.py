"""The `cleanlane clean` command, which cleans a file or a folder of files with a tuned lane."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cleanlane.errors import InputError, quoted
from cleanlane.io.formats import NO_ROWS, name_of
from cleanlane.io.table import Record
from cleanlane.labels.rows import unknown_sensors
from cleanlane.workspace.folder import open_workspace
from service.cli import terminal
from service.cli.files.back_filling import BackFill
from service.cli.files.parts import CleanedPart
from service.cli.files.paths import FileTask, task_for_file, tasks_for_folder
from service.cli.files.reading import Choices, FileReader
from service.cli.files.spreading import cleaned_parts, processes_for
from service.cli.files.totals import Totals
from service.cli.files.writing import make_folders, write_episodes, write_parts
from service.cli.options import AnyStream, BadRows, Workspace, database_url
from service.cli.schema import StreamChoice, tell_of_version
from service.settings.loading import read_settings
from service.sql.opening import open_database
from service.sql.tables import READINGS

_MOST_WARNINGS = 5


def clean(
    file: Annotated[
        Path,
        Argument(
            metavar="FILE",
            help="CSV, JSON, JSON Lines, Parquet or .xlsx, also in gzip; a folder of them; or - for standard input.",
        ),
    ],
    using: Workspace,
    stream: AnyStream = None,
    lane: Annotated[str, Option(metavar="NAME", help="The lane to run.")] = "thorough",
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="CSV, unless it ends in .json, .jsonl or .parquet. For a folder, a folder."),
    ] = None,
    into: Annotated[
        str | None, Option(metavar="URL", help="Write the readings into sqlite:///PATH or postgresql://USER@HOST/DB.")
    ] = None,
    changes: Annotated[
        Path | None, Option(metavar="FILE", help="Write the change log here. For a folder, a folder.")
    ] = None,
    flag_only: Annotated[bool, Option("--flag-only", help="Log what would be repaired, and change nothing.")] = False,
    flags: Annotated[bool, Option("--flags", help="Add <column>_flag, even if the stream has flags off.")] = False,
    health: Annotated[Path | None, Option(metavar="FILE", help="Write the sensors' lasting faults here.")] = None,
    bad_rows: BadRows = None,
    processes: Annotated[
        int | None,
        Option(metavar="N", min=1, max=1024, help="How many clean.  [default: all cores, for a large input]"),
    ] = None,
    scheduler: Annotated[str | None, Option(metavar="URL", help="Clean on this Dask scheduler's workers.")] = None,
) -> None:
    """Clean a file, or a folder of files.

    The cleaned rows go to standard output, unless you give --out or --into. A summary of the changes goes to standard
    error.
    """
    opened = open_workspace(using)
    tuned = opened.stream(stream)
    tuned.lane(lane)  # refuses an unknown lane
    skips_bad_rows = (bad_rows or tuned.settings.bad_rows) == "skip"
    url = None if into is None else database_url(into)
    out = out or (None if url else Path("-"))
    choices = Choices(lane, flag_only=flag_only, flags=flags, skips_bad_rows=skips_bad_rows, has_database=bool(url))
    if flag_only and not (url or changes or health or choices.applied_to(tuned.schema).flags):
        raise InputError("with --flag-only the flags are the whole result. Add --flags, or --changes FILE.")
    is_folder = file.is_dir()
    if is_folder:
        tasks, left_out = tasks_for_folder(file, out, changes, health)
        make_folders(tasks[0])  # the file for --health may be in one
    else:
        tasks = [task_for_file(file, out, changes, health)]
        left_out = []

    reader = FileReader(opened, tuned.name, choices, read_settings(opened).limits)
    with ExitStack() as stack:
        health_file = stack.enter_context(terminal.output(health)) if health else None
        back_fill = BackFill(stack.enter_context(closing(open_database(url)))) if url else None
        parts = cleaned_parts(reader.jobs(tasks), processes or processes_for(tasks), scheduler)
        counted = _counted(stack.enter_context(closing(parts)), reader.totals, shows_progress=str(out) != "-")
        stack.enter_context(closing(counted))
        left_out += _write(tasks, back_fill.passing_on(counted) if back_fill else counted, is_folder=is_folder)
        if not reader.totals.rows:
            raise InputError(f"{name_of(file)}: {NO_ROWS}")
        if back_fill:
            for name, own in reader.streams.items():
                back_fill.finish(name, own.episodes())
        episodes = [episode for own in reader.streams.values() for episode in own.episode_records()]
        if health and health_file:
            write_episodes(episodes, health_file, health)

    reader.totals.tell(lane)
    if back_fill:
        terminal.notes.print(f"The table {READINGS.name} has all {back_fill.values:,} values.")
    used = [own for own in reader.streams.values() if own.versions]
    for own in used:
        terminal.notes.print(f"The tuning was {own.stream.version}.")
    _tell_of_left_out(left_out)
    _tell_of_health(episodes, is_written=bool(health or url))
    for own in used:
        for warning in unknown_sensors(own.entries, own.stream.sensors | own.sensors)[:_MOST_WARNINGS]:
            terminal.notes.print(terminal.printable(f"Warning: {warning}"))
        choice = StreamChoice(using, stream if own.stream is tuned else own.stream.name)
        for version in filter(None, map(own.tracker.store.history.get, own.versions)):
            tell_of_version(version, own.tracker, choice, Path("FILE") if is_folder else file)


def _counted(
    parts: Iterator[CleanedPart | None], totals: Totals, *, shows_progress: bool
) -> Generator[CleanedPart | None, None, None]:
    with terminal.notes.status("Cleaning") if shows_progress else nullcontext() as progress:
        for part in parts:
            if part:
                totals.add_cleaned(part)
            if progress:
                progress.update(f"Cleaning: {totals.rows:,} rows so far")
            yield part


def _write(tasks: list[FileTask], parts: Iterator[CleanedPart | None], *, is_folder: bool) -> list[Path]:
    """Write each input file's cleaned parts to its output files, and return the input files that had no rows.

    `parts` yields the parts of all files in order, with None after the last part of each file.
    """
    empty = []
    for task in tasks:
        first = next(parts)
        if first is None:
            empty.append(task.file)
            continue
        if is_folder:
            make_folders(task)
        write_parts(task, first, iter(parts.__next__, None))
    return empty


def _tell_of_left_out(files: list[Path]) -> None:
    if files:
        names = ", ".join(quoted(file.name) for file in files[:_MOST_WARNINGS])
        terminal.notes.print(terminal.printable(f"Left out, as empty or no tables: {len(files):,}, such as {names}."))


def _tell_of_health(episodes: list[Record], *, is_written: bool) -> None:
    if not episodes:
        return
    worst = max(episodes, key=lambda episode: episode["readings"])
    place = " of ".join(quoted(name) for name in (worst["column"], worst["key"]) if name)
    longest = f"the longest is in {place}: {worst['fault']} from {worst['start']} to {worst['end']}"
    remedy = "" if is_written else " List them with --health FILE."
    terminal.notes.print(terminal.printable(f"Lasting faults: {len(episodes):,}; {longest}.{remedy}"))
