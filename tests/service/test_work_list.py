"""Test which devices are listed as needing attention, when a whole fleet has stopped reporting."""

import time

import numpy as np

from cleanlane.labels.label import NO_LABELS, Label, Labels, Verdict
from cleanlane.schema.model import Schema
from service.fleet.judging import judged
from service.fleet.roster import Roster
from service.fleet.sightings import Arrival
from service.fleet.states import State, StateChange
from service.fleet.work_list import TroubledDevices, work_list

LAST_SEEN = {"frozen": 9e6, "sound": 9e6, "long gone": 1e6}


def listed(labels):
    roster = Roster("s")
    states = np.full((1, 3), State.GOOD, np.uint8)
    roster.note(
        [Arrival(list(LAST_SEEN), np.arange(3), np.array([*LAST_SEEN.values()]), ("x",), states, 60)], time.time()
    )
    roster.apply(StateChange("s", "frozen", "x", "bad", "frozen", 5e6, 9e6, 1))
    for key, seconds in LAST_SEEN.items():
        roster.apply(StateChange("s", key, None, "silent", None, seconds, seconds, 2))
    found = work_list({"s": TroubledDevices(roster, judged(roster, labels, Schema(())))}, 0, 10)
    assert found.silent_streams == ["s"]
    return {entry.key: entry.state for entry in found.entries}


def test_a_silent_stream_is_said_once_and_hides_no_broken_device():
    assert listed(NO_LABELS) == {"frozen": "bad", "long gone": "silent"}


def test_maintenance_ends_the_alarm_of_a_silent_device_but_only_while_it_lasts():
    assert listed(Labels([Label(Verdict.MAINTENANCE, "long gone", start=2e6)]))["long gone"] == "maintenance"
    assert listed(Labels([Label(Verdict.MAINTENANCE, "long gone", start=0, end=2e6)]))["long gone"] == "silent"
