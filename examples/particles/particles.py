"""A step and a handler for particle counters."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cleanlane.dataflow import RowHandler, Rows, TracedRows
from cleanlane.steps import Series, Step, tunable


@dataclass(frozen=True)
class Signs:
    """What `Negative` learns: which columns are never below zero in the sample."""

    is_never_negative: NDArray[np.bool_]


@dataclass(frozen=True)
class Negative(Step[Signs]):
    """Blank a reading that is more than `tolerance` below zero, if the sample has no negative value in its column.

    Parameters
    ----------
    tolerance
        How far below zero a reading may be, in the column's unit.
    """

    name = "negative"
    reason = "below zero"

    tolerance: float = tunable(0.0, low=0, high=0.2, milder=1)

    def fit(self, series: Series) -> Signs:
        return Signs(~(series.values < 0).any(axis=1))

    def apply(self, series: Series, state: Signs) -> NDArray[np.float64]:
        limit = -np.reshape(self.tolerance, (-1, 1))  # `values` has one line for each column, and NaN for a gap
        return np.where(state.is_never_negative[:, None] & (series.values < limit), np.nan, series.values)


class Swapped(RowHandler):
    """Swaps `pm25` and `pm10` back where `pm25` is far higher, since fine particles are a part of the coarse ones."""

    reason = "pm25 and pm10 were swapped"

    def detect(self, rows: Rows) -> NDArray[np.bool_]:
        return rows["pm25"] > 1.5 * rows["pm10"]

    def correct(self, rows: TracedRows) -> None:
        rows.sources()["readings"].edit({"pm25": rows["pm10"], "pm10": rows["pm25"]})
