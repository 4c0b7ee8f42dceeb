"""Holds one stream's sensors and the states of their columns in NumPy arrays.

A sensor's index in the arrays is called its slot, and a column's index is called its line.
"""

import math
from collections.abc import Sequence
from itertools import compress

import numpy as np

from cleanlane.arrays import Bytes, Floats, Ints, Mask
from cleanlane.faults import FAULT_WORDS
from service.fleet.sightings import SIGHTING, Arrival, Sightings, advanced
from service.fleet.states import STATES, State, StateChange

MOST_SENSORS = 500_000  # further sensors are cleaned, but not listed
_GROWTH = 1.25
_SENSOR = np.dtype(
    [
        ("sighting", SIGHTING),
        ("is_own", "?"),  # whether this server was the last to receive the sensor's readings
        ("is_unsaved", "?"),  # whether the sighting has changed since it was stored; `is_unshared`: since it was sent
        ("is_unshared", "?"),
        ("is_silent", "?"),
        ("silence_changed", "f8"),  # the `StateChange.time` at which `is_silent` last changed
    ]
)
_CELL = np.dtype(
    [
        ("plain", "u1"),  # the `State` apart from any episode
        ("episode", "u1"),  # the `State` of the column's ongoing episode; 0 for none
        ("fault", "u1"),
        ("since", "f8"),  # when the column's state began; NaN if the state has never changed
        ("changed", "f8"),  # the `StateChange.time` of the column's last change
    ]
)
_NEW_SENSOR = np.array(((np.nan, np.nan, np.nan, np.nan), False, False, False, False, 0), _SENSOR)
_NEW_CELL = np.array((State.ABSENT, 0, 0, np.nan, 0), _CELL)


class Roster:
    """The table of one stream's sensors: when each last reported, and the state of each of its columns.

    Each sensor has a slot, which is its index in `keys` and in the arrays. Only one thread may use a roster at a time.
    """

    def __init__(self, stream: str) -> None:
        self.stream = stream
        self.keys: list[str] = []
        self.columns: list[str] = []
        self.slots: dict[str, int] = {}
        self._sensors = np.full(0, _NEW_SENSOR)  # `_sensors` and `_cells` have spare rows for new sensors
        self._cells = np.full((0, 0), _NEW_CELL)
        self._by_key = np.empty(0, dtype=np.int64)
        self._folded_keys: list[str] = []

    @property
    def sensors(self) -> np.ndarray:
        """A writable view of the per-sensor records, in the order of `keys`.

        A record says when its sensor last reported, how often it usually does, and whether it is silent. It also says
        whether those times have yet to be saved, or sent to other `serve` processes.
        """
        return self._sensors[: len(self.keys)]

    @property
    def cells(self) -> np.ndarray:
        """A writable view of the state record of each column of each sensor, shaped [sensor, column]."""
        return self._cells[: len(self.keys)]

    def by_key(self) -> Ints:
        """Return the sensors' slots (array indices) sorted by key, an order that all `serve` processes share."""
        if len(self._by_key) < len(self.keys):
            slots = [*self._by_key.tolist(), *range(len(self._by_key), len(self.keys))]  # mostly sorted already
            self._by_key = np.array(sorted(slots, key=self.keys.__getitem__))
        return self._by_key

    def keys_with(self, text: str) -> Mask:
        """Return a mask of the sensors whose key contains this text, ignoring letter case."""
        self._folded_keys += [key.casefold() for key in self.keys[len(self._folded_keys) :]]
        folded = text.casefold()
        return np.array([folded in key for key in self._folded_keys], dtype=bool)

    def note(self, arrivals: Sequence[Arrival], now: float) -> tuple[Ints, Floats]:
        """Update when sensors last reported, and their columns' states, from batches that all have the same columns.

        Return the slots (array indices) of the batches' sensors, and the time of each sensor's earliest reading in the
        batches.
        """
        slot_of_row = np.concatenate([self._claim(arrival.keys)[arrival.key_of_row] for arrival in arrivals])
        times = np.concatenate([arrival.times for arrival in arrivals])
        order = np.lexsort((times, slot_of_row))
        order = order[slot_of_row[order] < MOST_SENSORS]
        slots, starts, counts = np.unique(slot_of_row[order], return_index=True, return_counts=True)
        last_rows = order[starts + counts - 1]

        before = self._sensors["sighting"][slots]
        after = advanced(before, times[order[starts]], times[last_rows], counts, arrivals[-1].interval, now)
        self._sensors["sighting"][slots] = after
        for mark in ("is_own", "is_unsaved", "is_unshared"):
            self._sensors[mark][slots] = True
        states = np.concatenate([arrival.states for arrival in arrivals], axis=1)
        self._set_plain_states(slots, arrivals[-1].columns, states[:, last_rows].T)
        return slots, times[order[starts]]

    def sightings(self, slots: Ints) -> Sightings:
        """Return a copy of when the sensors at these array indices last reported, and of their columns' states.

        The copy is for the data folder, or for other `serve` processes.
        """
        keys = [self.keys[slot] for slot in slots.tolist()]
        sensors = self._sensors[slots]
        states = self._cells["plain"][slots]
        return Sightings(self.stream, keys, list(self.columns), sensors["sighting"], states, sensors["is_own"])

    def merge(self, sightings: Sightings, *, is_stored: bool) -> None:
        """Adopt each record of when a sensor last reported that is newer than this table's, adding any unknown sensors.

        `is_stored` is True if the records come from the data folder, and False if they come from another `serve`.
        """
        slots = self._claim(sightings.keys)
        taken = np.flatnonzero(slots < MOST_SENSORS)
        is_older = sightings.records["last_heard"][taken] <= self._sensors["sighting"]["last_heard"][slots[taken]]
        taken = taken[~is_older]
        slots = slots[taken]
        self._sensors["sighting"][slots] = sightings.records[taken]
        self._sensors["is_own"][slots] = sightings.is_own[taken] & is_stored
        self._sensors["is_unsaved"][slots] = not is_stored
        self._set_plain_states(slots, sightings.columns, sightings.states[taken])

    def episode_of(self, key: str, column: str) -> tuple[int, int]:
        """Return the `State` and the `Fault` of the ongoing lasting fault in a sensor's column, or (0, 0) for none."""
        if key not in self.slots or column not in self.columns:
            return 0, 0
        cell = self._cells[self.slots[key], self.columns.index(column)]
        return int(cell["episode"]), int(cell["fault"])

    def apply(self, change: StateChange, *, unless_outdated: bool = False) -> bool:
        """Apply a change of state to a sensor or to one of its columns, and return whether it was applied.

        The change is not applied if its sensor is new and the table already has `MOST_SENSORS`. With `unless_outdated`,
        it is also not applied if the table has a change that is at least as recent for the same column, or, for a
        change to a whole sensor, for that sensor's silence.
        """
        slot = self.slots[change.key] if change.key in self.slots else self._claim([change.key])[0]
        if slot == MOST_SENSORS:
            return False
        sensor = self._sensors[slot]
        if math.isnan(sensor["sighting"]["last_seen"]):  # its sighting is lost, or has yet to come
            sensor["sighting"]["last_seen"] = change.last_seen
            sensor["sighting"]["last_heard"] = change.time - 1
        if change.column is None:
            if unless_outdated and change.time <= sensor["silence_changed"]:
                return False
            sensor["is_silent"] = not change.is_recovery
            sensor["silence_changed"] = change.time
            if not self._cells["plain"][slot].any():
                self._cells["plain"][slot] = State.UNCHECKED
            return True
        line = self._lines_of([change.column])[0]
        cell = self._cells[slot, line]
        if unless_outdated and change.time <= cell["changed"]:
            return False
        episode = 0 if change.is_recovery else STATES[change.state].value
        fault = FAULT_WORDS.index(change.fault) if change.fault in FAULT_WORDS else 0
        self._cells[slot, line] = cell["plain"], episode, fault, change.since, change.time
        return True

    def keep_only(self, is_kept: Mask) -> None:
        """Remove every sensor for which the mask is false. The remaining sensors get new slots (array indices)."""
        self._sensors = self.sensors[is_kept]
        self._cells = self.cells[is_kept]
        self._sensors["is_unsaved"] = True
        self.keys = list(compress(self.keys, is_kept))
        self.slots = {key: slot for slot, key in enumerate(self.keys)}
        self._by_key = np.empty(0, dtype=np.int64)
        self._folded_keys = []

    def _claim(self, keys: list[str]) -> Ints:
        """Return the slot (array index) of each of these sensor keys, adding the new keys to the roster.

        A key for which there is no room gets the value `MOST_SENSORS`.
        """
        for key in [key for key in keys if key not in self.slots][: MOST_SENSORS - len(self.keys)]:
            self.slots[key] = len(self.keys)
            self.keys.append(key)
        if len(self.keys) > len(self._sensors):
            more = int(_GROWTH * len(self.keys)) - len(self._sensors)
            self._sensors = np.concatenate([self._sensors, np.full(more, _NEW_SENSOR)])
            self._cells = np.concatenate([self._cells, np.full((more, len(self.columns)), _NEW_CELL)])
        return np.array([self.slots.get(key, MOST_SENSORS) for key in keys], dtype=np.int64)

    def _lines_of(self, columns: Sequence[str]) -> list[int]:
        if new := [column for column in columns if column not in self.columns]:
            self.columns += new
            self._cells = np.concatenate([self._cells, np.full((len(self._cells), len(new)), _NEW_CELL)], axis=1)
        return [self.columns.index(column) for column in columns]

    def _set_plain_states(self, slots: Ints, columns: Sequence[str], states: Bytes) -> None:
        """Set the states that these sensors' columns have when no lasting fault is counted: GOOD, UNCHECKED or ABSENT.

        `states` is shaped [sensor, column], in the order of `slots` (the sensors' array indices) and `columns`. Any
        other column becomes ABSENT for these sensors.
        """
        lines = self._lines_of(columns)
        whole = np.full((len(slots), len(self.columns)), State.ABSENT, np.uint8)
        whole[:, lines] = states
        self._cells["plain"][slots] = whole
