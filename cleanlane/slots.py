"""Giving each key a row in arrays of bounded size."""

from hashlib import sha256
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cleanlane.arrays import Ints

_LONGEST_KEY = 200  # characters; a longer one is remembered by its digest


class Slots:
    """Past `max_keys`, the key that has been silent longest gives up its slot."""

    def __init__(self, max_keys: int) -> None:
        self._max_keys = max_keys
        self._slots: dict[str, int] = {}  # least recently seen first

    def claim(self, keys: list[str]) -> tuple[Ints, list[int]]:
        """Each key's slot, and the positions of the keys that had none."""
        if max(map(len, keys)) > _LONGEST_KEY:
            keys = [key if len(key) <= _LONGEST_KEY else sha256(key.encode()).hexdigest() for key in keys]
        slots = [self._slots.pop(key, -1) for key in keys]
        fresh = [position for position, slot in enumerate(slots) if slot < 0]
        taken = len(self._slots) + len(keys) - len(fresh)
        for position in fresh:
            if taken >= self._max_keys and self._slots:
                slots[position] = self._slots.pop(next(iter(self._slots)))
            else:
                slots[position] = taken
                taken += 1
        self._slots.update(zip(keys, slots, strict=True))
        return np.array(slots), fresh

    def with_room(self, held: NDArray[Any]) -> NDArray[Any]:
        """An array with a row for each slot in use: this one, or a larger copy."""
        if (taken := len(self._slots)) <= len(held):
            return held
        size = max(taken, min(2 * taken, self._max_keys))
        return np.concatenate([held, np.zeros((size - len(held), *held.shape[1:]), held.dtype)])
