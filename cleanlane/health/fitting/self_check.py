"""Runs health's finished tests on the sample, and loosens those that fire too often.

A test that fires again and again is describing normal behaviour.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Ints, Mask
from cleanlane.faults import Fault, Flag
from cleanlane.health.fitting.margins import PARTS
from cleanlane.health.judgements import Judgements
from cleanlane.health.profile import Profile
from cleanlane.health.records import BRIEF, FLAT, JUMP, RELATION, ROUGH, STILL
from cleanlane.steps.series import runs

TEST_NAMES = {
    FLAT: "flat lines",
    STILL: "noise around one value",
    JUMP: "jumps",
    ROUGH: "roughness",
    RELATION: "relations to other columns and sensors",
}
_TEST_OF_FAULT = {
    Fault.FROZEN: FLAT,
    Fault.DEAD: FLAT,
    Fault.OFFSET: JUMP,
    Fault.NOISY: ROUGH,
    Fault.INTERMITTENT: ROUGH,
    Fault.DRIFT: RELATION,
    Fault.OUT_OF_STEP: RELATION,
}
_FACTORS = 2.0, 2.0, 2.0, np.inf
_RECURRENCES = 3
_SHARE_OF_A_FLEET = 0.1


@dataclass(frozen=True)
class Alarm:
    """A record of one run of sample readings that a health test flagged, without proof that they are bad."""

    line: int  # the column's index in `Schema.numbers`
    test: int
    sensor: int
    part: int  # which of the `PARTS` parts of its sensor's sample the run began in
    is_called_sound: bool


def loosen_tests(
    profile: Profile,
    judge: Callable[[Profile], Judgements],
    is_flat: Mask,
    bounds: Ints,
    is_called_sound: Mask,
    is_called_faulty: Mask,
) -> None:
    """Double the limits of each test that fires too often in a column, up to three times, and then turn the test off.

    If a single sensor is flagged again and again for zigzagging, its own limit on the size of a zigzag is loosened in
    the same way. `profile` is changed in place.

    `judge` returns health's judgements on the sample under a given profile. The sample's rows are in order of sensor
    and time, and `bounds` has each sensor's first row, followed by the number of rows. The masks are [column, row].
    `is_flat` marks the readings that repeat the one before, and the other two mark the cells that users have called
    sound and faulty.
    """
    for factor in _FACTORS:
        alarms: dict[tuple[int, int], list[Alarm]] = {}
        for alarm in _alarms(judge(profile), is_flat, bounds, is_called_sound, is_called_faulty):
            alarms.setdefault((alarm.line, alarm.test), []).append(alarm)
        too_often = [place for place, own in alarms.items() if _is_too_often(own, len(bounds) - 1)]
        # A sensor that is rough time and again, and never provably wrong, lives in a rougher place than the others.
        rough = [
            (sensor, line)
            for (line, test), own in alarms.items()
            if test == ROUGH and (line, test) not in too_often
            for sensor, parts in _parts_by_sensor(own).items()
            if len(parts) >= _RECURRENCES
        ]
        if not (too_often or rough):
            return
        for place in too_often:
            profile.traits["leeway"][place] *= factor
        for place in rough:
            profile.habits["reversal_limit"][place] *= factor


def _parts_by_sensor(alarms: list[Alarm]) -> dict[int, set[int]]:
    parts: dict[int, set[int]] = {}
    for alarm in alarms:
        parts.setdefault(alarm.sensor, set()).add(alarm.part)
    return parts


def _is_too_often(alarms: list[Alarm], sensors: int) -> bool:
    """Return whether one test's alarms in one column are so frequent that they describe normal behaviour.

    That is so if users have called two of the alarms sound, or if at least three sensors and a tenth of the fleet raise
    them. It is also so if at least half of the sensors raise them in three or more of the eight consecutive parts of
    the sample. So among three or more sensors, one that fails again and again does not make its fault normal for the
    others.
    """
    if sum(alarm.is_called_sound for alarm in alarms) >= _RECURRENCES - 1:
        return True
    parts = _parts_by_sensor(alarms)
    if len(parts) >= max(_RECURRENCES, _SHARE_OF_A_FLEET * sensors):
        return True
    return 2 * sum(len(own) >= _RECURRENCES for own in parts.values()) >= sensors


def _alarms(judgements: Judgements, is_flat: Mask, bounds: Ints, is_sound: Mask, is_faulty: Mask) -> Iterator[Alarm]:
    for line, faults in enumerate(judgements.fault):
        starts = np.diff(faults > Fault.MISSING, prepend=True)
        starts[bounds[:-1]] = True
        for first, length in zip(*(part.tolist() for part in runs(starts)), strict=True):
            rows = slice(first, first + length)
            test = _TEST_OF_FAULT.get(Fault(int(np.bincount(faults[rows]).argmax())))
            if length < BRIEF or test is None or is_faulty[line, rows].any():
                continue
            is_called_sound = bool(is_sound[line, rows].mean() > 0.5)
            if test == FLAT and not is_flat[line, rows].all():
                test = STILL
            if (judgements.flag[line, rows] == Flag.BAD).any() and not is_called_sound:
                continue
            sensor = int(bounds.searchsorted(first, side="right")) - 1
            part = PARTS * (first - bounds[sensor]) // (bounds[sensor + 1] - bounds[sensor])
            yield Alarm(line, test, sensor, int(part), is_called_sound)
