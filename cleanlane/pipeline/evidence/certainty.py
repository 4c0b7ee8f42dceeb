"""Decides which of a pipeline's findings are proven, which are only suspect, and which are no fault at all.

A finding is a run of consecutive readings that the steps have doubted. Steps are tuned on data in which one cell in
twenty is faulty. Real data has far fewer short faults, so most of what the steps find there is a real event.

Each finding is therefore weighed on its own: by the readings around it, by its sensor's other columns, and by what
health has learned of the column. Nothing else in the batch counts. docs/cleaning.md gives these rules in words.
"""

import math
from typing import Any

import numpy as np

from cleanlane.arrays import Bytes, Floats, Ints, Mask
from cleanlane.compiled import compiled, contiguous, inlined, shared
from cleanlane.faults import Fault
from cleanlane.health.records import DOWN, LASTING, UP, Records
from cleanlane.pipeline.evidence.findings import LARGE_STEP, LONGEST_SPIKE, READINGS_AROUND, Finding, Scene, measure
from cleanlane.pipeline.trace import UNTOUCHED, Trace
from cleanlane.steps.spans import is_among
from cleanlane.steps.track import end_of_run

_DROPPED, _SUSPECT, _PROVEN = range(3)

_STEPS = 5.0  # a proven excursion stands out by so many times the steps of the readings around it
_SCALES = 2.0  # and by this many of the sensor's scales. One that stands out by more steps needs fewer scales
_DOUBT = 2 / 3  # this share of that proof makes an excursion suspect
_LEAST_SCALES = 0.5
_SHORTEST_FLAT_LINE = 6  # readings
_SLOW = 4.5  # a slow signal moves by under this many times its resolution from one reading to the next
_ABRUPT = 0.5  # a finding longer than a spike must begin and end with a step of this share of its size
_FAR_OUTSIDE = 3  # a value is absurd if it lies more than this many widths of the range outside the range
_CAUTION = 3  # the factor on the proof that is needed, if the sample was thin


def scene_of(trace: Trace, norms: Records) -> Scene | None:
    """Return the arrays that compiled code needs to measure the doubted readings, or None if no cell is doubted.

    `trace` says which cells a lane's steps have doubted. `norms` has each column's normal behaviour, as a
    `COLUMN_NORMS` record.
    """
    is_found = trace.found_by != UNTOUCHED
    if not is_found.any():
        return None
    series = trace.given
    timeline = series.timeline
    return Scene(
        given=contiguous(series.values),
        track=series.track,
        is_found=is_found.take(series.track.cells),
        ticks=timeline.times / (timeline.interval or 1),
        row_starts=timeline.starts,
        norms=contiguous(norms),
    )


def with_sure_changes(trace: Trace, norms: Records, is_declared: Mask | None = None) -> Trace:
    """Return the steps' result (the trace) with only those changes that clearly repair a fault.

    Each stretch of doubted readings is compared with the readings around it, with its sensor's other columns, and with
    its column's normal behaviour. Unless that proves a fault, its changes are undone. Its cells then stay suspect if
    they still stand out, and are no longer doubted otherwise.

    `norms` has each column's normal behaviour, as a `COLUMN_NORMS` record. `is_declared` marks the cells that lie
    within a range that the user has declared.
    """
    scene = scene_of(trace, norms)
    if scene is None:
        return trace
    is_possible = np.zeros(trace.values.shape, dtype=bool) if is_declared is None else is_declared
    judgements = np.full(trace.values.size, _PROVEN, np.uint8)
    of_cells = trace.values.ravel(), trace.found_by.ravel(), trace.refilled.ravel(), is_possible.ravel()
    _weigh(scene, *of_cells, trace.faults(), np.empty((3, READINGS_AROUND)), judgements)
    return trace.with_suspects((judgements != _PROVEN).nonzero()[0]).without_doubts_of(
        (judgements == _DROPPED).nonzero()[0]
    )


@compiled
def _weigh(
    scene: Scene,
    repairs: Floats,
    found_by: Ints,
    refilled: Mask,
    is_possible: Mask,
    faults: Bytes,
    room: Floats,
    judgements: Bytes,
) -> None:
    """Weigh each finding (a run of doubted readings), and write the outcome into `judgements` for each of its cells.

    The outcome is `_PROVEN` to keep the repair, `_SUSPECT` to undo it but keep the doubt, or `_DROPPED` to undo both. A
    finding has the fault of its first cell. `faults` has the `Fault` for each value of `found_by`, and `room` is a
    scratch buffer. The other arrays are flattened [column, row] matrices.
    """
    track = scene.track
    first = 0
    while first < len(track.values):
        stop = end_of_run(track, scene.is_found, first)
        if scene.is_found[first]:
            cell = track.cells[first]
            finding = measure(scene, first, stop, int(faults[found_by[cell]]), not refilled[cell], repairs, room)
            judgement = _judgement(finding, scene.norms[track.column[first]], is_possible[cell])
            for position in range(first, stop):
                judgements[track.cells[position]] = judgement
        first = stop


@shared
def _judgement(finding: Finding, own: Any, is_possible: bool) -> int:
    """Return whether a stretch of doubted readings is a proven fault, only suspect, or no fault.

    The result is `_PROVEN`, `_SUSPECT` or `_DROPPED`. `own` has the column's normal behaviour, as a `COLUMN_NORMS`
    record. `is_possible` says that the value lies within a range that the user has declared. The value's distance from
    the learned range is then no evidence.
    """
    if finding.fault == Fault.PROBE:  # a disturbance of the whole device may have been a real event
        return _SUSPECT
    is_stuck = _is_stuck(finding, own)
    is_excursion, is_strange = _stands_out(finding, own, is_possible)
    is_flat_line = is_stuck and finding.is_one_value and not finding.is_shared
    is_too_fast = finding.fault == Fault.TOO_FAST and finding.is_closed and not own.switches
    has_own_rules = finding.fault == Fault.OTHER or own.scale == 0  # users' steps, and counters
    is_refuted = finding.is_made_worse or (is_possible and finding.fault == Fault.OUT_OF_RANGE)
    if (is_flat_line or is_excursion or is_too_fast or has_own_rules) and not is_refuted:
        return _PROVEN
    return _SUSPECT if is_stuck or is_strange else _DROPPED


@inlined
def _is_stuck(finding: Finding, own: Any) -> bool:
    """Return whether a run of doubted readings is a flat line during which the true signal has moved on.

    `own` is the column's `COLUMN_NORMS` record.
    """
    if finding.fault != Fault.FROZEN or finding.length < _SHORTEST_FLAT_LINE or own.is_thin:
        return False
    is_at_a_limit = own.switches and (finding.mean <= own.low or finding.mean >= own.high)
    if is_at_a_limit or is_among(finding.mean, own.rests):
        return False
    # Rounding makes a slow signal flat wherever it turns. It then sets off gently, where a stuck sensor catches up.
    catches_up = finding.last_step > finding.step + own.resolution / 2
    may_be_turning = finding.step < _SLOW * own.resolution and not catches_up
    is_long_or_far = finding.length >= own.flat_limit / 2 or finding.size > finding.step
    is_unusual = finding.is_lively and is_long_or_far and not may_be_turning
    ends_in_a_jump = finding.last_step > LARGE_STEP * finding.step and not own.switches
    return finding.size > finding.step / 2 and (is_unusual or ends_in_a_jump)


@inlined
def _stands_out(finding: Finding, own: Any, is_possible: bool) -> tuple[bool, bool]:
    """Return two booleans for a stretch of doubted readings: whether it is a proven fault, and whether it is suspect.

    Both depend on how far the stretch lies from the readings around it. That must be further than its column moves by
    nature, which the `COLUMN_NORMS` record `own` describes. `is_possible` says that the value lies within a range that
    the user has declared.
    """
    caution = _CAUTION if own.is_thin else 1
    is_spike = finding.length <= LONGEST_SPIKE
    height = finding.edge if is_spike else np.minimum(finding.size, finding.edge / _ABRUPT)
    by_steps = height / (_STEPS * finding.step * caution)
    by_scales = height / (_SCALES * own.scale * caution)
    evidence = np.minimum(by_steps, math.sqrt(abs(by_steps * by_scales)))
    outside = max(own.low - finding.mean, finding.mean - own.high) / (own.high - own.low)
    is_absurd = outside > _FAR_OUTSIDE * caution and by_steps > _DOUBT / 2 and not is_possible

    may_switch = own.switches and (own.is_thin or not is_absurd)
    is_usual_leap = height <= own.leap_limit[UP if finding.is_upward else DOWN]
    is_natural = may_switch or is_usual_leap or is_among(finding.mean, own.rests)
    is_unnatural = height > _LEAST_SCALES * own.scale and not is_natural and finding.fault != Fault.FROZEN
    is_unnatural &= finding.is_undone or finding.length <= LASTING
    # A longer run has shown more than a spike: it kept its distance, and then stepped back by as much.
    is_clear = is_unnatural and (evidence >= (1 if is_spike else _DOUBT) or is_absurd)

    # A run that a power of ten fits at both its ends is a slip, even in a column that leaps as far by nature.
    is_rescaled = finding.is_undone and finding.fault == Fault.GAIN and (outside > 0 or not finding.is_upward)
    fits_both_ends = (
        finding.is_closed and by_steps > _DOUBT and (not is_spike or (is_unnatural and not finding.is_shared))
    )
    fits_both_ends &= finding.is_fitted
    is_slip = is_rescaled and (is_absurd or fits_both_ends) and not (may_switch or own.is_thin)
    is_proven = is_slip or (is_clear and finding.is_closed and not finding.is_shared)
    return is_proven, is_clear or (is_unnatural and evidence >= _DOUBT)
