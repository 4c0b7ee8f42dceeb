"""Finding the rows in which a whole device was disturbed, as when a probe is lifted out of the water for cleaning."""

import math
from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats, Mask
from cleanlane.compiled import compiled, contiguous, shared
from cleanlane.steps.base import Step
from cleanlane.steps.scope import Uses
from cleanlane.steps.series import Series
from cleanlane.steps.statistics import mostly_at_rest, quantile_by_column
from cleanlane.steps.track import is_edge

FEWEST_COLUMNS = 4  # that leap in one row. Two or three do so in real events, such as a plume of dust
_LEAP = 5  # usual steps
_LONGEST = 12  # rows. What lasts longer is an event, or a lasting fault for health to find
_BACK = 0.25  # of its largest departure: a column that is this near its old value has come back
_SHARE_BACK = 0.8  # of the columns that leapt
_FEWEST_STEPS = 100  # in the sample; fewer do not show how far a column can step by nature


@dataclass(frozen=True)
class UsualSteps:
    """What `Disturbance` learns."""

    step: Floats  # for each column; infinite for one that cannot show a disturbance


@dataclass(frozen=True)
class Disturbance(Step[UsualSteps]):
    """Doubt the rows in which four or more columns leap at once, if they are back within 12 rows.

    Each of those columns must leap by over five usual steps. A usual step is the 99th percentile of the sample's steps,
    or the mean step of the last 12 rows if that is larger. The disturbance ends when 80% of the leaping columns are
    back, which means within a quarter of their largest departure. Any column that moved more than one usual step from
    its value before the leap is doubted. The row of the return is included, because a probe is still settling then.

    A real event can look the same, so a lane only marks these readings as suspect, and never changes them.
    """

    name = "disturbance"
    reason = "disturbed together with other columns"
    uses = Uses.KEY | Uses.TIME | Uses.MEASUREMENTS
    for_streams = for_tables = False  # no planted fault shows its worth, so every lane gets it without a search

    def fit(self, series: Series) -> UsualSteps:
        track = series.track
        columns = len(series.values)
        has_moved = track.steps > 0
        large = quantile_by_column(track.steps[~track.starts], track.column[~track.starts], columns, 0.99)
        smallest = quantile_by_column(track.steps[has_moved], track.column[has_moved], columns, 0.05)
        is_unknown = np.bincount(track.column, minlength=columns) < _FEWEST_STEPS
        return UsualSteps(np.where(is_unknown | mostly_at_rest(series.values), np.inf, np.maximum(large, smallest)))

    def apply(self, series: Series, state: UsualSteps) -> Floats:
        values = contiguous(series.values)
        edited = values.copy()
        usual, peak = np.empty((2, len(values)))
        has_edited = _blank_disturbances(values, series.timeline.starts, state.step, usual, peak, edited)
        return edited if has_edited else series.values

    def lookback(self, state: UsualSteps) -> int:
        return 2 * _LONGEST


@compiled
def _blank_disturbances(
    values: Floats, starts: Mask, step: Floats, usual: Floats, peak: Floats, edited: Floats
) -> bool:
    """`usual` and `peak` are room for each column's usual step, and for its largest departure in one disturbance."""
    has_edited = False
    row = 1
    while row < len(starts):
        if not starts[row] and _leaps(values, row, step) >= FEWEST_COLUMNS:
            _measure_usual_steps(values, starts, row, step, usual)
            back = (
                _row_of_return(values, starts, row, usual, peak) if _leaps(values, row, usual) >= FEWEST_COLUMNS else 0
            )
            for column in range(len(values) if back else 0):
                if peak[column] > usual[column]:
                    for disturbed in range(row, back + 1):
                        edited[column, disturbed] = math.nan
                    has_edited = True
            row = max(row, back)
        row += 1
    return has_edited


@shared
def _leaps(values: Floats, row: int, usual: Floats) -> int:
    """Return how many columns leap into this row."""
    count = 0
    for column in range(len(values)):
        count += abs(values[column, row] - values[column, row - 1]) > _LEAP * usual[column]
    return count


@shared
def _measure_usual_steps(values: Floats, starts: Mask, row: int, step: Floats, usual: Floats) -> None:
    """Write each column's learned `step` into `usual`, or its mean step just before this row if that is larger."""
    for column in range(len(values)):
        total, count = 0.0, 0
        for earlier in range(row - 1, row - 1 - _LONGEST, -1):
            if starts[earlier]:
                break
            move = abs(values[column, earlier] - values[column, earlier - 1])
            if not math.isnan(move):
                total += move
                count += 1
        usual[column] = max(step[column], total / max(count, 1))


@shared
def _row_of_return(values: Floats, starts: Mask, row: int, usual: Floats, peak: Floats) -> int:
    """Return the row in which the columns that leapt into `row` are back, or 0. `peak` gets each largest departure."""
    for column in range(len(values)):
        peak[column] = 0
    for later in range(row, row + _LONGEST + 1):
        if is_edge(starts, later):
            break
        back = 0
        for column in range(len(values)):
            old = values[column, row - 1]
            departure = abs(values[column, later] - old)
            if departure > peak[column]:
                peak[column] = departure
            back += abs(values[column, row] - old) > _LEAP * usual[column] and departure < _BACK * peak[column]
        if back >= _SHARE_BACK * _leaps(values, row, usual):
            return later
    return 0
