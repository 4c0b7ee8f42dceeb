"""Writing a stored result as the body of an answer."""

from cleanlane.errors import InputError
from cleanlane.io.formats import Format, write_table
from cleanlane.pipeline.changelog.records import log_table
from cleanlane.schema.model import Schema
from service.settings.live import LiveConfig
from service.sinks.writing import write_rows
from service.storage.results import StoredResult


def write_stored_rows(result: StoredResult, format: Format, config: LiveConfig) -> bytes:
    """Return a stored batch with its change log applied."""
    if not len(result.job.table):
        raise InputError("this batch is a dead letter that could not be read as rows. Its record says why.")
    return write_rows(result.job, result.changes, _schema_of(result, config), format)


def write_log(result: StoredResult, format: Format, config: LiveConfig) -> bytes:
    """Return a stored batch's change log."""
    return write_table(log_table(result.changes, result.job.table, _schema_of(result, config), format), format)


def _schema_of(result: StoredResult, config: LiveConfig) -> Schema:
    """A job from before wire format 4 has no schema of its own."""
    return result.job.schema or config.schema(result.job.ticket)
