"""`cleanlane clean`."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow as pa

from cleanlane.errors import InputError, located, quoted
from cleanlane.evolution.tracker import Tracker
from cleanlane.health.episodes import EPISODE_FIELDS, Episodes
from cleanlane.lane.changes import Changes
from cleanlane.lane.cleaned import cleaned_table
from cleanlane.lane.cleaning import clean_batch
from cleanlane.lane.flags import check_flag_names
from cleanlane.lane.log import log_table, report_table
from cleanlane.sequencer import Sequencer, no_room_for
from cleanlane.tables.formats import Format, format_of_name, name_of
from cleanlane.tables.parts import PartWriter, read_parts
from cleanlane.tables.schema import Schema
from cleanlane.tables.table import Record, Table
from cleanlane.workspace.folder import open_workspace
from service.commands import terminal
from service.commands.schema import Place, tell_of
from service.settings.loading import read_settings

_EPISODE_TYPES = dict.fromkeys(EPISODE_FIELDS, pa.string()) | {"readings": pa.int64(), "ongoing": pa.bool_()}


@dataclass(frozen=True)
class Choices:
    """What to clean with."""

    stream: str | None
    lane: str
    flag_only: bool
    flags: bool

    def applied_to(self, schema: Schema) -> Schema:
        """The schema as these options want it. The workspace's setting says whether flags are words or codes."""
        schema = schema.flagging_only() if self.flag_only else schema
        return replace(schema, flags=schema.flags or True) if self.flags else schema


@dataclass(frozen=True)
class Outputs:
    """What to write."""

    rows: Path
    log: Path | None
    health: Path | None

    def check(self, file: Path) -> None:
        """Refuse a report that would overwrite the data, or the other report."""
        reports = {"--changes": self.log, "--health": self.health}
        for option, path in reports.items():
            if path is not None and path.resolve() in (self.rows.resolve(), file.resolve()):
                raise InputError(f"{option} {path} would overwrite the data. Give it a file of its own.")
        if self.log and self.health and self.log.resolve() == self.health.resolve():
            raise InputError(f"--changes and --health both name {self.log}. Give each a file of its own.")


def run_clean(file: Path, workspace: Path, choices: Choices, outputs: Outputs) -> None:
    """Clean a file, a part at a time, each with the health and the last readings of the one before."""
    opened = open_workspace(workspace)
    stream = opened.stream(choices.stream)
    stream.lane(choices.lane)
    if choices.flag_only and not (outputs.log or outputs.health or choices.applied_to(stream.schema).flags):
        raise InputError("with --flag-only the flags are the whole result. Add --flags, or --changes FILE.")
    outputs.check(file)
    format = format_of_name(outputs.rows)
    tracker = Tracker(stream)
    limits = read_settings(opened).limits
    totals = _Totals()
    episodes = Episodes()
    sequencer = Sequencer(limits.max_state_bytes, episodes)
    # The log is completed first: if the input is being overwritten, the old values must already be safe.
    with ExitStack() as stack:
        rows = _writer(stack, outputs.rows)
        entries = _writer(stack, outputs.log) if outputs.log else None
        health = _writer(stack, outputs.health) if outputs.health else None
        progress = stack.enter_context(terminal.notes.status("Cleaning")) if str(outputs.rows) != "-" else None
        for part in _located(read_parts(file, tracker.names, limits), file, totals):
            with located(totals.place(file)):
                adaptation, table = tracker.adapt(part)
                version, schema = adaptation.stream.version, choices.applied_to(adaptation.stream.schema)
                check_flag_names(table, schema)
                readings = schema.read(table)
                context = sequencer.advance(adaptation.lanes, readings, schema)
                totals.forgotten = max(totals.forgotten, context.forgotten)
                changes = clean_batch(adaptation.stream.lane(choices.lane), table, readings, schema, context, version)
                cleaned = _with_iso_time(cleaned_table(table, changes, schema, format), schema, format)
                if entries and outputs.log:
                    entries.write(log_table(changes, table, schema, format_of_name(outputs.log), totals.rows))
                rows.write(cleaned)
            totals.add(table, changes, adaptation.version.number)
            if progress:
                progress.update(f"Cleaning: {totals.rows:,} rows so far")
        if not totals.rows:
            raise InputError(f"{name_of(file)}: it has no rows. Give a file with a header and at least one row.")
        lasting = episodes.to_records(stream.name, schema.time_speller(table))
        if health and outputs.health:
            health.write(report_table(lasting, _EPISODE_TYPES, format_of_name(outputs.health)))
        for writer in filter(None, (entries, health, rows)):
            writer.finish()
    totals.tell(choices.lane)
    _tell_of_health(lasting, is_written=bool(outputs.health))
    for seen in filter(None, map(tracker.ledger.history.get, totals.versions)):
        tell_of(seen, tracker, Place(workspace, choices.stream), file)


def _writer(stack: ExitStack, path: Path) -> PartWriter:
    return PartWriter(stack.enter_context(terminal.output(path)), format_of_name(path))


def _tell_of_health(episodes: list[Record], *, is_written: bool) -> None:
    if not episodes:
        return
    worst = max(episodes, key=lambda episode: episode["readings"])
    place = " of ".join(quoted(name) for name in (worst["column"], worst["key"]) if name)
    longest = f"the longest is in {place}: {worst['fault']} from {worst['start']} to {worst['end']}"
    remedy = "" if is_written else " List them with --health FILE."
    terminal.notes.print(terminal.printable(f"Lasting faults: {len(episodes):,}; {longest}.{remedy}"))


@dataclass
class _Totals:
    rows: int = 0
    changed: int = 0
    flagged: int = 0
    unrepaired: int = 0
    dropped: int = 0
    forgotten: int = 0  # the most sensors of one part that there was no room to remember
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
        left = f" {self.unrepaired:,} stay missing, in gaps or faults too long to fill." * bool(self.unrepaired)
        terminal.notes.print(f"Cleaned {self.rows:,} rows on the {lane} lane: {counts}.{left}")
        if self.forgotten:
            terminal.notes.print(no_room_for(self.forgotten))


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
