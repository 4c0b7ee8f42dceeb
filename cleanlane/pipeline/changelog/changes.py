"""The record of a batch's changes, as arrays.

`number_log.py` and `text_entries.py` make it. `records.py` and the package `output` render it, with the raw table.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from cleanlane.arrays import Bytes, Floats, Ints, Mask
from cleanlane.compiled import inlined
from cleanlane.faults import Fault, Flag

ARRAYS = ("row", "column", "old", "new", "cause", "confidence", "applied", "flag", "fault")


class Remark(NamedTuple):
    """An entry of the log about a whole row."""

    row: int
    step: str
    reason: str
    is_dropped: bool  # or else it is only flagged


class Inserted(NamedTuple):
    """A row that was missing, and comes out before one that was sent."""

    row: int  # that one
    seconds: float  # by which it is earlier
    values: list[float | None]  # for the log's columns of numbers


@dataclass(frozen=True)
class Changes:
    """Every changed or doubted cell of a batch, column by column. Rows count from 0."""

    names: list[str]  # the batch's own names for the columns that `column` points to
    causes: list[tuple[str, str]]  # the steps and reasons that `cause` points to
    row: Ints
    column: Ints
    old: Floats  # NaN if the cell held no number
    new: Floats  # NaN if it was emptied
    cause: Ints
    confidence: Floats  # NaN where the cell was emptied
    applied: Mask  # false where the cell is only flagged, and left as it came
    flag: Bytes  # a `Flag`
    fault: Bytes  # a `Fault`
    unrepaired: int  # cells that are still missing
    words: list[str] | None = None  # what `old` and `new` point to in the columns of text, if the lane repairs any
    text_columns: int = 0  # how many of the last `names` those are
    remarks: Sequence[Remark] = ()
    unchecked: bytes = b""  # a bit for each cell, column by column; none if all were judged
    model: str = ""  # the version of the tuning that made it
    missing_rows: int = 0
    inserted: Sequence[Inserted] = ()

    def __len__(self) -> int:
        return len(self.row)

    @classmethod
    def none(cls) -> "Changes":
        """The log of a batch that was not cleaned."""
        positions = np.empty(0, dtype=np.int64)
        values = np.empty(0)
        codes = np.empty(0, dtype=np.uint8)
        return cls(
            names=[],
            causes=[],
            row=positions,
            column=positions,
            old=values,
            new=values,
            cause=positions,
            confidence=values,
            applied=np.empty(0, dtype=bool),
            flag=codes,
            fault=codes,
            unrepaired=0,
        )

    def followed_by(self, text: "Changes") -> "Changes":
        """This log of numbers, and one of text, as one."""
        later = replace(text, column=text.column + len(self.names), cause=text.cause + len(self.causes))
        arrays: dict[str, Any] = {name: np.concatenate([getattr(self, name), getattr(later, name)]) for name in ARRAYS}
        return replace(
            later,
            names=self.names + text.names,
            causes=self.causes + text.causes,
            unrepaired=self.unrepaired,
            remarks=self.remarks,
            unchecked=self.unchecked,
            missing_rows=self.missing_rows,
            inserted=self.inserted,
            **arrays,
        )

    def with_remarks(self, remarks: Sequence[Remark]) -> "Changes":
        """The log with these remarks added. The entries for the cells of a dropped row are removed."""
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
        """The words that these entries of `old` or `new` point to, in a column of text. NaN gives None."""
        words = self.words or []
        return [None if math.isnan(entry) else words[int(entry)] for entry in entries.tolist()]

    def in_order(self) -> "Changes":
        """With its entries by column, and then by row."""
        order = np.lexsort((self.row, self.column))
        return replace(self, **{name: getattr(self, name)[order] for name in ARRAYS})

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

    def checked(self, name: str, rows: int) -> Mask:
        """Which of a column's cells were judged. Those of a sensor that is still being learned were not."""
        if name not in self.names:
            return np.zeros(rows, dtype=bool)
        if not self.unchecked:
            return np.ones(rows, dtype=bool)
        start = self.names.index(name) * rows
        bits = np.frombuffer(self.unchecked, np.uint8)
        return np.unpackbits(bits, count=start + rows)[start:] == 0


@inlined
def flag_for(old: float, new: float, applied: bool, fault: int) -> int:
    """Return an entry's flag: the first that fits of repaired, missing, bad (no number before or after) and suspect."""
    if applied and not math.isnan(new):
        return Flag.REPAIRED.value
    if fault == Fault.MISSING:
        return Flag.MISSING.value
    return Flag.BAD.value if math.isnan(new) or math.isnan(old) else Flag.SUSPECT.value
