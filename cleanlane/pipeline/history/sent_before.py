"""Remembers which readings each sensor has sent, to recognise a reading that comes again in a later batch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cleanlane.arrays import Ints, Mask
from cleanlane.io.cells.keys import occurrences
from cleanlane.schema.readings import Readings
from cleanlane.slots import BYTES_FOR_A_KEY, NO_SLOT, Saved, Slots

DEPTH = 1024  # the number of readings that are remembered for each key
BYTES_FOR_RECENT = 4 * DEPTH + 16 + BYTES_FOR_A_KEY
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # odd, with its bits well spread


class Recent:
    """Recognises resent readings, by keeping a ring buffer of the digests of each sensor's last 1,024 readings.

    A reading is looked up only if its time is not later than the newest that its sensor has sent.
    """

    def __init__(self, max_keys: int) -> None:
        self._slots = Slots(max_keys)
        self._arrays: dict[str, NDArray[Any]] = {
            "digests": np.zeros((0, DEPTH), np.uint32),
            "newest": np.zeros(0),
            "written": np.zeros(0, np.int64),
        }

    def advance(self, readings: Readings) -> Mask:
        """Return a [column, row] mask of the cells that an earlier batch already brought, and remember the other cells.

        A repeat has the same time and the same numbers. A wide table is compared by whole rows, and a long table value
        by value. A batch without times has no repeats.
        """
        is_repeat = np.zeros(readings.values.shape, dtype=bool)
        if readings.times is None:
            return is_repeat
        if readings.sources is None:
            line, row = np.zeros(len(readings), dtype=np.int64), np.arange(len(readings))
            digests = _digests(readings.times, *readings.values)
        else:
            line, row = np.nonzero(readings.table_rows >= 0)
            digests = _digests(readings.times[row], line.astype(np.float64), readings.values[line, row])
        slot = self._claim(readings.keys)[readings.key_of_row[row]]
        held, newest, written = self._arrays.values()
        has_slot = slot != NO_SLOT
        is_known = np.zeros(len(row), dtype=bool)
        late = np.flatnonzero(has_slot)
        late = late[readings.times[row[late]] <= newest[slot[late]]]
        for start in range(0, len(late), DEPTH):
            some = late[start : start + DEPTH]
            is_known[some] = (held[slot[some]] == digests[some, None]).any(axis=1)

        new = np.flatnonzero(has_slot & ~is_known)
        new = new[np.argsort(row[new], kind="stable")]
        if len(new):
            held[slot[new], (written[slot[new]] + occurrences(slot[new])) % DEPTH] = digests[new]
            np.add.at(written, slot[new], 1)
            np.maximum.at(newest, slot[new], readings.times[row[new]])
        is_repeat[slice(None) if readings.sources is None else line[is_known], row[is_known]] = True
        return is_repeat

    def saved(self) -> Saved:
        """Return all remembered digests as named arrays, for `restore`.

        The arrays are not copied.
        """
        return {**self._slots.saved(), **self._arrays}

    def restore(self, saved: Saved) -> None:
        """Replace all remembered digests with those that `saved` returned."""
        self._slots.restore(saved)
        self._arrays = {name: np.require(saved[name], requirements="O") for name in self._arrays}

    def part(self, keys: list[str]) -> Saved:
        """Return a copy of the digests of the given sensors' recent readings, for `merge`.

        A sensor for which there was no room has no digests.
        """
        slots = self._claim(keys)
        part = {name: held[slots] for name, held in self._arrays.items()}
        _blank(part, slots == NO_SLOT)
        return part

    def merge(self, keys: list[str], part: Saved) -> None:
        """Copy in the sensors' digests that another instance's `part` returned, as far as there is room for them."""
        slots = self._claim(keys)
        for name, held in self._arrays.items():
            held[slots[slots != NO_SLOT]] = part[name][slots != NO_SLOT]

    def _claim(self, keys: list[str]) -> Ints:
        slots, fresh = self._slots.claim(keys)
        for held in self._arrays.values():
            self._slots.make_room(held)
        _blank(self._arrays, slots[fresh])
        return slots


def _blank(arrays: dict[str, NDArray[Any]], sensors: Ints | Mask) -> None:
    """Reset the given sensors' entries in the arrays, as if those sensors had sent nothing."""
    for name, held in arrays.items():
        held[sensors] = -np.inf if name == "newest" else 0


def _digests(*lines: NDArray[np.float64]) -> NDArray[np.uint32]:
    state = np.zeros(len(lines[0]), np.uint64)
    for line in lines:
        state = (state ^ np.where(np.isnan(line), np.inf, line).view(np.uint64)) * _MIXER
        state ^= state >> np.uint64(32)
    return state.astype(np.uint32)
