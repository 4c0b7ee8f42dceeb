"""A step that finds the rows in which a whole instrument was disturbed, as when it is lifted out for cleaning."""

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

FEWEST_COLUMNS = 4  # so many must leap in one row. Two or three do so in real events, such as a plume of dust
_LEAP = 5  # a leap is a change from one row to the next of over this many usual steps
_LONGEST = 12  # rows. What lasts longer is an event, or a lasting fault for health to find
_BACK = 0.25  # a column is back once it is within this share of its largest departure from its old value
_SHARE_BACK = 0.8  # a disturbance ends when this share of the columns that leapt are back
_FEWEST_STEPS = 100  # a sample with fewer readings of a column does not show how far it can step by nature


@dataclass(frozen=True)
class UsualSteps:
    """The state that `Disturbance` learns: how much each column usually changes from one reading to the next."""

    step: Floats  # in each column's own unit; infinite for a column that cannot show a disturbance


@dataclass(frozen=True)
class Disturbance(Step[UsualSteps]):
    """Doubt the rows in which four or more columns leap at once and come back within 12 rows.

    This happens when an instrument is lifted out of the water for cleaning. Each of those columns must leap by over
    five usual steps. A *step* is the size of the change from one reading to the next. A usual step is the 99th
    percentile of the sample's steps, or the mean step of the last 12 rows if that is larger.

    The disturbance ends when 80% of the leaping columns are back, which means within a quarter of their largest
    departure. Any column that moved more than one usual step from its value before the leap is doubted. The row of the
    return is included, because the instrument is still settling then.

    `apply` blanks the doubted cells. But a real event can look the same, so a lane only marks these readings as
    suspect, and never changes them. `Disturbance` has no settings.

    Examples
    --------
    All four columns leap by 10 in the third row, and are back in the fifth.

    >>> from cleanlane.steps.series import Timeline
    >>> def four_columns(values):
    ...     timeline = Timeline.of_sorted(None, np.zeros(len(values), dtype=int), ["a"], None)
    ...     return Series(np.array([values] * 4), timeline)
    >>> state = Disturbance().fit(four_columns(20 + np.sin(np.arange(200) / 10)))
    >>> Disturbance().apply(four_columns([20.0, 20.1, 30.1, 30.2, 20.2, 20.3]), state)[0].tolist()
    [20.0, 20.1, nan, nan, nan, 20.3]
    """

    name = "disturbance"
    reason = "disturbed together with other columns"
    uses = Uses.KEY | Uses.TIME | Uses.MEASUREMENTS
    for_streams = for_tables = False  # no planted fault shows the step's worth, so lanes get it without a search

    def fit(self, series: Series) -> UsualSteps:
        """Learn how much each column usually changes from one reading to the next, and return those sizes.

        A column takes no part in the test if the sample has under 100 readings of it, or if it holds one value most of
        the time.
        """
        track = series.track
        columns = len(series.values)
        has_moved = track.steps > 0
        large = quantile_by_column(track.steps[~track.starts], track.column[~track.starts], columns, 0.99)
        smallest = quantile_by_column(track.steps[has_moved], track.column[has_moved], columns, 0.05)
        is_unknown = np.bincount(track.column, minlength=columns) < _FEWEST_STEPS
        return UsualSteps(np.where(is_unknown | mostly_at_rest(series.values), np.inf, np.maximum(large, smallest)))

    def apply(self, series: Series, state: UsualSteps) -> Floats:
        """Return the series' values, with NaN in the cells that moved while the instrument was disturbed."""
        values = contiguous(series.values)
        edited = values.copy()
        usual, peak = np.empty((2, len(values)))
        has_edited = _blank_disturbances(values, series.timeline.starts, state.step, usual, peak, edited)
        return edited if has_edited else series.values

    def lookback(self, state: UsualSteps) -> int:
        """Return 24, the number of earlier readings that hold the longest disturbance and the 12 rows before it."""
        return 2 * _LONGEST


@compiled
def _blank_disturbances(
    values: Floats, starts: Mask, step: Floats, usual: Floats, peak: Floats, edited: Floats
) -> bool:
    """Write NaN into `edited` where several columns leap at once and soon return, and return whether any cell got it.

    To leap is to change by over five times the usual amount from one row to the next. `step` is each column's learned
    change from one reading to the next. `usual` and `peak` are scratch arrays, for each column's usual change and for
    its largest departure in one disturbance.
    """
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
    """Return how many columns leap between the previous row and `row`, by changing over five times as much as usual.

    `usual` holds each column's usual change from one reading to the next, in the column's unit.
    """
    count = 0
    for column in range(len(values)):
        count += abs(values[column, row] - values[column, row - 1]) > _LEAP * usual[column]
    return count


@shared
def _measure_usual_steps(values: Floats, starts: Mask, row: int, step: Floats, usual: Floats) -> None:
    """Write into `usual` how much each column can be expected to change from one reading to the next at `row`.

    That is the column's learned `step`, or its mean change over the 12 rows before `row` if that is larger.
    """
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
    """Return the first row in which 80% of the columns that leapt at `row` are back near their earlier values.

    A column leapt if it changed by over five times `usual`, its usual change between readings. It is back once it is
    within a quarter of its largest departure from its value before the leap. Each column's largest departure is written
    into `peak`.

    Return 0 if the columns are not back within 12 rows, or before the sensor's unbroken run of rows ends.
    """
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
