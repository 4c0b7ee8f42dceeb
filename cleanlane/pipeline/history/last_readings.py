"""Keeps the last few readings of each sensor.

They travel with a batch, so that workers need no state.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.compiled import compiled_brief
from cleanlane.health.judgements import Judgements
from cleanlane.health.reach_back import Hindsight
from cleanlane.labels.label import Label, Labels
from cleanlane.labels.marks import Marks
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings
from cleanlane.slots import BYTES_FOR_A_KEY, NO_SLOT, Saved, Slots


@dataclass(frozen=True)
class Context:
    """All that a lane needs beside a batch: its sensors' earlier readings, health's judgements and the labels.

    The arrays have one entry for each key of the batch, in the batch's order of keys. A key's newest reading is last.
    """

    values: Floats  # [key, reading, column]
    times: Floats  # [key, reading]; NaN where there was no reading
    gaps: Floats  # [key, column]: how many readings in a row the column has been missing for
    judgements: Judgements | None = None  # health's judgements on the batch itself; None if health has not seen it
    forgotten: int = 0  # how many of the batch's keys there is no room to remember
    repeated: Ints | None = None  # the rows of the batch's table that an earlier batch has brought
    labels: tuple[Label, ...] = ()  # the labels that bear on the batch. They have not been applied to `judgements`
    hindsight: Hindsight | None = None  # the faults that began before the batch. This field is not sent to workers

    @property
    def cold_starts(self) -> int:
        """The number of the batch's sensors that have no earlier reading."""
        return int(np.isnan(self.times).all(axis=1).sum())

    def labelled(self, labels: Labels, readings: Readings) -> "Context":
        """Return a copy of this context that carries the user's `labels`, if they cover the batch or its history."""
        if not labels:
            return replace(self, labels=())
        return replace(self, labels=labels.bearing_on(readings.keys, *self.period_with(readings)))

    def period_with(self, readings: Readings) -> tuple[float, float]:
        """Return the earliest and the latest time, in seconds, that the history and the batch span together.

        The latest time is that of the batch's last reading. Both times are 0 if the batch has no times.
        """
        if readings.times is None:
            return 0.0, 0.0
        first = np.fmin.reduce(self.times, axis=None, initial=readings.times.min())
        return float(first), float(readings.times.max())

    def episode_judgements(self, readings: Readings, schema: Schema) -> Judgements | None:
        """Return health's judgements on the batch as the users' labels amend them, for following the sensors' episodes.

        A period that is labelled faulty becomes a lasting fault, which is what an episode records. Other alarms are
        cleared where a user has given a verdict, or has accounted for a new level by a recalibration, a maintenance or
        a drift. The result is None if health has not seen the batch.
        """
        if self.judgements is None or not self.labels:
            return self.judgements
        marks = Marks.of_readings(self.labels, readings, schema)
        return marks.as_episodes(self.judgements, readings.times, schema.interval)

    def last(self, readings: int) -> "Context":
        """Return the context cut down to at most the last `readings` readings of each sensor."""
        held = int((~np.isnan(self.times)).sum(axis=1).max(initial=0))
        start = self.times.shape[1] - min(readings, held)
        return replace(self, values=self.values[:, start:], times=self.times[:, start:])


def with_split_rows_joined(readings: Readings, last_times: Floats, last_values: Floats) -> tuple[Floats, Mask]:
    """Complete the rows that were split between two batches of a long table, which has one row for each value.

    The values of one sensor and time are read as one wide row, but a batch may end after only some of them.
    `last_times` and `last_values` have each key's last row before this batch. A key's first row takes in that row if
    the times are equal and no column has a value in both. The result is the batch's [column, row] values after joining,
    and a mask of the keys that were joined.
    """
    assert readings.times is not None
    order = np.lexsort((readings.times, readings.key_of_row))
    opening = order[readings.key_of_row[order].searchsorted(np.arange(len(readings.keys)))]
    first_values = readings.values.T[opening]
    is_joined = (readings.times[opening] == last_times) & (np.isnan(first_values) | np.isnan(last_values)).all(axis=1)
    values = readings.values.copy()
    values.T[opening[is_joined]] = np.fmax(first_values, last_values)[is_joined]
    return values, is_joined


class History:
    """Keeps the last `depth` raw readings of up to `max_keys` sensors, in a ring buffer for each sensor."""

    def __init__(self, columns: int, depth: int, max_keys: int) -> None:
        self._depth = depth
        self._slots = Slots(max_keys)
        self._values = np.empty((0, depth, columns))
        self._times = np.empty((0, depth))  # NaN where the ring has no reading
        self._gaps = np.empty((0, columns))
        self._written = np.empty(0, dtype=np.int64)  # readings so far; the next goes at this, modulo the depth

    @staticmethod
    def bytes_for_a_key(columns: int, depth: int) -> int:
        """Return the bytes of memory that one sensor's history takes, with `depth` readings of this many columns."""
        return 8 * (depth + 1) * (columns + 1) + BYTES_FOR_A_KEY

    def __len__(self) -> int:
        return len(self._slots)

    @property
    def keys(self) -> list[str]:
        """The keys of the sensors that have a history."""
        return self._slots.keys

    def advance(self, readings: Readings, max_bytes: int | None = None) -> Context:
        """Return the earlier readings of a batch's sensors as a `Context`, and add the batch to the history.

        If the batch has many sensors, each gets fewer earlier readings, so that the returned values stay within
        `max_bytes`.
        """
        slots = self._claim(readings.keys)
        times = np.zeros(len(readings)) if readings.times is None else readings.times
        order = np.lexsort((times, readings.key_of_row))
        if readings.times is not None:
            count = np.bincount(readings.key_of_row)
            first = count.cumsum() - count
            keys = np.flatnonzero(slots != NO_SLOT)
            opening = order[first[keys]]
            self._rewind(slots[keys], times[opening], readings.values.T[opening])

        columns = len(readings.values)
        length = self._depth if max_bytes is None else min(self._depth, max_bytes // max(8 * len(slots) * columns, 1))
        context = self._context(slots, length)

        if readings.sources is not None and readings.times is not None:
            newest = self._context(slots, 1)
            values, is_joined = with_split_rows_joined(readings, newest.times[:, 0], newest.values[:, 0])
            readings = replace(readings, values=values)
            self._written[slots[is_joined]] -= 1

        rings = self._values, self._times, self._gaps, self._written
        _remember(readings.values.T.take(order, axis=0), times[order], slots[readings.key_of_row[order]], *rings)
        return context

    def saved(self) -> Saved:
        """Return the whole history as named arrays, for `restore`.

        The arrays are not copied.
        """
        return {**self._slots.saved(), **self._arrays()}

    def restore(self, saved: Saved) -> None:
        """Replace the whole history with one that `saved` returned."""
        self._slots.restore(saved)
        self._values = np.require(saved["values"], requirements="O")
        self._times = np.require(saved["times"], requirements="O")
        self._gaps = np.require(saved["gaps"], requirements="O")
        self._written = np.require(saved["written"], requirements="O")

    def holds(self, keys: list[str]) -> Mask:
        """Return a mask that says, for each sensor key, whether the sensor has a history."""
        return self._slots.find(keys) != NO_SLOT

    def part(self, keys: list[str]) -> Saved:
        """Return a copy of the given sensors' history, for `merge`.

        Each of the keys must have a history.
        """
        slots = self._slots.find(keys)
        return {name: held[slots] for name, held in self._arrays().items()}

    def merge(self, keys: list[str], part: Saved) -> None:
        """Copy in the sensors' readings that another history's `part` returned, as far as there is room for them."""
        slots = self._claim(keys)
        has_slot = slots != NO_SLOT
        for name, held in self._arrays().items():
            held[slots[has_slot]] = part[name][has_slot]

    def _arrays(self) -> Saved:
        return {"values": self._values, "times": self._times, "gaps": self._gaps, "written": self._written}

    def _claim(self, keys: list[str]) -> Ints:
        slots, fresh = self._slots.claim(keys)
        if fresh:
            for held in (self._values, self._times, self._gaps, self._written):
                self._slots.make_room(held)
            self._values[slots[fresh]] = np.nan
            self._times[slots[fresh]] = np.nan
            self._gaps[slots[fresh]] = 0
            self._written[slots[fresh]] = 0
        return slots

    def _context(self, slots: Ints, length: int) -> Context:
        """Return a `Context` with the last `length` readings from each of the ring buffers that `slots` indexes.

        A key whose index is `NO_SLOT` has no buffer, and gets only NaN.
        """
        has_slot = slots != NO_SLOT
        own = slots[has_slot]
        positions = (self._written[own, None] + np.arange(-length, 0)) % self._depth
        columns = self._gaps.shape[1]
        values = np.full((len(slots), length, columns), np.nan)
        times = np.full((len(slots), length), np.nan)
        gaps = np.zeros((len(slots), columns))
        values[has_slot] = self._values[own[:, None], positions]
        times[has_slot] = self._times[own[:, None], positions]
        gaps[has_slot] = self._gaps[own]
        return Context(values, times, gaps, forgotten=len(slots) - len(own))

    def _rewind(self, slots: Ints, first_times: Floats, first_values: Floats) -> None:
        """Drop the remembered readings that do not precede a new batch, as after a replay or a late arrival.

        `slots` indexes the sensors' ring buffers, and the other arguments give each sensor's first reading in the
        batch. A remembered reading at that same time is dropped only if its values are the same too, since the clock
        may be stuck.
        """
        newest = self._times[slots, (self._written[slots] - 1) % self._depth]
        overlapping = np.flatnonzero(newest >= first_times)
        if not len(overlapping):
            return
        slots = slots[overlapping]
        first_times = first_times[overlapping]
        first_values = first_values[overlapping]
        is_later = self._times[slots] > first_times[:, None]
        last = (self._written[slots] - is_later.sum(axis=1) - 1) % self._depth
        is_equal = np.isclose(self._values[slots, last], first_values, rtol=0, atol=0, equal_nan=True).all(axis=1)
        is_repeat = is_equal & (self._times[slots, last] == first_times)
        is_dropped = is_later | ((np.arange(self._depth) == last[:, None]) & is_repeat[:, None])

        key, position = np.nonzero(is_dropped)
        self._values[slots[key], position] = np.nan
        self._times[slots[key], position] = np.nan
        self._written[slots] -= is_dropped.sum(axis=1)
        self._gaps[slots[is_later.any(axis=1)]] = 0


@compiled_brief
def _remember(
    rows: Floats, row_times: Floats, slots: Ints, values: Floats, times: Floats, gaps: Floats, written: Ints
) -> None:
    """Write each row into its sensor's ring buffer, and count for how many rows each column has been missing.

    `slots` has each row's index into `values`, `times`, `gaps` and `written`, which are updated in place. A row whose
    index is `NO_SLOT` is skipped.
    """
    for row in range(len(rows)):
        slot = slots[row]
        if slot == NO_SLOT:
            continue
        position = written[slot] % times.shape[1]
        times[slot, position] = row_times[row]
        written[slot] += 1
        for column in range(rows.shape[1]):
            values[slot, position, column] = rows[row, column]
            gaps[slot, column] = gaps[slot, column] + 1 if math.isnan(rows[row, column]) else 0
