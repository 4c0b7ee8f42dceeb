"""Comparing, joining and sorting columns of any type. No array is changed in place."""

from collections.abc import Sequence

import numpy as np

from cleanlane.arrays import Ints, Mask
from cleanlane.dataflow.rows import Array, Columns, Misfit
from cleanlane.errors import quoted

NO_IDS: Ints = np.empty(0, dtype=np.int64)
NO_FLAGS: Mask = np.empty(0, dtype=bool)
_FAMILIES = dict.fromkeys("biufc", "number") | dict.fromkeys("UT", "text")


def missing(column: Array) -> Mask:
    """Where there is NaN, NaT or None."""
    gaps = column != column
    return gaps | np.equal(column, np.array(None)) if column.dtype == object else gaps


def differ(old: Array, new: Array) -> Mask:
    """The rows that are not the same. One gap equals another."""
    try:
        unlike = (old != new) & ((old == old) | (new == new))
    except (TypeError, ValueError):  # objects without a plain equality, such as arrays in cells
        unlike = np.frompyfunc(id, 1, 1)(old) != np.frompyfunc(id, 1, 1)(new)
    return unlike if unlike.ndim == 1 else unlike.any(axis=tuple(range(1, unlike.ndim)))


def common_type(name: str, old: Array, new: Array) -> np.dtype[np.generic]:
    """The type that holds both. NumPy would turn numbers into text, which is refused here."""
    if old.shape[1:] == new.shape[1:]:
        if old.dtype == new.dtype:
            return old.dtype
        kinds = {_FAMILIES.get(kind, kind) for kind in (old.dtype.kind, new.dtype.kind)}
        if len(kinds) == 1 or "O" in kinds:
            return np.result_type(old, new)
    raise Misfit(
        f"column {quoted(name)} holds {old.dtype} of shape {old.shape[1:]} in a row, "
        f"and cannot take {new.dtype} of shape {new.shape[1:]}. Keep to one kind and shape of value."
    )


def written(name: str, column: Array, ids: Ints, values: Array) -> Array:
    """A copy with these rows set, widened if need be so that nothing is cut off."""
    column = column.astype(common_type(name, column, values))
    column[ids] = values
    return column


def check_names(old: Columns, new: Columns) -> None:
    """An operator's columns are the same from call to call."""
    if old.keys() != new.keys():
        raise Misfit(f"got the columns {list(new)} after {list(old)}. Return the same columns every time.")


def stacked(parts: Sequence[Columns]) -> Columns:
    """The rows of each part in turn."""
    if len(parts) < 2:
        return parts[0] if parts else {}
    for part in parts[1:]:
        check_names(parts[0], part)
        for name, column in part.items():
            common_type(name, parts[0][name], column)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def gathered(columns: Columns, index: Ints | Mask | None) -> Columns:
    """Those rows, or all without an index."""
    return columns if index is None else {name: column[index] for name, column in columns.items()}


def padded(column: Array, length: int, value: int = 0) -> Array:
    """A column of flags or numbers, made up to that length."""
    if len(column) == length:
        return column
    longer = np.zeros(length, dtype=column.dtype)
    if value:
        longer.fill(value)
    longer[: len(column)] = column
    return longer


def among(values: Ints, ids: Ints) -> Mask:
    """`np.isin` for row numbers, at a fraction of its fixed cost. A value of -1 is never among them."""
    marked = np.zeros(max(values.max(initial=0), ids.max(initial=0)) + 2, dtype=bool)
    marked[ids] = True
    return marked[values]


def ordinals(counts: Ints) -> Ints:
    """0 up to each count in turn."""
    return np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)


def ranks(column: Array, descending: bool = False) -> Ints:
    """Equal numbers for equal values, in their order, with gaps last."""
    if column.ndim > 1:
        raise Misfit("a key has several axes. Group, join and order by columns with one value in a row.")
    try:
        known = ~missing(column)
        values, inverse = np.unique(column[known], return_inverse=True)
    except (TypeError, ValueError) as error:
        raise Misfit(f"the values of a key cannot be ordered ({error}). Give them all one type.") from None
    result = np.full(len(column), len(values))
    result[known] = len(values) - 1 - inverse if descending else inverse
    return result


def codes(keys: Columns) -> Ints:
    """Equal numbers for rows that are equal in every key."""
    first, *others = map(ranks, keys.values())
    for other in others:
        first = ranks(first * (len(other) + 1) + other)
    return first


def sort_order(place: Columns) -> Ints:
    """The order by each column in turn. One whose name begins with a minus is descending."""
    keys = [
        column if column.dtype.kind in "iuf" and column.ndim == 1 and name[0] != "-" else ranks(column, name[0] == "-")
        for name, column in place.items()
    ]
    return np.lexsort(keys[::-1])
