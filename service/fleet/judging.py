"""The states that users see, which are health's states as their own verdicts and settings leave them.

Health hears of a verdict only with a sensor's next reading. This applies it at once, and stores nothing.
"""

import time
from typing import NamedTuple

import numpy as np

from cleanlane.arrays import Bytes, Floats, Mask
from cleanlane.faults import FAULT_WORDS, Fault
from cleanlane.labels.label import Label, Labels, Verdict
from cleanlane.schema.model import Schema
from service.fleet.roster import Roster
from service.fleet.states import State

_OUTCOMES = {
    Verdict.SOUND: (State.GOOD, Fault.NONE),
    Verdict.FAULTY: (State.BAD, Fault.LABELLED),
    Verdict.MAINTENANCE: (State.UNCHECKED, Fault.MAINTENANCE),
}


class JudgedStates(NamedTuple):
    """The state of each cell of a roster, as [slot, line]."""

    own_states: Bytes  # whether or not its sensor is silent
    faults: Bytes
    is_silent: Mask  # by slot. A sensor that is in maintenance is never silent

    def states(self) -> Bytes:
        """Return the `State` that is listed for each cell. Silence covers all else."""
        is_covered = self.is_silent[:, None] & (self.own_states != State.ABSENT)
        return np.where(is_covered, np.uint8(State.SILENT), self.own_states)


def judged(roster: Roster, labels: Labels, schema: Schema) -> JudgedStates:
    """Return the roster's states under these verdicts, and without the faults that the settings ignore."""
    cells = roster.cells
    plain, episodes, faults = cells["plain"], cells["episode"].copy(), cells["fault"].copy()
    ignored = [(slice(None), column.name, column.ignore) for column in schema.numbers]
    ignored += [(_slots_of(own.key, roster), own.column, own.ignore) for own in schema.sensors if own.ignore]
    for slots, column, words in ignored:
        if words and column in roster.columns:
            place = slots, roster.columns.index(column)
            is_ignored = np.isin(faults[place], [FAULT_WORDS.index(word) for word in words])
            episodes[place][is_ignored] = faults[place][is_ignored] = 0
    states = np.maximum(plain, episodes)

    last_seen = roster.sensors["sighting"]["last_seen"]
    is_silent = roster.sensors["is_silent"]
    present = _present(roster) if len(labels) else last_seen
    for label in labels:
        if label.verdict in _OUTCOMES and (label.column is None or label.column in roster.columns):
            slots = _slots_of(label.key, roster)
            holds = _covers(label, last_seen[slots])
            if label.verdict is Verdict.MAINTENANCE:
                holds = np.where(is_silent[slots], _covers(label, present[slots]), holds)
            if holds.any():
                line = roster.columns.index(label.column) if label.column else None
                block = slots, slice(None) if line is None else slice(line, line + 1)
                is_overruled = holds[:, None] & (states[block] != State.ABSENT)
                states[block][is_overruled], faults[block][is_overruled] = _OUTCOMES[label.verdict]
    is_away = in_maintenance(roster, labels)
    if is_away.any():
        is_overruled = is_away[:, None] & (states != State.ABSENT)
        states[is_overruled], faults[is_overruled] = _OUTCOMES[Verdict.MAINTENANCE]
    return JudgedStates(states, faults, is_silent & ~is_away)


def in_maintenance(roster: Roster, labels: Labels) -> Mask:
    """Return for each slot whether the whole sensor is in maintenance by now, even if it has not reported since."""
    is_away = np.zeros(len(roster.keys), dtype=bool)
    if whole := [label for label in labels if label.verdict is Verdict.MAINTENANCE and label.column is None]:
        present = _present(roster)
        for label in whole:
            slots = _slots_of(label.key, roster)
            is_away[slots] |= _covers(label, present[slots])
    return is_away


def _present(roster: Roster) -> Floats:
    """Return the time that each sensor's clock would show now. In a replay, the other sensors' times run ahead."""
    sightings = roster.sensors["sighting"]
    own = sightings["last_seen"] + (time.time() - sightings["last_heard"])
    newest = np.fmax.reduce(sightings["last_seen"], initial=-np.inf)
    return np.fmax(own, min(newest, time.time()))


def _slots_of(key: str | None, roster: Roster) -> slice:
    """Return a slice, so that indexing with it gives a view. None stands for every sensor."""
    if key is None:
        return slice(None)
    return slice(roster.slots[key], roster.slots[key] + 1) if key in roster.slots else slice(0)


def _covers(label: Label, times: Floats) -> Mask:
    return (label.start <= times) & (times <= label.end)
