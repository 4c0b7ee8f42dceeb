"""Cleans one part (a run of consecutive rows) of a file, for `cleanlane clean`.

A `PartJob` holds everything that the cleaning needs, so any process gives the same result.
"""

from dataclasses import dataclass
from itertools import filterfalse

import pyarrow as pa

from cleanlane.arrays import Ints
from cleanlane.errors import InputError, located
from cleanlane.io.formats import Format
from cleanlane.io.json.connect_envelope import has_connect_envelope
from cleanlane.io.record_table import RecordTable
from cleanlane.io.table import Table
from cleanlane.pipeline.changelog.changes import Changes
from cleanlane.pipeline.changelog.records import log_records, log_table, table_of_log
from cleanlane.pipeline.cleaning import clean_batch
from cleanlane.pipeline.history.last_readings import Context
from cleanlane.pipeline.lane import Lane
from cleanlane.pipeline.output.cleaned_table import cleaned_table
from cleanlane.pipeline.output.interleaving import CleanedPiece, interleaved_log, interleaved_rows
from cleanlane.schema.batch_reader import read_joined_keys
from cleanlane.schema.column_names import of_the_envelope
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings
from service.sql.rows import CleanedBatch, rows_of


@dataclass(frozen=True, kw_only=True)
class PieceJob:
    """The rows of one kind of device within a part of a file, with everything needed to clean them.

    A part is a run of consecutive rows. The rows have already been read as numbers. `context` has their sensors'
    earlier readings, and the results of the health tests, which look for lasting faults.
    """

    stream: str
    places: Ints | None  # the positions of these rows in the part; None if they are the whole part
    table: Table
    readings: Readings
    schema: Schema
    context: Context
    lane: Lane
    model: str


@dataclass(frozen=True, kw_only=True)
class PartJob:
    """A job to clean one part (a run of consecutive rows) of a file.

    `pieces` has the part's rows, grouped by kind of device.
    """

    place: str  # how error messages refer to this part
    first_row: int  # the position of the part's first row in its file
    pieces: list[PieceJob]
    format: Format
    log_format: Format | None
    writes_rows: bool
    has_database: bool


@dataclass(frozen=True, kw_only=True)
class CleanedPart:
    """The result of cleaning one part of a file: the rows and the log to write, and the changes to count."""

    rows: Table | None
    format: Format
    log: Table | None
    changes: list[Changes]  # one for each piece (kind of device), as in `database_rows`
    database_rows: list[pa.Table]
    unknown: set[str]  # the quantities of a long table that the sample lacks
    period: tuple[float, float]  # the times of the part's first and last reading; zeros if the readings have no times


def clean_part(job: PartJob) -> CleanedPart:
    """Clean one part of a file, and return its rows and its change log, ready for their output formats.

    Each kind of device in the part is cleaned with its own stream's lane.
    """
    with located(job.place):
        cleaned = [
            (one, clean_batch(one.lane, one.table, one.readings, one.schema, one.context, one.model))
            for one in job.pieces
        ]
        times = [one.readings.times for one in job.pieces if one.readings.times is not None]
        return CleanedPart(
            rows=_rows(cleaned, job.format) if job.writes_rows else None,
            format=job.format,
            log=_log(cleaned, job.log_format, job.first_row) if job.log_format else None,
            changes=[changes for _, changes in cleaned],
            database_rows=[_database_rows(*one) for one in cleaned] if job.has_database else [],
            unknown=set().union(*map(_unknown_quantities, job.pieces)),
            period=(min(one.min() for one in times), max(one.max() for one in times)) if times else (0, 0),
        )


def _rows(cleaned: list[tuple[PieceJob, Changes]], format: Format) -> Table:
    pieces = []
    for job, changes in cleaned:
        table = _with_iso_time(cleaned_table(job.table, changes, job.schema, format), job.schema, format)
        if job.places is None:
            return table
        pieces.append(CleanedPiece(job.places, changes, table))
    return interleaved_rows(pieces, format)


def _log(cleaned: list[tuple[PieceJob, Changes]], format: Format, first_row: int) -> Table:
    logs = []
    for job, changes in cleaned:
        if job.places is None:
            return log_table(changes, job.table, job.schema, format, first_row)
        logs.append((job.places, log_records(changes, job.table, job.schema)))
    has_words = any(changes.words is not None for _, changes in cleaned)
    return table_of_log(interleaved_log(logs, first_row), format, has_words=has_words)


def _database_rows(job: PieceJob, changes: Changes) -> pa.Table:
    places = job.schema.places(job.table)
    if places.times is None:
        raise InputError("its readings have no time, and a database knows a reading by its time. Use --out instead.")
    return rows_of(
        CleanedBatch(
            stream=job.stream, table=job.table, changes=changes, schema=job.schema, places=places, readings=job.readings
        )
    )


def _unknown_quantities(job: PieceJob) -> set[str]:
    long = job.schema.long
    sources = job.readings.sources
    if not long or long.usual or not sources or (sources.line >= 0).all():
        return set()
    _, names = read_joined_keys(job.table, job.schema, long.named_by)
    return set(filterfalse(long.is_known, names))


def _with_iso_time(table: Table, schema: Schema, format: Format) -> Table:
    """Return the table with its time column rewritten as ISO 8601 text.

    The table is returned unchanged if its time is spread over several columns, or if the output format has its own way
    to write a time. That is so for a Parquet timestamp or date, for InfluxDB's line protocol and SenML, and for records
    in an envelope such as Kafka Connect's.
    """
    has_its_own_types = format.codec.keeps_origins or (isinstance(table, RecordTable) and of_the_envelope(table.names))
    if schema.time is None or len(schema.time.columns) > 1 or has_its_own_types or has_connect_envelope(table):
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
