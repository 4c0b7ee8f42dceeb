"""Comparing, joining and sorting columns of any type. No array is changed in place."""

from collections.abc import Sequence

import numpy as np

from cleanlane.arrays import Ints, Mask
from cleanlane.dataflow.rows import Array, Columns, RuleError
from cleanlane.errors import quoted

NO_IDS: Ints = np.empty(0, dtype=np.int64)
NO_FLAGS: Mask = np.empty(0, dtype=bool)
_FAMILIES = dict.fromkeys("biufc", "number") | dict.fromkeys("UT", "text")  # by NumPy's `dtype.kind`
_LOW_BITS = 32  # of a packed pair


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
    raise RuleError(
        f"column {quoted(name)} holds {old.dtype} of shape {old.shape[1:]} in a row, "
        f"and cannot take {new.dtype} of shape {new.shape[1:]}. Keep to one kind and shape of value."
    )


def written(name: str, column: Array, ids: Ints, values: Array) -> Array:
    """A copy with these rows set, widened if need be so that nothing is cut off."""
    column = column.astype(common_type(name, column, values))
    column[ids] = values
    return column


def check_names(old: Columns, new: Columns) -> None:
    """Raise unless the two have the same names, as an operator's columns must from call to call."""
    if old.keys() != new.keys():
        raise RuleError(f"got the columns {list(new)} after {list(old)}. Return the same columns every time.")


def stacked(parts: Sequence[Columns]) -> Columns:
    """The parts joined end to end. They must have the same names, and types that mix."""
    if len(parts) < 2:
        return parts[0] if parts else {}
    for part in parts[1:]:
        check_names(parts[0], part)
        for name, column in part.items():
            common_type(name, parts[0][name], column)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def gathered(columns: Columns, index: Ints | Mask | None) -> Columns:
    """The rows that the index picks, or all rows without an index."""
    return columns if index is None else {name: column[index] for name, column in columns.items()}


def padded(column: Array, length: int, value: int = 0) -> Array:
    """A column of flags or numbers, made up to that length with `value`."""
    if len(column) == length:
        return column
    longer = np.zeros(length, dtype=column.dtype)
    if value:
        longer.fill(value)
    longer[: len(column)] = column
    return longer


def among(values: Ints, ids: Ints) -> Mask:
    """`np.isin` for row numbers, at a fraction of its fixed cost. A value of -1 is never among them."""
    marked = np.zeros(max(values.max(initial=0), ids.max(initial=0)) + 2, dtype=bool)  # -1 reads the spare last one
    marked[ids] = True
    return marked[values]


def run_starts(counts: Ints) -> Ints:
    """Where each run begins, if runs of these lengths lie end to end: [2, 3, 1] gives [0, 2, 5]."""
    return counts.cumsum() - counts


def ordinals(counts: Ints) -> Ints:
    """0 up to each count in turn: [2, 3] gives [0, 1, 0, 1, 2]."""
    return np.arange(counts.sum()) - run_starts(counts).repeat(counts)


def packed(first: Ints, second: Ints | int) -> Ints:
    """Each pair of row numbers as one number, which sorts as the pair does."""
    return first << _LOW_BITS | second


def unpacked(pairs: Ints) -> tuple[Ints, Ints]:
    """The reverse of `packed`."""
    return pairs >> _LOW_BITS, pairs & (2**_LOW_BITS - 1)


def ranks(column: Array, descending: bool = False) -> Ints:
    """Equal numbers for equal values, in their order, with gaps last."""
    if column.ndim > 1:
        raise RuleError("a key has several axes. Group, join and order by columns with one value in a row.")
    try:
        known = ~missing(column)
        values, inverse = np.unique(column[known], return_inverse=True)
    except (TypeError, ValueError) as error:
        raise RuleError(f"the values of a key cannot be ordered ({error}). Give them all one type.") from None
    result = np.full(len(column), len(values))
    result[known] = len(values) - 1 - inverse if descending else inverse
    return result


def codes(keys: Columns) -> Ints:
    """A number for each row, from 0, that is equal for rows that are equal in every key."""
    code, *others = map(ranks, keys.values())
    for other in others:
        code = ranks(code * (len(other) + 1) + other)
    return code


def sort_order(sort_keys: Columns) -> Ints:
    """The order by each column in turn. One whose name begins with a minus is descending."""
    keys = []
    for name, column in sort_keys.items():
        is_descending = name.startswith("-")
        sorts_as_it_is = column.dtype.kind in "iuf" and column.ndim == 1 and not is_descending
        keys.append(column if sorts_as_it_is else ranks(column, is_descending))
    return np.lexsort(keys[::-1])
