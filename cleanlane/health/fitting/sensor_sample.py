"""Sorts a tuning sample by sensor and time, and finds the faults that show before anything is learned."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.health.fitting.breakdowns import without_breakdowns
from cleanlane.health.fitting.fleet import odd_sensors
from cleanlane.health.monitor import Judged, Monitor
from cleanlane.health.physics import quantity_of
from cleanlane.health.profile import Profile
from cleanlane.health.reach_back import reach_back
from cleanlane.health.records import BRIEF
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings
from cleanlane.steps.series import Series, Timeline, runs

_MOST_SENSORS = 200  # the sensors with the most rows are measured. The others are learned as their readings arrive
_MOST_CELLS = 2_000_000
_FEW_SENSORS = 10  # in a fleet of up to this many sensors, each keeps all its rows
_ROWS_ALWAYS_KEPT = 5000  # a sensor that is measured is never cut down to fewer rows than this
_FEWEST_READINGS = 10  # a sensor needs this many readings in a column for anything to be measured
_READINGS_TO_BE_SURE = 500  # a column with fewer readings is thin: the sample shows too little of it
_SECONDS_TO_BE_SURE = 6 * 3600  # a sample that spans less time is thin too
_READINGS_OF_A_FAST_SENSOR = 10_000  # this many readings for each sensor make up for a shorter time


@dataclass(frozen=True)
class SensorSample:
    """The part of a tuning sample that health learns from, with its rows in order of sensor and time."""

    readings: Readings
    schema: Schema
    rows: Ints  # each row's index in the original sample
    is_due: Mask  # False where a long table has no row for a cell

    @classmethod
    def of(cls, readings: Readings, schema: Schema) -> Self:
        """Return the sorted readings of up to 200 sensors, chosen for having the most rows.

        Sensors are taken until there are about two million cells. In a fleet of over ten sensors, each sensor's oldest
        rows may be dropped to make room.
        """
        rows_of_key = np.bincount(readings.key_of_row)
        ranked = np.argsort(-rows_of_key, kind="stable")[:_MOST_SENSORS]
        # Comparing sensors needs many of them more than it needs each one's oldest rows.
        most_rows = (
            max(_MOST_CELLS // (len(readings.values) * len(ranked)), _ROWS_ALWAYS_KEPT)
            if len(ranked) > _FEW_SENSORS
            else len(readings)
        )
        kept = np.minimum(rows_of_key[ranked], most_rows)
        rows_before = kept.cumsum() - kept
        chosen = np.sort(ranked[rows_before * len(readings.values) < _MOST_CELLS])
        times = np.arange(len(readings)) if readings.times is None else readings.times
        order = np.lexsort((times, readings.key_of_row))
        rows_after = rows_of_key.cumsum()[readings.key_of_row[order]] - np.arange(len(order))
        order = order[np.isin(readings.key_of_row[order], chosen) & (rows_after <= most_rows)]
        values = readings.values[:, order]
        ordered = Readings(
            values=values,
            as_sent=readings.as_sent[:, order],
            unreadable=np.zeros(values.shape, dtype=bool),
            times=None if readings.times is None else readings.times[order],
            key_of_row=chosen.searchsorted(readings.key_of_row[order]),
            keys=[readings.keys[key] for key in chosen],
        )
        return cls(ordered, schema, order, np.broadcast_to(readings.table_rows >= 0, readings.values.shape)[:, order])

    def cells_of(self, mask: Mask | None) -> Mask:
        """Return a [column, row] mask over the original sample, cut down and reordered to match this sample's rows.

        If `mask` is None, no cell is marked.
        """
        return np.zeros(self.readings.values.shape, dtype=bool) if mask is None else mask[:, self.rows]

    def lines(self, line: int) -> list[Floats]:
        """Return each sensor's values in the column with index `line`, in time order and without NaN.

        Sensors with under 10 values are left out. If no sensor is left, the result is one array that holds a zero.
        """
        return [self.readings.values[line, rows] for rows in self.known_rows(line).values()] or [np.zeros(1)]

    def is_thin(self, line: int) -> bool:
        """Return whether the sample has too little of the column with index `line` to show what its sensors do.

        A column is thin with under 500 readings in all. It is also thin if the sample spans under six hours, unless the
        median sensor has 10,000 readings.
        """
        times = self.readings.times
        counts = list(map(len, self.lines(line)))
        is_short = times is not None and self.schema.interval and 0 < np.ptp(times) < _SECONDS_TO_BE_SURE
        return bool(is_short and np.median(counts) < _READINGS_OF_A_FAST_SENSOR) or sum(counts) < _READINGS_TO_BE_SURE

    def breakdowns(self) -> Mask:
        """Return a [column, row] mask of the stretches of extreme and erratic readings that failing instruments gave.

        Such readings can be so many that they would pass for part of their sensor's range.
        """
        parts = []
        for values in np.split(self.readings.values, self.bounds[1:-1], axis=1):
            timeline = Timeline.of_sorted(None, np.zeros(values.shape[1], dtype=np.int64), [""], None)
            parts.append(np.isnan(without_breakdowns(Series(values.copy(), timeline)).values) & ~np.isnan(values))
        return np.hstack(parts)

    def odd_sensors(self, is_sound: Mask) -> Mask:
        """Return a [sensor, column] mask of the sensors that are unlike all the others in a column.

        A sensor is not marked if `is_sound`, the mask of cells that users have called sound, has any of its readings in
        that column. Quantities whose level depends on the size of the thing measured are skipped.
        """
        is_odd = np.zeros((len(self.readings.keys), len(self.schema.numbers)), dtype=bool)
        for line, column in enumerate(self.schema.measurements):
            if (rows_of := self.known_rows(line)) and not quantity_of(column).sized:
                is_excused = np.array([is_sound[line, rows].any() for rows in rows_of.values()])
                is_odd[list(rows_of), line] = (
                    odd_sensors(self.lines(line), 10.0 ** -(column.decimals or 0)) & ~is_excused
                )
        return is_odd

    def repeated_rows(self) -> Mask:
        """Return a [column, row] mask of the rows in which a stuck device repeats all its measurements.

        Over 6 such rows must come in a row. At least three columns must repeat a value other than zero, and at least
        two columns must keep moving in the rest of the sample.
        """
        values = self.readings.values[: len(self.schema.measurements)]
        is_same = np.diff(values, prepend=np.nan) == 0
        is_repeat = (is_same | np.isnan(values)).all(axis=0) & (np.count_nonzero(is_same & (values != 0), axis=0) >= 3)
        _, lengths = runs(np.diff(is_repeat, prepend=~is_repeat[:1]))
        is_stuck = is_repeat & (lengths.repeat(lengths) > BRIEF // 2)
        is_lively = np.count_nonzero(is_same[:, ~is_stuck], axis=1) < 0.5 * np.count_nonzero(~is_stuck)
        return np.broadcast_to(is_stuck & (is_lively.sum() >= 2), self.readings.values.shape)

    @cached_property
    def bounds(self) -> Ints:
        """The index of each sensor's first row, followed by the number of rows."""
        return self.readings.key_of_row.searchsorted(np.arange(len(self.readings.keys) + 1))

    def known_rows(self, line: int) -> dict[int, Ints]:
        """Return the rows that have a value in the column with index `line`, by sensor index.

        A sensor with under 10 such rows is left out.
        """
        known = np.flatnonzero(~np.isnan(self.readings.values[line]))
        parts = np.split(known, known.searchsorted(self.bounds[1:-1]))
        return {sensor: rows for sensor, rows in enumerate(parts) if len(rows) >= _FEWEST_READINGS}

    def without(self, cells: Mask) -> Self:
        """Return a copy of the sample with NaN in the cells that a [column, row] mask marks."""
        return replace(self, readings=replace(self.readings, values=np.where(cells, np.nan, self.readings.values)))

    def judged_by(self, profile: Profile, *, in_hindsight: bool = False) -> Judged:
        """Run health's tests over the sample under a profile, and return health's judgements and running statistics.

        With `in_hindsight`, the readings between a fault's start and its discovery are flagged too.
        """
        judged = Monitor(profile, _MOST_SENSORS).advance(self.readings, self.schema, with_evidence=True)
        if in_hindsight:
            reach_back(judged.judgements, self.readings, judged.times)
        return judged

    def impossible_cells(self, wraps_at: Floats) -> Mask:
        """Return a [column, row] mask of the values that their quantity rules out, or that have wrapped around.

        A negative value wraps around if it is sent as an unsigned number, and then shows as a huge one. `wraps_at` has,
        for each column, the value at which its unsigned numbers wrap around, or 0 if they do not.
        """
        values = self.readings.values
        is_impossible = (wraps_at[:, None] > 0) & (values > wraps_at[:, None] / 2)
        for line, column in enumerate(self.schema.numbers):
            if len(known := values[line, ~np.isnan(values[line]) & ~is_impossible[line]]):
                lowest, highest = quantity_of(column).limits(*np.quantile(known, [0.5, 0.99]))
                is_impossible[line] |= (values[line] < lowest) | (values[line] > highest)
        return is_impossible
