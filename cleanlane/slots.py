"""Giving each key a row in arrays of bounded size."""

import json
from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cleanlane.arrays import Ints

Saved: TypeAlias = Mapping[str, NDArray[Any]]  # state as named arrays

NO_SLOT = -1
BYTES_FOR_A_KEY = 200  # in the dictionary, for a key of usual length
_LONGEST_KEY = 200  # characters; a longer one is remembered by its digest
_GROWTH = 1.125
_REFUSALS_TO_FORGET = 20  # times the capacity; then the waiting list is cleared, so that new keys get on it


class Claim(NamedTuple):
    """The slots of a batch's keys."""

    slots: Ints  # `NO_SLOT` for a key that there is no room for
    fresh: list[int]  # the positions of the keys that have just been given theirs


class Slots:
    """Up to `capacity` keys have a slot.

    When all are taken, a new key gets the slot of the longest silent one, but only if it has come twice during that
    silence. So of a fleet that is too large, most sensors keep their slots. With plain eviction of the least
    recently used, sensors that report in turn would each lose theirs just before they need it.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._slots: dict[str, int] = {}  # least recently seen first
        self._last_batch = np.zeros(0, dtype=np.int64)  # by slot: the number of the batch that last had its key
        self._waiting: dict[str, int] = {}  # the same, for keys without a slot
        self._batches = 0
        self._refusals = 0

    def __len__(self) -> int:
        return len(self._slots)

    @property
    def keys(self) -> list[str]:
        """The keys that have a slot. A very long one is given by its digest, which finds the same slot."""
        return list(self._slots)

    def claim(self, keys: list[str]) -> Claim:
        """The slots of a batch's distinct keys."""
        if max(map(len, keys)) > _LONGEST_KEY:
            keys = list(map(_shortened, keys))
        self._batches += 1
        slots = [self._slots.pop(key, NO_SLOT) for key in keys]
        self._slots.update((key, slot) for key, slot in zip(keys, slots, strict=True) if slot != NO_SLOT)
        self._last_batch[[slot for slot in slots if slot != NO_SLOT]] = self._batches

        fresh = []
        for position in [position for position, slot in enumerate(slots) if slot == NO_SLOT]:
            slots[position] = self._admit(keys[position])
            if slots[position] != NO_SLOT:
                fresh.append(position)
        return Claim(np.array(slots), fresh)

    def find(self, keys: Iterable[str]) -> Ints:
        """The slots that these keys have now, or `NO_SLOT`. It does not count as a use of them."""
        return np.array([self._slots.get(_shortened(key), NO_SLOT) for key in keys], dtype=np.int64)

    def make_room(self, held: NDArray[Any]) -> None:
        """Grow an array in place until it has a row for each slot. No view of it may be in use."""
        if len(self) > len(held):
            rows = min(int(_GROWTH * len(self)), self._capacity)
            held.resize((rows, *held.shape[1:]), refcheck=False)

    def saved(self) -> Saved:
        """All that `restore` needs."""
        fields = {"slots": self._slots, "waiting": self._waiting, "batches": self._batches, "refusals": self._refusals}
        return {"keys": np.frombuffer(json.dumps(fields).encode(), np.uint8), "last_batch": self._last_batch}

    def restore(self, saved: Saved) -> None:
        """Go on from what was saved. Raises ValueError if that has more keys than there is room for."""
        fields = json.loads(saved["keys"].tobytes())
        if len(fields["slots"]) > self._capacity:
            raise ValueError("it holds more sensors than limits.max_state_bytes now allows")
        self._slots = fields["slots"]
        self._waiting = fields["waiting"]
        self._batches = fields["batches"]
        self._refusals = fields["refusals"]
        self._last_batch = saved["last_batch"].copy()

    def _admit(self, key: str) -> int:
        slot = len(self) if len(self) < self._capacity else self._take_over(key)
        if slot != NO_SLOT:
            self._slots[key] = slot
            self.make_room(self._last_batch)
            self._last_batch[slot] = self._batches
        return slot

    def _take_over(self, key: str) -> int:
        """The slot of the longest silent key, if this one has come before during that silence."""
        longest_silent = next(iter(self._slots), None)
        if longest_silent is not None and self._waiting.get(key, 0) > self._last_batch[self._slots[longest_silent]]:
            del self._waiting[key]
            return self._slots.pop(longest_silent)
        self._refusals += 1
        if self._refusals > _REFUSALS_TO_FORGET * self._capacity:
            self._waiting.clear()
            self._refusals = 0
        if key in self._waiting or len(self._waiting) < self._capacity:
            self._waiting[key] = self._batches
        return NO_SLOT


def _shortened(key: str) -> str:
    return key if len(key) <= _LONGEST_KEY else sha256(key.encode()).hexdigest()
