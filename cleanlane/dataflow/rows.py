"""Defines `Rows`, the dataflow's table of named columns, and validates the columns that users supply."""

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
    """An error that says that a flow is built wrongly, or that its run has failed.

    A run fails if an input, a function or a handler breaks a rule, or if a function or a handler raises an exception.
    The message then names the operator.

    Examples
    --------
    >>> from cleanlane.dataflow import Flow, FlowError
    >>> flow = Flow()
    >>> flow.extract("readings").select("celcius", name="narrow").output("narrowed")
    >>> try:
    ...     flow.run(readings={"celsius": [20]})
    ... except FlowError as error:
    ...     print(error)
    select "narrow", row 0 of "readings": in its function, there is no column "celcius". Did you mean "celsius"?
    """


class RuleError(FlowError):
    """An error that says which rule of the dataflow was broken and how to fix that, but not where.

    During a run the engine catches this error, and raises a `FlowError` that also names the operator.
    """


class Rows:
    """A read-only table of named NumPy columns of one length, which is what a flow's functions are given.

    `rows[name]` gives a column. As with a DataFrame, `len` counts the rows and iteration gives the columns' names. A
    column's first axis is the rows, and it may have further axes.

    Parameters
    ----------
    columns
        A DataFrame, or a mapping of column names to arrays of one length. A single value stands for every row.

    Examples
    --------
    >>> rows = Rows({"sensor": "a", "celsius": [20, 21, 22]})
    >>> len(rows), list(rows.keys())
    (3, ['sensor', 'celsius'])
    >>> {name: column.tolist() for name, column in rows.items()}
    {'sensor': ['a', 'a', 'a'], 'celsius': [20, 21, 22]}
    >>> rows.take(rows["celsius"] > 20).to_pandas()
      sensor  celsius
    0      a       21
    1      a       22
    """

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
        """Return the names of the columns."""
        return self._columns.keys()

    def items(self) -> Iterator[tuple[str, Array]]:
        """Return an iterator that gives each column as a pair of its name and its read-only array."""
        return ((name, self[name]) for name in self._columns)

    def take(self, which: Choice) -> "Rows":
        """Return some of the rows, as new `Rows` with the same columns.

        Parameters
        ----------
        which
            A boolean mask, a position, a list of positions or a slice.
        """
        chosen = positions(which, self._length)
        return view(self._columns, chosen if self._index is None else self._index[chosen], len(chosen))

    def to_pandas(self) -> Any:
        """Return the rows as a pandas DataFrame, which has its own copy of the data.

        A column with several axes becomes a column with an array in each cell.
        """
        import pandas as pd

        cells = {name: column if column.ndim == 1 else list(column.copy()) for name, column in self.items()}
        return pd.DataFrame(cells, index=range(self._length))


def view(columns: Columns, index: Ints | None, length: int) -> Rows:
    """Return `Rows` that show the rows `index` of the columns, without validating or copying the columns.

    A column is indexed only when it is asked for. An `index` of None selects every row. `length` is the number of
    selected rows.
    """
    rows = Rows.__new__(Rows)
    rows._columns = columns
    rows._index = index
    rows._length = length
    return rows


def required(columns: Columns, name: str) -> Array:
    """Return the column called `name`, or raise a `RuleError` that suggests a similar name if there is none."""
    if name not in columns:
        raise RuleError(f"there is no column {quoted(name)}. {suggest(str(name), columns)}")
    return columns[name]


def positions(which: Choice, length: int) -> Ints:
    """Return the row positions that a mask, a slice, a number or a list of numbers selects from `length` rows."""
    if not isinstance(which, slice):
        which = np.atleast_1d(which)
        if not which.size:
            which = slice(0)
    return np.arange(length)[which]


class CheckedColumns(NamedTuple):
    """Named columns that `checked` has validated as arrays of one length, together with that length."""

    columns: Columns
    length: int


def checked(given: Any, length: int | None = None) -> CheckedColumns:
    """Convert a user's mapping or DataFrame to NumPy columns of one length, or raise `RuleError`.

    The columns must have `length` rows. If `length` is None, the first array sets it. A single value is repeated for
    every row. If there are only single values and no `length`, the result has one row.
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
    """Return what a user's condition has answered as a boolean array.

    Raises `RuleError` unless the answer has exactly one boolean for each of the `length` rows.
    """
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
