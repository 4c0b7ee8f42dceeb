"""Cleaning one part of a file. A job has all that this needs, so any process gives the same result."""

from dataclasses import dataclass
from itertools import filterfalse

import pyarrow as pa

from cleanlane.errors import InputError, located
from cleanlane.io.formats import Format
from cleanlane.io.json.connect_envelope import has_connect_envelope
from cleanlane.io.table import Table
from cleanlane.pipeline.changelog.changes import Changes
from cleanlane.pipeline.changelog.records import log_table
from cleanlane.pipeline.cleaning import clean_batch
from cleanlane.pipeline.history.last_readings import Context
from cleanlane.pipeline.lane import Lane
from cleanlane.pipeline.output.cleaned_table import cleaned_table
from cleanlane.schema.batch_reader import read_joined_keys
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings
from service.sql.rows import CleanedBatch, rows_of


@dataclass(frozen=True, kw_only=True)
class PartJob:
    """A part that has been read and sequenced."""

    place: str  # what to call it in an error
    first_row: int  # in its file
    table: Table
    readings: Readings
    schema: Schema
    context: Context
    lane: Lane
    model: str
    format: Format
    log_format: Format | None
    writes_rows: bool
    stream_in_database: str | None  # the stream's name, if the readings go into a database


@dataclass(frozen=True, kw_only=True)
class CleanedPart:
    """What is to be written and counted of a part."""

    rows: Table | None
    format: Format
    log: Table | None
    changes: Changes
    unknown: set[str]  # the quantities of a long table that the sample lacks
    database_rows: pa.Table | None
    period: tuple[float, float]  # the times of its first and its last reading, or zeros


def clean_part(job: PartJob) -> CleanedPart:
    """Run the lane, and render the rows and the log."""
    table = job.table
    schema = job.schema
    with located(job.place):
        changes = clean_batch(job.lane, table, job.readings, schema, job.context, job.model)
        rows = cleaned_table(table, changes, schema, job.format) if job.writes_rows else None
        times = job.readings.times
        return CleanedPart(
            rows=None if rows is None else _with_iso_time(rows, schema, job.format),
            format=job.format,
            log=log_table(changes, table, schema, job.log_format, job.first_row) if job.log_format else None,
            changes=changes,
            unknown=_unknown_quantities(job),
            database_rows=_database_rows(job, changes, job.stream_in_database) if job.stream_in_database else None,
            period=(0, 0) if times is None else (times.min(), times.max()),
        )


def _database_rows(job: PartJob, changes: Changes, stream: str) -> pa.Table:
    places = job.schema.places(job.table)
    if places.times is None:
        raise InputError("its readings have no time, and a database knows a reading by its time. Use --out instead.")
    return rows_of(
        CleanedBatch(
            stream=stream, table=job.table, changes=changes, schema=job.schema, places=places, readings=job.readings
        )
    )


def _unknown_quantities(job: PartJob) -> set[str]:
    long = job.schema.long
    sources = job.readings.sources
    if not long or long.usual or not sources or (sources.line >= 0).all():
        return set()
    _, names = read_joined_keys(job.table, job.schema, long.named_by)
    return set(filterfalse(long.is_known, names))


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
