"""Runs a lane's steps on a series, and keeps only the doubts and repairs that the surrounding readings support."""

from dataclasses import replace

import numpy as np

from cleanlane.arrays import Mask
from cleanlane.health.judgements import Judgements
from cleanlane.health.rescaling import rescaled, unscaled
from cleanlane.pipeline.evidence.certainty import with_sure_changes
from cleanlane.pipeline.evidence.declared_settings import is_in_declared_range, without_ignored_findings
from cleanlane.pipeline.evidence.second_opinion import with_second_opinion
from cleanlane.pipeline.evidence.timing import with_values_held, without_timely_findings
from cleanlane.pipeline.lane import Lane
from cleanlane.pipeline.trace import Trace
from cleanlane.schema.model import Schema
from cleanlane.steps.series import Series


def run_steps(
    lane: Lane,
    schema: Schema,
    judgements: Judgements | None,
    series: Series,
    matters: Mask | None = None,
    *,
    needs_proof: bool = True,
) -> Trace:
    """Run a lane's steps on a series, and return their result with only the changes that clearly repair a fault.

    The result is a trace, which holds the new values and says which step doubted and which set each cell. The steps see
    each sensor rescaled to its column's typical median and spread, but the result is in the sensors' own units.
    `matters` marks the cells for whose sake the cascade lane may clean a row again with its thorough pipeline.

    If `needs_proof` is false, every doubt and repair is kept. The same holds if `judgements` is None, because they
    carry the columns' normal behaviour, against which the changes are checked.
    """
    if judgements is None:
        return lane.trace(series, schema.held_kinds, matters)
    rescalings = judgements.rescalings
    key_of_row = series.timeline.key_of_row
    trace = lane.trace(series.with_values(rescaled(series.values, rescalings, key_of_row)), schema.held_kinds, matters)
    if needs_proof:
        trace = _weighed(trace, judgements, schema)
        if lane.second_opinion:
            second = lane.second_opinion.trace(trace.given, schema.held_kinds)
            trace = with_second_opinion(trace, _weighed(second, judgements, schema))
    trace = with_values_held(trace, schema.is_on_change)
    if rescalings is None:
        return trace
    is_kept = trace.values == trace.given.values
    values = np.where(is_kept, series.values, unscaled(trace.values, rescalings, key_of_row))
    return replace(trace, given=series, values=values)


def _weighed(trace: Trace, judgements: Judgements, schema: Schema) -> Trace:
    trace = without_timely_findings(trace, judgements.norms, schema.is_on_change)
    trace = without_ignored_findings(trace, schema)
    return with_sure_changes(trace, judgements.norms, is_in_declared_range(trace.given, schema, judgements.rescalings))
