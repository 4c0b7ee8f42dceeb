"""Holding a lane's results to the user's checks."""

from collections.abc import Callable

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.dataflow import Rows
from cleanlane.lane.changes import Remark
from cleanlane.lane.numbers import conform
from cleanlane.lane.redo import Redo
from cleanlane.lane.trace import Trace
from cleanlane.steps.series import Series
from cleanlane.tables.checks import Check
from cleanlane.tables.schema import DEFAULT_MAX_FILL, Schema

CHECK = "check"  # as a step in the log


def checked(
    trace: Trace, better: Callable[[Series], Trace] | None, places: Ints, is_open: Mask, schema: Schema
) -> tuple[Trace, list[Remark]]:
    """With the rows that break a check redone by the better lane, and remarks on those that still do.

    A check judges the cells as they will come out. One whose columns are not all there is passed over.
    """
    lines = {column.name: line for line, column in enumerate(schema.numbers)}
    checks = [check for check in schema.checks if set(check.columns) <= set(lines)]
    row_of = np.full(len(trace.given), -1)  # history has no row in the batch
    row_of[places] = np.arange(len(places))
    is_made = (is_open & schema.is_repaired[:, None]).T

    def breaks(check: Check, values: Floats, at: Ints) -> Mask:
        final = {}
        for name, line in ((name, lines[name]) for name in check.columns):
            given, new = trace.given.values[line, at], values[:, line]
            final[name] = np.where(
                is_made[at, line] & (new != given), conform(new, np.full(len(at), line), schema), given
            )
        return check.is_broken(final) & (row_of[at] >= 0)

    def any_of(some: list[Check]) -> Callable[[Rows], Mask]:
        return lambda rows: np.any(
            [np.zeros(len(rows), bool), *(breaks(c, rows["values"], rows["at"]) for c in some)], 0
        )

    dropping = [check for check in checks if check.drops and not schema.flag_only]
    redo = Redo(any_of(checks), better, (DEFAULT_MAX_FILL, DEFAULT_MAX_FILL), any_of(dropping))
    done = redo.run(trace.given, lambda _: (trace, np.zeros(len(row_of), dtype=bool)))
    left = np.concatenate([done.flagged, done.dropped])
    return done.trace, [
        Remark(row, CHECK, f"breaks the check {check.rule}", check in dropping)
        for check in checks
        for row in row_of[left[breaks(check, done.trace.values.T[left], left)]].tolist()
    ]
