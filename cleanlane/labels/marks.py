"""From labels to the cells that they cover, and to what they make of health's verdicts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.faults import Fault, Flag
from cleanlane.health.detectors.recalibration import LEEWAY
from cleanlane.health.verdicts import Verdicts
from cleanlane.labels.label import Label, Labels, Verdict
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Places, Readings

FAULTS_OF_LEVEL = (
    Fault.OFFSET,
    Fault.GAIN,
    Fault.UNIT,
    Fault.UNLIKE_PEERS,
    Fault.DRIFT,
    Fault.OUT_OF_STEP,
    Fault.OUT_OF_RANGE,
)
_NONE = -1
_PRECEDENCE = Verdict.RECALIBRATED, Verdict.DRIFT, Verdict.SOUND, Verdict.MAINTENANCE, Verdict.FAULTY


@dataclass(frozen=True)
class Marks:
    """The matrices are [column, row]."""

    labels: Sequence[Label]
    judged_by: Ints  # the position of the label that calls the cell sound, faulty or in maintenance; or -1
    corrected_by: Ints  # the same for a drift
    offset: Floats  # which that drift adds
    recalibrated: Floats  # the last time at which the sensor may have taken a new level; NaN for none

    @classmethod
    def of(cls, labels: Sequence[Label], places: Places, schema: Schema) -> Self:
        """Where two periods share only an instant, the graver verdict has it, and otherwise the earlier period."""
        shape = len(schema.numbers), len(places.key_of_row)
        marks = cls(labels, np.full(shape, _NONE), np.full(shape, _NONE), np.zeros(shape), np.full(shape, np.nan))
        ranked = sorted(enumerate(labels), key=lambda one: (_PRECEDENCE.index(one[1].verdict), -one[1].start))
        times = np.zeros(shape[1]) if places.times is None else places.times
        for position, label, lines, rows in _since_their_starts(ranked, places, times, schema):
            is_within = times[rows] <= label.end
            within = rows[is_within]
            if label.verdict is Verdict.DRIFT:
                marks.corrected_by[lines, within] = position
                offsets = label.start_offset, label.end_offset
                marks.offset[lines, within] = np.interp(times[within], (label.start, label.end), offsets)
            elif label.verdict is not Verdict.RECALIBRATED:
                marks.judged_by[lines, within] = position
            if label.verdict.ends_at_a_new_level:
                later = rows if label.verdict is Verdict.RECALIBRATED else rows[~is_within]
                moments = np.minimum(times[later], label.end)
                marks.recalibrated[lines, later] = np.fmax(marks.recalibrated[lines, later], moments)
        return marks

    @classmethod
    def of_readings(cls, labels: Sequence[Label], readings: Readings, schema: Schema) -> Self:
        """For the rows of a batch."""
        return cls.of(labels, Places(readings.key_of_row, readings.keys, readings.times), schema)

    @classmethod
    def among(cls, labels: Labels, readings: Readings, schema: Schema) -> Self | None:
        """The same from all of a stream's labels; None if none bears on the batch."""
        if not labels:
            return None
        times = np.zeros(1) if readings.times is None else readings.times
        own = labels.bearing_on(readings.keys, times.min(), times.max())
        return cls.of_readings(own, readings, schema) if own else None

    def at(self, rows: Ints) -> Self:
        """Those of some rows."""
        return type(self)(
            labels=self.labels,
            judged_by=self.judged_by[:, rows],
            corrected_by=self.corrected_by[:, rows],
            offset=self.offset[:, rows],
            recalibrated=self.recalibrated[:, rows],
        )

    def called(self, *verdicts: Verdict) -> Mask:
        """The cells that have one of these verdicts: sound, faulty or maintenance."""
        return np.array([*(label.verdict in verdicts for label in self.labels), False])[self.judged_by]

    @property
    def is_judged(self) -> Mask:
        """The cells that have any of those three."""
        return self.judged_by != _NONE

    @property
    def is_rejected(self) -> Mask:
        """The cells that nothing may be learned or estimated from."""
        return self.called(Verdict.FAULTY, Verdict.MAINTENANCE)

    @property
    def is_corrected(self) -> Mask:
        """The cells of a drift."""
        return self.corrected_by != _NONE

    def overruling(self, verdicts: Verdicts, times: Floats | None, interval: float | None) -> Verdicts:
        """Without the alarms that a label settles or explains."""
        is_explained = self.is_corrected
        if times is not None and interval:
            began = times - verdicts.age * interval
            is_explained = is_explained | (began <= self.recalibrated + LEEWAY * interval)
        is_cleared = self.is_judged | (is_explained & np.isin(verdicts.fault, FAULTS_OF_LEVEL))
        return replace(
            verdicts,
            fault=np.where(is_cleared, Fault.NONE, verdicts.fault).astype(np.uint8),
            flag=np.where(is_cleared & (verdicts.flag != Flag.MISSING), Flag.GOOD, verdicts.flag).astype(np.uint8),
            age=np.where(is_cleared, 0, verdicts.age).astype(np.int32),
        )

    def as_episodes(self, verdicts: Verdicts, times: Floats | None, interval: float | None) -> Verdicts:
        """The same, with a faulty period as a lasting fault. A sensor in maintenance raises no alarm."""
        verdicts = self.overruling(verdicts, times, interval)
        is_faulty = self.called(Verdict.FAULTY)
        verdicts.fault[is_faulty] = Fault.LABELLED
        verdicts.flag[is_faulty] = Flag.BAD
        verdicts.flag[self.called(Verdict.MAINTENANCE)] = Flag.UNCHECKED
        if verdicts.since is None or times is None:
            return replace(verdicts, since=None)
        return replace(verdicts, since=np.where(is_faulty, times, verdicts.since))


def _since_their_starts(
    ranked: Sequence[tuple[int, Label]], places: Places, times: Floats, schema: Schema
) -> Iterator[tuple[int, Label, int | slice, Ints]]:
    """Each label that applies, with its columns and its sensors' rows from its start, as far as it can matter."""
    key_positions = {key: position for position, key in enumerate(places.keys)}
    by_time = np.argsort(times, kind="stable")
    of_key: dict[str | None, tuple[Ints, Floats]] = {None: (by_time, times[by_time])}
    for position, label in ranked:
        if label.column is not None and label.column not in schema.lines:
            continue
        if places.times is None and not label.is_timeless:
            continue
        if label.key not in of_key:
            own = by_time[places.key_of_row[by_time] == key_positions.get(label.key or "", -1)]
            of_key[label.key] = own, times[own]
        rows, own_times = of_key[label.key]
        stop = len(rows) if label.verdict.ends_at_a_new_level else own_times.searchsorted(label.end, side="right")
        lines = slice(None) if label.column is None else schema.lines[label.column]
        yield position, label, lines, rows[own_times.searchsorted(label.start) : stop]
