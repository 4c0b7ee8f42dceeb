"""Finds and logs the cells that no step may repair: unknown text, and readings that came with a poor quality mark."""

from dataclasses import replace
from enum import IntEnum
from typing import Any

import numpy as np

from cleanlane.arrays import Bytes, Mask
from cleanlane.faults import Fault, Flag
from cleanlane.io.cells.qualifiers import is_beyond_a_limit, is_error_word
from cleanlane.io.table import Table, pick
from cleanlane.pipeline.changelog.changes import ARRAYS, Changes
from cleanlane.pipeline.trace import FINDINGS, UNREADABLE
from cleanlane.schema.batch_reader import source_marks
from cleanlane.schema.column import Kind
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings

_FEWEST_IN_BULK = 3  # unknown words are kept if a column has at least this many of them
_SHARE_IN_BULK = 0.02  # and if they fill at least this share of its rows
_FEWEST_COLUMNS_OF_AN_EVENT = 3


class _Why(IntEnum):
    """The reason why a cell is exempt from repair, or `NONE` if it is not exempt."""

    NONE = 0
    LIMIT = 1
    TEXT = 2
    DOUBTED = 3
    REJECTED = 4
    EVENT = 5  # the other cells of a row that has only a note


_CAUSES = {
    _Why.LIMIT: ("read", f"{FINDINGS[UNREADABLE]}: beyond a limit of the instrument; left as it came"),
    _Why.TEXT: ("read", f"{FINDINGS[UNREADABLE]}: its text or its unit is not understood; left as it came"),
    _Why.DOUBTED: ("source", "its source doubts it; left as it came"),
    _Why.REJECTED: ("source", "its source calls it bad"),
}
_FAULTS = np.array([Fault.NONE, Fault.CENSORED, Fault.UNREADABLE, Fault.SOURCE, Fault.SOURCE], dtype=np.uint8)


def exemptions(table: Table, readings: Readings, schema: Schema) -> Bytes | None:
    """Return a [column, row] matrix with the reason why each cell is exempt from repair, or 0 if it is not exempt.

    A cell is exempt if it holds text that must be kept, if its row holds only a note, or if the input's own quality
    mark calls it bad or doubtful. The reasons are the codes of `_Why`. The result is None if no cell is unreadable and
    the source sends no quality marks.
    """
    marks = source_marks(table, readings, schema)
    if marks is None and not readings.unreadable.any():
        return None
    why = np.zeros(readings.values.shape, dtype=np.uint8)
    names = schema.locate(table)
    for line in np.flatnonzero(readings.unreadable.any(axis=1)).tolist():
        column = schema.numbers[line]
        rows = np.flatnonzero(readings.unreadable[line])
        cells = table.column(names[schema.long.value if schema.long else column.name])
        texts = [cell if isinstance(cell, str) else "" for cell in pick(cells, readings.table_rows[line, rows])]
        unknown = sum(not is_error_word(text) for text in texts)
        is_in_bulk = unknown >= max(_FEWEST_IN_BULK, _SHARE_IN_BULK * len(readings))
        keeps_words = is_in_bulk or column.kind is Kind.NUMBER
        why[line, rows] = [_why_text_is_kept(text, keeps_words=keeps_words) for text in texts]
        if not schema.long and len(schema.number_names & names.keys()) >= _FEWEST_COLUMNS_OF_AN_EVENT:
            is_alone = np.isnan(readings.as_sent[:, rows]).all(axis=0) & (readings.unreadable[:, rows].sum(axis=0) == 1)
            notes = rows[is_alone & ~np.array(list(map(is_error_word, texts))) & (why[line, rows] != _Why.LIMIT)]
            why[:, notes] = _Why.EVENT
            why[line, notes] = _Why.TEXT
    if marks is not None:
        is_bad, is_doubted = marks
        is_code = [np.isin(sent, column.missing) for sent, column in zip(readings.as_sent, schema.numbers, strict=True)]
        has_number = ~np.isnan(readings.as_sent) & ~np.array(is_code)
        why[is_doubted & has_number] = _Why.DOUBTED
        why[is_bad & has_number] = _Why.REJECTED
    return why


def with_exemptions(
    changes: Changes, why: Bytes, is_open: Mask, readings: Readings, schema: Schema, is_present: Mask
) -> Changes:
    """Return the change log of a batch's numbers with an entry added for each cell that is exempt from repair.

    Such a cell holds text that must be kept, lies in a row that holds only a note, or came with a poor quality mark.
    `why` has each cell's reason as a `_Why` code, or 0. Only the cells that `is_open` marks get an entry. A cell whose
    quality mark says bad is flagged `bad`, and any other is `suspect`. `is_present` marks which of the schema's numeric
    columns the log names.
    """
    line, row = np.nonzero((why != _Why.NONE) & (why != _Why.EVENT) & is_open)
    if not len(row):
        return changes
    reasons = why[line, row]
    is_rejected = reasons == _Why.REJECTED
    added: dict[str, Any] = {
        "row": row,
        "column": (np.cumsum(is_present) - 1)[line],
        "old": readings.as_sent[line, row],
        "new": np.full(len(row), np.nan),
        "cause": len(changes.causes) + reasons.astype(np.int64) - 1,
        "confidence": np.full(len(row), np.nan),
        "applied": is_rejected & schema.is_repaired[line],
        "flag": np.where(is_rejected, Flag.BAD, Flag.SUSPECT).astype(np.uint8),
        "fault": _FAULTS[reasons],
    }
    joined: dict[str, Any] = {name: np.concatenate([getattr(changes, name), added[name]]) for name in ARRAYS}
    unrepaired = changes.unrepaired + int(is_rejected.sum())
    return replace(changes, causes=[*changes.causes, *_CAUSES.values()], unrepaired=unrepaired, **joined).in_order()


def _why_text_is_kept(text: str, *, keeps_words: bool) -> _Why:
    """Return the reason to keep a numeric cell's unreadable text as it came, or `_Why.NONE` if the cell may be filled.

    Text that reports an instrument's limit is kept. So is text with a digit, which may hold a reading. A stray word is
    taken for an error of the sensor, unless `keeps_words` is set. A known error word is never kept.
    """
    if is_beyond_a_limit(text):
        return _Why.LIMIT
    if is_error_word(text):
        return _Why.NONE
    return _Why.TEXT if keeps_words or any(map(str.isdigit, text)) else _Why.NONE
