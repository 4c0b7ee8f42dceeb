"""Assigns each sensor's key a slot, which is its row in state arrays of bounded size."""

import json
from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cleanlane.arrays import Ints

Saved: TypeAlias = Mapping[str, NDArray[Any]]  # state as named arrays

NO_SLOT = -1
BYTES_FOR_A_KEY = 200  # the memory that a key of usual length takes in the dictionary of slots
_LONGEST_KEY = 200  # characters; a longer one is remembered by its digest
_GROWTH = 1.125
# After this many refusals for each slot, the waiting list is cleared, so that new keys can get on it.
_REFUSALS_TO_FORGET = 20


class Claim(NamedTuple):
    """The slots (rows in the state arrays) that `Slots.claim` has found or assigned for a batch's keys."""

    slots: Ints  # `NO_SLOT` for a key that there is no room for
    fresh: list[int]  # the positions of the keys that have just been given a slot


class Slots:
    """Assigns a slot, which is a row number in the arrays of sensor state, to each of up to `capacity` keys.

    When all slots are taken, a new key gets the slot of the key that has been silent the longest. That happens only if
    the new key has come twice during that silence. So in a fleet that is too large, most sensors keep their slots. If
    the least recently used key were simply evicted, sensors that report in turn would each lose their slot just before
    they need it.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._slots: dict[str, int] = {}  # least recently seen first
        self._last_batch = np.zeros(0, dtype=np.int64)  # by slot: the number of the batch that last had its key
        self._waiting: dict[str, int] = {}  # for each key without a slot, the number of its last batch
        self._batches = 0
        self._refusals = 0

    def __len__(self) -> int:
        return len(self._slots)

    @property
    def keys(self) -> list[str]:
        """The sensors' keys that have a slot (a row in the state arrays), least recently seen first.

        A very long key is listed as its SHA-256 digest. Looking up the digest finds the same slot as the key does.
        """
        return list(self._slots)

    def claim(self, keys: list[str]) -> Claim:
        """Return the slot (row in the state arrays) of each of a batch's distinct keys, and note them as seen.

        A new key is assigned a slot if there is room, and otherwise gets `NO_SLOT`. The result also says which keys
        have just got their slot.
        """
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
        """Return the slot (row in the state arrays) that each key has now, or `NO_SLOT` if it has none.

        In contrast to `claim`, this assigns no slots and does not note the keys as seen.
        """
        return np.array([self._slots.get(_shortened(key), NO_SLOT) for key in keys], dtype=np.int64)

    def make_room(self, held: NDArray[Any]) -> None:
        """Grow the array `held` in place, if needed, so that it has a row for each sensor that has been assigned one.

        No view of the array may be in use, because its memory can move.
        """
        if len(self) > len(held):
            rows = min(int(_GROWTH * len(self)), self._capacity)
            held.resize((rows, *held.shape[1:]), refcheck=False)

    def saved(self) -> Saved:
        """Return which sensor has which row of the state arrays, as named arrays that `restore` can read."""
        fields = {"slots": self._slots, "waiting": self._waiting, "batches": self._batches, "refusals": self._refusals}
        return {"keys": np.frombuffer(json.dumps(fields).encode(), np.uint8), "last_batch": self._last_batch}

    def restore(self, saved: Saved) -> None:
        """Replace the record of which sensor has which row of the state arrays with one that `saved` returned.

        Raises `ValueError` if the saved record has more sensors than the capacity allows.
        """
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
        """Free a slot (a row in the state arrays) for a new sensor's `key` and return it, or return `NO_SLOT`.

        The sensor that has been silent the longest loses its slot, but only if the new key was already refused once
        during that silence. Otherwise the key is refused, and is put on a waiting list if the list has room.
        """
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
