"""Defines `PlainTable`, which keeps the usual batch, CSV that needs no quotes, as the bytes that were sent.

The bytes are half the size of the equivalent Arrow columns. A worker that repairs only numbers never parses them into
columns, and repairs are spliced into them on the way out. The four arguments of `PlainTable` are part of the format of
a stored job.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from cleanlane.arrays import Bytes, Ints
from cleanlane.io.arrow_table import ColumnTable
from cleanlane.io.csv.plain_scans import add_cells, find_bounds, gather_cells, has_odd_numbers, read_decimals
from cleanlane.io.table import Patch, ShortDecimals, companion_name

_LINE_END = ord("\n")


class PlainTable(ColumnTable):
    """A table that stores unquoted CSV rows as raw bytes, and splits them into columns only on demand.

    `lines` holds `length` rows and no header. Each row has one cell for each name, and ends with a line feed.

    Cells are numbered row by row, as `row * width + column`. A cell lies between the byte offsets `_bounds[cell]` and
    `_bounds[cell + 1]`.
    """

    def __init__(self, names: Sequence[str], lines: bytes, separator: str, length: int) -> None:
        self.names = list(names)
        self.lines = lines
        self.separator = separator
        self._length = length

    @classmethod
    def of(cls, names: Sequence[str], lines: bytes, separator: str) -> Self | None:
        """Return a `PlainTable` of CSV rows that have no header, or None if the rows are unsuitable.

        Needless quotes are removed, and CRLF becomes a line feed. The rows are unsuitable if a cell needs its quotes,
        if a row is empty or has the wrong width, or if there is only one column.
        """
        if len(names) < 2:
            return None
        if b"\r" in lines:
            lines = lines.replace(b"\r\n", b"\n")
            if b"\r" in lines:
                return None
        if not lines.endswith(b"\n"):
            lines += b"\n"
        if b'"' in lines:
            if not _quotes_are_needless(lines, separator):
                return None
            lines = lines.translate(None, b'"')
        length = int(np.count_nonzero(np.frombuffer(lines, np.uint8) == _LINE_END))
        table = cls(names, lines, separator, length)
        return table if table._has_full_rows() else None

    def _has_full_rows(self) -> bool:
        """Return whether every row has exactly one cell for each column, and at least one cell that is not empty."""
        width = len(self.names)
        if len(self._bounds) != len(self) * width + 1:
            return False
        row_bounds = self._bounds[::width]
        if (self._text[row_bounds] != _LINE_END).any():
            return False
        row_lengths = row_bounds[1:] - row_bounds[:-1]
        return row_lengths.min() > width

    def __len__(self) -> int:
        return self._length

    @cached_property
    def columns(self) -> dict[str, pa.Array]:  # type: ignore[override]
        """All the table's columns as Arrow string arrays, by name. The bytes are split once, on first use."""
        cells = self._split(self.names)
        return {name: cells.slice(position * len(self), len(self)) for position, name in enumerate(self.names)}

    @property
    def _is_split(self) -> bool:
        return "columns" in vars(self)

    def column(self, name: str) -> pa.Array:
        return self.columns[name] if self._is_split else self._split([name])

    def end_to_end(self, names: Sequence[str]) -> pa.Array:
        return super().end_to_end(names) if self._is_split else self._split(names)

    def short_decimals(self, names: Sequence[str]) -> ShortDecimals:
        columns = self._positions(names)
        values = np.empty((len(names), len(self)))
        is_other = np.empty(values.shape, dtype=bool)
        read_decimals(self._text, self._bounds, len(self.names), columns, values, is_other)
        others = is_other.ravel().nonzero()[0]
        if not len(others):
            return ShortDecimals(values, others, None)
        line, row = np.divmod(others, len(self))
        return ShortDecimals(values, others, self._cells(row * len(self.names) + columns[line]))

    def has_plain_numbers(self, names: Collection[str]) -> bool:
        columns = self._positions([name for name in self.names if name in names])
        return not has_odd_numbers(self._text, self._bounds, len(self.names), columns)

    def patched(self, patches: Mapping[str, Patch]) -> "PlainTable":
        if not patches:
            return self
        width = len(self.names)
        cells = np.concatenate([patch.rows * width + self.names.index(name) for name, patch in patches.items()])
        values = np.concatenate([patch.values for patch in patches.values()])
        order = cells.argsort()
        values = values[order]
        texts = pa.array(values, mask=np.isnan(values)).cast(pa.string())
        return PlainTable(self.names, self._spliced(cells[order], texts), self.separator, len(self))

    def with_companions(self, suffix: str, companions: Mapping[str, pa.Array]) -> ColumnTable:
        """Return a copy of the table with a companion column, such as `temp_flag`, after some of its columns.

        Companions of text are spliced straight into the CSV bytes, so their cells must not need quotes. Flags never do.
        Companions of any other type give an ordinary `ColumnTable`.
        """
        if not companions or not all(pa.types.is_string(cells.type) for cells in companions.values()):
            return super().with_companions(suffix, companions)
        names = []
        for name in self.names:
            names += [name, companion_name(name, suffix, self.names)] if name in companions else [name]
        order = list(companions)
        added_after = np.array([order.index(name) if name in companions else -1 for name in self.names])
        _, offsets, data = pa.concat_arrays(list(companions.values())).buffers()
        ends = np.array(np.frombuffer(offsets, np.int32, len(order) * len(self) + 1))
        lines = np.empty(len(self.lines) + ends[-1] + len(ends) - 1, np.uint8)
        add_cells(self._text, self._bounds, added_after, np.array(np.frombuffer(data, np.uint8)), ends, lines)
        return PlainTable(names, lines.tobytes(), self.separator, len(self))

    def _spliced(self, cells: Ints, texts: pa.Array) -> bytes:
        """Return the table's CSV bytes with the given cells replaced by `texts`.

        `cells` holds cell numbers, counted row by row, and must be in ascending order.
        """
        # View the lines as an array of strings: the even ones lie between the cells, and the odd ones are the cells.
        cuts = np.empty(2 * len(cells) + 2, dtype=np.int32)
        cuts[0] = 0
        cuts[1:-1:2] = self._bounds[cells] + 1
        cuts[2::2] = self._bounds[cells + 1]
        cuts[-1] = len(self.lines)
        pieces = pa.Array.from_buffers(pa.string(), len(cuts) - 1, [None, pa.py_buffer(cuts), pa.py_buffer(self.lines)])

        # Take the texts in place of the odd pieces. The data buffer of the result is the new lines.
        chosen = np.arange(len(pieces))
        chosen[1::2] = len(pieces) + np.arange(len(texts))
        _, offsets, data = pa.concat_arrays([pieces, texts]).take(chosen).buffers()
        end = np.frombuffer(offsets, np.int32)[len(chosen)]
        return data[:end].to_pybytes()

    def _split(self, names: Sequence[str]) -> pa.Array:
        """Return the cells of the named columns as one Arrow string array, one column after another."""
        return self._cells(np.add.outer(self._positions(names), len(self.names) * np.arange(len(self))).ravel())

    def _positions(self, names: Sequence[str]) -> Ints:
        return np.array(list(map(self.names.index, names)), dtype=np.int64)

    def _cells(self, cells: Ints) -> pa.Array:
        """Return the cells with the given numbers as an Arrow string array, in which an empty cell is null.

        Cells are numbered row by row.
        """
        data = np.empty(np.add.reduce(self._bounds[cells + 1] - self._bounds[cells]) - len(cells), np.uint8)
        offsets = np.empty(len(cells) + 1, np.int32)
        gather_cells(self._text, self._bounds, cells, data, offsets)
        validity = np.packbits(offsets[1:] > offsets[:-1], bitorder="little")
        return pa.Array.from_buffers(pa.string(), len(cells), list(map(pa.py_buffer, (validity, offsets, data))))

    @property
    def _text(self) -> Bytes:
        return np.frombuffer(self.lines, np.uint8)

    @cached_property
    def _bounds(self) -> Ints:
        return _bounds_of(self.lines, self.separator, len(self) * len(self.names))


def _bounds_of(lines: bytes, separator: str, most_cells: int) -> Ints:
    """Return the offsets that lie between the cells of the unquoted CSV bytes `lines`.

    The first entry is -1, and the others are the offsets of each separator and line feed. The array is empty if the
    lines have more than `most_cells` cells.
    """
    bounds = np.empty(most_cells + 1, np.int64)
    return bounds[: find_bounds(np.frombuffer(lines, np.uint8), ord(separator), bounds)]


def _quotes_are_needless(lines: bytes, separator: str) -> bool:
    """Return whether all quotes can be removed from the CSV bytes without changing any cell.

    That is so if each pair of quotes wraps one whole cell that contains no separator, line feed or quote. R quotes all
    text in this way.
    """
    quotes = (np.frombuffer(lines, np.uint8) == ord('"')).nonzero()[0]
    opening, closing = quotes[::2], quotes[1::2]
    bounds = _bounds_of(lines, separator, len(lines))
    next_bound = bounds.searchsorted(opening)
    return np.array_equal(bounds[next_bound - 1] + 1, opening) and np.array_equal(bounds[next_bound] - 1, closing)
