"""Applies users' verdicts and `ignore` settings to the states that the health tests found, for users to see.

The health tests learn of a verdict only with a sensor's next reading. This module applies the verdict at once, and
stores nothing.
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
    """The state and the fault of each column of each sensor in a stream, after users' verdicts are applied.

    `own_states` and `faults` are shaped [sensor, column], in the order of the stream's `Roster`.
    """

    own_states: Bytes  # each column's state, regardless of whether its sensor is silent
    faults: Bytes
    is_silent: Mask  # one for each sensor. A sensor that is in maintenance is never silent

    def states(self) -> Bytes:
        """Return the `State` to list for each [sensor, column], where every column of a silent sensor is SILENT.

        A column that the sensor does not have stays ABSENT.
        """
        is_covered = self.is_silent[:, None] & (self.own_states != State.ABSENT)
        return np.where(is_covered, np.uint8(State.SILENT), self.own_states)


def judged(roster: Roster, labels: Labels, schema: Schema) -> JudgedStates:
    """Return the states of a stream's sensor columns, after applying the user's verdicts and `ignore` settings.

    A verdict overrules the health tests if its period covers the sensor's latest reading. A verdict of maintenance also
    holds for a sensor that has not reported since the maintenance began. `roster`, the table of the stream's sensors,
    is not changed.
    """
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
    """Return a mask of a stream's sensors that are in maintenance now, by a user's verdict on all their columns.

    A sensor counts even if it has not reported since the maintenance began.
    """
    is_away = np.zeros(len(roster.keys), dtype=bool)
    if whole := [label for label in labels if label.verdict is Verdict.MAINTENANCE and label.column is None]:
        present = _present(roster)
        for label in whole:
            slots = _slots_of(label.key, roster)
            is_away[slots] |= _covers(label, present[slots])
    return is_away


def _present(roster: Roster) -> Floats:
    """Return the time that each sensor's own clock would show now, in seconds since 1970.

    That is the time of the sensor's last reading, plus the time that has passed since that reading arrived. When old
    readings are sent in quick succession, their times run faster than the real clock. So the time of the newest reading
    of any sensor is taken if it is later, but not past the real time.
    """
    sightings = roster.sensors["sighting"]
    own = sightings["last_seen"] + (time.time() - sightings["last_heard"])
    newest = np.fmax.reduce(sightings["last_seen"], initial=-np.inf)
    return np.fmax(own, min(newest, time.time()))


def _slots_of(key: str | None, roster: Roster) -> slice:
    """Return the slice of a stream's per-sensor arrays that selects the sensor with this key, or all for None.

    An unknown key gives an empty slice. A slice is used so that indexing with it gives a view.
    """
    if key is None:
        return slice(None)
    return slice(roster.slots[key], roster.slots[key] + 1) if key in roster.slots else slice(0)


def _covers(label: Label, times: Floats) -> Mask:
    return (label.start <= times) & (times <= label.end)
