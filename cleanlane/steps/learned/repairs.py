"""The repair that a candidate would get, and how the autoregression rates it with and without that repair.

The *energy* of a span's readings is their negative log-likelihood under the model, less that of the reference.
With d their departure from the reference in standard values, it is d · pull + d' A'A d / 2.
"""

import math
from typing import NamedTuple

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.compiled import inlined, inlined_sum, shared
from cleanlane.steps.learned.reference import Reference
from cleanlane.steps.learned.scaling import standard_of
from cleanlane.steps.spans import LONGEST, larger


class Span(NamedTuple):
    """One candidate, by its place in the matrices."""

    column: int
    row: int  # its first
    width: int  # its rows, with any missing cells in it
    length: int  # its readings
    before: float  # this and the next: its neighbours
    after: float


class CandidateRows(NamedTuple):
    """Room for one candidate's rows, either as given or as repaired. A missing cell has the reference's value."""

    readings: Floats
    departure: Floats  # from the reference, in standard values

    @classmethod
    def empty(cls) -> "CandidateRows":
        """Return room for the widest candidate."""
        return cls(*np.empty((2, LONGEST)))


@inlined
def is_known(reference: Reference, span: Span, place: int) -> bool:
    """Return whether the span has a reading in the row at this place within it."""
    return not math.isnan(reference.given[span.column, span.row + place])


@shared
def read_as_given(reference: Reference, span: Span, given: CandidateRows) -> None:
    """Write the span's own readings into `given`."""
    column = span.column
    for place in range(span.width):
        row = span.row + place
        has_reading = is_known(reference, span, place)
        given.readings[place] = reference.given[column, row] if has_reading else reference.values[column, row]
        given.departure[place] = (
            reference.given_standard[column, row] - reference.standard[column, row] if has_reading else 0
        )


@shared
def refill(reference: Reference, span: Span, repaired: CandidateRows) -> None:
    """Write the reference's values into `repaired`."""
    for place in range(span.width):
        repaired.readings[place] = reference.values[span.column, span.row + place]
        repaired.departure[place] = 0


@shared
def undo(
    reference: Reference, span: Span, given: CandidateRows, factor: float, shift: float, repaired: CandidateRows
) -> None:
    """Write the `given` readings into `repaired`, divided by `factor` and then lowered by `shift`."""
    column = span.column
    for place in range(span.width):
        row = span.row + place
        reading = repaired.readings[place] = given.readings[place] / factor - shift
        standard = standard_of(reading, reference.expected[column, row], reference.scaling[column])
        repaired.departure[place] = standard - reference.standard[column, row]


@shared
def best_shift(
    reference: Reference, span: Span, step: float, given: CandidateRows, trial: CandidateRows, nearby: CandidateRows
) -> float:
    """Return the size of an offset. `trial` and `nearby` are room to work in.

    It begins as the mean of the jumps. Those include the column's own movement, which one Newton step on the
    energy takes out. That step is limited to the difference between the jumps, plus two usual steps.
    """
    away, back = given.readings[0] - span.before, given.readings[span.width - 1] - span.after
    shift = larger(away, back) if math.isnan(away + back) else (away + back) / 2
    undo(reference, span, given, 1.0, shift, trial)
    undo(reference, span, given, 1.0, shift - 0.01 * step, nearby)
    slope = nearby.departure  # the change of the departure for each usual step, by a finite difference
    for place in range(span.width):
        slope[place] = (slope[place] - trial.departure[place]) * 100
    gradient = curvature = 0.0
    for place in range(span.width):
        pull = reference.pull[span.column, span.row + place]
        gradient += slope[place] * (pull + _added_pull(reference, span, trial.departure, place))
        curvature += slope[place] * _added_pull(reference, span, slope, place)
    limit = larger(abs(away - back), 0.0) + 2 * step
    return shift + min(max(gradient / max(curvature, 1e-9) * step, -limit), limit)


@shared
def rating(reference: Reference, span: Span, version: CandidateRows) -> tuple[float, float]:
    """Return a version's energy, and its surprise: the root mean square of its cells' pulls, in standard deviations."""
    energy = squares = 0.0
    for place in range(span.width):
        pull = reference.pull[span.column, span.row + place]
        added = _added_pull(reference, span, version.departure, place)
        energy += version.departure[place] * (pull + added / 2)
        squares += (pull + added) ** 2 * is_known(reference, span, place)
    return energy, math.sqrt(squares / span.length / reference.coupling[span.column, 0, 0])


@inlined_sum
def _added_pull(reference: Reference, span: Span, departure: Floats, place: int) -> float:
    """Return one entry of A'A d, the pull that a departure adds. A span with one neighbour gets half as much."""
    coupling = reference.coupling[span.column, place]
    added = 0.0
    for moved in range(span.width):
        added += coupling[moved] * departure[moved]
    return added / 2 if math.isnan(span.before + span.after) else added
