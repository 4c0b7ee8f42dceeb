"""What the user's settings say of a pipeline's findings: the faults to ignore, and the values that are possible."""

import numpy as np

from cleanlane.arrays import Floats, Mask
from cleanlane.health.physics import ignored_faults
from cleanlane.health.rescaling import unscaled
from cleanlane.pipeline.trace import UNTOUCHED, Trace
from cleanlane.schema.model import Schema
from cleanlane.steps.series import Series


def without_ignored_findings(trace: Trace, schema: Schema) -> Trace:
    """Drop the findings of the faults that `ignore` names for a column or a sensor."""
    if not (any(column.ignore for column in schema.numbers) or any(own.ignore for own in schema.sensors)):
        return trace
    timeline = trace.given.timeline
    ignored = ignored_faults(schema, timeline.keys)[timeline.key_of_row].T
    is_ignored = (ignored >> trace.faults()[trace.found_by] & 1).astype(bool)
    cells = np.flatnonzero(is_ignored & (trace.found_by != UNTOUCHED) & ~np.isnan(trace.given.values))
    return trace.without_findings_in(cells)


def is_in_declared_range(series: Series, schema: Schema, rescalings: Floats | None) -> Mask | None:
    """The cells of a rescaled series that lie within their column's `min` and `max`; None if no column has both."""
    _, low, high, _ = schema.rules
    has_range = np.isfinite(low) & np.isfinite(high)
    if not has_range.any():
        return None
    values = unscaled(series.values, rescalings, series.timeline.key_of_row)
    return has_range[:, None] & (values >= low[:, None]) & (values <= high[:, None])
