"""`cleanlane clean`."""

from dataclasses import dataclass
from pathlib import Path

from cleanlane.errors import InputError, located
from cleanlane.lane.changes import cleaned_table
from cleanlane.tables.formats import Format, format_of_name, name_of, read_file, write_table
from cleanlane.tables.schema import Schema
from cleanlane.tables.table import Table
from cleanlane.workspace.folder import open_workspace
from service.commands import terminal
from service.settings import read_settings


@dataclass(frozen=True)
class Choices:
    """What to clean with."""

    stream: str | None
    lane: str
    flag_only: bool


def run_clean(file: Path, workspace: Path, choices: Choices, out: Path, log: Path | None) -> None:
    """Clean a file as one batch."""
    opened = open_workspace(workspace)
    stream = opened.stream(choices.stream)
    lane, format = stream.lane(choices.lane), format_of_name(out)
    schema = stream.schema.flagging_only() if choices.flag_only else stream.schema
    if choices.flag_only and log is None:
        raise InputError("with --flag-only the flags are the whole result. Give them a file with --changes FILE.")
    if log is not None and log.resolve() in (out.resolve(), file.resolve()):
        raise InputError(f"--changes {log} would overwrite the data. Give the log a file of its own.")
    table = read_file(file, read_settings(opened).limits)
    with located(name_of(file)):
        changes = lane.clean(table, schema.read(table), schema)
        cleaned = _with_iso_time(cleaned_table(table, changes, schema, format), schema, format)
    if log is not None:  # first: if the input is being overwritten, the old values must already be safe
        terminal.write_output(log, changes.write(table, format_of_name(log)))
    terminal.write_output(out, write_table(cleaned, format))

    found = schema.locate(table)
    left = f" {changes.unrepaired:,} stay missing, in gaps too long to fill." if changes.unrepaired else ""
    made = len(changes.made())
    counts = f"{made:,} cells changed" + (f", {len(changes) - made:,} only flagged" if made < len(changes) else "")
    terminal.notes.print(f"Cleaned {len(table):,} rows on the {lane.name} lane: {counts}.{left}")
    if absent := [name for name in schema.names if name not in found]:
        terminal.notes.print(terminal.printable(f"In the sample but not in this file: {', '.join(absent)}."))
    if unknown := [name for name in table.names if name not in found.values()]:
        terminal.notes.print(terminal.printable(f"Not in the sample, so passed through: {', '.join(unknown)}."))


def _with_iso_time(table: Table, schema: Schema, format: Format) -> Table:
    if (
        schema.time is None
        or len(schema.time.columns) > 1
        or not (name := schema.locate(table).get(schema.time.columns[0]))
    ):
        return table
    if format is Format.PARQUET and str(getattr(table.column(name), "type", "")).startswith(("timestamp", "date")):
        return table
    iso = schema.time.as_iso(table.column(name))
    return table if iso is None else table.with_column(name, iso)
