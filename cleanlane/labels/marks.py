"""Finds the cells of a batch that users' labels cover, and lets those labels overrule health's judgements."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.faults import Fault, Flag
from cleanlane.health.detectors.recalibration import LEEWAY
from cleanlane.health.judgements import Judgements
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
    """A record of which user's label covers each cell of a batch, and of the drift correction for each cell.

    Each matrix is indexed [column, row], over the schema's columns of numbers.
    """

    labels: Sequence[Label]
    judged_by: Ints  # the index in `labels` of the label that calls the cell sound, faulty or in maintenance, or -1
    corrected_by: Ints  # the index in `labels` of the drift label that covers the cell, or -1
    offset: Floats  # the amount that the drift label adds to the cell, in the column's unit
    recalibrated: Floats  # the last time at which the sensor may have taken a new level; NaN for none

    @classmethod
    def of(cls, labels: Sequence[Label], places: Places, schema: Schema) -> Self:
        """Return which of the labels covers each cell, for rows with the sensors and times in `places`.

        Where two labels' periods share only an instant, the graver verdict gets that instant: faulty beats maintenance,
        which beats sound. Between equal verdicts, the earlier period gets it.
        """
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
        """Return which of the labels covers each cell of a batch's `readings`."""
        return cls.of(labels, Places(readings.key_of_row, readings.keys, readings.times), schema)

    @classmethod
    def among(cls, labels: Labels, readings: Readings, schema: Schema) -> Self | None:
        """Pick the labels that bear on a batch from all of a stream's labels, and return which cells they cover.

        Returns None if no label bears on the batch.
        """
        if not labels:
            return None
        times = np.zeros(1) if readings.times is None else readings.times
        own = labels.bearing_on(readings.keys, times.min(), times.max())
        return cls.of_readings(own, readings, schema) if own else None

    def at(self, rows: Ints) -> Self:
        """Return a `Marks` for only the rows at these indices, in the order given."""
        return type(self)(
            labels=self.labels,
            judged_by=self.judged_by[:, rows],
            corrected_by=self.corrected_by[:, rows],
            offset=self.offset[:, rows],
            recalibrated=self.recalibrated[:, rows],
        )

    def called(self, *verdicts: Verdict) -> Mask:
        """Return a [column, row] mask of the cells on which a user has given one of these verdicts.

        Only the verdicts sound, faulty and maintenance can match.
        """
        return np.array([*(label.verdict in verdicts for label in self.labels), False])[self.judged_by]

    @property
    def is_judged(self) -> Mask:
        """A [column, row] mask of the cells that a user has labelled sound, faulty or in maintenance."""
        return self.judged_by != _NONE

    @property
    def is_rejected(self) -> Mask:
        """A [column, row] mask of the cells that a user has labelled faulty or in maintenance.

        Nothing may be learned or estimated from these cells.
        """
        return self.called(Verdict.FAULTY, Verdict.MAINTENANCE)

    @property
    def is_corrected(self) -> Mask:
        """A [column, row] mask of the cells that a user's correction for drift covers."""
        return self.corrected_by != _NONE

    def overruling(self, judgements: Judgements, times: Floats | None, interval: float | None) -> Judgements:
        """Return a copy of health's judgements without the alarms that users' labels overrule.

        A label of sound, faulty or maintenance clears every alarm in its cells, because the user's verdict replaces
        health's judgement. Other labels clear only the faults of a wrong level, such as an offset or a gain. Such a
        fault is cleared where a drift label corrects the cell. It is also cleared if it began no later than `LEEWAY`
        (12) intervals after the sensor's last recalibration, maintenance or labelled drift. A cleared cell is flagged
        good, unless it is missing.

        `times` has each row's time, and `interval` is the usual time between readings. Both are in seconds.
        """
        is_explained = self.is_corrected
        if times is not None and interval:
            began = times - judgements.age * interval
            is_explained = is_explained | (began <= self.recalibrated + LEEWAY * interval)
        is_cleared = self.is_judged | (is_explained & np.isin(judgements.fault, FAULTS_OF_LEVEL))
        return replace(
            judgements,
            fault=np.where(is_cleared, Fault.NONE, judgements.fault).astype(np.uint8),
            flag=np.where(is_cleared & (judgements.flag != Flag.MISSING), Flag.GOOD, judgements.flag).astype(np.uint8),
            age=np.where(is_cleared, 0, judgements.age).astype(np.int32),
        )

    def as_episodes(self, judgements: Judgements, times: Floats | None, interval: float | None) -> Judgements:
        """Return health's judgements as the user's labels amend them, for keeping the record of lasting faults.

        Alarms are cleared in the cells on which a user has given a verdict, and so are alarms about a new level that a
        recalibration, a maintenance or a drift accounts for. A period that is labelled faulty then becomes a lasting
        fault, `Fault.LABELLED`, with the flag bad. A sensor in maintenance is flagged unchecked, and raises no alarm.
        """
        judgements = self.overruling(judgements, times, interval)
        is_faulty = self.called(Verdict.FAULTY)
        judgements.fault[is_faulty] = Fault.LABELLED
        judgements.flag[is_faulty] = Flag.BAD
        judgements.flag[self.called(Verdict.MAINTENANCE)] = Flag.UNCHECKED
        if judgements.since is None or times is None:
            return replace(judgements, since=None)
        return replace(judgements, since=np.where(is_faulty, times, judgements.since))


def _since_their_starts(
    ranked: Sequence[tuple[int, Label]], places: Places, times: Floats, schema: Schema
) -> Iterator[tuple[int, Label, int | slice, Ints]]:
    """Yield each label that applies to a batch, as its position, the label, its columns and its rows.

    The rows are those of the label's sensors, in time order, from the label's start to its end. After a maintenance, a
    recalibration or a drift the sensor may read at a new level, so for those labels the rows go on to the end of the
    batch. A label is skipped if the schema lacks its column, or if it has a period and the batch has no times.
    """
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
