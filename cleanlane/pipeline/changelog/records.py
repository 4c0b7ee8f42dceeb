"""Renders the change log as users read it, with one record for each entry."""

from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cleanlane.faults import FAULT_WORDS, FLAG_WORDS, Fault, Flag
from cleanlane.io.arrow_table import ColumnTable
from cleanlane.io.formats import Format
from cleanlane.io.record_table import RecordTable
from cleanlane.io.table import Record, Table, pick, plain_numbers, spell
from cleanlane.pipeline.changelog.changes import Changes
from cleanlane.pipeline.trace import FINDINGS, UNREADABLE
from cleanlane.pipeline.user_rules.checks import CHECK
from cleanlane.schema.batch_reader import read_joined_keys
from cleanlane.schema.model import Schema

LOG_FIELDS = (
    *("row", "column", "old", "new", "step", "reason", "confidence", "applied"),
    *("key", "time", "flag", "fault", "model"),
)
_INSERTED = "insert_missing", "a row that was not sent; inserted before this one"


class _LogEntry(NamedTuple):
    """One entry of the change log, held in plain Python values on its way to becoming a record."""

    row: int
    column: str | None  # None for an entry about a whole row
    old: Any
    new: Any
    cause: tuple[str, str]  # the step and the reason
    confidence: float | None
    applied: bool
    flag: int
    fault: int
    seconds_earlier: float | None = 0  # how much earlier the entry is than its row; None if it has no key and no time


def log_records(changes: Changes, table: Table, schema: Schema, first_row: int = 0) -> list[Record]:
    """Return a batch's change log as dictionaries with the `LOG_FIELDS`, sorted by row.

    `table` is the raw batch. If it is part of a longer table, `first_row` is its offset there, and is added to each row
    number.
    """
    entries = [
        *_skipped_entries(table),
        *_inserted_entries(changes),
        *_cell_entries(changes, table),
        *_row_entries(changes, table),
    ]
    entries.sort(key=itemgetter(0))
    if not entries:
        return []
    keys, times = _keys_and_times(table, schema, entries)
    model = changes.model or None
    return [
        {
            "row": row + first_row,
            "column": column,
            "old": old,
            "new": new,
            "step": step,
            "reason": reason,
            "confidence": confidence,
            "applied": applied,
            "key": None if earlier is None else key,
            "time": None if earlier is None else time,
            "flag": FLAG_WORDS[flag],
            "fault": FAULT_WORDS[fault],
            "model": model,
        }
        for (row, column, old, new, (step, reason), confidence, applied, flag, fault, earlier), key, time in zip(
            entries, keys, times, strict=True
        )
    ]


def log_table(changes: Changes, table: Table, schema: Schema, format: Format, first_row: int = 0) -> Table:
    """Return a batch's change log as a table that is ready to be written in the given format.

    `table` is the raw batch, and `first_row` is added to each row number.
    """
    return table_of_log(log_records(changes, table, schema, first_row), format, has_words=changes.words is not None)


def table_of_log(records: list[Record], format: Format, *, has_words: bool) -> Table:
    """Return the records of a change log as a table that is ready to be written in the given format.

    `has_words` says that the log may hold repairs to text. Without it, the column `new` is typed as numbers.
    """
    types = {"row": pa.int64(), "confidence": pa.float64(), "applied": pa.bool_()}
    if not has_words:
        types["new"] = pa.float64()
    return report_table(records, dict.fromkeys(LOG_FIELDS, pa.string()) | types, format)


def report_table(records: list[Record], types: dict[str, pa.DataType], format: Format) -> Table:
    """Return records as a table that is ready to be written in the given format.

    `types` has each field's Arrow type, which the JSON formats do not use. In CSV, text from users' data is escaped so
    that a spreadsheet does not run it as a formula.
    """
    if format in (Format.JSON, Format.JSON_LINES):
        return RecordTable(records)
    columns = {}
    for field, type in types.items():
        cells = [record[field] for record in records]
        if field in ("key", "column", "old", "new", "present", "other") and type == pa.string():
            cells = list(map(as_plain_text if format is Format.CSV else spell, cells))
        columns[field] = pa.array(cells, type)
    return ColumnTable(columns)


def _cell_entries(changes: Changes, table: Table) -> Iterator[tuple[Any, ...]]:
    """Return an iterator over the log's entries for single cells, as tuples with the fields of `_LogEntry`.

    Plain tuples are used because the entries are many. Where a cell was unreadable, `old` is its text from the raw
    table, such as "ERR".
    """
    old, new, confidence = map(plain_numbers, (changes.old, changes.new, changes.confidence))
    is_unreadable = np.array([reason.startswith(FINDINGS[UNREADABLE]) for _, reason in changes.causes], dtype=bool)
    for name, part in changes.by_column():
        if changes.is_text(name):
            old[part] = changes.spelled(changes.old[part])
            new[part] = changes.spelled(changes.new[part])
        elif is_unreadable.any():
            at = part.start + np.flatnonzero(is_unreadable[changes.cause[part]])
            if not len(at):
                continue
            for position, cell in zip(at.tolist(), pick(table.column(name), changes.row[at]), strict=True):
                old[position] = spell(cell)
    rows = changes.row.tolist()
    names = [changes.names[column] for column in changes.column.tolist()]
    if isinstance(table, RecordTable) and table.joined:
        names = list(map(table.name_in_row, names, rows))
    causes = [changes.causes[cause] for cause in changes.cause.tolist()]
    outcomes = changes.applied.tolist(), changes.flag.tolist(), changes.fault.tolist()
    return zip(rows, names, old, new, causes, confidence, *outcomes, [0] * len(rows), strict=True)


def _skipped_entries(table: Table) -> list[_LogEntry]:
    """Return a log entry for each input line that could not be read as a row, numbered as the row that follows it."""
    outcome = True, Flag.BAD, Fault.UNREADABLE
    return [_LogEntry(row, None, text, None, ("skip", why), None, *outcome, None) for row, text, why in table.skipped]


def _inserted_entries(changes: Changes) -> list[_LogEntry]:
    """Return a log entry for each inserted row, numbered as the sent row that follows it but with its own time."""
    entries = []
    for row, seconds, values in changes.inserted:
        flag = Flag.MISSING if all(value is None for value in values) else Flag.REPAIRED
        entries.append(_LogEntry(row, None, None, None, _INSERTED, None, True, flag, Fault.MISSING, seconds))
    return entries


def _row_entries(changes: Changes, table: Table) -> list[_LogEntry]:
    """Return a log entry for each row that was dropped or flagged as a whole, with the raw row as JSON in `old`."""
    if not changes.remarks:
        return []
    entries = []
    whole = table.take(np.array([remark.row for remark in changes.remarks])).to_records()
    for remark, record in zip(changes.remarks, whole, strict=True):
        entry = _LogEntry(
            row=remark.row,
            column=None,
            old=spell(record),
            new=None,
            cause=(remark.step, remark.reason),
            confidence=None,
            applied=remark.is_dropped,
            flag=Flag.BAD if remark.is_dropped else Flag.SUSPECT,
            fault=Fault.CHECK if remark.step == CHECK else Fault.DUPLICATE,
        )
        entries.append(entry)
    return entries


def _keys_and_times(table: Table, schema: Schema, entries: Sequence[tuple[Any, ...]]) -> tuple[list[Any], list[Any]]:
    """Return two lists with each log entry's sensor key and formatted time.

    An item is None if the table has none.
    """
    rows = np.minimum([entry[0] for entry in entries], len(table) - 1)
    earlier = np.array([entry[-1] or 0 for entry in entries])
    key_of_row, spellings, seconds = schema.places(table)
    if schema.long:
        key_of_row, spellings = read_joined_keys(table, schema, schema.series_columns)
    keys = [spellings[key] or None for key in key_of_row[rows].tolist()]
    return keys, [None] * len(rows) if seconds is None else schema.time_speller(table)(seconds[rows] - earlier)


def as_plain_text(cell: object) -> str | None:
    """Return a cell as text, with a quote in front if a spreadsheet would run the text as a formula.

    People read logs in spreadsheets, which would run a cell such as =1+1.
    """
    return "'" + cell if isinstance(cell, str) and cell.lstrip()[:1] in ("=", "+", "-", "@") else spell(cell)
