"""Learns from users' verdicts on the sample what is normal for its sensors, and which alarms to trust."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from cleanlane.arrays import Ints, Mask
from cleanlane.faults import FAULT_WORDS, Fault
from cleanlane.health.fitting.learning import learn_profile
from cleanlane.health.judgements import Judgements
from cleanlane.health.learned_from_labels import NEVER, Lessons
from cleanlane.health.monitor import Monitor
from cleanlane.health.profile import Profile
from cleanlane.labels.label import Verdict
from cleanlane.labels.marks import Marks
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings
from cleanlane.tuning.report.page import ReportSection

_LEAST_GAIN = 0.02  # the least gain in F1 that counts; a smaller gain is as likely luck
_FEWEST_SOUND_ALARMS = 2  # So many alarms of a kind must be called sound before that kind is held back.
_MOST_FAULTY_SHARE = 0.1  # At most this share of the held-back cells may have been called faulty.
_MORE_PATIENCE = 1.5  # times the longest alarm that was called sound
_LEAST_JOINT_SHARE = 0.8  # This share of the cells that a quorum would doubt must have been called faulty.
_FEWEST_JOINT_CELLS = 48
_MOST_QUORUM = 3


class Taught(NamedTuple):
    """A health profile that was learned with users' verdicts, and the report's table of what they changed.

    The profile records what is normal for the stream's sensors. A verdict is a user's statement about a sensor and a
    period, such as that it was sound or faulty.
    """

    profile: Profile
    section: ReportSection


@dataclass(frozen=True)
class _Answers:
    """Masks of the sample's cells that count as faulty and as sound, against which health's alarms are scored.

    The masks come from users' verdicts, which are their statements about a sensor and a period. `is_sound` also has the
    cells that no verdict covers and that raised no alarm.
    """

    is_faulty: Mask
    is_called_sound: Mask
    is_sound: Mask  # the cells that were called sound, and those that nobody has judged and that raised no alarm

    @classmethod
    def of(cls, marks: Marks, readings: Readings, untaught: Judgements) -> Self:
        has_value = ~np.isnan(readings.values)
        is_called_sound = marks.called(Verdict.SOUND) & has_value
        is_quiet = ~marks.is_judged & ~_alarms(untaught) & has_value
        return cls(marks.called(Verdict.FAULTY) & has_value, is_called_sound, is_called_sound | is_quiet)

    def f1(self, judgements: Judgements) -> float:
        is_alarm = _alarms(judgements)
        found = int(np.count_nonzero(is_alarm & self.is_faulty))
        false = int(np.count_nonzero(is_alarm & self.is_sound))
        return 2 * found / max(found + false + int(np.count_nonzero(self.is_faulty)), 1)


def taught_profile(readings: Readings, schema: Schema, marks: Marks) -> Taught:
    """Learn a health profile with the help of users' verdicts, and return it with a table of what they changed.

    The profile records what is normal for the sensors. It learns from the periods that users called sound, and not from
    those that they rejected. A rule that delays or adds alarms is included only where the verdicts clearly support it.
    """

    def judgements_of(profile: Profile) -> Judgements:
        return Monitor(profile, len(readings.keys)).advance(readings, schema, marks.recalibrated).judgements

    before = judgements_of(learn_profile(readings, schema))
    profile = learn_profile(readings, schema, None, marks.called(Verdict.SOUND), marks.is_rejected)
    judgements = judgements_of(profile)
    answers = _Answers.of(marks, readings, before)
    untaught = answers.f1(before)
    learned = [["", "the rejected periods are kept out of the sensors' habits"]] if marks.is_rejected.any() else []
    if (cleared := np.count_nonzero(answers.is_called_sound & _alarms(before) & ~_alarms(judgements))) > 0:
        learned.append(["", f"{cleared:,} readings that were called sound no longer raise an alarm, nor do their like"])

    lessons = replace(Lessons.none(len(schema.numbers)), patience=_patience(judgements, answers, readings))
    patient = lessons.applied(judgements, readings.values)
    joint = replace(lessons, quorum=_quorum(patient, answers))
    if answers.f1(joint.applied(judgements, readings.values)) >= answers.f1(patient) + _LEAST_GAIN:
        lessons = joint
    learned += _in_words(lessons, schema)
    title = "Learned from the verdicts"
    if answers.is_faulty.any():
        taught = answers.f1(lessons.applied(judgements, readings.values))
        title += f": health's F1 on the sample goes from {untaught:.2f} to {taught:.2f}"
    learned = learned or [["", "nothing that holds for other periods. The verdicts apply to their own"]]
    return Taught(replace(profile, lessons=lessons), ReportSection(title, ["column", "lesson"], learned))


def _alarms(judgements: Judgements) -> Mask:
    return judgements.fault > Fault.MISSING


def _patience(judgements: Judgements, answers: _Answers, readings: Readings) -> Ints:
    """Return, by [column, kind of fault], how many readings a fault must last before it raises an alarm.

    A kind of alarm is delayed if users have called at least two such alarms sound, and few readings that they called
    faulty would be missed. The delay is 1.5 times as long as the longest of those false alarms. So a sensor that stays
    in that state is still found.
    """
    patience = Lessons.none(len(judgements.fault)).patience
    times = np.arange(len(readings)) if readings.times is None else readings.times
    order = np.lexsort((times, readings.key_of_row))
    for line, faults in enumerate(judgements.fault):
        for fault in np.unique(faults[faults > Fault.MISSING]).tolist():
            is_such = faults == fault
            is_false = is_such & answers.is_called_sound[line]
            alarm_of_row = np.empty(len(order), dtype=np.int64)
            alarm_of_row[order] = np.cumsum(faults[order] == Fault.NONE)
            if len(np.unique(alarm_of_row[is_false])) < _FEWEST_SOUND_ALARMS:
                continue
            longest = int(_MORE_PATIENCE * judgements.age[line, is_false].max())
            lost = np.count_nonzero(is_such & (judgements.age[line] <= longest) & answers.is_faulty[line])
            if lost <= _MOST_FAULTY_SHARE * (lost + np.count_nonzero(is_false)):
                patience[line, fault] = longest
    return patience


def _quorum(judgements: Judgements, answers: _Answers) -> Ints:
    """Return, for each column, how many of a sensor's other columns must have an alarm to make this one suspect too.

    The number is the smallest, up to 3, at which at least 80% of the column's cells that count as faulty or sound were
    called faulty by users. At least 48 cells must have been called so. The result is `NEVER` if no number qualifies.
    """
    is_alarm = _alarms(judgements)
    others = is_alarm.sum(axis=0) - is_alarm
    quorum = np.full(len(is_alarm), NEVER)
    for count in range(_MOST_QUORUM, 0, -1):
        faulty = np.count_nonzero((others >= count) & answers.is_faulty, axis=1)
        sound = np.count_nonzero((others >= count) & answers.is_sound, axis=1)
        quorum[(faulty >= _FEWEST_JOINT_CELLS) & (faulty >= _LEAST_JOINT_SHARE * (faulty + sound))] = count
    return quorum


def _in_words(lessons: Lessons, schema: Schema) -> Iterator[list[str]]:
    for column, patience, quorum in zip(schema.numbers, lessons.patience, lessons.quorum.tolist(), strict=True):
        for fault in np.flatnonzero(patience).tolist():
            yield [column.name, f"{FAULT_WORDS[fault]} is no alarm until it has lasted {patience[fault]:,} readings"]
        if quorum != NEVER:
            yield [column.name, f"it is suspect while {quorum} or more of its sensor's other columns are at fault"]
