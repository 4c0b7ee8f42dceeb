"""From what a source brings to a table and its readings. These are pure functions, and hold no lock."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeAlias

from cleanlane.io.formats import Format, read_body
from cleanlane.io.limits import Limits
from cleanlane.io.record_table import RecordTable
from cleanlane.io.table import Record, Table
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings
from service.jobs.envelopes import read_with_envelopes
from service.jobs.records import Message


class Body(NamedTuple):
    """A batch as bytes."""

    data: bytes
    format: Format | None  # as declared; None leaves it to the content


Content: TypeAlias = Body | list[Record] | Table  # a list is of single readings, and a table is a replay's


def decode_table(
    content: Content, names: Collection[str], limits: Limits, *, skips_bad_rows: bool, sent: float
) -> Table:
    """The batch as a table. `names` are those that its columns probably have. Relative times count from `sent`."""
    if isinstance(content, Body):
        return read_body(content.data, content.format, names, limits, skips_bad_rows=skips_bad_rows, sent=sent)
    if isinstance(content, list):
        return RecordTable(content, limits)
    return content


def decode_readings(table: Table, schema: Schema, messages: Sequence[Message], limits: Limits) -> Readings:
    """The table's numbers, times and keys. Raises `InputError` if it cannot be cleaned under this schema."""
    readings = read_with_envelopes(table, schema, messages)
    limits.check("max_keys", len(readings.keys))
    return readings
