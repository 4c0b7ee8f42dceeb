"""Reads input files and turns them into cleaning jobs, one for each part of a file.

The reading is done in one process and in order, because the sensors' health carries over from part to part.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.errors import CleanlaneError, located
from cleanlane.evolution.adaptation import Adaptation
from cleanlane.evolution.sorting import Piece, Sorter
from cleanlane.evolution.tracker import Tracker
from cleanlane.evolution.untuned import Untuned
from cleanlane.health.episodes import Episode, Episodes
from cleanlane.health.reach_back import reach_back
from cleanlane.io.formats import format_of_name
from cleanlane.io.limits import Limits
from cleanlane.io.parts import located_parts
from cleanlane.io.skipped_lines import read_skipping
from cleanlane.io.table import Record, Table
from cleanlane.labels.rows import LabelEntry
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings
from cleanlane.sequencer import Sequencer
from cleanlane.stream_names import KIND_MARK
from cleanlane.workspace.folder import Workspace
from cleanlane.workspace.labels import entries_by_stream, labels_of
from cleanlane.workspace.state import TunedStream
from service.cli.files.parts import PartJob, PieceJob
from service.cli.files.paths import FileTask
from service.cli.files.totals import Totals


@dataclass(frozen=True)
class Choices:
    """The options of `cleanlane clean` that decide how the rows are read, cleaned and written."""

    lane: str
    flag_only: bool
    flags: bool
    skips_bad_rows: bool
    has_database: bool

    def applied_to(self, schema: Schema) -> Schema:
        """Return the schema with the `--flags` and `--flag-only` options applied.

        If the workspace already has flags on, its setting still decides whether flags are words or codes.
        """
        return schema.with_options(flags=schema.flags or self.flags, flag_only=self.flag_only)


class _Run:
    """What is remembered across a series of input files whose readings follow each other in time.

    That is each sensor's latest readings, the state of its health tests, and the episodes (lasting faults) so far.
    """

    def __init__(self, limits: Limits, spell_times: Callable[[Floats], list[str]]) -> None:
        self.episodes = Episodes()
        self.sequencer = Sequencer(limits.max_state_bytes, self.episodes)
        self.spell_times = spell_times
        self.last_time = -np.inf

    def is_continued_by(self, readings: Readings) -> bool:
        """Return whether a new file's first readings begin no earlier than the latest reading in this series of files.

        The result is False if the new readings have no times.
        """
        return readings.times is not None and readings.times.min(initial=np.inf) >= self.last_time


class FileReader:
    """Reads the files given to `cleanlane clean`, and makes a cleaning job of each run of consecutive rows.

    The rows of each kind of device go to the `StreamReader` of that kind's stream.
    """

    def __init__(self, workspace: Workspace, stream: str, choices: Choices, limits: Limits) -> None:
        """Set up a `StreamReader` for each tuned kind of device in the input named `stream`.

        An input is a source of readings, and has a stream for each kind of device in it. The input's first kind has the
        input's own name. If `stream` names one of the other kinds, the files are read as that kind alone.
        """
        self.totals = Totals()
        own = workspace.stream(stream)
        tuned = {stream: own} if KIND_MARK in stream else workspace.tuned_streams_of(stream)
        entries = entries_by_stream(workspace)
        self.streams = {name: StreamReader(one, entries[name], choices, limits) for name, one in tuned.items()}
        self._sorter = Sorter({name: reader.tracker for name, reader in self.streams.items()})
        self._untuned = Untuned(own)
        self._choices = choices
        self._limits = limits

    def jobs(self, tasks: Iterable[FileTask]) -> Iterator[PartJob | None]:
        """Yield a cleaning job for each part of each file, in order, with None after each file's last part."""
        for task in tasks:
            yield from _with_hindsight(self._jobs_of(task))
            yield None

    def _jobs_of(self, task: FileTask) -> Iterator[PartJob]:
        skips = self._choices.skips_bad_rows
        first_row = 0
        format = None
        for place, part in located_parts(task.file, self._sorter.names, self._limits, skips_bad_rows=skips):
            format = format or format_of_name(task.rows or task.file, part)
            with located(place):
                pieces = [self._job_of(piece, starts_a_file=not first_row) for piece in self._sorter.pieces(part)]
            yield PartJob(
                place=place,
                first_row=first_row,
                pieces=pieces,
                format=format,
                log_format=format_of_name(task.log) if task.log else None,
                writes_rows=task.rows is not None,
                has_database=self._choices.has_database,
            )
            first_row += sum(len(piece.table) for piece in pieces)

    def _job_of(self, piece: Piece, *, starts_a_file: bool) -> PieceJob:
        if piece.stream:
            job = self.streams[piece.stream].job_of(piece, starts_a_file=starts_a_file)
        else:
            stream = self._untuned.adapt(piece.table).stream
            schema = self._choices.applied_to(stream.schema)
            readings = schema.read(piece.table)
            job = PieceJob(
                stream=stream.name,
                places=piece.rows,
                table=piece.table,
                readings=readings,
                schema=schema,
                context=Sequencer().advance(stream, readings, schema),
                lane=stream.lanes["thorough"],
                model=stream.version,
            )
            self.totals.untuned += len(job.table)
        self.totals.add_read(job.table, job.context.forgotten)
        return job


class StreamReader:
    """Turns one stream's rows from input files into cleaning jobs, carrying its sensors' health and history along."""

    def __init__(self, stream: TunedStream, entries: list[LabelEntry], choices: Choices, limits: Limits) -> None:
        self.stream = stream
        self.entries = entries  # the user's verdicts on this stream
        self.sensors: set[str] = set()  # the keys seen in the files; gathered only if there are labels to check
        self.versions: list[int] = []  # the numbers of the schema versions met, in order of first appearance
        self.tracker = Tracker(stream)
        self._labels = labels_of(entries)
        self._choices = choices
        self._limits = limits
        self._run: _Run | None = None
        self._earlier_records: list[Record] = []  # this list and the next hold the episodes of the earlier runs
        self._earlier_episodes: list[Episode] = []

    def episodes(self) -> list[Episode]:
        """Return the episodes (lasting faults) found in all of the stream's rows that have been read so far."""
        return self._earlier_episodes + (self._run.episodes.all() if self._run else [])

    def episode_records(self) -> list[Record]:
        """Return the episodes (lasting faults) found so far as records, with times written as in the input files."""
        latest = self._run.episodes.to_records(self.stream.name, self._run.spell_times) if self._run else []
        return self._earlier_records + latest

    def job_of(self, piece: Piece, *, starts_a_file: bool) -> PieceJob:
        """Parse a stream's next rows, and return the job to clean them.

        The call also runs the health tests on the rows, and remembers the rows as history for their sensors' later
        rows.
        """
        skips = self._choices.skips_bad_rows
        _, (adaptation, table, readings) = read_skipping(piece.table, self._read, skips_bad_rows=skips)
        stream = adaptation.stream
        schema = self._choices.applied_to(stream.schema)
        run = self._run_for(readings, schema.time_speller(table), starts_a_file=starts_a_file)
        if self._labels:
            self.sensors.update(readings.keys)
        if adaptation.version.number not in self.versions:
            self.versions.append(adaptation.version.number)
        return PieceJob(
            stream=stream.name,
            places=piece.rows,
            table=table,
            readings=readings,
            schema=schema,
            context=run.sequencer.advance(adaptation.lanes, readings, schema, labels=self._labels),
            lane=stream.lane(self._choices.lane),
            model=stream.version,
        )

    def _read(self, part: Table) -> tuple[Adaptation, Table, Readings]:
        adaptation, table = self.tracker.adapt(part)
        return adaptation, table, adaptation.stream.schema.read(table)

    def _run_for(self, readings: Readings, spell_times: Callable[[Floats], list[str]], *, starts_a_file: bool) -> _Run:
        """Return the run (the sensor state carried from file to file) that these readings belong to.

        A file that goes back in time is taken to be another logger's, so it starts a new run with no state.
        """
        if self._run is None or (starts_a_file and not self._run.is_continued_by(readings)):
            self._earlier_records = self.episode_records()
            self._earlier_episodes = self.episodes()
            self._run = _Run(self._limits, spell_times)
        self._run.spell_times = spell_times
        if readings.times is not None:
            self._run.last_time = readings.times.max(initial=self._run.last_time)
        return self._run


def _with_hindsight(jobs: Iterator[PartJob]) -> Iterator[PartJob]:
    """Yield the jobs for a file's parts in order, holding each back until the health tests have seen the next part.

    A part is a run of consecutive rows. A lasting fault that is first found in the next part can then be marked from
    its true start in the held part.
    """
    held = None
    try:
        for job in jobs:
            if held:
                for piece, next_piece in product(held.pieces, job.pieces):
                    earlier, later = piece.context, next_piece.context
                    if earlier.judgements and earlier.hindsight and later.hindsight and piece.model == next_piece.model:
                        reach_back(earlier.judgements, piece.readings, earlier.hindsight.times, later.hindsight.onsets)
                yield held
            held = job
    except CleanlaneError:
        yield from filter(None, [held])  # the parts before a faulty one still come in their turn
        raise
    yield from filter(None, [held])
