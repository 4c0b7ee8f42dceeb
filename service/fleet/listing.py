"""Filters, orders and counts the states of a stream's sensor columns.

In this module, a cell is one column of one sensor.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Bytes, Ints
from cleanlane.faults import FAULT_WORDS
from service.fleet.judging import JudgedStates
from service.fleet.roster import Roster
from service.fleet.states import STATES, State, iso_time


@dataclass(frozen=True)
class SensorHealth:
    """The current state of one column of one sensor, as `/v1/sensors` lists it.

    `since` is when the state began, and `last_seen` is when the sensor last reported. Both are timestamps of readings,
    in ISO 8601.
    """

    stream: str
    key: str | None
    column: str
    state: str
    fault: str | None
    since: str | None  # null if the column's state has never changed
    last_seen: str


@dataclass(frozen=True)
class SensorFilter:
    """A filter that selects which sensor columns to list. A field that is empty or None matches everything."""

    stream: str | None = None
    key: str | None = None
    column: str | None = None
    states: Collection[str] = ()
    faults: Collection[str] = ()
    search: str = ""  # a part of the key or of the column's name
    sees_past_silence: bool = False  # whether a silent sensor's columns count by the states that they had before


class Selection:
    """The sensor columns of one stream that match a filter, which can be counted and paged by state.

    The stream's roster (its table of sensors) must not change while the selection is in use.
    """

    def __init__(self, roster: Roster, judged: JudgedStates, wanted: SensorFilter) -> None:
        self._roster = roster
        self._faults = judged.faults
        self._wanted = wanted
        self._states = _states_under(roster, judged, wanted)

    def count(self, state: State) -> int:
        """Return how many of the selected sensor columns are in this state."""
        if self._wanted.states and state.word not in self._wanted.states:
            return 0
        return int(np.count_nonzero(self._states == state.value))

    def page(self, state: State, start: int, stop: int) -> list[SensorHealth]:
        """Return the selected sensor columns that are in this state, from position `start` up to `stop`.

        Columns are ordered by sensor key and column name. In a broken state (SUSPECT or worse), they are ordered first
        by when that state began.
        """
        roster = self._roster
        is_in_state = self._states == state.value
        by_name = np.array(sorted(range(len(roster.columns)), key=roster.columns.__getitem__))
        slots = roster.by_key()
        slots = slots[is_in_state.any(axis=1)[slots]]
        if state < State.SUSPECT:
            slots = slots[:stop]
        rank, place = np.nonzero(is_in_state[slots][:, by_name])
        slots = slots[rank]
        lines = by_name[place]
        since = self._since(state, slots, lines)
        order = np.argsort(since, kind="stable") if state >= State.SUSPECT else np.arange(len(slots))
        return [self._described(state, slots[at], lines[at], since[at]) for at in order[start:stop].tolist()]

    def _since(self, state: State, slots: Ints, lines: Ints) -> np.ndarray:
        if state is State.SILENT:
            return self._roster.sensors["sighting"]["last_seen"][slots]
        return self._roster.cells["since"][slots, lines]

    def _described(self, state: State, slot: int, line: int, since: float) -> SensorHealth:
        roster = self._roster
        fault = 0 if state is State.SILENT else self._faults[slot, line]
        return SensorHealth(
            stream=roster.stream,
            key=roster.keys[slot] or None,
            column=roster.columns[line],
            state=state.word,
            fault=FAULT_WORDS[fault] if fault else None,
            since=None if np.isnan(since) else iso_time(since),
            last_seen=iso_time(roster.sensors["sighting"]["last_seen"][slot]),
        )


def _states_under(roster: Roster, judged: JudgedStates, wanted: SensorFilter) -> Bytes:
    """Return the state of each [sensor, column], with ABSENT where the filter excludes the key, column or fault.

    The filter's `states` are not applied here.
    """
    states = judged.own_states.copy() if wanted.sees_past_silence else judged.states()
    if wanted.key is not None:
        states[np.arange(len(states)) != roster.slots.get(wanted.key, -1)] = State.ABSENT
    if wanted.column is not None:
        states[:, [column != wanted.column for column in roster.columns]] = State.ABSENT
    if wanted.search:
        is_in_name = np.array([wanted.search.casefold() in column.casefold() for column in roster.columns], dtype=bool)
        states[~(roster.keys_with(wanted.search)[:, None] | is_in_name)] = State.ABSENT
    if wanted.faults:
        has_fault = np.isin(judged.faults, [FAULT_WORDS.index(fault) for fault in wanted.faults])
        states[~has_fault | (states == State.SILENT)] = State.ABSENT
    return states


def count_cells(judged: JudgedStates) -> Counter[tuple[str, str]]:
    """Return how many of a stream's sensor columns there are with each (state, fault) pair.

    Every state appears at least with the fault "none", even if that count is 0.
    """
    states = judged.states()
    counts: Counter[tuple[str, str]] = Counter()
    for word, state in STATES.items():
        is_in_state = states == state.value
        counts[word, "none"] = 0
        if state in (State.GOOD, State.UNCHECKED, State.SILENT):
            counts[word, "none"] = int(np.count_nonzero(is_in_state))
        elif is_in_state.any():
            faults, numbers = np.unique(judged.faults[is_in_state], return_counts=True)
            counts.update({(word, FAULT_WORDS[fault]): int(n) for fault, n in zip(faults, numbers, strict=True)})
    return counts
