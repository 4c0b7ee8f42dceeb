"""Applies the user's settings to the steps' doubts: the faults to ignore, and the values that are possible."""

import numpy as np

from cleanlane.arrays import Floats, Mask
from cleanlane.health.physics import ignored_faults
from cleanlane.health.rescaling import unscaled
from cleanlane.pipeline.trace import UNTOUCHED, Trace
from cleanlane.schema.model import Schema
from cleanlane.steps.series import Series


def without_ignored_findings(trace: Trace, schema: Schema) -> Trace:
    """Return the trace without the doubts and repairs for faults that the user's `ignore` settings name.

    A column or a single sensor may have such a setting.
    """
    if not (any(column.ignore for column in schema.numbers) or any(own.ignore for own in schema.sensors)):
        return trace
    timeline = trace.given.timeline
    ignored = ignored_faults(schema, timeline.keys)[timeline.key_of_row].T
    is_ignored = (ignored >> trace.faults()[trace.found_by] & 1).astype(bool)
    cells = np.flatnonzero(is_ignored & (trace.found_by != UNTOUCHED) & ~np.isnan(trace.given.values))
    return trace.without_findings_in(cells)


def is_in_declared_range(series: Series, schema: Schema, rescalings: Floats | None) -> Mask | None:
    """Return a mask of the cells that lie within their column's `min` and `max`, or None if no column has both.

    In `series`, each sensor's values have been moved to the column's typical median and spread. `rescalings` has the
    gains and shifts that did so, and they are undone before the comparison.
    """
    _, low, high, _ = schema.rules
    has_range = np.isfinite(low) & np.isfinite(high)
    if not has_range.any():
        return None
    values = unscaled(series.values, rescalings, series.timeline.key_of_row)
    return has_range[:, None] & (values >= low[:, None]) & (values <= high[:, None])
