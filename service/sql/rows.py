"""Converts a cleaned batch into rows of the table `cleanlane_readings`, with one row for each value."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import blake2b
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cleanlane.arrays import Bytes, Floats, Ints, Mask
from cleanlane.errors import InputError
from cleanlane.faults import FAULT_WORDS, FLAG_WORDS, Fault, Flag
from cleanlane.io.cells.keys import listed_key
from cleanlane.io.cells.numbers import Numbers, read_numbers
from cleanlane.io.table import Table, as_text
from cleanlane.pipeline.changelog.changes import Changes
from cleanlane.pipeline.output.flags import flags_of
from cleanlane.schema.batch_reader import read_columns, read_joined_keys
from cleanlane.schema.column import Kind
from cleanlane.schema.column_names import of_the_envelope
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Places, Readings
from service.sql.tables import READINGS

_NO_TEXT = pa.scalar(None, pa.string())
_NO_VALUE = np.array(np.nan).view(np.int64)  # the `raw_key` of an empty cell
_YEAR_1, _YEAR_9999 = -62_135_596_800, 253_402_214_400  # in seconds since 1970


@dataclass(frozen=True, kw_only=True)
class CleanedBatch:
    """A batch's raw table and its change log, with all else that is needed to write it into the database."""

    stream: str
    table: Table
    changes: Changes
    schema: Schema
    places: Places  # each row's sensor and time as they were sent. The times must be there
    has_own_times: bool = True  # if False, the times are those of arrival, which two readings may share
    readings: Readings | None = None  # the batch as numbers, if the caller has already read it
    sources: Sequence[str] = ()  # the identity of each row's message, or one for them all. A back-fill has none
    revision: int = 1


class _Values(NamedTuple):
    """The values of one column of a batch that go into the database, as parallel arrays with one entry each."""

    name: str  # the column's name in the batch's table
    row: Ints  # each value's row in the batch's table
    seconds_earlier: Floats  # how long before that row's time the value lies; 0 unless its own row was inserted
    raw: Floats
    value: Floats
    raw_text: pa.Array
    value_text: pa.Array
    flag: Bytes
    fault: Bytes


def rows_of(batch: CleanedBatch) -> pa.Table:
    """Return a cleaned batch as an Arrow table for `cleanlane_readings`, with one row for each value.

    Rows that cleaning dropped are left out, and so are fields that a row was sent without, unless they were filled.
    """
    columns = [*_sent_values(batch), *_inserted_values(batch)]
    if not columns:
        return pa.table({name: pa.nulls(0) for name in READINGS.columns})
    row, earlier, raw, value, flag, fault = (
        np.concatenate([getattr(column, field) for column in columns])
        for field in ("row", "seconds_earlier", "raw", "value", "flag", "fault")
    )
    raw_text = pa.concat_arrays([column.raw_text for column in columns])
    key_of_row, keys, times = batch.places
    sources = batch.sources
    assert times is not None
    everywhere = np.zeros(len(row), np.int32)
    source_of_value = row if len(sources) > 1 else everywhere
    raw_keys = _raw_keys(raw, raw_text)
    if not batch.has_own_times:
        raw_keys ^= _digests(sources)[source_of_value]
    fault = np.where((flag == Flag.MISSING) & (fault == Fault.NONE), Fault.MISSING.value, fault)
    fields = {
        "stream": _repeated([batch.stream], everywhere),
        "sensor": _repeated(list(map(stored_name, keys)), key_of_row[row]),
        "time": stored_times(times[row] - earlier) if earlier.any() else _repeated(stored_times(times), row),
        "name": _names(batch, columns, row),
        "raw": pa.array(raw, from_pandas=True),
        "value": pa.array(value, from_pandas=True),
        "flag": _repeated(FLAG_WORDS, flag),
        "fault": _repeated(FAULT_WORDS, fault, is_null=fault == Fault.NONE),
        "revision": np.full(len(row), batch.revision),
        "model": _repeated([batch.changes.model], everywhere) if batch.changes.model else pa.nulls(len(row)),
        "raw_text": raw_text,
        "value_text": pa.concat_arrays([column.value_text for column in columns]),
        "source": _repeated(sources, source_of_value) if sources else pa.nulls(len(row)),
        "raw_key": raw_keys,
    }
    return pa.table({name: fields[name] for name in READINGS.columns})


def stored_name(name: str) -> str:
    """Return a sensor's or a column's name in the form in which the database stores it.

    A very long name is shortened to its start and a hash, so that it fits into an index. A NUL character, which
    PostgreSQL refuses, is replaced by "␀".
    """
    return listed_key(name).replace("\0", "␀")


def stored_times(seconds: Floats) -> pa.Array:
    """Return times in seconds since 1970 as ISO 8601 text in UTC, to the microsecond.

    A time outside the years 1 to 9999 is clipped to that range.
    """
    microseconds = np.round(np.clip(seconds, _YEAR_1, _YEAR_9999) * 1e6).astype(np.int64)
    spelled = pa.array(microseconds, pa.timestamp("us")).cast(pa.string())
    return pc.binary_join_element_wise(pc.replace_substring(spelled, " ", "T"), "Z", "")


def _sent_values(batch: CleanedBatch) -> list[_Values]:
    table, changes, schema = batch.table, batch.changes, batch.schema
    numbers = read_columns(table, schema)
    flags = flags_of(table, changes, schema, batch.readings)
    entries = dict(changes.by_column())
    sent_names = schema.locate(table)
    texts = {sent_names.get(column.name) for column in schema.texts}
    comes_out = np.ones(len(table), dtype=bool)
    comes_out[changes.dropped] = False
    columns = []
    for name in _stored_columns(table, schema):
        raw, raw_text = _as_sent(table, name, numbers.get(name), schema, is_text=name in texts)
        is_empty = np.isnan(raw) & raw_text.is_null().to_numpy(zero_copy_only=False)
        flag = flags.get(name, np.where(is_empty, Flag.MISSING, Flag.UNCHECKED).astype(np.uint8))
        entry = entries.get(name, slice(0))
        fault = np.zeros(len(table), np.uint8)
        fault[changes.row[entry]] = changes.fault[entry]
        value, value_text = _repaired(raw, raw_text, changes, name, entry)
        is_stored = comes_out
        if (omitted := table.omitted(name)) is not None:
            is_stored = comes_out & ~(omitted & np.isnan(value) & value_text.is_null().to_numpy(zero_copy_only=False))
        fields = np.arange(len(table)), np.zeros(len(table)), raw, value, raw_text, value_text, flag, fault
        columns.append(_Values(name, *(fields if is_stored.all() else _chosen(fields, is_stored))))
    return columns


def _stored_columns(table: Table, schema: Schema) -> list[str]:
    """Return the names of a batch's columns whose values are written into the database.

    Key and time columns, and those that a transport system has added around the sensor's data, are left out. In a long
    table, which has one row for each value, only the value column counts, because the other columns only describe the
    value.
    """
    names = schema.locate(table)
    if schema.long:
        return [names[schema.long.value]] if schema.long.value in names else []
    placing = {names.get(column.name) for column in schema.columns if column.kind in (Kind.KEY, Kind.TIME)}
    placing.update(of_the_envelope(table.names))
    return [name for name in table.names if name not in placing]


def _as_sent(
    table: Table, name: str, numbers: Numbers | None, schema: Schema, *, is_text: bool
) -> tuple[Floats, pa.Array]:
    """Return one column's raw cells as two arrays: the numbers, and the text of each cell that is no number.

    A cell without a number is NaN in the first array, and a cell without such text is null in the second. `numbers` is
    the parsed column, if it has been parsed already.
    """
    if numbers is None and not is_text:
        with suppress(InputError):  # a column that cleanlane does not know yet is kept as text if it is ambiguous
            numbers = read_numbers(table.column(name), schema.decimal)
    if numbers and numbers.unreadable is None:
        return numbers.values, pa.nulls(len(table), pa.string())
    text = pc.replace_substring(as_text(table.column(name)), "\0", "␀")
    if numbers is None:
        return np.full(len(table), np.nan), pc.if_else(pc.equal(text, ""), _NO_TEXT, text)
    return numbers.values, pc.if_else(numbers.unreadable, text, _NO_TEXT)


def _repaired(raw: Floats, raw_text: pa.Array, changes: Changes, name: str, entry: slice) -> tuple[Floats, pa.Array]:
    """Return one column's raw numbers and texts with the applied changes of the change log written in.

    `entry` is the slice of the change log that belongs to the column `name`.
    """
    is_applied = changes.applied[entry]
    rows, new = changes.row[entry][is_applied], changes.new[entry][is_applied]
    if not len(rows):
        return raw, raw_text
    is_changed = np.zeros(len(raw), dtype=bool)
    is_changed[rows] = True
    if changes.is_text(name):
        words = np.full(len(raw), None)
        words[rows] = changes.spelled(new)
        return raw, pc.if_else(is_changed, pc.replace_substring(pa.array(words, pa.string()), "\0", "␀"), raw_text)
    value = raw.copy()
    value[rows] = new
    return value, pc.if_else(is_changed, _NO_TEXT, raw_text)


def _inserted_values(batch: CleanedBatch) -> list[_Values]:
    """Return the values, column by column, of the rows that the setting `insert_missing` has added to a batch."""
    changes = batch.changes
    if not changes.inserted:
        return []
    rows, seconds, estimates = (np.array(field, dtype=np.float64) for field in zip(*changes.inserted, strict=True))
    row = rows.astype(np.int64)
    no_text = pa.nulls(len(row), pa.string())
    fault = np.full(len(row), Fault.MISSING.value, np.uint8)
    columns = []
    for name, value in zip(changes.names, estimates.T, strict=False):
        flag = np.where(np.isnan(value), Flag.MISSING, Flag.REPAIRED).astype(np.uint8)
        fields = row, seconds, np.full(len(row), np.nan), value, no_text, no_text, flag, fault
        omitted = batch.table.omitted(name)
        columns.append(_Values(name, *(fields if omitted is None else _chosen(fields, ~omitted[row]))))
    return columns


def _chosen(fields: Sequence[pa.Array], is_chosen: Mask) -> list[pa.Array]:
    return [field.take(np.flatnonzero(is_chosen)) for field in fields]


def _names(batch: CleanedBatch, columns: Sequence[_Values], row: Ints) -> pa.Array:
    """Return the database's `name` field for each value of a batch, as an Arrow array.

    In a long table, which has one row for each value, the name is the quantity that the row says it measures. Otherwise
    it is the workspace's name for the value's column.
    """
    schema = batch.schema
    if schema.long:
        quantity_of_row, names = read_joined_keys(batch.table, schema, schema.long.named_by)
        positions = quantity_of_row[row]
    else:
        ours = {sent: name for name, sent in schema.locate(batch.table).items()}
        names = [ours.get(column.name, column.name) for column in columns]
        positions = np.arange(len(columns)).repeat([len(column.row) for column in columns])
    return _repeated(list(map(stored_name, names)), positions)


def _repeated(words: Sequence[str], positions: NDArray[np.integer], is_null: Mask | None = None) -> pa.Array:
    """Return `words[position]` for each of the positions, as a dictionary-encoded Arrow array.

    Each word is held only once, because a batch may have millions of values. The entries in `is_null` become null.
    """
    indices = pa.array(positions.astype(np.int32), mask=is_null)
    return pa.DictionaryArray.from_arrays(indices, pa.array(words, pa.string()), safe=False)


def _raw_keys(raw: Floats, raw_text: pa.Array) -> Ints:
    """Return the 64-bit `raw_key` of each raw value: the bits of a number, or a hash of a text.

    `raw_key` stands in for the raw value in the primary key of `cleanlane_readings`. All empty cells get the same key.
    """
    keys = np.where(np.isnan(raw), _NO_VALUE, (raw + 0.0).view(np.int64))  # adding 0 turns -0 into 0
    if raw_text.null_count < len(raw_text):
        distinct = raw_text.drop_null().dictionary_encode()
        has_text = raw_text.is_valid().to_numpy(zero_copy_only=False)
        keys[has_text] = _digests(distinct.dictionary.to_pylist())[distinct.indices.to_numpy()]
    return keys


def _digests(texts: Sequence[str]) -> Ints:
    return np.frombuffer(b"".join(blake2b(text.encode(), digest_size=8).digest() for text in texts), "<i8")
