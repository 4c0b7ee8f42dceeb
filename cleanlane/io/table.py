"""The interface over a batch's cells, whatever they arrived in."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.io.json import strict_json
from cleanlane.io.slices import rows_per_slice

Cells: TypeAlias = "pa.Array | list[Any] | np.ndarray[Any, Any]"
Record: TypeAlias = dict[str, Any]

# Equal cells of these types mean the same. `bool` is left out, because True equals 1 but means something else.
SIMPLE_TYPES = frozenset({str, int, float, type(None)})
_EXACT_INTEGERS = 2**53  # a float holds every whole number below this


@dataclass(frozen=True)
class Patch:
    """New numbers for some cells of one column. NaN empties a cell."""

    rows: Ints  # ascending
    values: Floats


class Skipped(NamedTuple):
    """A line that was sent among the rows, and is none of them."""

    row: int  # how many rows come before it
    text: str
    reason: str


class ShortDecimals(NamedTuple):
    """Columns as numbers, as far as their cells are numbers already, or empty, or text as simple as -21.5."""

    values: Floats  # [column, row]
    others: Ints  # the flat positions of the other cells
    other_texts: "pa.Array | None"  # None if there are none


class Table(ABC):
    """Rows and named columns, with every cell as it came.

    A table keeps the representation that it arrived in, and a repair is a patch on top of it. That is
    how a good cell, an unknown column or a nested object leaves untouched.
    """

    names: list[str]
    skipped: Sequence[Skipped] = ()  # of a table as it was read. Those that are made from it have none

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def column(self, name: str) -> Cells:
        """One column's cells."""

    @abstractmethod
    def take(self, rows: Ints) -> "Table":
        """A table of the given rows."""

    @abstractmethod
    def patched(self, patches: Mapping[str, Patch]) -> "Table":
        """A copy with new numbers in some cells."""

    @abstractmethod
    def with_cells(self, name: str, cells: pa.Array) -> "Table":
        """A copy with other cells in one of its columns, where these are not null."""

    @abstractmethod
    def with_companions(self, suffix: str, companions: Mapping[str, pa.Array]) -> "Table":
        """A copy with a new column after each column that `companions` names. `companion_name` names it."""

    @abstractmethod
    def renamed(self, names: Mapping[str, str]) -> "Table":
        """A copy in which some columns have other names."""

    @property
    def takes_new_fields(self) -> bool:
        """Whether a row may come out with a field that it omitted."""
        return True

    def omitted(self, name: str) -> Mask | None:
        """The rows that lack this field altogether, where a format can tell that from an empty one."""
        return None

    def has_plain_numbers(self, names: Collection[str]) -> bool:
        """Whether these columns are known to be free of what makes a number need respelling: commas and the like."""
        return False

    def end_to_end(self, names: Sequence[str]) -> "pa.Array | None":
        """Some columns joined into one, if all are Arrow text. On a small batch, one call to Arrow costs far less."""
        return None

    def short_decimals(self, names: Sequence[str]) -> ShortDecimals | None:
        """Some columns, if the table has a quicker way to their numbers than through their text."""
        return None

    def to_arrow(self) -> pa.RecordBatch:
        """The cells in columns. A column of mixed types becomes text."""
        return pa.RecordBatch.from_arrays([as_arrow(self.column(name)) for name in self.names], self.names)

    def to_records(self) -> list[Record]:
        """The cells as one dictionary a row."""
        return [record for records in self.record_slices() for record in records]

    def record_slices(self) -> Iterator[list[Record]]:
        """The same, some at a time. A writer that takes them so never holds them all, or frees them all at once."""
        columns = {name: self.column(name) for name in self.names}
        rows = rows_per_slice(len(columns))
        if len(self) <= rows:
            yield _records_of(columns, len(self))
            return
        for start in range(0, len(self), rows):
            part = {name: cells[start : start + rows] for name, cells in columns.items()}
            yield _records_of(part, min(rows, len(self) - start))


def _records_of(columns: Mapping[str, Cells], length: int) -> list[Record]:
    # Filling in copies takes half the time of growing each dictionary.
    empty: Record = dict.fromkeys(columns)
    records = [empty.copy() for _ in range(length)]
    for name, cells in columns.items():
        for record, cell in zip(records, as_list(cells), strict=True):
            record[name] = cell
    return records


def as_list(cells: Cells) -> list[Any]:
    """Cells as Python values."""
    if isinstance(cells, list):
        return cells
    return cells.tolist() if isinstance(cells, np.ndarray) else cells.to_pylist()


def as_arrow(cells: Cells) -> pa.Array:
    """Cells as an Arrow array: typed if they have one type, else text."""
    if isinstance(cells, pa.Array):
        return cells
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return as_text(cells)


def as_text(cells: Cells) -> pa.Array:
    """Cells as Arrow strings, spelled as a CSV file would spell them."""
    if isinstance(cells, pa.StringArray):
        return cells
    if isinstance(cells, pa.Array):
        try:
            return cells.cast(pa.string())
        except pa.ArrowException:
            pass  # lists, structs and raw bytes have no cast
    return pa.array(spell_all(as_list(cells)), pa.string())


def spell_all(cells: list[Any]) -> list[str | None]:
    """Return `spell` of each cell. Readings repeat their values, so each distinct one is spelled only once."""
    types = set(map(type, cells))
    if types <= {str, type(None)}:
        return cells
    if not types <= SIMPLE_TYPES:
        return list(map(spell, cells))
    return list(map({cell: spell(cell) for cell in dict.fromkeys(cells)}.__getitem__, cells))


def distinct_cells(cells: list[Any]) -> tuple[list[Any], Ints]:
    """Return the distinct cells in order of first appearance, and each cell's place among them."""
    places = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
    return list(places), np.fromiter(map(places.__getitem__, cells), np.int64, len(cells))


def text_and_bounds(cells: pa.Array) -> tuple[bytes, NDArray[np.int32]]:
    """The bytes of Arrow strings end to end, and the offsets between which each lies in Arrow's buffer."""
    _, offsets, data = cells.buffers()  # other columns may share these, so only this column's range is taken
    if data is None or not len(cells):
        return b"", np.zeros(len(cells) + 1, dtype=np.int32)
    bounds = np.frombuffer(offsets, np.int32, count=cells.offset + len(cells) + 1)[cells.offset :]
    return data[int(bounds[0]) : int(bounds[-1])].to_pybytes(), bounds


def spell(cell: Any) -> str | None:
    """One cell as text; None if it is empty."""
    if cell is None or isinstance(cell, str):
        return cell
    if isinstance(cell, float):
        return None if math.isnan(cell) else repr(plain_number(cell))
    return strict_json.dumps(cell).decode() if isinstance(cell, bool | list | dict) else str(cell)


def plain_number(value: float) -> float | int | None:
    """A float as people write it: None for NaN, and a whole number without its ".0"."""
    if math.isnan(value):
        return None
    return int(value) if abs(value) < _EXACT_INTEGERS and value.is_integer() else float(value)


def plain_numbers(values: Floats) -> list[Any]:
    """`plain_number` of each value."""
    is_whole = (values == values.round()) & (np.abs(values) < _EXACT_INTEGERS)
    plain = values.astype(object)
    plain[is_whole] = values[is_whole].astype(np.int64).astype(object)
    plain[np.isnan(values)] = None
    return plain.tolist()


def pick(cells: Cells, rows: Sequence[int] | Ints) -> list[Any]:
    """Some of the cells, as Python values."""
    if isinstance(cells, list):
        return [cells[row] for row in rows]
    return as_list(cells.take(np.asarray(rows, dtype=np.int64)))


def companion_name(name: str, suffix: str, taken: Container[str]) -> str:
    """The name of the column that accompanies another. It never overwrites one of the user's own, which are `taken`."""
    while name + suffix in taken:
        name += "_cleanlane"
    return name + suffix
