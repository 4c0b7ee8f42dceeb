"""A batch as numbers."""

from dataclasses import dataclass
from typing import NamedTuple

from cleanlane.arrays import Floats, Ints, Mask


class Places(NamedTuple):
    """The sensor and the time of each row of a table."""

    key_of_row: Ints  # positions in `keys`
    keys: list[str]  # in order of first appearance; "" for no key
    times: Floats | None  # seconds since 1970


@dataclass(frozen=True)
class Readings:
    """A batch as numbers, in the order of its rows. Matrices have one line for each of `Schema.numbers`."""

    values: Floats  # NaN where missing, coded as missing, unreadable or outside the declared range
    as_sent: Floats  # with the codes and the out-of-range values still in
    unreadable: Mask
    times: Floats | None
    key_of_row: Ints  # this and the next: as in `Places`
    keys: list[str]

    def __len__(self) -> int:
        return len(self.key_of_row)
