"""The `cleanlane tunings` commands, which list, compare and switch between a stream's kept tunings."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import pyarrow as pa
import typer
from typer import Argument, Option

from cleanlane.errors import InputError, located, quoted, suggest
from cleanlane.io.formats import format_of_name, name_of
from cleanlane.io.parts import PartWriter, read_parts
from cleanlane.io.table import Record, Table, spell
from cleanlane.pipeline.changelog.records import report_table
from cleanlane.workspace import folder
from cleanlane.workspace.labels import entries_by_stream, labels_of
from cleanlane.workspace.state import read_state
from service.audit.comparison import DIFFERENCE_FIELDS, Side, TuningComparison
from service.audit.folders import stores_of
from service.cli import terminal
from service.cli.options import AnyStream, DataFolder, Json, Workspace
from service.jobs.records import Message
from service.settings.loading import read_settings

Version = Annotated[str, Argument(metavar="VERSION", help="A kept tuning, as the list names it.")]

_DIFFERENCES_SHOWN = 10
_FLAGS_COUNTED = "repaired", "suspect", "bad"
_DIFFERENCE_TYPES = dict.fromkeys(DIFFERENCE_FIELDS, pa.string()) | {"row": pa.int64()}

tunings = typer.Typer(help="List, compare and roll back a stream's tunings.", no_args_is_help=True)


@tunings.command("list")
def list_tunings(using: Workspace, stream: AnyStream = None, json: Json = False) -> None:
    """List a stream's kept tunings, oldest first."""
    workspace = folder.open_workspace(using)
    present = workspace.stream(stream)
    records: list[dict[str, Any]] = []
    for kept in folder.kept_tunings(workspace, present.name).tunings:
        lanes = read_state(present.name, using / folder.STATE_FOLDER / kept.version).lanes
        status = "in force" if kept.version == present.version else "earlier" if kept.in_force_from else "candidate"
        records.append(vars(kept) | {"status": status, "failure": lanes["thorough"].failure})
    if json:
        terminal.print_json({"stream": present.name, "tunings": records})
        return
    rows = [
        (one["version"], one["status"], _when([one["saved"]]), _when(one["in_force_from"]), f"{one['failure']:.1%}")
        for one in records
    ]
    headings = "tuning", "status", "made", "last put in force", ">planted error left by thorough"
    terminal.results.print(terminal.table(headings, rows))


@tunings.command("use")
def use(version: Version, using: Workspace, stream: AnyStream = None) -> None:
    """Put one of a stream's kept tunings in force.

    A running service switches to that tuning without a restart.
    """
    workspace = folder.open_workspace(using)
    name = _stream_of(version, workspace, stream)
    _put_in_force(workspace, name, version)


@tunings.command("rollback")
def rollback(using: Workspace, stream: AnyStream = None) -> None:
    """Put a stream's previous tuning back in force."""
    workspace = folder.open_workspace(using)
    present = workspace.stream(stream)
    earlier = folder.kept_tunings(workspace, present.name).before(present.version)
    if earlier is None:
        raise InputError(f"no tuning before {present.version} is kept. See: cleanlane tunings list --using {using}")
    _put_in_force(workspace, present.name, earlier)


@tunings.command("compare")
def compare(
    using: Workspace,
    version: Annotated[
        str | None,
        Argument(metavar="[VERSION]", help="A kept tuning. Without one, two lanes of the present tuning are compared."),
    ] = None,
    file: Annotated[Path | None, Option("--file", metavar="FILE", help="Compare on these readings.")] = None,
    live: Annotated[bool, Option("--live", help="Compare on the latest batches that the service has taken.")] = False,
    batches: Annotated[int, Option(metavar="N", min=1, help="With --live: how many.")] = 1000,
    data: DataFolder = None,
    lane: Annotated[str, Option(metavar="NAME", help="The lane to run.")] = "thorough",
    other_lane: Annotated[
        str | None,
        Option(metavar="NAME", help="The other side's lane.  [default: fast; with a VERSION, --lane]"),
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write every cell that differs here.")] = None,
    stream: AnyStream = None,
    json: Json = False,
) -> None:
    """Compare two tunings or two lanes on the same readings.

    Both sides clean a file (--file) or the service's latest batches (--live), and the cells that differ are shown.
    Nothing is published.
    """
    if (file is None) != live:
        raise InputError("say what to compare on: give either --file or --live.")
    if out and file and out.resolve() == file.resolve():
        raise InputError(f"--out {out} would overwrite the data. Give it a file of its own.")
    workspace = folder.open_workspace(using)
    name = _stream_of(version, workspace, stream) if version else workspace.stream(stream).name
    if version:
        other = Side(folder.with_tuning(workspace, name, version).stream(name), other_lane or lane)
    else:
        other = Side(workspace.stream(name), other_lane or ("thorough" if lane == "fast" else "fast"))
    comparison = TuningComparison(
        Side(workspace.stream(name), lane), other, labels_of(entries_by_stream(workspace)[name])
    )

    first: list[Record] = []
    with ExitStack() as stack:
        stack.enter_context(located(name_of(file) if file else "the retained batches"))
        writer = PartWriter(stack.enter_context(terminal.output(out)), format_of_name(out)) if out else None
        given = _parts(file, workspace, comparison) if file else _live_batches(using, data, name, batches)
        for table, messages in given:
            differences = comparison.add(table, messages)
            first = [*first, *differences][:_DIFFERENCES_SHOWN]
            if writer and out:
                writer.write(report_table(differences, _DIFFERENCE_TYPES, format_of_name(out)))
        if not comparison.rows:
            raise InputError(f"there are no rows of the stream {quoted(name)}. Give a file with some, or send some.")
        if writer:
            writer.finish()
    _print_comparison(comparison, first, json=json)


def _stream_of(version: str, workspace: folder.Workspace, stream: str | None) -> str:
    """Return the name of the stream that keeps the tuning `version`, or raise `InputError` if none does."""
    names = [workspace.stream(stream).name] if stream else workspace.streams
    owners = {kept: name for name in names for kept in folder.kept_tunings(workspace, name).versions}
    if version not in owners:
        raise InputError(f"no tuning {quoted(version)} is kept. {suggest(version, owners)}")
    return owners[version]


def _put_in_force(workspace: folder.Workspace, stream: str, version: str) -> None:
    entries_by_stream(folder.with_tuning(workspace, stream, version))  # refuses a tuning that the verdicts do not fit
    folder.use_tuning(workspace, stream, version)
    terminal.notes.print(f"{version} is in force, in place of {workspace.stream(stream).version}.")


def _when(times: Sequence[float]) -> str:
    return f"{datetime.fromtimestamp(max(times)):%Y-%m-%d %H:%M:%S}" if times else ""


def _parts(
    file: Path, workspace: folder.Workspace, comparison: TuningComparison
) -> Iterator[tuple[Table, Sequence[Message]]]:
    present = comparison.present
    skips = present.stream.settings.bad_rows == "skip"
    parts = read_parts(file, present.tracker.names, read_settings(workspace).limits, skips_bad_rows=skips)
    return ((part, ()) for part in parts if len(part))


def _live_batches(using: Path, data: Path | None, stream: str, most: int) -> Iterator[tuple[Table, Sequence[Message]]]:
    """Yield the table and the Kafka messages of each of a stream's latest batches whose result is still stored.

    Up to `most` batches come from each result store in the data folders. On Kafka every `serve` process stores each
    HTTP batch, so a batch may be in several stores. It is yielded only once.
    """
    seen = set()
    for store in stores_of(using, data):
        for id in store.ids(stream, most):
            for latest in store.revisions(id)[-1:] if id not in seen else ():
                yield latest.result.job.table, latest.result.job.messages
            seen.add(id)


def _print_comparison(comparison: TuningComparison, first: list[Record], *, json: bool) -> None:
    sides = {
        name: {
            "model": side.stream.version,
            "lane": side.lane,
            **{flag: side.flags[flag] for flag in _FLAGS_COUNTED},
            "seconds": round(side.seconds, 3),
        }
        for name, side in (("present", comparison.present), ("other", comparison.other))
    }
    if json:
        terminal.print_json({"rows": comparison.rows, **sides, "differing": comparison.differing, "first": first})
        return
    say = terminal.results.print
    headings = ["", "tuning", "lane", *(f">{flag}" for flag in _FLAGS_COUNTED), ">seconds"]
    say(terminal.table(headings, [[name, *side.values()] for name, side in sides.items()]))
    by_column = ", ".join(f"{column} {count:,}" for column, count in comparison.differing.most_common())
    total = comparison.differing.total()
    summary = f"In {comparison.rows:,} rows, {total:,} cells differ"
    say(terminal.printable(f"{summary}: {by_column}." if total else f"{summary}."))
    if first:
        say(terminal.table(DIFFERENCE_FIELDS, [[spell(cell) or "" for cell in one.values()] for one in first]))
