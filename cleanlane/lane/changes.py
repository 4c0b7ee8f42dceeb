"""The change log, and the cleaned table that follows from it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.lane.trace import FINDINGS, UNREADABLE
from cleanlane.tables.columns import ColumnTable
from cleanlane.tables.formats import Format, write_table
from cleanlane.tables.numbers import Numbers, read_numbers, read_together
from cleanlane.tables.records import RecordTable
from cleanlane.tables.schema import Column, Kind, Schema
from cleanlane.tables.table import Patch, Record, Table, as_list, pick, plain_numbers, spell

LOG_FIELDS = ("row", "column", "old", "new", "step", "reason", "confidence", "applied")
ARRAYS = ("row", "column", "old", "new", "cause", "confidence", "applied")


class Remark(NamedTuple):
    """What is said of a whole row."""

    row: int
    step: str
    reason: str
    is_dropped: bool  # or else it is only flagged


@dataclass(frozen=True)
class Changes:
    """Every changed cell of a batch, column by column. Rows count from 0."""

    names: list[str]  # the batch's own names for the columns that `column` points to
    causes: list[tuple[str, str]]  # the steps and reasons that `cause` points to
    row: Ints
    column: Ints
    old: Floats  # NaN if the cell held no number
    new: Floats  # NaN if it was emptied
    cause: Ints
    confidence: Floats  # NaN where the cell was emptied
    applied: Mask  # false where the user wants the cell flagged, and left as it came
    unrepaired: int  # cells that are still missing
    words: list[str] | None = None  # what `old` and `new` point to in the columns of text, if the lane repairs any
    text_columns: int = 0  # how many of the last `names` those are
    remarks: Sequence[Remark] = ()

    def __len__(self) -> int:
        return len(self.row)

    @classmethod
    def none(cls) -> "Changes":
        """The log of a batch that was not cleaned."""
        positions, values = np.empty(0, dtype=np.int64), np.empty(0)
        return cls([], [], positions, positions, values, values, positions, values, np.empty(0, dtype=bool), 0)

    def followed_by(self, text: "Changes") -> "Changes":
        """This log of numbers, and one of text, as one."""
        later = replace(text, column=text.column + len(self.names), cause=text.cause + len(self.causes))
        arrays: dict[str, Any] = {name: np.concatenate([getattr(self, name), getattr(later, name)]) for name in ARRAYS}
        whole: dict[str, Any] = {"unrepaired": self.unrepaired, "remarks": self.remarks}
        return replace(later, names=self.names + text.names, causes=self.causes + text.causes, **whole, **arrays)

    def with_remarks(self, remarks: Sequence[Remark]) -> "Changes":
        """With more said of whole rows. A row that is dropped has no repairs."""
        if not remarks:
            return self
        changes = replace(self, remarks=[*self.remarks, *remarks])
        kept = ~np.isin(self.row, changes.dropped)
        return replace(changes, **{name: getattr(self, name)[kept] for name in ARRAYS})

    @property
    def dropped(self) -> list[int]:
        """The rows that do not come out."""
        return sorted({remark.row for remark in self.remarks if remark.is_dropped})

    def is_text(self, name: str) -> bool:
        """Whether this column's entries are words."""
        return name in self.names[len(self.names) - self.text_columns :]

    def spelled(self, entries: Floats) -> list[str | None]:
        """Some of `old` or `new` in a column of text."""
        return [None if entry != entry else (self.words or [])[int(entry)] for entry in entries.tolist()]

    def made(self) -> "Changes":
        """Without the cells that were only flagged."""
        if self.applied.all():
            return self
        return replace(self, **{name: getattr(self, name)[self.applied] for name in ARRAYS})

    def by_column(self) -> Iterator[tuple[str, slice]]:
        """Each changed column's name, and its part of the arrays."""
        bounds = np.searchsorted(self.column, np.arange(len(self.names) + 1)).tolist()
        for name, start, stop in zip(self.names, bounds, bounds[1:], strict=False):
            if stop > start:
                yield name, slice(start, stop)

    def to_records(self, table: Table) -> list[Record]:
        """The log by row. Where a cell held no number, `old` is its text from the raw table, such as "ERR"."""
        old, new, confidence = map(plain_numbers, (self.old, self.new, self.confidence))
        is_unreadable = np.array([reason.startswith(FINDINGS[UNREADABLE]) for _, reason in self.causes], dtype=bool)
        for name, part in self.by_column():
            if self.is_text(name):
                old[part], new[part] = self.spelled(self.old[part]), self.spelled(self.new[part])
            elif is_unreadable.any() and len(at := part.start + is_unreadable[self.cause[part]].nonzero()[0]):
                for position, cell in zip(at.tolist(), pick(table.column(name), self.row[at]), strict=True):
                    old[position] = spell(cell)
        rows = self.row.tolist()
        names: list[Any] = [self.names[column] for column in self.column.tolist()]
        if isinstance(table, RecordTable) and table.joined:
            names = list(map(table.name_in_row, names, rows))
        causes = [self.causes[cause] for cause in self.cause.tolist()]
        entries = list(zip(rows, names, old, new, causes, confidence, self.applied.tolist(), strict=True))
        if self.remarks:
            whole = table.take(np.array([remark.row for remark in self.remarks])).to_records()
            for (row, step, reason, is_dropped), record in zip(self.remarks, whole, strict=True):
                entries.append((row, None, spell(record), None, (step, reason), None, is_dropped))
        entries.sort(key=itemgetter(0))
        return [
            {"row": r, "column": c, "old": o, "new": n, "step": s, "reason": why, "confidence": sure, "applied": made}
            for r, c, o, n, (s, why), sure, made in entries
        ]

    def write(self, table: Table, format: Format) -> bytes:
        """The log as the body of a file or a message."""
        return write_table(self.as_table(table, format), format)

    def as_table(self, table: Table, format: Format, first_row: int = 0) -> Table:
        """The log as it is written in a format. `first_row` is where the table starts in a longer one."""
        log = [change | {"row": change["row"] + first_row} for change in self.to_records(table)]
        if format in (Format.JSON, Format.JSON_LINES):
            return RecordTable(log)
        cells = {field: [change[field] for change in log] for field in LOG_FIELDS}
        types = {"row": pa.int64(), "confidence": pa.float64(), "applied": pa.bool_()}
        types |= {"new": pa.float64()} if self.words is None else {}
        for field in {"column", "old", "new"} - set(types):
            cells[field] = [_as_plain_text(cell) if format is Format.CSV else spell(cell) for cell in cells[field]]
        columns = {field: pa.array(cells[field], types.get(field, pa.string())) for field in LOG_FIELDS}
        return ColumnTable(columns)


def _as_plain_text(cell: object) -> str | None:
    """People read a log in a spreadsheet, which would run a cell such as =1+1 unless it starts with a quote."""
    return "'" + cell if isinstance(cell, str) and cell.lstrip()[:1] in ("=", "+", "-", "@") else spell(cell)


def cleaned_table(table: Table, changes: Changes, schema: Schema, format: Format | None = None) -> Table:
    """The raw table with its repairs, and with numbers spelled as the format that it is bound for spells them."""
    cleaned = _repaired(table, changes.made(), schema, format)
    return cleaned.take(np.delete(np.arange(len(table)), changes.dropped)) if changes.dropped else cleaned


def _repaired(table: Table, changes: Changes, schema: Schema, format: Format | None) -> Table:
    repairs = {}
    for name, part in changes.by_column():
        if changes.is_text(name):
            table = _reworded(table, name, changes.row[part], changes.spelled(changes.new[part]))
        else:
            repairs[name] = Patch(changes.row[part], changes.new[part])
    if not isinstance(table, ColumnTable):
        return table.patched(_with_respellings(table, repairs, schema))
    if format is Format.CSV:
        # Only a comma, a grouping point or a stray space needs respelling, and most batches have none.
        numbers = changes.names[: len(changes.names) - changes.text_columns]
        is_plain = schema.decimal != "," and table.has_plain_numbers(numbers)
        return table.patched(repairs if is_plain else _with_respellings(table, repairs, schema))
    names, columns = schema.locate(table), table.columns
    numeric = {
        names[column.name]: column for column in schema.columns if column.name in names and column.decimals is not None
    }
    texts = {name: column for name, column in numeric.items() if pa.types.is_string(columns[name].type)}
    measured = [name for name, column in texts.items() if column.name in schema.number_names]
    plain = read_together(table, measured, schema.decimal)
    read = {} if plain is None else dict(zip(measured, map(Numbers, plain), strict=True))
    typed = {n: _typed(columns[n], read.get(n), column, repairs.pop(n, None), schema) for n, column in texts.items()}
    return ColumnTable(columns | typed).patched(repairs)


def _reworded(table: Table, name: str, rows: Ints, words: list[str | None]) -> Table:
    """With repairs to text. A column of codes that came as whole numbers gets numbers."""
    cells = np.full(len(table), None)
    cells[rows] = words
    repairs, sent = pa.array(cells, pa.string()), as_list(table.column(name))
    if any(type(cell) in (int, float) for cell in sent) and not any(word and word[0] == "0" for word in words):
        with suppress(pa.ArrowInvalid):
            repairs = repairs.cast(pa.int64())
    return table.with_cells(name, repairs)


def _typed(cells: pa.Array, numbers: Numbers | None, column: Column, repair: Patch | None, schema: Schema) -> pa.Array:
    """A column of text as numbers. It stays text if that would lose a cell which the log does not hold."""
    if column.name not in schema.number_names:
        with suppress(pa.ArrowInvalid):
            typed = cells.cast(pa.float64() if column.decimals else pa.int64())
            if column.kind is not Kind.IDENTIFIER or typed.cast(pa.string()).equals(cells):  # 007 keeps its zeros
                return typed
        return cells
    numbers = numbers or read_numbers(cells, schema.decimal)
    if repair is None and numbers.unreadable is not None and numbers.unreadable.any():
        return cells
    values = numbers.values.copy()
    if repair is not None:
        values[repair.rows] = repair.values
    floats = pa.array(values, mask=np.isnan(values))
    with suppress(pa.ArrowInvalid):
        return floats if column.decimals else floats.cast(pa.int64())
    return floats


def _with_respellings(table: Table, repairs: dict[str, Patch], schema: Schema) -> dict[str, Patch]:
    """The repairs, and the same number again for each cell spelled like "21,5". That is no change to log."""
    patches, names = dict(repairs), schema.locate(table)
    for name in (names[column.name] for column in schema.numbers if column.name in names and schema.repairs(column)):
        numbers = schema.read_column(table, name)
        if numbers.respelled is not None and numbers.respelled.any():
            values, rewrite = numbers.values.copy(), numbers.respelled.copy()
            if name in repairs:
                values[repairs[name].rows], rewrite[repairs[name].rows] = repairs[name].values, True
            patches[name] = Patch(np.flatnonzero(rewrite), values[rewrite])
    return patches
