"""Applies users' verdicts and drift corrections (labels) to a lane's results.

The `Marks` used here say which cells the labels cover, and have the rows of the series that the steps ran on: the batch
and its history, sorted by sensor and time.
"""

from dataclasses import replace

import numpy as np

from cleanlane.arrays import Ints, Mask
from cleanlane.faults import Fault
from cleanlane.health.detectors.recalibration import LEEWAY
from cleanlane.labels.label import Label, Verdict
from cleanlane.labels.marks import FAULTS_OF_LEVEL, Marks
from cleanlane.pipeline.preparing import PreparedBatch
from cleanlane.pipeline.trace import UNTOUCHED, Trace
from cleanlane.schema.model import DEFAULT_MAX_FILL

LABEL = "label"  # the step's name in the log, for a change that a label made
_LONGEST_NOTE = 200  # the most characters of a label's note that go into the log
_REASONS = {
    Verdict.FAULTY: "marked faulty",
    Verdict.MAINTENANCE: "in maintenance",
    Verdict.DRIFT: "corrected for drift",
}


def without_rejected_findings(trace: Trace, marks: Marks) -> Trace:
    """Return the trace without the doubts and repairs that users' labels overrule.

    A reading that a user has called sound stays as it came. So does a reading soon after a recalibration, if its only
    fault is the new level or the jump to that level.
    """
    is_spared = marks.called(Verdict.SOUND)
    timeline = trace.given.timeline
    if timeline.interval:
        fault = trace.faults()[trace.found_by]
        intervals = (timeline.times - marks.recalibrated) / timeline.interval
        is_spared |= (intervals <= DEFAULT_MAX_FILL) & np.isin(fault, FAULTS_OF_LEVEL)
        is_spared |= (intervals <= LEEWAY) & np.isin(fault, (Fault.SPIKE, Fault.TOO_FAST)) & _is_jump(trace)
    cells = np.flatnonzero(is_spared & (trace.found_by != UNTOUCHED) & ~np.isnan(trace.given.values))
    return trace.without_findings_in(cells)


def _is_jump(trace: Trace) -> Mask:
    """Return a [column, row] mask of the readings that stay where they stepped to, unlike a spike.

    A reading is marked unless the next reading steps back by over half as much. A reading with no next one is marked
    too.
    """
    values = trace.given.values
    there = values - np.roll(values, 1, axis=1)
    back = np.where(np.roll(trace.given.timeline.starts, -1), np.nan, values - np.roll(values, -1, axis=1))
    return ~(back * there > 0.5 * there**2)


def with_labels_applied(trace: Trace, batch: PreparedBatch) -> Trace:
    """Return the trace with the users' labels applied to it.

    Readings that a user has called sound come out as they came. Readings that are called faulty or in maintenance are
    emptied, and each labelled drift is corrected. A reading that a step or health still holds suspect is not corrected
    for drift.
    """
    marks = batch.marks
    if not marks:
        return trace
    trace = without_rejected_findings(trace, marks)
    has_value = ~np.isnan(batch.series.values)
    is_doubted = np.zeros(has_value.shape, dtype=bool)
    is_doubted[:, batch.places] = batch.judgements.fault > 0 if batch.judgements else False
    causes = [(LABEL, _reason(label)) for label in marks.labels]
    numbers = {cause: len(trace.actors) + number for number, cause in enumerate(dict.fromkeys(causes))}
    actor: Ints = np.array([numbers[cause] for cause in causes])

    is_emptied = marks.is_rejected & has_value
    is_untouched = trace.found_by == UNTOUCHED
    is_plain = marks.is_corrected & has_value & is_untouched & ~is_doubted & ~is_emptied
    is_moved = is_plain | (marks.is_corrected & (trace.set_by != UNTOUCHED))
    own = np.where(is_emptied, actor[marks.judged_by], actor[marks.corrected_by])
    return replace(
        trace,
        values=np.where(is_moved, trace.values + marks.offset, trace.values),
        found_by=np.where(is_emptied | is_plain, own, trace.found_by),
        set_by=np.where(is_emptied | is_plain, own, trace.set_by),
        actors=[*trace.actors, *numbers],
        confidence=None if trace.confidence is None else np.where(is_plain, np.nan, trace.confidence),
    )


def _reason(label: Label) -> str:
    reason = _REASONS.get(label.verdict, "")
    return f"{reason}; {label.note[:_LONGEST_NOTE]}" if label.note else reason
