"""A sample in order of sensor and time, and what can be seen in it before anything is learned."""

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

_MOST_SENSORS = 200  # those with the most rows; the others are learned as they go
_MOST_CELLS = 2_000_000
_FEW_SENSORS = 10  # up to so many keep all their rows
_ROWS_ALWAYS_KEPT = 5000  # of each sensor that is measured
_FEWEST_READINGS = 10  # of a sensor in a column, to measure anything
_READINGS_TO_BE_SURE = 500  # of a column; this and the next: a sample with less is thin
_SECONDS_TO_BE_SURE = 6 * 3600
_READINGS_OF_A_FAST_SENSOR = 10_000  # so many make up for a shorter time


@dataclass(frozen=True)
class SensorSample:
    """The readings of some sensors, in order of sensor and time."""

    readings: Readings
    schema: Schema
    rows: Ints  # of the sample as it was given
    is_due: Mask  # False where a long table has no row for a cell

    @classmethod
    def of(cls, readings: Readings, schema: Schema) -> Self:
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
        """A mask over the sample as it was given, in the order of these readings. None marks no cell."""
        return np.zeros(self.readings.values.shape, dtype=bool) if mask is None else mask[:, self.rows]

    def lines(self, line: int) -> list[Floats]:
        """Each sensor's known values in one column."""
        return [self.readings.values[line, rows] for rows in self.known_rows(line).values()] or [np.zeros(1)]

    def is_thin(self, line: int) -> bool:
        """Whether a column has too few readings, or too short a time, to show what its sensors do."""
        times = self.readings.times
        counts = list(map(len, self.lines(line)))
        is_short = times is not None and self.schema.interval and 0 < np.ptp(times) < _SECONDS_TO_BE_SURE
        return bool(is_short and np.median(counts) < _READINGS_OF_A_FAST_SENSOR) or sum(counts) < _READINGS_TO_BE_SURE

    def breakdowns(self) -> Mask:
        """The cells of wild runs, which can be so many that they would pass for their sensor's range."""
        parts = []
        for values in np.split(self.readings.values, self.bounds[1:-1], axis=1):
            timeline = Timeline.of_sorted(None, np.zeros(values.shape[1], dtype=np.int64), [""], None)
            parts.append(np.isnan(without_breakdowns(Series(values.copy(), timeline)).values) & ~np.isnan(values))
        return np.hstack(parts)

    def odd_sensors(self, is_sound: Mask) -> Mask:
        """Mark each column of a sensor that is unlike all its peers, unless it was called sound."""
        is_odd = np.zeros((len(self.readings.keys), len(self.schema.numbers)), dtype=bool)
        for line, column in enumerate(self.schema.measurements):
            if (rows_of := self.known_rows(line)) and not quantity_of(column).sized:
                is_excused = np.array([is_sound[line, rows].any() for rows in rows_of.values()])
                is_odd[list(rows_of), line] = (
                    odd_sensors(self.lines(line), 10.0 ** -(column.decimals or 0)) & ~is_excused
                )
        return is_odd

    def repeated_rows(self) -> Mask:
        """The cells of long runs of rows that repeat whole, in three or more columns that otherwise keep moving."""
        values = self.readings.values[: len(self.schema.measurements)]
        is_same = np.diff(values, prepend=np.nan) == 0
        is_repeat = (is_same | np.isnan(values)).all(axis=0) & (np.count_nonzero(is_same & (values != 0), axis=0) >= 3)
        _, lengths = runs(np.diff(is_repeat, prepend=~is_repeat[:1]))
        is_stuck = is_repeat & (lengths.repeat(lengths) > BRIEF // 2)
        is_lively = np.count_nonzero(is_same[:, ~is_stuck], axis=1) < 0.5 * np.count_nonzero(~is_stuck)
        return np.broadcast_to(is_stuck & (is_lively.sum() >= 2), self.readings.values.shape)

    @cached_property
    def bounds(self) -> Ints:
        """Each sensor's first row, and then the end."""
        return self.readings.key_of_row.searchsorted(np.arange(len(self.readings.keys) + 1))

    def known_rows(self, line: int) -> dict[int, Ints]:
        """The rows of a column's readings, by sensor. A sensor with too few readings is left out."""
        known = np.flatnonzero(~np.isnan(self.readings.values[line]))
        parts = np.split(known, known.searchsorted(self.bounds[1:-1]))
        return {sensor: rows for sensor, rows in enumerate(parts) if len(rows) >= _FEWEST_READINGS}

    def without(self, cells: Mask) -> Self:
        return replace(self, readings=replace(self.readings, values=np.where(cells, np.nan, self.readings.values)))

    def judged_by(self, profile: Profile, *, in_hindsight: bool = False) -> Judged:
        judged = Monitor(profile, _MOST_SENSORS).advance(self.readings, self.schema, with_evidence=True)
        if in_hindsight:
            reach_back(judged.verdicts, self.readings, judged.times)
        return judged

    def impossible_cells(self, wraps_at: Floats) -> Mask:
        """The cells that their quantity rules out, or that have wrapped around."""
        values = self.readings.values
        is_impossible = (wraps_at[:, None] > 0) & (values > wraps_at[:, None] / 2)
        for line, column in enumerate(self.schema.numbers):
            if len(known := values[line, ~np.isnan(values[line]) & ~is_impossible[line]]):
                lowest, highest = quantity_of(column).limits(*np.quantile(known, [0.5, 0.99]))
                is_impossible[line] |= (values[line] < lowest) | (values[line] > highest)
        return is_impossible
