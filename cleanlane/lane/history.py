"""The last few readings of each key, which travel with a batch so that workers can keep no state."""

from dataclasses import dataclass, replace

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.health.verdicts import Verdicts
from cleanlane.slots import Slots
from cleanlane.tables.schema import Readings


@dataclass(frozen=True)
class Context:
    """What came before a batch, for each of its keys in turn. The newest reading is last."""

    values: Floats  # [key, reading, column]
    times: Floats  # [key, reading]; NaN where there was no reading
    gaps: Floats  # [key, column]: how many readings in a row the column has been missing for
    verdicts: Verdicts | None = None  # on the batch's own readings; None if health has not seen them

    @property
    def cold_starts(self) -> int:
        """How many of the batch's keys have no earlier reading."""
        return int(np.isnan(self.times).all(axis=1).sum())

    def last(self, readings: int) -> "Context":
        """At most this many readings of each key."""
        held = int((~np.isnan(self.times)).sum(axis=1).max(initial=0))
        start = self.times.shape[1] - min(readings, held)
        return replace(self, values=self.values[:, start:], times=self.times[:, start:])


class History:
    """A bounded, best-effort memory of raw readings. Past `max_keys`, the longest silent keys are forgotten."""

    def __init__(self, columns: int, depth: int, max_keys: int) -> None:
        self._depth = depth
        self._slots = Slots(max_keys)
        self._values = np.empty((0, depth, columns))
        self._times = np.empty((0, depth))
        self._gaps = np.empty((0, columns))

    def advance(self, readings: Readings) -> Context:
        """Return what came before these readings, and remember them for the next."""
        slots = self._claim(readings.keys)
        times = np.zeros(len(readings)) if readings.times is None else readings.times
        order = np.lexsort((times, readings.key_of_row))
        count = np.bincount(readings.key_of_row)
        first = count.cumsum() - count
        before = Context(self._values[slots], self._times[slots], self._gaps[slots])
        if readings.times is not None:
            before = _earlier_than(before, times[order[first]])

        position = np.arange(self._depth) + count[:, None]  # in the old readings followed by the new
        is_new = position >= self._depth
        old = np.arange(len(slots))[:, None], np.minimum(position, self._depth - 1)
        new = order[np.where(is_new, first[:, None] + position - self._depth, 0)][is_new]
        values, stamps = before.values[old], before.times[old]
        values[is_new], stamps[is_new] = readings.values.T[new], times[new]
        self._values[slots], self._times[slots] = values, stamps

        known_at = np.where(np.isnan(readings.values).take(order, axis=1), -1, np.arange(len(order)))
        last_known = np.maximum.reduceat(known_at, first, axis=1).T
        since = (first + count - 1)[:, None] - last_known
        self._gaps[slots] = np.where(last_known < 0, before.gaps + count[:, None], since)
        return before

    def _claim(self, keys: list[str]) -> Ints:
        slots, fresh = self._slots.claim(keys)
        if fresh:
            self._values, self._times, self._gaps = map(self._slots.with_room, (self._values, self._times, self._gaps))
            self._values[slots[fresh]] = self._times[slots[fresh]] = np.nan
            self._gaps[slots[fresh]] = 0
        return slots


def _earlier_than(context: Context, first_times: Floats) -> Context:
    """Without the readings that do not precede the batch, as after a replay or a late arrival."""
    too_late = (context.times >= first_times[:, None]).sum(axis=1)
    if not too_late.any():
        return context
    position = np.arange(context.times.shape[1]) - too_late[:, None]
    source = np.arange(len(too_late))[:, None], np.maximum(position, 0)
    times = np.where(position < 0, np.nan, context.times[source])
    return Context(context.values[source], times, np.where(too_late[:, None] > 0, 0, context.gaps))
