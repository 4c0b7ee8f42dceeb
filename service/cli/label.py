"""The `cleanlane label` commands, which add, list and remove a user's verdicts and drift corrections."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from cleanlane.errors import InputError
from cleanlane.labels.file import read_rows
from cleanlane.labels.rows import LabelRow, unknown_sensors
from cleanlane.workspace.folder import open_workspace
from cleanlane.workspace.labels import LABELS_FILE, add_rows, entries_by_stream, remove_row, stored_rows
from service.audit.folders import existing_stores, reported_sensors
from service.cli import terminal
from service.cli.options import AnyStream, DataFolder, Json, Workspace
from service.watchers.relabelling import beyond_reach

Sensor = Annotated[str, Option("--key", metavar="KEY", help="The sensor.")]
Note = Annotated[str, Option(metavar="TEXT", help="Why. It goes into the change log.")]
NewSensor = Annotated[bool, Option("--new-sensor", help="The sensor is neither in the sample, nor has it reported.")]

label = typer.Typer(help="Give verdicts on sensors, and correct their drift.", no_args_is_help=True)


@label.command("add")
def add(
    verdict: Annotated[str, Argument(metavar="VERDICT", help="sound, faulty, maintenance or recalibrated.")],
    using: Workspace,
    key: Annotated[str, Option(metavar="KEY", help="The sensor.  [default: every sensor]")] = "",
    column: Annotated[str, Option(metavar="COL", help="Its column.  [default: every column]")] = "",
    start: Annotated[str, Option(metavar="TIME", help="The first moment that it covers.")] = "",
    end: Annotated[str, Option(metavar="TIME", help="The last.  [default: until further notice]")] = "",
    note: Note = "",
    stream: AnyStream = None,
    data: DataFolder = None,
    new_sensor: NewSensor = False,
) -> None:
    """Give a verdict on a sensor and a period.

    The verdict is added to the workspace's labels.csv. A running service applies it at once, and tune learns from it.
    """
    if not (key or column or start or end):
        raise InputError("this verdict would cover every reading. Give --key, --column, --start or --end.")
    row = LabelRow(stream=stream or "", key=key, column=column, start=start, end=end, verdict=verdict, note=note)
    _store([row], using, data, allows_new_sensors=new_sensor)


@label.command("drift")
def drift(
    using: Workspace,
    column: Annotated[str, Option(metavar="COL", help="The column that drifted.")],
    start: Annotated[str, Option(metavar="TIME", help="The time of the earlier calibration.")],
    end: Annotated[str, Option(metavar="TIME", help="That of the last reading before the later one.")],
    reading: Annotated[float, Option(metavar="X", help="What the sensor read at the end.")],
    reference: Annotated[float, Option(metavar="X", help="What the reference read then.")],
    start_offset: Annotated[float, Option(metavar="X", help="The reference less the sensor, at the start.")] = 0,
    key: Sensor = "",
    note: Note = "",
    stream: AnyStream = None,
    data: DataFolder = None,
    new_sensor: NewSensor = False,
) -> None:
    """Correct a sensor's drift between two calibrations.

    The readings from --start to --end are corrected by an offset that grows linearly with time.
    """
    row = LabelRow(
        stream=stream or "",
        key=key,
        column=column,
        start=start,
        end=end,
        verdict="drift",
        note=note,
        start_offset=repr(start_offset),
        end_offset=f"{reference - reading:.12g}",
    )
    _store([row], using, data, allows_new_sensors=new_sensor)


@label.command("import")
def import_file(
    file: Annotated[Path, Argument(metavar="FILE", help=f"A table with the columns of {LABELS_FILE}.")],
    using: Workspace,
    stream: AnyStream = None,
    data: DataFolder = None,
    new_sensor: NewSensor = False,
) -> None:
    """Add all the verdicts in a file to the workspace.

    If any verdict in the file is invalid, none is added.
    """
    rows = read_rows(file, stream or "")
    if not rows:
        raise InputError(f"{file} has no verdicts. Give a table with a header and at least one row.")
    _store(rows, using, data, allows_new_sensors=new_sensor)


@label.command("list")
def list_rows(using: Workspace, json: Json = False) -> None:
    """List the workspace's verdicts, with their row numbers."""
    workspace = open_workspace(using)
    rows = stored_rows(using)
    records = [{"row": number, **row.described(workspace.usual_stream)} for number, row in enumerate(rows, start=1)]
    if json:
        terminal.print_json({"labels": records})
    elif records:
        shown = [name for name in records[0] if name != "id" and any(record[name] for record in records)]
        terminal.results.print(terminal.table(shown, [[record[name] for name in shown] for record in records]))
    else:
        terminal.notes.print("There are no verdicts yet. Give one with: cleanlane label add")
    entries_by_stream(workspace, rows)  # after the list, which shows the row that an error names


@label.command("remove")
def remove(row: Annotated[int, Argument(metavar="ROW", help="Its number in the list.")], using: Workspace) -> None:
    """Remove a verdict, by its row number in `cleanlane label list`."""
    open_workspace(using)
    removed = remove_row(using, row)
    terminal.notes.print(terminal.printable(f"Removed row {row}: {removed.verdict} {removed.key} {removed.column}"))


def _store(rows: Sequence[LabelRow], using: Path, data: Path | None, *, allows_new_sensors: bool) -> None:
    workspace = open_workspace(using)
    by_stream = entries_by_stream(workspace, rows)
    for name, entries in by_stream.items():
        known = workspace.streams[name].sensors
        if allows_new_sensors or not unknown_sensors(entries, known):
            continue
        if unknown := unknown_sensors(entries, known | reported_sensors(using, data, name)):
            raise InputError(f"{unknown[0]} For a sensor that is still to come, add --new-sensor.")
    add_rows(workspace, rows)
    terminal.notes.print(f"Added to {using / LABELS_FILE}. A running service applies it at once; tune learns from it.")
    if stores := existing_stores(using, data):
        for name, entries in by_stream.items():
            if warning := beyond_reach((label for _, label in entries), name, stores):
                terminal.notes.print(f"Warning: {warning}")
