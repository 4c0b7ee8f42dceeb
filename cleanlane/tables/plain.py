"""The usual batch, CSV that needs no quotes, kept as the bytes that it came in.

It is half the size of its Arrow columns, a worker that repairs only numbers never parses it, and repairs are
spliced into it on the way out.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
import pyarrow as pa

from cleanlane.arrays import Ints
from cleanlane.tables.columns import ColumnTable
from cleanlane.tables.table import Patch

_LINE_END = ord("\n")


class PlainTable(ColumnTable):
    """`lines` has `length` rows, each with one cell for each name and a line feed. They are split when asked for."""

    def __init__(self, names: Sequence[str], lines: bytes, separator: str, length: int) -> None:
        self.names, self.lines, self.separator, self._length = list(names), lines, separator, length

    @classmethod
    def of(cls, names: Sequence[str], lines: bytes, separator: str) -> Self | None:
        """The table, unless a cell needs its quotes, or a row is empty or of another width."""
        if len(names) < 2 or (b"\r" in lines and b"\r" in (lines := lines.replace(b"\r\n", b"\n"))):
            return None
        lines = lines if lines.endswith(b"\n") else lines + b"\n"
        if b'"' in lines:
            if not _quotes_are_idle(lines, separator):
                return None
            lines = lines.translate(None, b'"')
        text, width = np.frombuffer(lines, np.uint8), len(names)
        table = cls(names, lines, separator, int(np.count_nonzero(text == _LINE_END)))
        last = table._bounds[::width]
        if len(table._bounds) != len(table) * width + 1 or (text[last] != _LINE_END).any():
            return None
        return table if (last[1:] - last[:-1]).min() > width else None

    def __len__(self) -> int:
        return self._length

    @cached_property
    def columns(self) -> dict[str, pa.Array]:  # type: ignore[override]
        """All of them, split at once."""
        cells = self._split(self.names)
        return {name: cells.slice(place * len(self), len(self)) for place, name in enumerate(self.names)}

    def column(self, name: str) -> pa.Array:
        return self.columns[name] if "columns" in vars(self) else self._split([name])

    def end_to_end(self, names: Sequence[str]) -> pa.Array:
        return super().end_to_end(names) if "columns" in vars(self) else self._split(names)

    def has_plain_numbers(self, names: Collection[str]) -> bool:
        if self.separator == "," and self.lines.isascii() and b" " not in self.lines and b"'" not in self.lines:
            return True
        text = np.frombuffer(self.lines, np.uint8)
        is_odd = (text == ord(" ")) | (text == ord("'")) | (text > 127) | (text == ord(",")) & (self.separator != ",")
        places = (self._bounds.searchsorted(is_odd.nonzero()[0]) - 1) % len(self.names)
        return not any(self.names[place] in names for place in np.bincount(places).nonzero()[0].tolist())

    def patched(self, patches: Mapping[str, Patch]) -> "PlainTable":
        if not patches:
            return self
        width = len(self.names)
        cells = np.concatenate([patch.rows * width + self.names.index(name) for name, patch in patches.items()])
        order = cells.argsort()
        cells, values = cells[order], np.concatenate([patch.values for patch in patches.values()])[order]
        # The pieces are what lies between repaired cells, those cells, and then the repairs.
        cuts = np.empty(2 * len(cells) + 2, dtype=np.int32)
        cuts[0], cuts[1:-1:2], cuts[2::2], cuts[-1] = (
            0,
            self._bounds[cells] + 1,
            self._bounds[cells + 1],
            len(self.lines),
        )
        old = pa.Array.from_buffers(pa.string(), len(cuts) - 1, [None, pa.py_buffer(cuts), pa.py_buffer(self.lines)])
        new = pa.array(values, mask=np.isnan(values)).cast(pa.string())
        chosen = np.arange(len(old))
        chosen[1::2] = len(old) + np.arange(len(new))
        _, offsets, text = pa.concat_arrays([old, new]).take(chosen).buffers()
        lines = text[: np.frombuffer(offsets, np.int32)[len(chosen)]].to_pybytes()
        return PlainTable(self.names, lines, self.separator, len(self))

    def _split(self, names: Sequence[str]) -> pa.Array:
        return self._by_row.take(_cells_of(tuple(map(self.names.index, names)), len(self.names), len(self)))

    @cached_property
    def _bounds(self) -> Ints:
        return _bounds_of(self.lines, self.separator)

    @cached_property
    def _by_row(self) -> pa.Array:
        offsets = (self._bounds - np.arange(-1, len(self._bounds) - 1)).astype(np.int32)
        filled = np.packbits(offsets[1:] > offsets[:-1], bitorder="little")
        text = self.lines.translate(None, f"\n{self.separator}".encode())
        return pa.Array.from_buffers(pa.string(), len(offsets) - 1, list(map(pa.py_buffer, (filled, offsets, text))))


def _bounds_of(lines: bytes, separator: str) -> Ints:
    """Where each cell ends, after a -1 for what comes before the first."""
    text = np.frombuffer(b"\n" + lines, np.uint8)
    return ((text == _LINE_END) | (text == ord(separator))).nonzero()[0] - 1


def _quotes_are_idle(lines: bytes, separator: str) -> bool:
    """Whether each pair only wraps a whole cell that could do without, as R writes all text."""
    quotes, bounds = (np.frombuffer(lines, np.uint8) == ord('"')).nonzero()[0], _bounds_of(lines, separator)
    end = bounds.searchsorted(quotes[::2])
    return np.array_equal(bounds[end - 1] + 1, quotes[::2]) and np.array_equal(bounds[end] - 1, quotes[1::2])


@lru_cache(maxsize=16)
def _cells_of(places: tuple[int, ...], width: int, length: int) -> pa.Array:
    return pa.array(np.add.outer(places, width * np.arange(length)).ravel(), pa.int32())
