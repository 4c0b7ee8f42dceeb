"""Holding a lane's results to the user's checks."""

from collections.abc import Callable

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.dataflow import Rows
from cleanlane.pipeline.changelog.changes import Remark
from cleanlane.pipeline.redo import Redo
from cleanlane.pipeline.repair_limits import outgoing
from cleanlane.pipeline.trace import UNTOUCHED, Trace
from cleanlane.pipeline.user_rules.breaches import Rule, breaches, rules_of
from cleanlane.schema.model import DEFAULT_MAX_FILL, Schema
from cleanlane.steps.series import Series

CHECK = "check"  # as a step in the log


def redone_where_broken(
    trace: Trace, better: Callable[[Series], Trace], places: Ints, is_open: Mask, schema: Schema
) -> Trace:
    """With the rows that break a check redone by the better lane."""
    rules = rules_of(schema, trace.given.timeline.keys)
    is_of_the_batch = np.isin(np.arange(len(trace.given)), places)
    values = trace.values.copy()

    def breaks_any(rows: Rows) -> Mask:
        values[:, rows["at"]] = rows["values"].T
        is_broken = np.zeros(len(trace.given), dtype=bool)
        for rule in rules:
            is_broken |= _breaches(rule, values, trace.given, is_open, schema)
        return (is_broken & is_of_the_batch)[rows["at"]]

    redo = Redo(is_wrong=breaks_any, better=better, reach=(DEFAULT_MAX_FILL, DEFAULT_MAX_FILL))
    return redo.run(trace.given, lambda _: (trace, np.zeros(len(trace.given), dtype=bool)))


def checked(trace: Trace, places: Ints, is_open: Mask, schema: Schema) -> tuple[Trace, list[Remark]]:
    """With the cells that break a check doubted or emptied, and remarks on the rows that break one."""
    remarks = []
    values = trace.values  # no check sees what another has emptied
    for rule in rules_of(schema, trace.given.timeline.keys):
        rows = np.flatnonzero(_breaches(rule, values, trace.given, is_open, schema)[places])
        if rule.column is None:
            is_dropped = rule.drops and not schema.flag_only
            remarks += [Remark(row, CHECK, rule.reason, is_dropped) for row in rows.tolist()]
            continue
        cells = schema.lines[rule.column] * len(trace.given) + places[rows]
        cells = cells[is_open.take(cells) & ~np.isnan(values.take(cells))]
        if rule.blanks:
            trace = trace.with_cells_set(cells, np.nan, (CHECK, rule.reason))
        else:
            trace = trace.with_cells_doubted(
                cells[(trace.found_by.take(cells) == UNTOUCHED) & ~trace.refilled.take(cells)], (CHECK, rule.reason)
            )
    return trace, remarks


def _breaches(rule: Rule, values: Floats, given: Series, is_open: Mask, schema: Schema) -> Mask:
    """A check judges the cells as they will come out."""
    lines = {name: schema.lines[name] for name in rule.columns}
    columns = {
        name: outgoing(values[line], given.values[line], is_open[line], line, schema) for name, line in lines.items()
    }
    return breaches(rule, columns, given.timeline)
