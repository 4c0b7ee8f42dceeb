"""Applies the user's checks and rate limits to a lane's results."""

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

CHECK = "check"  # the step's name in the log, for a change that a check made


def redone_where_broken(trace: Trace, better: Lane, batch: PreparedBatch) -> Trace:
    """Return the steps' result (the trace), with the rows that break a user's check cleaned again by a slower lane.

    That lane is `better`, and it also sees the neighbouring rows. A broken check is evidence enough of a fault, so all
    of the lane's repairs to those rows are kept.
    """
    series = trace.given
    is_broken = np.zeros(len(series), dtype=bool)
    for rule in rules_of(batch.schema, series.timeline.keys):
        is_broken[batch.places] |= _breaches(rule, trace.values, series, batch.matters, batch.schema)[batch.places]
    rows = np.flatnonzero(is_broken)
    if not len(rows):
        return trace
    around = series.timeline.neighbourhood(rows, (DEFAULT_MAX_FILL, DEFAULT_MAX_FILL))
    redone = run_steps(better, batch.schema, batch.judgements, series.take(around), needs_proof=False)
    line = np.arange(len(series.values))[:, None]
    return trace.with_cells_of(
        redone, (line * len(series) + rows).ravel(), (line * len(around) + around.searchsorted(rows)).ravel()
    )


def checked(trace: Trace, places: Ints, is_open: Mask, schema: Schema) -> tuple[Trace, list[Remark]]:
    """Apply the user's checks and rate limits to the steps' result, `trace`, and return it with a list of remarks.

    A rule for one column doubts or empties each cell that breaks it, if `is_open` marks the cell as repairable. A rule
    for a whole row gives a remark, which is a log entry that flags or drops the row. `places` has each batch row's
    index in the trace's series, which also holds the sensors' history.
    """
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
    """Return a mask of the series' rows that break a rule, judged on the values as they will be output.

    Repairs are therefore rounded first, and repairs that will not be applied are ignored.
    """
    lines = {name: schema.lines[name] for name in rule.columns}
    columns = {
        name: outgoing(values[line], given.values[line], is_open[line], line, schema) for name, line in lines.items()
    }
    return breaches(rule, columns, given.timeline)
