"""Reads a file or a table of labels as rows of text, and writes such rows as CSV."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from cleanlane.errors import InputError, located, quoted, suggest
from cleanlane.io.arrow_table import ColumnTable
from cleanlane.io.csv.delimited import write_delimited
from cleanlane.io.formats import read_body
from cleanlane.io.table import Table, as_list, spell
from cleanlane.labels.rows import FIELDS, LabelRow
from cleanlane.schema.model import match_names

# These columns are required. If one were absent, a verdict would silently cover far more than was meant.
_NEEDED = "key", "column", "start", "end", "verdict"
_ONLY_FOR_DRIFT = "start_offset", "end_offset"
_MAY_BE_ANY_TEXT = "key", "column", "note"
_RUN_BY_SPREADSHEETS = "=", "+", "-", "@"


def read_rows(path: Path, stream: str = "") -> list[LabelRow]:
    """Read a file of labels in any supported format, and return its rows as unchecked text.

    A row that names no stream gets `stream`. An empty file has no rows. Raises `InputError` if the file cannot be read
    or lacks a required column.
    """
    with located(path):
        try:
            body = path.read_bytes()
        except OSError as error:
            raise InputError(f"{error.strerror}. Give the path of a table of verdicts.") from None
        if not body.strip():
            return []
        table = read_body(body, expected=FIELDS)
    return rows_of(table, str(path), stream)


def rows_of(table: Table, name: str, stream: str = "") -> list[LabelRow]:
    """Return the rows of a table of labels as unchecked text, and skip the blank rows.

    Error messages call the table `name`, and count its rows from 1, without the header. A row that names no stream gets
    `stream`. Raises `InputError` if the table lacks a required column.
    """
    if not len(table):
        return []
    found = match_names(FIELDS, table.names)
    others = [column for column in table.names if column not in found.values()]
    for field in _NEEDED:
        if field not in found:
            remedy = suggest(field, others) if others else ""
            remedy = remedy if remedy.startswith("Did") else f"Its header should be {','.join(FIELDS[:-2])}."
            raise InputError(f"{name}: it has no column {quoted(field)}. {remedy}")
    texts = {column: [(spell(cell) or "").strip() for cell in as_list(table.column(column))] for column in table.names}
    rows = []
    for position in range(len(table)):
        cells = {field: texts[column][position] for field, column in found.items()}
        if any(cells.values()):
            cells |= {field: _unguarded(cells.get(field, "")) for field in _MAY_BE_ANY_TEXT}
            cells["stream"] = cells.get("stream") or stream
            own = tuple((column, texts[column][position]) for column in others)
            rows.append(LabelRow(**cells, others=own, place=f"{name}, row {position + 1}"))
    return rows


def as_csv(rows: Sequence[LabelRow]) -> bytes:
    """Return the content of a CSV file that holds these label rows, with the user's own extra columns.

    A key, column or note that a spreadsheet would run as a formula gets a single quote in front. `rows_of` takes that
    quote off again. The two offset columns are written only if some row is a drift.
    """
    has_drift = any(row.end_offset for row in rows)
    columns = {
        field: [getattr(row, field) for row in rows] for field in FIELDS if has_drift or field not in _ONLY_FOR_DRIFT
    }
    columns |= {field: list(map(_guarded, columns[field])) for field in _MAY_BE_ANY_TEXT}
    for name in dict.fromkeys(name for row in rows for name, _ in row.others):
        columns[name] = [dict(row.others).get(name, "") for row in rows]
    return write_delimited(ColumnTable({name: pa.array(cells, pa.string()) for name, cells in columns.items()}))


def _guarded(text: str) -> str:
    return "'" + text if text.lstrip("'").startswith(_RUN_BY_SPREADSHEETS) else text


def _unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and text.lstrip("'").startswith(_RUN_BY_SPREADSHEETS) else text
