"""Defines `Table`, the common interface to a batch's cells in any input format.

The module also has the functions that convert cells between Python values, Arrow arrays and text.
"""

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

# Two equal cells of these types have the same meaning. `bool` is left out, because True equals 1 but means something
# else.
SIMPLE_TYPES = frozenset({str, int, float, type(None)})
_EXACT_INTEGERS = 2**53  # A float holds every whole number below this one exactly.


@dataclass(frozen=True)
class Patch:
    """A set of new numbers for some cells of one column.

    `values[i]` replaces the cell in row `rows[i]`. A value of NaN empties the cell.
    """

    rows: Ints  # The row indices, in ascending order.
    values: Floats


class Skipped(NamedTuple):
    """A record of an input line that was left out of the table, such as a comment or a damaged row.

    The record keeps the line's position, its text and the reason why it was left out.
    """

    row: int  # The number of the table's rows that come before the skipped line.
    text: str
    reason: str


class ShortDecimals(NamedTuple):
    """The result of `Table.short_decimals`, the fast path that reads several columns as floats.

    The fast path reads cells that are numbers already, empty cells, and text as simple as "-21.5". Any other cell is
    returned as text with its position, so that the caller can parse it.
    """

    values: Floats  # The numbers, indexed [column, row].
    others: Ints  # The flat indices into `values` of the cells that the fast path could not read.
    other_texts: "pa.Array | None"  # The text of those cells, or None if every cell was read.


class Table(ABC):
    """The abstract base class for a batch of rows with named columns, which keeps every cell as it was sent.

    A table keeps the representation that it arrived in, such as CSV text, JSON objects or a DataFrame. A repair is a
    patch on top of that representation. So good cells, unknown columns and nested objects come out unchanged.
    """

    names: list[str]
    # The input lines that the reader left out. A table that is derived from this one does not inherit them.
    skipped: Sequence[Skipped] = ()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def column(self, name: str) -> Cells:
        """Return the cells of the named column, as an Arrow array, a NumPy array or a list."""

    @abstractmethod
    def take(self, rows: Ints) -> "Table":
        """Return a new table that has only the rows at the given indices, in the order given."""

    @abstractmethod
    def patched(self, patches: Mapping[str, Patch]) -> "Table":
        """Return a copy of the table in which some cells have new numbers.

        `patches` maps a column's name to the rows to change and their new values.
        """

    @abstractmethod
    def with_cells(self, name: str, cells: pa.Array) -> "Table":
        """Return a copy of the table in which `cells` replace the cells of the named column.

        `cells` has one entry for each row. Where an entry is null, the row keeps its old cell.
        """

    @abstractmethod
    def with_companions(self, suffix: str, companions: Mapping[str, pa.Array]) -> "Table":
        """Return a copy of the table with a companion column, such as `temp_flag`, after some of its columns.

        `companions` maps the name of an existing column to the cells of the new column that follows it. The new
        column's name is the existing name plus `suffix`. `companion_name` changes that name if it is taken.
        """

    @abstractmethod
    def renamed(self, names: Mapping[str, str]) -> "Table":
        """Return a copy of the table with some columns renamed. `names` maps each old name to the new one."""

    @property
    def takes_new_fields(self) -> bool:
        """True if an output row may have a field that the input row omitted, as when a gap is filled."""
        return True

    def omitted(self, name: str) -> Mask | None:
        """Return a mask of the rows that lack the named field altogether, as opposed to having it empty.

        Return None if the table's format cannot tell an omitted field from an empty one. None may also mean that no row
        omits the field.
        """
        return None

    def has_plain_numbers(self, names: Collection[str]) -> bool:
        """Return True if no number in the named columns needs to be rewritten in standard notation.

        A number needs rewriting if its text has a comma, a space, a unit or the like. False may also mean that the
        table does not know.
        """
        return False

    def end_to_end(self, names: Sequence[str]) -> "pa.Array | None":
        """Return the named columns concatenated into one Arrow array, or None unless all are Arrow text.

        On a small batch, one call to Arrow for all the columns costs far less than one call for each.
        """
        return None

    def short_decimals(self, names: Sequence[str]) -> ShortDecimals | None:
        """Read the named columns as floats by a fast path, or return None if the table has no such path.

        The fast path reads only simple cells, such as "-21.5". The result lists the other cells for the caller to
        parse.
        """
        return None

    def to_arrow(self) -> pa.RecordBatch:
        """Return the table as an Arrow record batch. A column of mixed types becomes text."""
        return pa.RecordBatch.from_arrays([as_arrow(self.column(name)) for name in self.names], self.names)

    def to_records(self) -> list[Record]:
        """Return the table's rows as a list of dictionaries, one for each row."""
        return [record for records in self.record_slices() for record in records]

    def record_slices(self) -> Iterator[list[Record]]:
        """Yield the table's rows as dictionaries, in lists of bounded size.

        A writer that takes the rows in these slices never holds all the dictionaries, or frees them all at once.
        """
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
    """Return a column's cells as a list of Python values."""
    if isinstance(cells, list):
        return cells
    return cells.tolist() if isinstance(cells, np.ndarray) else cells.to_pylist()


def as_arrow(cells: Cells) -> pa.Array:
    """Return a column's cells as an Arrow array. Cells that have no common type are converted to text."""
    if isinstance(cells, pa.Array):
        return cells
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return as_text(cells)


def as_text(cells: Cells) -> pa.Array:
    """Return a column's cells as an Arrow string array, written as they would be in a CSV file."""
    if isinstance(cells, pa.StringArray):
        return cells
    if isinstance(cells, pa.Array):
        try:
            return cells.cast(pa.string())
        except pa.ArrowException:
            pass  # lists, structs and raw bytes have no cast
    return pa.array(spell_all(as_list(cells)), pa.string())


def spell_all(cells: list[Any]) -> list[str | None]:
    """Return each cell as text, or None for a cell that is None or NaN.

    A whole float is written without ".0". A boolean, a list or a dictionary is written as JSON. Readings repeat their
    values, so each distinct number is converted only once.
    """
    types = set(map(type, cells))
    if types <= {str, type(None)}:
        return cells
    if not types <= SIMPLE_TYPES:
        return list(map(spell, cells))
    return list(map({cell: spell(cell) for cell in dict.fromkeys(cells)}.__getitem__, cells))


def distinct_cells(cells: list[Any]) -> tuple[list[Any], Ints]:
    """Return the distinct cells in order of first appearance, and each cell's index in that list."""
    places = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
    return list(places), np.fromiter(map(places.__getitem__, cells), np.int64, len(cells))


def text_and_bounds(cells: pa.Array) -> tuple[bytes, NDArray[np.int32]]:
    """Return the concatenated bytes of an Arrow string array, and the offsets of its strings.

    There is one more offset than there are strings. The offsets refer to Arrow's own buffer, so the first one is not 0
    if the array is a slice.
    """
    _, offsets, data = cells.buffers()  # other columns may share these, so only this column's range is taken
    if data is None or not len(cells):
        return b"", np.zeros(len(cells) + 1, dtype=np.int32)
    bounds = np.frombuffer(offsets, np.int32, count=cells.offset + len(cells) + 1)[cells.offset :]
    return data[int(bounds[0]) : int(bounds[-1])].to_pybytes(), bounds


def spell(cell: Any) -> str | None:
    """Return one cell as text, or None if the cell is None or NaN.

    A whole float is written without ".0". A boolean, a list or a dictionary is written as JSON.
    """
    if cell is None or isinstance(cell, str):
        return cell
    if isinstance(cell, float):
        return None if math.isnan(cell) else repr(plain_number(cell))
    return strict_json.dumps(cell).decode() if isinstance(cell, bool | list | dict) else str(cell)


def plain_number(value: float) -> float | int | None:
    """Return a float in the form that people write: an int if it is whole, and None if it is NaN.

    Any other value stays a float, and so does a whole number whose magnitude is 2**53 or more.
    """
    if math.isnan(value):
        return None
    return int(value) if abs(value) < _EXACT_INTEGERS and value.is_integer() else float(value)


def plain_numbers(values: Floats) -> list[Any]:
    """Return an array of floats as a list, with an int for each whole number and None for each NaN.

    This is the vectorised form of `plain_number`.
    """
    is_whole = (values == values.round()) & (np.abs(values) < _EXACT_INTEGERS)
    plain = values.astype(object)
    plain[is_whole] = values[is_whole].astype(np.int64).astype(object)
    plain[np.isnan(values)] = None
    return plain.tolist()


def pick(cells: Cells, rows: Sequence[int] | Ints) -> list[Any]:
    """Return a column's cells at the given row indices, as a list of Python values."""
    if isinstance(cells, list):
        return [cells[row] for row in rows]
    return as_list(cells.take(np.asarray(rows, dtype=np.int64)))


def companion_name(name: str, suffix: str, taken: Container[str]) -> str:
    """Return the name for a column that accompanies the column `name`, such as `temp_flag` for `temp`.

    The result is normally `name + suffix`. `taken` holds the names of the user's own columns, which must never be
    overwritten. So "_cleanlane" is inserted before the suffix until the name is free.
    """
    while name + suffix in taken:
        name += "_cleanlane"
    return name + suffix
