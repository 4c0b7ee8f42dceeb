"""Renders the cleaned table, by applying a change log to the raw table."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from cleanlane.arrays import Ints
from cleanlane.io.arrow_table import ColumnTable
from cleanlane.io.formats import Format
from cleanlane.io.json.connect_envelope import has_connect_envelope, with_schemas_amended
from cleanlane.io.table import Patch, Table, as_list
from cleanlane.pipeline.changelog.changes import Changes
from cleanlane.pipeline.output.flags import with_flags
from cleanlane.pipeline.output.missing_rows import with_inserted_rows
from cleanlane.pipeline.output.spelling import typed_and_patched, with_respellings
from cleanlane.schema.column import Kind
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings


def cleaned_table(
    table: Table, changes: Changes, schema: Schema, format: Format | None = None, readings: Readings | None = None
) -> Table:
    """Return the raw table with its change log applied, and with its numbers written as the output `format` needs.

    Flag columns are added if the schema asks for them, and rows are dropped or inserted as the log says. Pass the
    table's `readings` if you have them, to spare reading the table again for its flags.
    """
    cleaned = _repaired(table, changes.made(), schema, format)
    if schema.flags:
        cleaned = with_flags(cleaned, table, changes, schema, readings)
    if changes.dropped or changes.inserted:
        cleaned = with_inserted_rows(cleaned, table, changes, schema)
    return with_schemas_amended(cleaned) if has_connect_envelope(cleaned) else cleaned


def _repaired(table: Table, changes: Changes, schema: Schema, format: Format | None) -> Table:
    repairs = {}
    for name, part in changes.by_column():
        if changes.is_text(name):
            table = _reworded(table, name, changes.row[part], changes.spelled(changes.new[part]))
        else:
            repairs[name] = Patch(changes.row[part], changes.new[part])
    if isinstance(table, ColumnTable) and format is not Format.CSV:
        return typed_and_patched(table, repairs, schema, may_mix=format is not Format.PARQUET)
    # Only a comma, a grouping point or a stray space needs respelling, and most batches have none.
    numbers = changes.names[: len(changes.names) - changes.text_columns]
    is_plain = schema.decimal != "," and Kind.NUMBER not in schema.held_kinds and table.has_plain_numbers(numbers)
    return table.patched(repairs if is_plain else with_respellings(table, repairs, schema))


def _reworded(table: Table, name: str, rows: Ints, words: list[str | None]) -> Table:
    """Return the table with the given `rows` of a text column replaced by `words`.

    If the column holds codes that came as numbers, the replacements are written as whole numbers where possible.
    """
    cells = np.full(len(table), None)
    cells[rows] = words
    repairs = pa.array(cells, pa.string())
    sent = as_list(table.column(name))
    came_as_numbers = any(type(cell) in (int, float) for cell in sent)
    has_leading_zero = any(word and word[0] == "0" for word in words)
    if came_as_numbers and not has_leading_zero:
        with suppress(pa.ArrowInvalid):
            repairs = repairs.cast(pa.int64())
    return table.with_cells(name, repairs)
