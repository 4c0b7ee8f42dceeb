"""Renders a batch's stored result, either its cleaned rows or its change log, as an HTTP response body."""

from collections.abc import Sequence

import numpy as np

from cleanlane.arrays import Ints
from cleanlane.errors import InputError
from cleanlane.io.formats import Format, write_table
from cleanlane.pipeline.changelog.records import log_records, table_of_log
from cleanlane.pipeline.output.cleaned_table import cleaned_table
from cleanlane.pipeline.output.interleaving import CleanedPiece, interleaved_log, interleaved_rows
from cleanlane.schema.model import Schema
from service.settings.live import LiveConfig
from service.sinks.writing import write_rows
from service.storage.results import StoredResult


def write_stored_rows(results: Sequence[StoredResult], format: Format, config: LiveConfig) -> bytes:
    """Return a stored batch's rows with its change log applied, encoded in `format`.

    `results` has one result for each kind of device in the batch. Their rows are put back into the order in which they
    were sent.
    """
    if not all(len(result.job.table) for result in results):
        raise InputError("this batch is a dead letter that could not be read as rows. Its record says why.")
    if len(results) == 1:
        return write_rows(results[0].job, results[0].changes, _schema_of(results[0], config), format)
    pieces = [
        CleanedPiece(
            _places_of(one), one.changes, cleaned_table(one.job.table, one.changes, _schema_of(one, config), format)
        )
        for one in results
    ]
    return write_table(interleaved_rows(pieces, format), format)


def write_log(results: Sequence[StoredResult], format: Format, config: LiveConfig) -> bytes:
    """Return a stored batch's change log, encoded in `format`, merging the logs of its kinds of device."""
    logs = [log_records(one.changes, one.job.table, _schema_of(one, config)) for one in results]
    log = interleaved_log(list(zip(map(_places_of, results), logs, strict=True))) if len(logs) > 1 else logs[0]
    return write_table(
        table_of_log(log, format, has_words=any(one.changes.words is not None for one in results)), format
    )


def _places_of(result: StoredResult) -> Ints:
    return np.array(result.job.ticket.places)


def _schema_of(result: StoredResult, config: LiveConfig) -> Schema:
    """Return the schema that a stored result's batch was read with.

    A job from before wire format 4 carries no schema, so the schema is looked up by the job's ticket.
    """
    return result.job.schema or config.schema(result.job.ticket)
