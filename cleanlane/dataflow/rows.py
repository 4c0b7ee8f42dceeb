"""Rows as named columns, and the checks on the columns that come from outside."""

from collections.abc import Iterator, KeysView, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cleanlane.arrays import Ints, Mask
from cleanlane.errors import CleanlaneError, quoted, suggest

Array: TypeAlias = NDArray[Any]
Columns: TypeAlias = dict[str, Array]
Choice: TypeAlias = ArrayLike | slice


class FlowError(CleanlaneError):
    """A graph is built wrongly, or an input, a function or a handler broke the rules of a run."""


class RuleError(FlowError):
    """A broken rule, with its cause and its remedy. During a run the engine catches it, and adds the operator."""


class Rows:
    """Read-only columns of one length, by name. As with a DataFrame, `len` counts rows and iteration gives names."""

    __slots__ = ("_columns", "_index", "_length")

    def __init__(self, columns: Any) -> None:
        self._columns, self._length = checked(columns)
        self._index: Ints | None = None

    def __getitem__(self, name: str) -> Array:
        if not self._length and name not in self._columns:
            return np.empty(0)  # a function that was never called has not told what its columns are
        column = required(self._columns, name)
        column = column.view() if self._index is None else column[self._index]
        column.setflags(write=False)
        return column

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __repr__(self) -> str:
        return f"<{self._length} rows of {', '.join(self._columns) or 'no columns'}>"

    def keys(self) -> KeysView[str]:
        """The names of the columns."""
        return self._columns.keys()

    def items(self) -> Iterator[tuple[str, Array]]:
        """Each column with its name."""
        return ((name, self[name]) for name in self._columns)

    def take(self, which: Choice) -> "Rows":
        """Some of the rows, by a mask, positions or a slice."""
        chosen = positions(which, self._length)
        return view(self._columns, chosen if self._index is None else self._index[chosen], len(chosen))

    def to_pandas(self) -> Any:
        """A DataFrame with its own copy of the data. A column of several axes has an array in each cell."""
        import pandas as pd

        cells = {name: column if column.ndim == 1 else list(column.copy()) for name, column in self.items()}
        return pd.DataFrame(cells, index=range(self._length))


def view(columns: Columns, index: Ints | None, length: int) -> Rows:
    """Rows that gather a column only when it is asked for. No index means every row."""
    rows = Rows.__new__(Rows)
    rows._columns = columns
    rows._index = index
    rows._length = length
    return rows


def required(columns: Columns, name: str) -> Array:
    """The column of that name. Raises, with a suggestion, if there is none."""
    if name not in columns:
        raise RuleError(f"there is no column {quoted(name)}. {suggest(str(name), columns)}")
    return columns[name]


def positions(which: Choice, length: int) -> Ints:
    """The positions that a mask, a slice, a number or a list of numbers stands for."""
    if not isinstance(which, slice):
        which = np.atleast_1d(which)
        if not which.size:
            which = slice(0)
    return np.arange(length)[which]


class CheckedColumns(NamedTuple):
    """Arrays of one length."""

    columns: Columns
    length: int


def checked(given: Any, length: int | None = None) -> CheckedColumns:
    """A mapping or a DataFrame as arrays of one length: `length`, or else that of its first array.

    A single value stands for every row. With nothing but single values, there is one row.
    """
    if not isinstance(given, (dict, Rows, Mapping)) and not _is_of_pandas(given):
        raise RuleError(f"got {type(given).__name__} in place of columns. Give a mapping of names to arrays.")
    columns: Columns = {}
    source_of_length = "the input"
    for name, values in given.items():
        if not isinstance(name, str) or name in columns:
            raise RuleError(f"the column name {name!r} is repeated or is not text. Rename the column.")
        column = values if type(values) is np.ndarray else _array(name, values)
        columns[name] = column
        if column.ndim and length is None:
            length = len(column)
            source_of_length = f"column {quoted(name)}"
        elif column.ndim and len(column) != length:
            raise RuleError(
                f"column {quoted(name)} has {len(column)} rows and {source_of_length} has {length}. "
                "Give each column one value for each row."
            )
    if length is None:
        length = 1 if columns else 0
    filled = {name: column if column.ndim else column.repeat(length) for name, column in columns.items()}
    return CheckedColumns(filled, length)


def checked_mask(given: ArrayLike, length: int) -> Mask:
    """The answer of a condition as an array. Raises unless it has one truth value for each row."""
    mask = np.asarray(given)
    if mask.dtype != bool or mask.shape != (length,):
        raise RuleError(f"got {mask.dtype} of shape {mask.shape} for {length} rows. Return True or False for each row.")
    return mask


def _is_of_pandas(given: Any) -> bool:
    return hasattr(given, "iloc")  # importing pandas to ask would be slow


def _array(name: str, values: Any) -> Array:
    if _is_of_pandas(values):
        if getattr(values.dtype, "tz", None):
            values = values.dt.tz_convert(None)
        column = values.to_numpy()
        # pandas' own NA cannot be compared.
        return values.to_numpy(dtype=object, na_value=None) if column.dtype == object else column
    try:
        return np.asarray(values)
    except ValueError:
        raise RuleError(f"the rows of column {quoted(name)} differ in shape. Pad them to one shape.") from None
