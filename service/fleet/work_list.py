"""Builds the work list, which has one entry for each device that needs attention."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from cleanlane.faults import FAULT_WORDS, Fault
from service.fleet.judging import JudgedStates
from service.fleet.roster import Roster
from service.fleet.states import State

# What a technician would most likely find, by the name of the fault.
_CAUSES = {
    "out_of_range": "It reports values that cannot be true. The instrument or its wiring has probably failed.",
    "frozen": "It keeps reporting the same value. The instrument is probably stuck, or the logger repeats itself.",
    "dead": "It reads zero or another fixed value. The instrument is probably unplugged, or has no power.",
    "offset": "Its level jumped and stayed there. It was probably moved, or has lost its calibration.",
    "unit": "Its values jumped as if their unit had changed. Check its firmware and its settings.",
    "unlike_peers": "It reads far from all the other sensors. It is probably broken, or was never calibrated.",
    "noisy": "Its values jump about far more than usual. Look for interference or a failing instrument.",
    "intermittent": "Its values jump about now and then. Look for a loose contact.",
    "drift": "It is slowly moving away from what the others predict. It is probably fouled, or needs calibration.",
    "out_of_step": "It no longer follows the other columns and sensors. Check its position and its calibration.",
    "probe": "Several of its columns jumped together. The instrument was probably lifted out or disturbed.",
    "missing": "It still reports, but without this value. That part of it has probably failed.",
    "time": "Its times lie far ahead of its other readings. Its clock is probably wrong.",
    "labelled": "You have marked it as faulty.",
}
_OTHER_CAUSE = "Its values have been doubted for a long time."
_INTERVALS_BEFORE_THE_REST = 100  # a device that stopped so long before a whole fleet did is still listed
_SILENCE = "It has stopped reporting. Check its power and its connection."
_MAINTENANCE = "It is in maintenance, so it raises no alarm."


class Urgency(IntEnum):
    """How urgently a device needs attention, which orders the work list. A lower number is more urgent.

    A device is ranked by the most urgent condition that is true of it.
    """

    BAD = 0
    SILENT = 1
    MISSING = 2
    SUSPECT = 3
    MAINTENANCE = 4
    NONE = 5


@dataclass(frozen=True)
class BrokenColumn:
    """A device's column that has a lasting fault, as it is shown in an entry of the work list."""

    column: str
    state: str
    fault: str
    since: float | None


@dataclass(frozen=True)
class WorkItem:
    """An entry of the work list: one device that needs attention, with the likely cause and its broken columns.

    `since` is when the trouble began, and `last_seen` is when the device last reported. Both are timestamps of
    readings, in seconds since 1970.
    """

    stream: str
    key: str
    state: str  # the name of the device's `Urgency`, in lower case
    cause: str
    since: float | None
    last_seen: float
    is_silent: bool
    columns: list[BrokenColumn]  # the worst first


class TroubledDevices:
    """The devices of one stream that need attention, each with its urgency and the time when its trouble began.

    The stream's roster (its table of sensors) must not change while this object is in use.
    """

    def __init__(self, roster: Roster, judged: JudgedStates) -> None:
        self._roster = roster
        self._judged = judged
        self._is_broken = judged.own_states >= State.SUSPECT
        is_away = (judged.faults == Fault.MAINTENANCE).any(axis=1)
        # If a whole fleet is silent, its feed has stopped. That is one fact, and no fault of each device.
        self.is_all_silent = bool(judged.is_silent.sum() > 1 and (judged.is_silent | is_away).all())
        worst = judged.own_states.max(axis=1, initial=State.ABSENT)
        sightings = roster.sensors["sighting"]
        lead = np.fmax.reduce(sightings["last_seen"], initial=-np.inf) - sightings["last_seen"]
        has_stopped_alone = (lead > _INTERVALS_BEFORE_THE_REST * sightings["interval"]) | (not self.is_all_silent)
        self._is_silent = is_silent = judged.is_silent & has_stopped_alone
        conditions = [worst == State.BAD, is_silent, worst == State.MISSING, worst == State.SUSPECT, is_away]
        urgency = np.select(conditions, list(Urgency)[:-1], Urgency.NONE)
        self.slots = np.flatnonzero(urgency != Urgency.NONE)
        self.urgency = urgency[self.slots]
        starts = np.where(self._is_broken[self.slots], roster.cells["since"][self.slots], np.nan)
        last_seen = sightings["last_seen"][self.slots]
        first_start = np.fmin.reduce(starts, axis=1, initial=np.nan)
        self.since = np.where(self.urgency == Urgency.SILENT, last_seen, first_start)

    def entry(self, place: int) -> WorkItem:
        """Return the work list entry for one device that needs attention.

        `place` is the device's position in this object's parallel arrays `slots`, `urgency` and `since`.
        """
        roster, judged, slot = self._roster, self._judged, self.slots[place]
        lines = sorted(np.flatnonzero(self._is_broken[slot]), key=lambda line: -int(judged.own_states[slot, line]))
        columns = [
            BrokenColumn(
                roster.columns[line],
                State(judged.own_states[slot, line]).word,
                FAULT_WORDS[judged.faults[slot, line]],
                _or_none(roster.cells["since"][slot, line]),
            )
            for line in lines
        ]
        urgency = Urgency(self.urgency[place])
        causes = {Urgency.SILENT: _SILENCE, Urgency.MAINTENANCE: _MAINTENANCE}
        return WorkItem(
            stream=roster.stream,
            key=roster.keys[slot],
            state=urgency.name.lower(),
            cause=causes.get(urgency) or _CAUSES.get(columns[0].fault, _OTHER_CAUSE),
            since=_or_none(self.since[place]),
            last_seen=float(roster.sensors["sighting"]["last_seen"][slot]),
            is_silent=bool(self._is_silent[slot]),
            columns=columns,
        )


@dataclass(frozen=True)
class WorkList:
    """One page of the work list of devices that need attention, with counts over all pages."""

    entries: list[WorkItem]
    total: int  # the number of devices on all pages
    alarms: int  # how many of those devices are not merely in maintenance
    silent_streams: list[str]  # the streams in which every device is silent


def work_list(streams: dict[str, TroubledDevices], offset: int, limit: int) -> WorkList:
    """Return one page of the work list, merged from the troubled devices of several streams.

    The most urgent devices come first. Among equally urgent ones, the oldest trouble comes first.
    """
    each = list(streams.values())
    urgency, since = np.concatenate([one.urgency for one in each]), np.concatenate([one.since for one in each])
    owner = np.arange(len(each)).repeat([len(one.slots) for one in each])
    place = np.concatenate([np.arange(len(one.slots)) for one in each])
    chosen = np.lexsort((since, urgency))[offset : offset + limit]
    return WorkList(
        entries=[each[owner[at]].entry(place[at]) for at in chosen.tolist()],
        total=len(urgency),
        alarms=int(np.count_nonzero(urgency != Urgency.MAINTENANCE)),
        silent_streams=[name for name, one in streams.items() if one.is_all_silent],
    )


def _or_none(seconds: float) -> float | None:
    return None if np.isnan(seconds) else float(seconds)
