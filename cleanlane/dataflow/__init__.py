"""A dataflow engine in which a handler can correct an error at the upstream operator that made it.

The model follows Popper (Jindal et al., DEEM 2024). Build a `Flow` from operators and handlers, and then run it::

    flow = Flow()
    readings = flow.extract("readings")
    hourly = readings.window("time", hour).aggregate(mean=("value", "mean"))
    hourly.handle(TooHot(), edits=readings).output("hourly")
    result = flow.run(readings=frame)
"""

from cleanlane.dataflow.engine import FlowResult
from cleanlane.dataflow.flow import Flow, Groups, Stream
from cleanlane.dataflow.graph import Edge
from cleanlane.dataflow.handlers import DROP, PASS, RowFate, RowHandler, RowSetHandler
from cleanlane.dataflow.lineage import TracedRows
from cleanlane.dataflow.rows import FlowError, Rows

__all__ = [
    "DROP",
    "PASS",
    "Edge",
    "Flow",
    "FlowError",
    "FlowResult",
    "Groups",
    "RowFate",
    "RowHandler",
    "RowSetHandler",
    "Rows",
    "Stream",
    "TracedRows",
]
