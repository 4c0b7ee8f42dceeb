"""Derives a flag for every value from the change log, and adds the flags beside their columns."""

import numpy as np
import pyarrow as pa

from cleanlane.arrays import Bytes, Mask
from cleanlane.faults import FLAG_WORDS, QARTOD_CODES, Flag
from cleanlane.io.cells.numbers import MISSING_WORDS
from cleanlane.io.table import Table, as_text
from cleanlane.pipeline.changelog.changes import Changes
from cleanlane.schema.batch_reader import read_joined_keys
from cleanlane.schema.column_names import of_the_envelope
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Places, Readings

SUFFIX = "_flag"
_FLAG_IF_CHECKED = np.array([Flag.UNCHECKED, Flag.GOOD], np.uint8)


def flagged_columns(table: Table, schema: Schema) -> list[str]:
    """Return the names of the table's columns that get flags: the cleaned ones, and any new since tuning."""
    names = schema.locate(table)
    cleaned = {column.name for column in (*schema.sent_numbers, *schema.cleanable) if column.clean}
    passed = {names.get(column.name) for column in schema.columns if column.name not in cleaned}
    if len(names) < len(table.names):
        passed |= set(of_the_envelope(table.names)).difference(names.values())
    return [name for name in table.names if name not in passed]


def flags_of(table: Table, changes: Changes, schema: Schema, readings: Readings | None = None) -> dict[str, Bytes]:
    """Return an array of `Flag` codes for each column that gets flags, with one code for each row of the raw table.

    Pass the table's `readings` if you have them, to spare reading the table again.
    """
    absent = _absent_numbers(table, schema, readings)
    flags = {}
    for name in flagged_columns(table, schema):
        own = _FLAG_IF_CHECKED.take(changes.checked(name, len(table)))
        # A batch that was passed on raw still has its codes, so only its empty cells are missing.
        is_read = name in absent and name in changes.names
        own[absent[name] if is_read else _is_empty(table, name)] = Flag.MISSING.value
        flags[name] = own
    for name, part in changes.by_column():
        if name in flags:
            flags[name][changes.row[part]] = changes.flag[part]
    return flags


def flag_spellings(schema: Schema) -> pa.Array:
    """Return the output form of each `Flag`, indexed by its code: QARTOD numbers if the schema asks, or else words."""
    return pa.array(QARTOD_CODES if schema.flags == "qartod" else FLAG_WORDS)


def with_flags(cleaned: Table, raw: Table, changes: Changes, schema: Schema, readings: Readings | None = None) -> Table:
    """Return the cleaned table with a `<column>_flag` column beside each column that gets flags."""
    spellings = flag_spellings(schema)
    flags = flags_of(raw, changes, schema, readings)
    spelled = spellings.take(np.concatenate([np.empty(0, np.uint8), *flags.values()]))  # one call costs far less
    companions = {name: spelled.slice(place * len(raw), len(raw)) for place, name in enumerate(flags)}
    return cleaned.with_companions(SUFFIX, companions)


def _absent_numbers(table: Table, schema: Schema, readings: Readings | None) -> dict[str, Mask]:
    """Return a mask of the rows that have no valid number, for each of the table's numeric columns by name."""
    if not schema.numbers:
        return {}
    names = schema.locate(table)
    if readings is None:
        # The times say nothing of what is absent, but a long table needs them to share rows between its quantities.
        places = None if schema.long else Places(*read_joined_keys(table, schema, schema.key_columns), None)
        readings = schema.read(table, places)
    is_absent = np.isnan(readings.values)
    if readings.sources is None:
        return {names[c.name]: line for c, line in zip(schema.numbers, is_absent, strict=True) if c.name in names}
    line, row = readings.sources
    sent = [names[column.name] for column in schema.sent_numbers if column.name in names]
    if (line >= 0).all():
        return dict.fromkeys(sent, is_absent[line, row])
    return {name: np.where(line < 0, _is_empty(table, name), is_absent[line, row]) for name in sent}


def _is_empty(table: Table, name: str) -> Mask:
    distinct = as_text(table.column(name)).dictionary_encode(null_encoding="encode")
    is_empty = [(word or "").strip().casefold() in MISSING_WORDS for word in distinct.dictionary.to_pylist()]
    return np.array(is_empty, dtype=bool)[distinct.indices.to_numpy()]
