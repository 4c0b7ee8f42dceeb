"""`cleanlane clean`."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from cleanlane.errors import InputError, located
from cleanlane.evolution.tracker import Tracker
from cleanlane.lane.changes import Changes, cleaned_table
from cleanlane.lane.history import History
from cleanlane.tables.formats import Format, format_of_name, name_of
from cleanlane.tables.parts import PartWriter, read_parts
from cleanlane.tables.schema import Schema
from cleanlane.tables.table import Table
from cleanlane.workspace.folder import open_workspace
from service.commands import terminal
from service.commands.schema import Place, tell_of
from service.settings import read_settings


@dataclass(frozen=True)
class Choices:
    """What to clean with."""

    stream: str | None
    lane: str
    flag_only: bool


def run_clean(file: Path, workspace: Path, choices: Choices, out: Path, log: Path | None) -> None:
    """Clean a file, a part at a time, each with the last readings of the one before."""
    opened = open_workspace(workspace)
    stream = opened.stream(choices.stream)
    format, tracker = format_of_name(out), Tracker(stream)
    stream.lane(choices.lane)
    if choices.flag_only and log is None:
        raise InputError("with --flag-only the flags are the whole result. Give them a file with --changes FILE.")
    if log is not None and log.resolve() in (out.resolve(), file.resolve()):
        raise InputError(f"--changes {log} would overwrite the data. Give the log a file of its own.")
    limits, totals = read_settings(opened).limits, _Totals()
    histories: dict[str, History] = {}
    # The log is completed first: if the input is being overwritten, the old values must already be safe.
    with ExitStack() as stack:
        rows = PartWriter(stack.enter_context(terminal.output(out)), format)
        entries = PartWriter(stack.enter_context(terminal.output(log)), format_of_name(log)) if log else None
        progress = stack.enter_context(terminal.notes.status("Cleaning")) if str(out) != "-" else None
        for part in _located(read_parts(file, tracker.names, limits), file, totals):
            with located(totals.place(file)):
                adaptation, table = tracker.adapt(part)
                lane, schema = adaptation.stream.lane(choices.lane), adaptation.stream.schema
                schema = schema.flagging_only() if choices.flag_only else schema
                empty = History(len(schema.numbers), lane.history_for(schema), limits.max_keys)
                history = histories.setdefault(adaptation.stream.version, empty)
                readings = schema.read(table)
                changes = lane.clean(table, readings, schema, history.advance(readings))
                cleaned = _with_iso_time(cleaned_table(table, changes, schema, format), schema, format)
                if entries and log:
                    entries.write(changes.as_table(table, format_of_name(log), totals.rows))
                rows.write(cleaned)
            totals.add(table, changes, adaptation.version.number)
            if progress:
                progress.update(f"Cleaning: {totals.rows:,} rows so far")
        if not totals.rows:
            raise InputError(f"{name_of(file)}: it has no rows. Give a file with a header and at least one row.")
        for writer in filter(None, (entries, rows)):
            writer.finish()
    totals.tell(choices.lane)
    for version in filter(None, map(tracker.ledger.history.get, totals.versions)):
        tell_of(version, tracker, Place(workspace, choices.stream), file)


@dataclass
class _Totals:
    rows: int = 0
    changed: int = 0
    flagged: int = 0
    unrepaired: int = 0
    dropped: int = 0
    versions: dict[int, None] = field(default_factory=dict)

    def place(self, file: Path) -> str:
        """Where the part in hand starts, since a message counts rows from there."""
        return name_of(file) + f", counting after its first {self.rows:,} rows" * bool(self.rows)

    def add(self, table: Table, changes: Changes, version: int) -> None:
        made, self.versions[version] = len(changes.made()), None
        self.rows, self.unrepaired = self.rows + len(table), self.unrepaired + changes.unrepaired
        self.changed, self.flagged = self.changed + made, self.flagged + len(changes) - made
        self.dropped += len(changes.dropped)

    def tell(self, lane: str) -> None:
        counts = f"{self.changed:,} cells changed" + f", {self.flagged:,} only flagged" * bool(self.flagged)
        counts += f", {self.dropped:,} rows dropped" * bool(self.dropped)
        left = f" {self.unrepaired:,} stay missing, in gaps too long to fill." * bool(self.unrepaired)
        terminal.notes.print(f"Cleaned {self.rows:,} rows on the {lane} lane: {counts}.{left}")


def _located(parts: Iterator[Table], file: Path, totals: _Totals) -> Iterator[Table]:
    while True:
        with located(totals.place(file)):
            table = next(parts, None)
        if table is None:
            return
        if len(table):
            yield table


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
    return table if iso is None else table.with_cells(name, iso)
