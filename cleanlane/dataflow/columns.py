"""Functions that compare, concatenate and sort NumPy columns of any type for the dataflow engine.

None of the functions changes an array in place.
"""

from collections.abc import Sequence

import numpy as np

from cleanlane.arrays import Ints, Mask
from cleanlane.dataflow.rows import Array, Columns, RuleError
from cleanlane.errors import quoted

NO_IDS: Ints = np.empty(0, dtype=np.int64)
NO_FLAGS: Mask = np.empty(0, dtype=bool)
_FAMILIES = dict.fromkeys("biufc", "number") | dict.fromkeys("UT", "text")  # by NumPy's `dtype.kind`
_LOW_BITS = 32  # the bits that hold the second number of a packed pair


def missing(column: Array) -> Mask:
    """Return a mask of the column's missing values, which are NaN, NaT and None."""
    gaps = column != column
    return gaps | np.equal(column, np.array(None)) if column.dtype == object else gaps


def differ(old: Array, new: Array) -> Mask:
    """Return a mask of the rows in which two columns differ. Two missing values count as equal."""
    try:
        unlike = (old != new) & ((old == old) | (new == new))
    except (TypeError, ValueError):  # objects without a plain equality, such as arrays in cells
        unlike = np.frompyfunc(id, 1, 1)(old) != np.frompyfunc(id, 1, 1)(new)
    return unlike if unlike.ndim == 1 else unlike.any(axis=tuple(range(1, unlike.ndim)))


def common_type(name: str, old: Array, new: Array) -> np.dtype[np.generic]:
    """Return the dtype that can hold both the `old` and the `new` values of the column `name`.

    Raises `RuleError` if the cells differ in shape or the types do not mix. For example, numbers and text are refused,
    although NumPy would turn the numbers into text.
    """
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
    """Return a copy of a column in which the rows `ids` are set to `values`.

    The copy's dtype is widened if necessary, so that no value is truncated.
    """
    column = column.astype(common_type(name, column, values))
    column[ids] = values
    return column


def check_names(old: Columns, new: Columns) -> None:
    """Raise `RuleError` unless two sets of columns have the same names.

    An operator must give the same columns on every call.
    """
    if old.keys() != new.keys():
        raise RuleError(f"got the columns {list(new)} after {list(old)}. Return the same columns every time.")


def stacked(parts: Sequence[Columns]) -> Columns:
    """Concatenate several sets of columns end to end, and return one set of columns.

    Raises `RuleError` unless all the sets have the same column names, and types that can be mixed.
    """
    if len(parts) < 2:
        return parts[0] if parts else {}
    for part in parts[1:]:
        check_names(parts[0], part)
        for name, column in part.items():
            common_type(name, parts[0][name], column)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def gathered(columns: Columns, index: Ints | Mask | None) -> Columns:
    """Return the columns with only the rows that `index` selects, or with all rows if `index` is None."""
    return columns if index is None else {name: column[index] for name, column in columns.items()}


def padded(column: Array, length: int, value: int = 0) -> Array:
    """Return a column of booleans or numbers, extended at its end with `value` to the given length.

    A column that already has that length is returned without a copy.
    """
    if len(column) == length:
        return column
    longer = np.zeros(length, dtype=column.dtype)
    if value:
        longer.fill(value)
    longer[: len(column)] = column
    return longer


def among(values: Ints, ids: Ints) -> Mask:
    """Return a mask of the `values` that occur in `ids`, where both are arrays of row numbers.

    This does what `np.isin` does, at a fraction of its fixed cost. A value of -1 never counts as occurring.
    """
    marked = np.zeros(max(values.max(initial=0), ids.max(initial=0)) + 2, dtype=bool)  # -1 reads the spare last one
    marked[ids] = True
    return marked[values]


def run_starts(counts: Ints) -> Ints:
    """Return the position at which each block of items begins, if blocks of the lengths `counts` lie end to end.

    For example, [2, 3, 1] gives [0, 2, 5].
    """
    return counts.cumsum() - counts


def ordinals(counts: Ints) -> Ints:
    """Return `range(count)` for each of the `counts`, concatenated: [2, 3] gives [0, 1, 0, 1, 2]."""
    return np.arange(counts.sum()) - run_starts(counts).repeat(counts)


def packed(first: Ints, second: Ints | int) -> Ints:
    """Pack each pair of row numbers into one 64-bit integer, which sorts in the same order as the pair."""
    return first << _LOW_BITS | second


def unpacked(pairs: Ints) -> tuple[Ints, Ints]:
    """Split the integers that `packed` made, and return the pairs' first and second row numbers."""
    return pairs >> _LOW_BITS, pairs & (2**_LOW_BITS - 1)


def ranks(column: Array, descending: bool = False) -> Ints:
    """Return the dense rank of each value in a column, counted from 0.

    Equal values get equal ranks. Missing values rank last, even if the order is `descending`.
    """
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
    """Return an integer code for each row, such that rows with equal values in all key columns share a code.

    The key columns are those that the rows are grouped or joined by. The codes count from 0.
    """
    code, *others = map(ranks, keys.values())
    for other in others:
        code = ranks(code * (len(other) + 1) + other)
    return code


def sort_order(sort_keys: Columns) -> Ints:
    """Return the indices that sort rows by the first of the `sort_keys` columns, then by the second, and so on.

    A column whose name begins with a minus sign is sorted in descending order.
    """
    keys = []
    for name, column in sort_keys.items():
        is_descending = name.startswith("-")
        sorts_as_it_is = column.dtype.kind in "iuf" and column.ndim == 1 and not is_descending
        keys.append(column if sorts_as_it_is else ranks(column, is_descending))
    return np.lexsort(keys[::-1])
