"""Decoding turns an input's bytes into a table and its readings. It finds whatever is wrong with a batch."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from cleanlane.errors import TooLargeError
from cleanlane.evolution.adaptation import Adaptation
from cleanlane.evolution.foreign import is_foreign_table
from cleanlane.evolution.tracker import Tracker
from cleanlane.io.formats import Format, read_body
from cleanlane.io.limits import Limits
from cleanlane.io.record_table import RecordTable
from cleanlane.io.skipped_lines import read_skipping
from cleanlane.io.table import Record, Table
from cleanlane.schema.readings import Readings
from service.jobs import wire
from service.jobs.envelopes import read_with_envelopes
from service.jobs.records import Message

_MOST_JOB_BYTES = 60 * 2**20
_BYTES_FOR_A_SENSORS_COLUMN = 40  # in a job: its scale, its gap and its last reading


class Body(NamedTuple):
    """A batch as bytes."""

    data: bytes
    format: Format | None  # as declared; None leaves it to the content


Content: TypeAlias = Body | list[Record] | Table  # a list is of single readings, and a table is a replay's


class Decoded(NamedTuple):
    """A batch that can be cleaned."""

    tuning: str  # the version of the tuning that has read it
    adaptation: Adaptation
    table: Table
    encoded: wire.EncodedTable
    readings: Readings


def decode(
    content: Content, messages: Sequence[Message], tracker: Tracker, limits: Limits, *, sent: float, is_from_topic: bool
) -> Decoded:
    """Read a batch under its schema version, or raise `InputError`. Relative times count from when it was `sent`."""
    tuned = tracker.store.stream
    skips = tuned.settings.bad_rows == "skip"
    is_gathered = isinstance(content, list)
    if isinstance(content, Body):
        given = read_body(content.data, content.format, tracker.names, limits, skips_bad_rows=skips, sent=sent)
    else:
        given = RecordTable(content, limits) if isinstance(content, list) else content
    limits.check_shape(len(given), len(tuned.schema.numbers))

    # A topic's message must not be refused today and taken tomorrow, only because others have brought its fields.
    may_be_foreign = not is_from_topic or (not is_gathered and is_foreign_table(given, tracker.names))

    def read(rows: Table) -> tuple[Adaptation, Table, Readings]:
        adaptation, table = tracker.adapt(rows, is_gathered=is_gathered, may_be_foreign=may_be_foreign)
        readings = read_with_envelopes(table, adaptation.stream.schema, messages)
        limits.check("max_keys", len(readings.keys))
        return adaptation, table, readings

    # A single reading that cannot be read becomes a dead letter.
    adaptation, table, readings = read(given) if is_gathered else read_skipping(given, read, skips_bad_rows=skips)[1]
    encoded = wire.encode_table(table)
    _check_size(len(encoded.body), readings)
    return Decoded(tuned.version, adaptation, table, encoded, readings)


def _check_size(table_bytes: int, readings: Readings) -> None:
    """Refuse a batch whose job would be too large, before its sensors have taken any memory."""
    sensors = len(readings.keys)
    size = table_bytes + readings.as_sent.nbytes + _BYTES_FOR_A_SENSORS_COLUMN * sensors * len(readings.as_sent)
    if size > _MOST_JOB_BYTES:
        raise TooLargeError(
            f"the batch takes over {_MOST_JOB_BYTES >> 20} MiB once it is parsed, with what is known of its "
            f"{sensors:,} sensors. Send it in smaller batches."
        )
