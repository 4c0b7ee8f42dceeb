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
        outgoing = {}
        for name in check.columns:
            line = lines[name]
            given = trace.given.values[line, at]
            new = values[:, line]
            is_repaired = is_made[at, line] & (new != given)
            outgoing[name] = np.where(is_repaired, conform(new, np.full(len(at), line), schema), given)
        return check.is_broken(outgoing) & (row_of[at] >= 0)

    def any_of(some: list[Check]) -> Callable[[Rows], Mask]:
        def breaks_any(rows: Rows) -> Mask:
            is_broken = np.zeros(len(rows), dtype=bool)
            for check in some:
                is_broken |= breaks(check, rows["values"], rows["at"])
            return is_broken

        return breaks_any

    dropping = [check for check in checks if check.drops and not schema.flag_only]
    reach = DEFAULT_MAX_FILL, DEFAULT_MAX_FILL
    redo = Redo(is_wrong=any_of(checks), better=better, reach=reach, must_go=any_of(dropping))
    none_doubted = np.zeros(len(row_of), dtype=bool)
    done = redo.run(trace.given, lambda _: (trace, none_doubted))

    still_wrong = np.concatenate([done.flagged, done.dropped])
    remarks = []
    for check in checks:
        is_broken = breaks(check, done.trace.values.T[still_wrong], still_wrong)
        for row in row_of[still_wrong[is_broken]].tolist():
            remarks.append(Remark(row, CHECK, f"breaks the check {check.rule}", is_dropped=check in dropping))
    return done.trace, remarks
