"""Defines `Changes`, the change log of a batch as arrays.

`number_log.py` and `text_entries.py` build the log. `records.py` and the package `output` render it, together with the
raw table.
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
    """An entry of the change log that drops or flags a whole row."""

    row: int
    step: str
    reason: str
    is_dropped: bool  # False if the row is only flagged


class Inserted(NamedTuple):
    """A record of a row that a sensor did not send, and that is inserted before a row that it did send."""

    row: int  # the sent row that it comes before
    seconds: float  # how much earlier it is than that row
    values: list[float | None]  # its value in each of the log's numeric columns


@dataclass(frozen=True)
class Changes:
    """The change log of a batch, with one entry for each cell that was changed or doubted.

    The entries are held in parallel arrays, sorted by column. Rows count from 0.
    """

    names: list[str]  # the batch's own names for the columns that `column` points to
    causes: list[tuple[str, str]]  # the steps and reasons that `cause` points to
    row: Ints
    column: Ints
    old: Floats  # NaN if the cell held no number
    new: Floats  # NaN if the cell was emptied
    cause: Ints
    confidence: Floats  # NaN where the cell was emptied
    applied: Mask  # false where the cell is only flagged, and left as it came
    flag: Bytes  # a `Flag`
    fault: Bytes  # a `Fault`
    unrepaired: int  # the number of cells that are still missing
    words: list[str] | None = None  # what `old` and `new` point to in the columns of text, if the lane repairs any
    text_columns: int = 0  # how many of the last `names` are columns of text
    remarks: Sequence[Remark] = ()
    unchecked: bytes = b""  # a bit for each cell, column by column, set if it was not judged; empty if all were
    model: str = ""  # the version of the tuning that made the log
    missing_rows: int = 0
    inserted: Sequence[Inserted] = ()

    def __len__(self) -> int:
        return len(self.row)

    @classmethod
    def none(cls) -> "Changes":
        """Return the empty change log of a batch that was not cleaned."""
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
        """Return one change log that joins this log of numeric columns and the same batch's log of `text` columns."""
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
        """Return the log with these remarks on whole rows added, and without the cell entries of any dropped row.

        A remark is a log entry that drops or flags a whole row.
        """
        if not remarks:
            return self
        changes = replace(self, remarks=[*self.remarks, *remarks])
        kept = ~np.isin(self.row, changes.dropped)
        return replace(changes, **{name: getattr(self, name)[kept] for name in ARRAYS})

    @property
    def dropped(self) -> list[int]:
        """The sorted indexes of the rows that are left out of the cleaned table."""
        return sorted({remark.row for remark in self.remarks if remark.is_dropped})

    def is_text(self, name: str) -> bool:
        """Return whether the named column holds text, so that its `old` and `new` entries are indexes into `words`."""
        return name in self.names[len(self.names) - self.text_columns :]

    def spelled(self, entries: Floats) -> list[str | None]:
        """Return the words that some entries of `old` or `new` stand for, in a text column.

        NaN gives None.
        """
        words = self.words or []
        return [None if math.isnan(entry) else words[int(entry)] for entry in entries.tolist()]

    def in_order(self) -> "Changes":
        """Return the log with its entries sorted by column, and then by row."""
        order = np.lexsort((self.row, self.column))
        return replace(self, **{name: getattr(self, name)[order] for name in ARRAYS})

    def made(self) -> "Changes":
        """Return the log with only the changes that are applied, leaving out the cells that were only flagged."""
        if self.applied.all():
            return self
        return replace(self, **{name: getattr(self, name)[self.applied] for name in ARRAYS})

    def by_column(self) -> Iterator[tuple[str, slice]]:
        """Yield the name of each column that has entries, with the slice of the log's arrays that holds them."""
        bounds = np.searchsorted(self.column, np.arange(len(self.names) + 1)).tolist()
        for name, start, stop in zip(self.names, bounds, bounds[1:], strict=False):
            if stop > start:
                yield name, slice(start, stop)

    def checked(self, name: str, rows: int) -> Mask:
        """Return a mask of the rows in which the named column was judged, for a batch of `rows` rows.

        For example, the cells of a sensor that is still being learned were not judged. Neither was a column that the
        log does not name.
        """
        if name not in self.names:
            return np.zeros(rows, dtype=bool)
        if not self.unchecked:
            return np.ones(rows, dtype=bool)
        start = self.names.index(name) * rows
        bits = np.frombuffer(self.unchecked, np.uint8)
        return np.unpackbits(bits, count=start + rows)[start:] == 0


@inlined
def flag_for(old: float, new: float, applied: bool, fault: int) -> int:
    """Return the `Flag`, as an integer, of a log entry with these old and new values.

    The flag is `repaired` if a new number is applied, or else `missing` if that is the fault. Otherwise it is `bad` if
    the old or the new value is NaN, and `suspect` if both are numbers.
    """
    if applied and not math.isnan(new):
        return Flag.REPAIRED.value
    if fault == Fault.MISSING:
        return Flag.MISSING.value
    return Flag.BAD.value if math.isnan(new) or math.isnan(old) else Flag.SUSPECT.value
