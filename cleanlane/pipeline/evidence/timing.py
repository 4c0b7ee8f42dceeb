"""Corrects the steps' doubts and fills by the readings' times, which steps overlook because they count rows."""

from dataclasses import replace

import numpy as np

from cleanlane.arrays import Bytes, Ints, Mask
from cleanlane.compiled import compiled
from cleanlane.faults import Fault
from cleanlane.health.records import Records
from cleanlane.pipeline.evidence.certainty import scene_of
from cleanlane.pipeline.evidence.findings import Scene, row_of
from cleanlane.pipeline.trace import Trace
from cleanlane.steps.gaps import gaps_of
from cleanlane.steps.track import end_of_run, is_edge

_BURST = 0.25  # repeats that come less than this many intervals apart show no stuck sensor
_HELD = 2  # a value that was reported on change, and then stood for this many intervals, was real


def without_timely_findings(trace: Trace, norms: Records, on_change: Mask) -> Trace:
    """Return the steps' result (the trace) without the doubts and repairs that the readings' times show to be wrong.

    Equal readings that come over four times as fast as usual show no stuck sensor. `on_change` marks the columns that
    are reported only when they change. In such a column a repeated value is normal. A doubted value there was also real
    if two reporting intervals passed before the next undoubted reading.
    """
    timeline = trace.given.timeline
    if timeline.interval is None or not (on_change.any() or timeline.shortest_step < _BURST * timeline.interval):
        return trace
    scene = scene_of(trace, norms)
    if scene is None:
        return trace
    is_explained = np.zeros(trace.values.size, dtype=bool)
    _explain_by_time(scene, trace.found_by.ravel(), trace.faults(), on_change, is_explained)
    return trace.without_findings_in(np.flatnonzero(is_explained))


@compiled
def _explain_by_time(scene: Scene, found_by: Ints, faults: Bytes, on_change: Mask, is_explained: Mask) -> None:
    track = scene.track
    first = 0
    while first < len(track.values):
        stop = end_of_run(track, scene.is_found, first)
        if scene.is_found[first]:
            began = scene.ticks[row_of(scene, first)]
            lasted = scene.ticks[row_of(scene, stop - 1)] - began
            is_frozen = faults[found_by[track.cells[first]]] == Fault.FROZEN
            has_stood = not is_edge(track.starts, stop) and scene.ticks[row_of(scene, stop)] - began >= _HELD
            is_a_burst = is_frozen and 0 < lasted < _BURST * (stop - first - 1)
            for position in range(first, stop):
                is_explained[track.cells[position]] = is_a_burst or (
                    on_change[track.column[first]] and (is_frozen or has_stood)
                )
        first = stop


def with_values_held(trace: Trace, on_change: Mask) -> Trace:
    """Return the trace with each gap filled by the value before it, in the columns that are reported on change.

    `on_change` marks those columns. A gap with no value before it stays empty.
    """
    if not on_change.any():
        return trace
    gaps = gaps_of(trace.given.with_values(np.where(trace.refilled & on_change[:, None], np.nan, 0.0)))
    values = trace.values.copy()
    values.put(gaps.cells, trace.values[gaps.column, gaps.row_before] + gaps.before)  # NaN if there is no row before
    return replace(trace, values=values)
