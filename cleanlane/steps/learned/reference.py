"""The *reference*, against which possible faults are judged: a series with its most doubtful cells estimated anew.

The autoregression makes those estimates. This module also finds the runs of readings that the model would shift as a
whole, which may be offsets.
"""

from typing import NamedTuple

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.compiled import compiled, contiguous, shared
from cleanlane.steps.learned.autoregression import Autoregression
from cleanlane.steps.learned.peers import peer_values
from cleanlane.steps.learned.scaling import reading_of
from cleanlane.steps.series import Series
from cleanlane.steps.spans import LONGEST

_LEAST_SCORE = 4.5  # standard deviations; chance rarely gives as much, even in thousands of runs
_SHORTEST_RUN = 4  # readings
_RIVAL_ROWS = 4  # a run is taken only if no better one starts within so many rows


class Reference(NamedTuple):
    """A series in two versions: as it was given, and with its missing and doubtful cells refilled by the model.

    Possible faults are judged against the refilled version, which is called the reference. The fields whose names begin
    with `given` hold the first version, and the others describe the reference. Each matrix of cells is [column, row].
    """

    given: Floats
    given_standard: Floats  # as standard values
    is_refilled: Mask
    values: Floats  # in the columns' units
    standard: Floats  # as standard values
    expected: Floats  # see `Scaling.expected`
    pull: Floats  # see `Autoregression.pull`
    noise: Floats
    peers: Floats  # the other sensors' mean standard value; NaN where there is none
    first_row: Ints  # the first row of each row's stretch
    last_row: Ints  # the last row of each row's stretch
    scaling: Floats  # see `Scaling.by_column`
    coupling: Floats  # see `Autoregression.coupling`


def reference_of(series: Series, is_doubted: Mask, model: Autoregression) -> Reference:
    """Return the `Reference` of a series, in which the autoregression has refilled doubted and missing cells."""
    expected = model.scaling.expected(series)
    given_standard = model.scaling.forward(series.values, expected)
    gapped = series.with_values(np.where(is_doubted, np.nan, given_standard))
    standard = model.complete(gapped)
    pull, noise = model.pull(series.with_values(standard))
    peers = peer_values(gapped)
    reference = Reference(
        given=contiguous(series.values),
        given_standard=given_standard,
        is_refilled=np.isnan(gapped.values),
        values=series.values.copy(),
        standard=standard,
        expected=expected,
        pull=pull,
        noise=noise,
        peers=np.full(standard.shape, np.nan) if peers is None else peers,
        first_row=series.timeline.first,
        last_row=series.timeline.last,
        scaling=model.scaling.by_column,
        coupling=model.coupling,
    )
    _write_refills(reference)
    return reference


@compiled
def _write_refills(reference: Reference) -> None:
    """Write each refilled cell's estimate into `reference.values`, in its column's unit, and set its pull to zero.

    A refilled cell is a missing or doubted one that the autoregression has estimated. The pull measures how much a cell
    disagrees with all others under that model. A refilled cell is at its most likely value, so its pull is zero in
    theory, but the solver leaves rounding noise there.
    """
    columns, rows = reference.values.shape
    for column in range(columns):
        for row in range(rows):
            if reference.is_refilled[column, row]:
                standard, expected = reference.standard[column, row], reference.expected[column, row]
                reference.values[column, row] = reading_of(standard, expected, reference.scaling[column])
                reference.pull[column, row] = 0


def pulled_runs(reference: Reference, model: Autoregression) -> tuple[Ints, Ints]:
    """Return the first and the last cell of each run of readings that the autoregression would shift as a whole.

    Cells are indexes into the flattened matrix. A cell's pull measures how much it disagrees with all other cells. A
    run's score is its total pull, over the standard deviation of that total, and must exceed 4.5. In a noisy column an
    offset begins with no unusual jump, but it disagrees with the other columns, and so it scores high.
    """
    lengths = np.zeros(reference.pull.shape, dtype=np.int64)
    total, scores = np.empty((2, len(reference.last_row) + 1))
    _find_pulled_runs(reference.pull, model.scale_of_totals, reference.last_row, total, scores, lengths)
    first = lengths.ravel().nonzero()[0]
    return first, first + lengths.take(first) - 1


@compiled
def _find_pulled_runs(
    pull: Floats, scale: Floats, last_row: Ints, total: Floats, scores: Floats, lengths: Ints
) -> None:
    """Find the runs of readings that may be offsets, and write each run's length into `lengths` at its first cell.

    `pull` measures how much each cell disagrees with all others under the autoregression. A run's score is the size of
    its total pull, over the standard deviation of that total. A run is taken if it scores over 4.5, and no better one
    starts within four rows. `total` and `scores` are scratch space for one column.
    """
    columns, rows = pull.shape
    for column in range(columns):
        total[0] = 0
        for row in range(rows):
            total[row + 1] = total[row] + pull[column, row]
        _score_runs(total, scale[column], last_row, scores)
        for row in range(rows):
            if scores[row] > _LEAST_SCORE and _has_no_rival(scores, row, rows):
                length = _SHORTEST_RUN
                while abs(total[row + length] - total[row]) * scale[column, length - 1] < scores[row]:
                    length += 1
                lengths[column, row] = length


@shared
def _score_runs(total: Floats, scale: Floats, last_row: Ints, scores: Floats) -> None:
    """Write into `scores`, for each row of one column, the highest score of any run of cells that starts in that row.

    A score says how strongly the autoregression would shift the whole run, in standard deviations. `total` holds the
    running sum of the cells' pulls, which measure how much each cell disagrees with all others. The inner loop is kept
    plain, so that the compiler vectorises it.
    """
    rows = len(last_row)
    for row in range(rows):
        scores[row] = 0
    first = 0
    while first < rows:
        stop = last_row[first] + 1
        best = scores[first:]
        at_start = total[first:]
        for length in range(_SHORTEST_RUN, min(LONGEST, stop - first) + 1):
            at_end = total[first + length :]
            factor = scale[length - 1]
            for row in range(stop - first - length + 1):
                score = abs(at_end[row] - at_start[row]) * factor
                best[row] = score if score > best[row] else best[row]
        first = stop


@shared
def _has_no_rival(scores: Floats, row: int, rows: int) -> bool:
    for other in range(max(row - _RIVAL_ROWS, 0), min(row + _RIVAL_ROWS + 1, rows)):
        if scores[other] > scores[row]:
            return False
    return True
