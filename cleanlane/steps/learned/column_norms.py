"""Statistics of what is normal for each column, such as its range and its usual change between readings.

The detector `fault_by_trees` uses these figures to find possible faults, and to scale their features.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.steps.series import Series
from cleanlane.steps.statistics import mostly_at_rest, precision, quantile, spread, switch_size, usual_step
from cleanlane.steps.stuck import Stuck

NormRecords: TypeAlias = NDArray[np.void]

_ENDLESS_RUN = 1e6  # readings; it stands for infinity in a column that never moves


@dataclass(frozen=True)
class Norms:
    """Statistics of what is normal for the columns of a stream. Each array has one entry for each column."""

    step: Floats  # the usual step: the 90th percentile of the differences from one reading to the next
    run: Floats  # the usual run of one value, in readings, as `Stuck` learns it
    rests: Floats  # [column, n]: the resting values, on which a column really stays for long, such as 0
    low: Floats  # the sample's range
    high: Floats
    sigma: Floats  # the standard deviation, σ
    decimals: Ints  # how many decimals the readings are written with
    resting: Mask  # whether the column is mostly at rest, that is, holds one value most of the time, as rain does
    switched: Mask  # whether the column makes its large moves in one step, as a lamp does

    @cached_property
    def records(self) -> NormRecords:
        """The columns' normal statistics as one NumPy record each, so that compiled code can read fields by name."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        dtype = np.dtype([(name, array.dtype, array.shape[1:]) for name, array in arrays.items()], align=True)
        return np.array(list(zip(*arrays.values(), strict=True)), dtype)

    @classmethod
    def of(cls, series: Series) -> "Norms":
        """Return each column's normal statistics, learned from readings that are taken to be good."""
        values = series.values
        repeats = Stuck().fit(series)
        return cls(
            step=usual_step(series, 0.9),
            run=np.minimum(repeats.usual_run, _ENDLESS_RUN),
            rests=repeats.rests,
            low=quantile(values, 0, -np.inf),
            high=quantile(values, 1, np.inf),
            sigma=spread(values),
            decimals=precision(values),
            resting=mostly_at_rest(values),
            switched=np.isfinite(switch_size(series)),
        )
