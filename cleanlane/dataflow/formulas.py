"""The arithmetic behind the dataflow's `aggregate` and `window` operators."""

from typing import Any

import numpy as np

from cleanlane.arrays import Ints
from cleanlane.dataflow.columns import missing, ordinals, run_starts
from cleanlane.dataflow.rows import Array, Columns, Rows, RuleError
from cleanlane.errors import quoted

STATISTICS = ("count", "sum", "mean", "min", "max")
WINDOW = "window"  # the column with a window's start

# By NumPy's `dtype.kind`.
_NUMBERS = "biuf"
_TIMES = "mM"


def statistic(how: str, name: str, values: Array, counts: Ints) -> Array:
    """Return the statistic `how`, such as "mean", of each group of values, ignoring missing values.

    The groups lie end to end in `values`. `counts` has their lengths, which must all be above 0. `name` is the column's
    name, for error messages.
    """
    starts = run_starts(counts)
    gaps = missing(values)
    known = np.add.reduceat(~gaps, starts, dtype=np.int64)
    if how == "count":
        return known
    is_extreme = how in ("min", "max")
    if values.dtype.kind not in (_NUMBERS + _TIMES if is_extreme else _NUMBERS):
        raise RuleError(f"column {quoted(name)} holds {values.dtype}, which has no {how}. Use `reduce` for it.")
    if is_extreme:
        return (np.fmin if how == "min" else np.fmax).reduceat(values, starts)
    total = np.add.reduceat(np.where(gaps, 0, values), starts)
    return total if how == "sum" else total / np.where(known, known, np.nan)


def windows(rows: Rows, time: str, size: Any, step: Any) -> tuple[Ints, Columns]:
    """Assign rows to time windows, and return the row's position and the window's start for each assignment.

    A row's position is returned once for every window that holds the row. Window k holds the times t with k · step ≤ t
    < k · step + size. A row without a time is in no window.
    """
    times = rows[time]
    if times.ndim > 1 or times.dtype.kind not in (_TIMES if isinstance(size, np.timedelta64) else "iuf"):
        raise RuleError(
            f"column {quoted(time)} holds {times.dtype}, and the window's size is {size}. "
            "Give a timedelta for dates and times, and a number for numbers."
        )
    if times.dtype.kind in "iu":
        times = times.astype(np.int64)  # a window can start below zero
    zero = np.zeros((), dtype=times.dtype)
    timed = np.isfinite(times).nonzero()[0]
    since = times[timed] - zero
    last = (since // step).astype(np.int64)
    # Rounding must not put a row in two tumbling windows, or in none.
    first = last if size == step else ((since - size) // step).astype(np.int64) + 1
    counts = last - first + 1
    numbers = first.repeat(counts) + ordinals(counts)
    return timed.repeat(counts), {WINDOW: zero + numbers * step}
