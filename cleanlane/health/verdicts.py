"""What health says of a batch. It travels with the batch, so that every lane gives the same verdict."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cleanlane.arrays import Bytes, Floats, Mask
from cleanlane.faults import Fault, Flag
from cleanlane.health.records import Records

_PLAIN_FAULTS = Fault.DEAD, Fault.OUT_OF_RANGE, Fault.UNIT, Fault.PROBE, Fault.TIME, Fault.UNLIKE_PEERS


@dataclass(frozen=True)
class Verdicts:
    """The matrices are [column, row], in the batch's own order of rows."""

    fault: Bytes  # a `Fault`
    flag: Bytes  # a `Flag`
    age: NDArray[np.int32]  # the rows that the fault has lasted, or that the value has been repeated for
    rescalings: Floats | None  # as `rescalings_of` gives them, for the batch's keys
    norms: Records
    since: Floats | None = None  # when the fault began, where there is one
    is_aside: Mask | None = None  # the untimely readings, and those flagged only in hindsight

    @property
    def is_plain(self) -> Mask:
        """The cells with a fault so plain that nothing should be learned from them."""
        return (self.flag == Flag.BAD) | np.isin(self.fault, _PLAIN_FAULTS)
