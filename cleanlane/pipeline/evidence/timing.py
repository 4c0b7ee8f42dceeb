"""What the times say of a pipeline's findings, which steps make by counting rows."""

from dataclasses import replace

import numpy as np

from cleanlane.arrays import Mask
from cleanlane.faults import Fault
from cleanlane.pipeline.trace import UNTOUCHED, Trace
from cleanlane.steps.fills import Banks
from cleanlane.steps.spans import Spans

_BURST = 0.25  # intervals between readings; repeats that come so fast show no stuck sensor
_HELD = 2  # intervals; a value that was reported on change and then stood so long was real


def without_timely_findings(trace: Trace, on_change: Mask) -> Trace:
    """Drop the findings that time explains. `on_change` has the lines that are reported when they change.

    In those, a value that then stood for a while was real.
    """
    timeline = trace.given.timeline
    if timeline.interval is None or not (on_change.any() or timeline.shortest_step < _BURST * timeline.interval):
        return trace
    track, _ = trace.given.known()
    is_found = trace.found_by.take(track.cells) != UNTOUCHED
    if not is_found.any():
        return trace
    spans = Spans.of_runs(track, is_found)
    times = timeline.times / timeline.interval
    rows = track.rows_in_all
    began = times[track.cells[spans.first] % rows]
    lasted = times[track.cells[spans.stop - 1] % rows] - began
    is_frozen = trace.faults()[trace.found_by.take(track.cells[spans.first])] == Fault.FROZEN
    is_explained = is_frozen & (lasted > 0) & (lasted < _BURST * (spans.lengths - 1))
    if on_change.any():
        stood = spans.banks(times[track.row])[1] - began
        is_explained |= on_change[spans.column] & (is_frozen | (stood >= _HELD))
    cells = track.cells[spans.positions][is_explained.repeat(spans.lengths)]
    return trace.with_suspects(cells).without_doubts_of(cells)


def with_values_held(trace: Trace, on_change: Mask) -> Trace:
    """Where a line is reported on change, a gap takes the value before it."""
    if not on_change.any():
        return trace
    banks = Banks.of(trace.given.with_values(np.where(trace.refilled & on_change[:, None], np.nan, 0.0)))
    values = trace.values.copy()
    before = trace.values[banks.track.column, banks.row_before] + banks.before  # NaN where there is no row before
    values.put(banks.track.cells, before)
    return replace(trace, values=values)
