"""Runs users' own dataflow handlers on a lane's results."""

from typing import TYPE_CHECKING

import numpy as np

from cleanlane.arrays import Ints, Mask
from cleanlane.errors import WorkspaceError, quoted
from cleanlane.pipeline.changelog.changes import Remark
from cleanlane.pipeline.precision import outgoing
from cleanlane.pipeline.trace import Trace
from cleanlane.pipeline.user_rules.checks import CHECK
from cleanlane.plugins import handler_class
from cleanlane.schema.model import Schema

if TYPE_CHECKING:  # a stream without handlers starts without the dataflow engine
    from cleanlane.dataflow import RowHandler, RowSetHandler


def handler_named(name: str) -> "RowHandler | RowSetHandler":
    """Return a new instance of the installed dataflow handler that has this name.

    Raises `WorkspaceError` if nothing is installed under the name, or if what is installed is not a handler class.
    """
    from cleanlane.dataflow import RowHandler, RowSetHandler

    offered = handler_class(name)
    if not (isinstance(offered, type) and issubclass(offered, RowHandler | RowSetHandler)):
        raise WorkspaceError(f"{quoted(name)} is no handler. Derive its class from RowHandler or RowSetHandler.")
    return offered()


def handled(trace: Trace, name: str, places: Ints, is_open: Mask, schema: Schema) -> tuple[Trace, list[Remark]]:
    """Run a user's dataflow handler on a cleaned batch, and return the edited result and a list of remarks.

    `trace` is the steps' result, to which the handler's edits are added. A remark is a log entry that flags or drops a
    row which the handler still finds wrong.

    The handler sees the batch's rows in order of sensor and time, with the values as they would be output. A
    `RowSetHandler` gets each sensor's rows together. Only edits to the cells that `is_open` marks are kept. `places`
    has each batch row's index in the trace's series.
    """
    from cleanlane.dataflow import Flow, RowSetHandler

    handler = handler_named(name)
    row_of = np.argsort(places)
    at = places[row_of]
    timeline = trace.given.timeline
    before = {
        column.name: outgoing(trace.values[line], trace.given.values[line], is_open[line], line, schema)[at]
        for line, column in enumerate(schema.numbers)
    }
    about = {"key": np.array(timeline.keys)[timeline.key_of_row[at]], "time": timeline.times[at]}

    flow = Flow()
    readings = flow.extract("readings")
    judged = readings.group_by("key") if isinstance(handler, RowSetHandler) else readings
    checked = judged.handle(handler, edits=readings, name=name)  # type: ignore[arg-type]
    checked.output("cleaned")
    result = flow.run(readings=about | before)

    own_name = name.rpartition(":")[2]
    actor = own_name, str(getattr(handler, "reason", "corrected by a handler"))
    after = result.read(readings)
    for line, (column, old) in enumerate(before.items()):
        new = np.asarray(after[column], dtype=np.float64)
        is_edited = (new != old) & ~(np.isnan(new) & np.isnan(old)) & is_open[line, at]
        if is_edited.any():
            trace = trace.with_cells_set(line * len(trace.given) + at[is_edited], new[is_edited], actor)
    remarks = [
        Remark(row, CHECK, f"fails the handler {own_name}", is_dropped)
        for wrong, is_dropped in ((result.passed(checked), False), (result.dropped(checked), not schema.flag_only))
        for row in row_of[wrong.ancestors(readings).ids].tolist()
    ]
    return trace, remarks
