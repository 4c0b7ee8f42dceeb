"""The repair that a possible fault would get, and how the autoregression rates it before and after that repair.

Both versions are compared with the *reference*, which is the series with its doubtful cells refilled by the model. The
*energy* of a version is its negative log-likelihood under the model, less that of the reference. So a lower energy is
more plausible. With d the version's departure from the reference in standard values, the energy is
`d · pull + d' A'A d / 2`. A is the matrix of the model's equations, and a cell's *pull* is how much it disagrees with
all others. A *standard value* is a reading rescaled to mean 0 and deviation 1.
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
    """The place of one possibly faulty run of readings in a [column, row] matrix, and the readings on either side."""

    column: int
    row: int  # the run's first row
    width: int  # how many rows the run covers, counting any missing cells in it
    length: int  # how many readings the run has
    before: float  # the reading just before the run; NaN if there is none
    after: float  # the reading just after the run; NaN if there is none


class CandidateRows(NamedTuple):
    """Scratch arrays for one version of a possibly faulty run of readings, either as given or as repaired.

    The arrays have one entry for each row of the run. A missing cell holds the autoregression's estimate.
    """

    readings: Floats
    departure: Floats  # from the reference, in standard values

    @classmethod
    def empty(cls) -> "CandidateRows":
        """Return uninitialised arrays that are long enough for the longest run that can be one fault."""
        return cls(*np.empty((2, LONGEST)))


@inlined
def is_known(reference: Reference, span: Span, place: int) -> bool:
    """Return whether a run of rows has a reading, rather than a missing cell, `place` rows after its first row."""
    return not math.isnan(reference.given[span.column, span.row + place])


@shared
def read_as_given(reference: Reference, span: Span, given: CandidateRows) -> None:
    """Copy the unrepaired readings of a possibly faulty run into `given`, with their departures from `reference`.

    `reference` is the series with its missing and doubtful cells estimated by the autoregression. A departure is the
    difference from it, after both are rescaled to mean 0 and deviation 1. A missing cell gets the estimate, and a
    departure of 0.
    """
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
    """Write into `repaired` the values that a run of suspect readings would get if it were blanked and filled.

    Those values are copied from `reference`, which is an estimate of the series without its faults.
    """
    for place in range(span.width):
        repaired.readings[place] = reference.values[span.column, span.row + place]
        repaired.departure[place] = 0


@shared
def undo(
    reference: Reference, span: Span, given: CandidateRows, factor: float, shift: float, repaired: CandidateRows
) -> None:
    """Write a run's readings into `repaired` with a slip of unit or an offset taken out: `given / factor − shift`.

    Their departures from `reference`, which is the series with its doubtful cells estimated anew, are written too. A
    departure is a difference between values that are rescaled to mean 0 and deviation 1.
    """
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
    """Return the estimated size of the offset in a run of readings, in the column's unit.

    The estimate begins as the mean of the jumps at the run's two ends. Those include the column's own movement, which
    one Newton step on the run's negative log-likelihood takes out. That correction is limited to the difference between
    the jumps, plus twice `step`, the column's usual change between readings. `trial` and `nearby` are scratch space.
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
    """Return two measures of how implausible one version of a run of readings is: its energy and its surprise.

    `version` holds the run either as given or as repaired. The energy is its negative log-likelihood under the
    autoregression, less that of `reference`, the series with its doubtful cells estimated anew. The surprise is the
    root mean square of how far each reading lies from what all other cells imply, in standard deviations.
    """
    energy = squares = 0.0
    for place in range(span.width):
        pull = reference.pull[span.column, span.row + place]
        added = _added_pull(reference, span, version.departure, place)
        energy += version.departure[place] * (pull + added / 2)
        squares += (pull + added) ** 2 * is_known(reference, span, place)
    return energy, math.sqrt(squares / span.length / reference.coupling[span.column, 0, 0])


@inlined_sum
def _added_pull(reference: Reference, span: Span, departure: Floats, place: int) -> float:
    """Return how much the pull on one cell of a run grows when the run's cells are moved by `departure`.

    The pull measures how much a cell disagrees with all others under the autoregression. The result is entry `place` of
    `A'A d`, where A is the matrix of the model's equations and d is the departure. It is halved for a run that lacks a
    reading before or after it.
    """
    coupling = reference.coupling[span.column, place]
    added = 0.0
    for moved in range(span.width):
        added += coupling[moved] * departure[moved]
    return added / 2 if math.isnan(span.before + span.after) else added
