"""Converts a change log to and from [row, column] matrices, so that its rows can be replaced and compared."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cleanlane.faults import Flag
from cleanlane.pipeline.changelog.changes import ARRAYS, Changes

_FIELDS = tuple(name for name in ARRAYS if name not in ("row", "column"))


def log_by_row(changes: Changes, like: Changes, rows: int) -> dict[str, Any]:
    """Return a change log's entries for numeric columns as [row, column] matrices, by field name.

    Columns and causes are numbered as in the log `like`, and `rows` is the number of rows in the batch. Two more
    matrices, `is_entry` and `is_unchecked`, mark the cells that have an entry and the cells that were not judged.
    """
    names = _numbers(like)
    lines = np.array([names.index(name) if name in names else -1 for name in changes.names], dtype=np.int64)
    position_of = {cause: position for position, cause in enumerate(like.causes)}
    causes = np.array([position_of[cause] for cause in changes.causes], dtype=np.int64)
    fields = {name: getattr(changes, name) for name in _FIELDS}
    fields |= {"cause": causes[changes.cause], "is_entry": np.ones(len(changes), dtype=bool)}
    is_number = lines[changes.column] >= 0
    cells = changes.row[is_number], lines[changes.column[is_number]]
    matrices = {}
    for name, entries in fields.items():
        matrices[name] = np.zeros((rows, len(names)), entries.dtype)
        matrices[name][cells] = entries[is_number]
    is_unchecked = [~changes.checked(name, rows) & (name in changes.names) for name in names]
    return matrices | {"is_unchecked": np.array(is_unchecked, dtype=bool).reshape(len(names), rows).T}


def with_rows_of(changes: Changes, before: Mapping[str, Any], after: Mapping[str, Any]) -> Changes:
    """Return a change log with its entries for numeric columns replaced by those in the matrices `after`.

    `before` has the log's own matrices, which are needed to update its count of unrepaired cells. Both are in the form
    that `log_by_row` returns. Entries for text are kept.
    """
    column, row = np.nonzero(after["is_entry"].T)
    numbers = {name: after[name][row, column] for name in _FIELDS} | {"row": row, "column": column}
    is_text = changes.column >= len(_numbers(changes))
    arrays: dict[str, Any] = {name: np.append(numbers[name], getattr(changes, name)[is_text]) for name in ARRAYS}

    came_empty = np.isnan(before["old"]) | np.isnan(after["old"])

    def left_empty(log: Mapping[str, Any]) -> int:
        is_emptied = np.isnan(log["new"]) & (log["flag"] != Flag.SUSPECT)
        return int(np.count_nonzero(np.where(log["is_entry"], is_emptied, came_empty)))

    return replace(
        changes,
        unrepaired=changes.unrepaired + left_empty(after) - left_empty(before),
        unchecked=np.packbits(after["is_unchecked"].T).tobytes() if after["is_unchecked"].any() else b"",
        **arrays,
    )


def rows_that_differ(one: Changes, other: Changes, rows: int) -> set[int]:
    """Return the indexes of the rows on which two change logs of one batch disagree.

    The batch has `rows` rows.
    """
    differing = {entry[0] for entry in _entries(one) ^ _entries(other)}
    for name in {*_numbers(one), *_numbers(other)}:
        differing.update(np.flatnonzero(one.checked(name, rows) != other.checked(name, rows)).tolist())
    return differing


def _numbers(changes: Changes) -> list[str]:
    return changes.names[: len(changes.names) - changes.text_columns]


def _entries(changes: Changes) -> set[tuple[Any, ...]]:
    """Return a change log's cell entries, remarks and inserted rows as a set of tuples, each starting with its row."""
    entries: set[tuple[Any, ...]] = {*changes.remarks}
    entries.update((row, seconds, *values) for row, seconds, values in changes.inserted)
    for name, part in changes.by_column():
        new = changes.spelled(changes.new[part]) if changes.is_text(name) else changes.new[part].astype(str).tolist()
        causes = (changes.causes[cause] for cause in changes.cause[part].tolist())
        outcomes = (field[part].tolist() for field in (changes.applied, changes.flag, changes.fault))
        cells = zip(changes.row[part].tolist(), new, causes, *outcomes, strict=True)
        entries.update((*cell, name) for cell in cells)
    return entries
