"""Defines `Judgements`, which holds health's judgement on each cell of a batch.

Health's judgements travel with the batch, so that every lane reports the same lasting faults.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cleanlane.arrays import Bytes, Floats, Mask
from cleanlane.faults import Fault, Flag
from cleanlane.health.records import Records

_PLAIN_FAULTS = Fault.DEAD, Fault.OUT_OF_RANGE, Fault.UNIT, Fault.PROBE, Fault.TIME, Fault.UNLIKE_PEERS


@dataclass(frozen=True)
class Judgements:
    """Health's judgements on a batch: each cell's fault and flag, and what a lane needs to know of the columns.

    `fault`, `flag`, `age`, `since` and `is_aside` are [column, row], in the batch's own order of rows. `age` is the
    number of rows that a fault has lasted, and `since` is the time at which it began. `is_aside` marks the readings
    that were out of time order, or that were flagged only once later readings showed the fault.
    """

    fault: Bytes  # a `Fault`
    flag: Bytes  # a `Flag`
    age: NDArray[np.int32]  # the rows that the fault has lasted, or that the value has been repeated for
    rescalings: Floats | None  # each key's gain and shift, as `rescalings_of` returns them
    norms: Records  # a `COLUMN_NORMS` record for each column
    since: Floats | None = None  # when the fault began, where there is one
    is_aside: Mask | None = None  # the readings that were out of time order, and those flagged only in hindsight

    @property
    def is_plain(self) -> Mask:
        """A [column, row] mask of the cells whose fault is so evident that nothing should be learned from them."""
        return (self.flag == Flag.BAD) | np.isin(self.fault, _PLAIN_FAULTS)
