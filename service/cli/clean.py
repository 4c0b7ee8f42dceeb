"""`cleanlane clean`."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import filterfalse
from pathlib import Path
from typing import Annotated

import pyarrow as pa
from typer import Option

from cleanlane.errors import InputError, located, quoted
from cleanlane.evolution.adaptation import Adaptation
from cleanlane.evolution.tracker import Tracker
from cleanlane.health.episodes import EPISODE_FIELDS, Episodes
from cleanlane.labels.rows import Entry, unknown_sensors
from cleanlane.lane.changes import Changes
from cleanlane.lane.cleaned import cleaned_table
from cleanlane.lane.cleaning import clean_batch
from cleanlane.lane.flags import check_flag_names
from cleanlane.lane.log import log_table, report_table
from cleanlane.sequencer import Sequencer, no_room_for
from cleanlane.tables.connect import has_connect_envelope
from cleanlane.tables.formats import Format, format_of_name, name_of
from cleanlane.tables.limits import Limits
from cleanlane.tables.parts import PartWriter, read_parts
from cleanlane.tables.reading import read_joined_keys
from cleanlane.tables.readings import Readings
from cleanlane.tables.schema import Schema
from cleanlane.tables.skipped import read_skipping
from cleanlane.tables.table import Record, Skipped, Table
from cleanlane.workspace.folder import open_workspace
from cleanlane.workspace.labels import entries_by_stream, labels_of
from cleanlane.workspace.state import TunedStream
from service.cli import terminal
from service.cli.options import (
    AnyStream,
    BadRows,
    File,
    Workspace,
)
from service.cli.samples import tell_of_skipped
from service.cli.schema import StreamChoice, tell_of_version
from service.settings.loading import read_settings

_MOST_WARNINGS = 5
_EPISODE_TYPES = dict.fromkeys(EPISODE_FIELDS, pa.string()) | {"readings": pa.int64(), "ongoing": pa.bool_()}


def clean(
    file: File,
    using: Workspace,
    stream: AnyStream = None,
    lane: Annotated[str, Option(metavar="NAME", help="The lane to run.")] = "thorough",
    out: Annotated[Path, Option(metavar="FILE", help="CSV, unless it ends in .json, .jsonl or .parquet.")] = Path("-"),
    changes: Annotated[Path | None, Option(metavar="FILE", help="Write the change log here.")] = None,
    flag_only: Annotated[bool, Option("--flag-only", help="Log what would be repaired, and change nothing.")] = False,
    flags: Annotated[bool, Option("--flags", help="Add <column>_flag beside each cleaned column.")] = False,
    health: Annotated[Path | None, Option(metavar="FILE", help="Write the sensors' lasting faults here.")] = None,
    bad_rows: BadRows = None,
) -> None:
    """Clean a file."""
    opened = open_workspace(using)
    tuned = opened.stream(stream)
    tuned.lane(lane)  # refuses an unknown lane
    skips_bad_rows = (bad_rows or tuned.settings.bad_rows) == "skip"
    choices = _Choices(lane=lane, flag_only=flag_only, flags=flags, skips_bad_rows=skips_bad_rows)
    if flag_only and not (changes or health or choices.applied_to(tuned.schema).flags):
        raise InputError("with --flag-only the flags are the whole result. Add --flags, or --changes FILE.")
    outputs = _Outputs(rows=out, log=changes, health=health)
    outputs.check(file)

    entries = entries_by_stream(opened)[tuned.name]
    cleaning = _FileCleaning(file, tuned, entries, choices, outputs, read_settings(opened).limits)
    episodes = cleaning.run()

    cleaning.totals.tell(lane)
    terminal.notes.print(f"The tuning was {tuned.version}.")
    for warning in unknown_sensors(entries, tuned.sensors | cleaning.sensors)[:_MOST_WARNINGS]:
        terminal.notes.print(terminal.printable(f"Warning: {warning}"))
    _tell_of_health(episodes, is_written=health is not None)
    for number in cleaning.totals.versions:
        version = cleaning.tracker.store.history.get(number)
        if version:
            tell_of_version(version, cleaning.tracker, StreamChoice(using, stream), file)


@dataclass(frozen=True)
class _Choices:
    """How to clean."""

    lane: str
    flag_only: bool
    flags: bool
    skips_bad_rows: bool

    def applied_to(self, schema: Schema) -> Schema:
        """The schema as these options want it. The workspace's setting says whether flags are words or codes."""
        if self.flag_only:
            schema = schema.flagging_only()
        if self.flags and not schema.flags:
            schema = replace(schema, flags=True)
        return schema


@dataclass(frozen=True)
class _Outputs:
    """The files to write."""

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


@dataclass
class _Totals:
    """Counts over the parts that have been cleaned."""

    rows: int = 0
    changed: int = 0
    flagged: int = 0
    unrepaired: int = 0
    dropped: int = 0
    missing_rows: int = 0
    inserted: int = 0
    unknown: set[str] = field(default_factory=set)  # quantities of a long table that the sample lacks
    skipped: list[Skipped] = field(default_factory=list)
    forgotten: int = 0  # the most sensors of one part that there was no room to remember
    versions: list[int] = field(default_factory=list)  # of the schema, in the order in which they were first met

    def add(self, table: Table, changes: Changes, version: int, forgotten: int) -> None:
        made = len(changes.made())
        self.rows += len(table)
        self.skipped += table.skipped
        self.changed += made
        self.flagged += len(changes) - made
        self.unrepaired += changes.unrepaired
        self.dropped += len(changes.dropped)
        self.missing_rows += changes.missing_rows
        self.inserted += len(changes.inserted)
        self.forgotten = max(self.forgotten, forgotten)
        if version not in self.versions:
            self.versions.append(version)

    def tell(self, lane: str) -> None:
        counts = [f"{self.changed:,} cells changed"]
        if self.flagged:
            counts.append(f"{self.flagged:,} only flagged")
        if self.dropped:
            counts.append(f"{self.dropped:,} rows dropped")
        line = f"Cleaned {self.rows:,} rows on the {lane} lane: {', '.join(counts)}."
        if self.unrepaired:
            line += f" {self.unrepaired:,} stay missing, in gaps or faults too long to fill."
        terminal.notes.print(line)
        if self.missing_rows:
            outcome = (
                f"{self.inserted:,} were inserted" if self.inserted else "To have them inserted, set insert_missing"
            )
            terminal.notes.print(f"{self.missing_rows:,} rows are missing, by their sensors' clocks. {outcome}.")
        if self.unknown:
            names = ", ".join(map(quoted, sorted(self.unknown)[:5]))
            line = (
                f"{len(self.unknown):,} quantities pass through uncleaned, such as {names}. Tune on a sample with them."
            )
            terminal.notes.print(terminal.printable(line))
        tell_of_skipped(self.skipped)
        if self.forgotten:
            terminal.notes.print(no_room_for(self.forgotten))


class _FileCleaning:
    """Cleans a file a part at a time. Each part has the health and the last readings of the one before."""

    def __init__(
        self,
        file: Path,
        stream: TunedStream,
        entries: list[Entry],
        choices: _Choices,
        outputs: _Outputs,
        limits: Limits,
    ) -> None:
        self.sensors: set[str] = set()  # those of the file, if there are labels to hold against them
        self._labels = labels_of(entries)
        self.tracker = Tracker(stream)
        self.totals = _Totals()
        self._file = file
        self._stream_name = stream.name
        self._choices = choices
        self._outputs = outputs
        self._format = format_of_name(outputs.rows)
        self._limits = limits
        self._episodes = Episodes()
        self._sequencer = Sequencer(limits.max_state_bytes, self._episodes)

    def run(self) -> list[Record]:
        """Write all the outputs. Returns the episodes of lasting faults."""
        outputs = self._outputs
        # The log is completed first: if the input is being overwritten, the old values must already be safe.
        with ExitStack() as stack:
            rows_file = stack.enter_context(terminal.output(outputs.rows))
            rows = None  # its format may follow from the first part
            log = _writer(stack, outputs.log) if outputs.log else None
            health = _writer(stack, outputs.health) if outputs.health else None
            progress = stack.enter_context(terminal.notes.status("Cleaning")) if str(outputs.rows) != "-" else None
            for part in self._parts():
                if rows is None:
                    self._format = format_of_name(outputs.rows, part)
                    rows = PartWriter(rows_file, self._format)
                with located(self._place()):
                    table, schema = self._clean_part(part, rows, log)
                if progress:
                    progress.update(f"Cleaning: {self.totals.rows:,} rows so far")
            if not self.totals.rows:
                raise InputError(
                    f"{name_of(self._file)}: it has no rows. Give a file with a header and at least one row."
                )
            episodes = self._episodes.to_records(self._stream_name, schema.time_speller(table))
            if health and outputs.health:
                health.write(report_table(episodes, _EPISODE_TYPES, format_of_name(outputs.health)))
            for writer in (log, health, rows):
                if writer:
                    writer.finish()
        return episodes

    def _parts(self) -> Iterator[Table]:
        """The parts of the file that have rows. An error in reading one says where it starts."""
        parts = read_parts(self._file, self.tracker.names, self._limits, skips_bad_rows=self._choices.skips_bad_rows)
        while True:
            with located(self._place()):
                part = next(parts, None)
            if part is None:
                return
            if len(part):
                yield part

    def _clean_part(self, part: Table, rows: PartWriter, log: PartWriter | None) -> tuple[Table, Schema]:
        """Clean, write and count one part. Returns it as it was adapted, with its schema."""
        _, (adaptation, table, readings) = read_skipping(part, self._read, skips_bad_rows=self._choices.skips_bad_rows)
        stream = adaptation.stream
        schema = self._choices.applied_to(stream.schema)
        check_flag_names(table, schema)
        context = self._sequencer.advance(adaptation.lanes, readings, schema, labels=self._labels)
        if self._labels:
            self.sensors.update(readings.keys)
        changes = clean_batch(stream.lane(self._choices.lane), table, readings, schema, context, stream.version)
        cleaned = _with_iso_time(cleaned_table(table, changes, schema, self._format), schema, self._format)
        if log and self._outputs.log:
            log.write(log_table(changes, table, schema, format_of_name(self._outputs.log), self.totals.rows))
        rows.write(cleaned)
        self.totals.add(table, changes, adaptation.version.number, context.forgotten)
        if (long := schema.long) and not long.usual and readings.sources and (readings.sources.line < 0).any():
            self.totals.unknown.update(filterfalse(long.is_known, read_joined_keys(table, schema, long.named_by)[1]))
        return table, schema

    def _read(self, part: Table) -> tuple[Adaptation, Table, Readings]:
        adaptation, table = self.tracker.adapt(part)
        return adaptation, table, adaptation.stream.schema.read(table)

    def _place(self) -> str:
        """Where the current part starts, since an error counts rows from there."""
        name = name_of(self._file)
        return f"{name}, counting after its first {self.totals.rows:,} rows" if self.totals.rows else name


def _writer(stack: ExitStack, path: Path) -> PartWriter:
    return PartWriter(stack.enter_context(terminal.output(path)), format_of_name(path))


def _with_iso_time(table: Table, schema: Schema, format: Format) -> Table:
    """The table with its time as ISO 8601 text, if the time is one column. Parquet keeps its own time types."""
    has_its_own_types = format.codec.keeps_origins or has_connect_envelope(table)
    if schema.time is None or len(schema.time.columns) > 1 or has_its_own_types:
        return table
    name = schema.locate(table).get(schema.time.columns[0])
    if not name:
        return table
    cells = table.column(name)
    has_time_type = str(getattr(cells, "type", "")).startswith(("timestamp", "date"))
    if format is Format.PARQUET and has_time_type:
        return table
    iso = schema.time.as_iso(cells)
    return table if iso is None else table.with_cells(name, iso)


def _tell_of_health(episodes: list[Record], *, is_written: bool) -> None:
    if not episodes:
        return
    worst = max(episodes, key=lambda episode: episode["readings"])
    place = " of ".join(quoted(name) for name in (worst["column"], worst["key"]) if name)
    longest = f"the longest is in {place}: {worst['fault']} from {worst['start']} to {worst['end']}"
    remedy = "" if is_written else " List them with --health FILE."
    terminal.notes.print(terminal.printable(f"Lasting faults: {len(episodes):,}; {longest}.{remedy}"))
