"""Holding a lane's results to the user's checks."""

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.pipeline.changelog.changes import Remark
from cleanlane.pipeline.evidence.weighing import run_steps
from cleanlane.pipeline.lane import Lane
from cleanlane.pipeline.precision import outgoing
from cleanlane.pipeline.preparing import PreparedBatch
from cleanlane.pipeline.trace import UNTOUCHED, Trace
from cleanlane.pipeline.user_rules.breaches import Rule, breaches, rules_of
from cleanlane.schema.model import DEFAULT_MAX_FILL, Schema
from cleanlane.steps.series import Series

CHECK = "check"  # as a step in the log


def redone_where_broken(trace: Trace, better: Lane, batch: PreparedBatch) -> Trace:
    """Return the trace with the rows that break a check redone by the better lane, which sees their neighbours too.

    A broken check is evidence enough, so that lane's findings need no further proof.
    """
    series = trace.given
    is_broken = np.zeros(len(series), dtype=bool)
    for rule in rules_of(batch.schema, series.timeline.keys):
        is_broken[batch.places] |= _breaches(rule, trace.values, series, batch.matters, batch.schema)[batch.places]
    rows = np.flatnonzero(is_broken)
    if not len(rows):
        return trace
    around = series.timeline.neighbourhood(rows, (DEFAULT_MAX_FILL, DEFAULT_MAX_FILL))
    redone = run_steps(better, batch.schema, batch.verdicts, series.take(around), needs_proof=False)
    line = np.arange(len(series.values))[:, None]
    return trace.with_cells_of(
        redone, (line * len(series) + rows).ravel(), (line * len(around) + around.searchsorted(rows)).ravel()
    )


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
