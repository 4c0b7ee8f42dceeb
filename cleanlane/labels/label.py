"""Defines `Label`, which is one checked row of `labels.csv`, and `Labels`, which indexes a stream's labels."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np

FOREVER = 1e18  # in seconds; stands for the end of an open-ended period, and its negative for an open start


class Verdict(StrEnum):
    """The verdicts that a user can give on a sensor's readings in a period."""

    SOUND = "sound"
    FAULTY = "faulty"
    MAINTENANCE = "maintenance"
    RECALIBRATED = "recalibrated"
    DRIFT = "drift"

    @property
    def ends_at_a_new_level(self) -> bool:
        """True if the sensor may read at another level after the period, without being at fault."""
        return self in (Verdict.MAINTENANCE, Verdict.RECALIBRATED, Verdict.DRIFT)


@dataclass(frozen=True)
class Label:
    """A user's verdict on a sensor's column during a period, or a correction for its drift.

    The period includes both `start` and `end`, which are in seconds since 1970. A `key` of None covers every sensor,
    and a `column` of None covers every column.
    """

    verdict: Verdict
    key: str | None = None  # None for every sensor
    column: str | None = None  # None for every column
    start: float = -FOREVER
    end: float = FOREVER
    note: str = ""
    start_offset: float = 0.0  # for a drift, the amount to add to a reading at `start`, in the column's unit
    end_offset: float = 0.0  # for a drift, the amount to add to a reading at `end`

    @property
    def is_timeless(self) -> bool:
        """True if the label has neither a start nor an end, so that it also covers readings without a time."""
        return self.start == -FOREVER and self.end == FOREVER

    def is_about(self, key: str | None, column: str | None) -> bool:
        """Return whether the label covers this sensor and this column, at whatever time.

        None matches any sensor or any column, both in the arguments and in the label.
        """
        return (None in (key, self.key) or key == self.key) and (None in (column, self.column) or column == self.column)


class Labels:
    """A stream's labels, indexed by sensor so that the labels which concern a batch are found quickly."""

    def __init__(self, labels: Iterable[Label] = ()) -> None:
        self._all = tuple(labels)
        by_key = defaultdict(list)
        for label in sorted(self._all, key=lambda label: label.end):
            by_key[label.key].append(label)
        self._by_key = {key: _OfOneKey(own) for key, own in by_key.items()}

    @cached_property
    def digest(self) -> str:
        """A hash that identifies this set of labels, whatever their order. It is "" if there are no labels."""
        if not self._all:
            return ""
        return hashlib.sha256(json.dumps(sorted(map(repr, set(self._all)))).encode()).hexdigest()[:16]

    def __len__(self) -> int:
        return len(self._all)

    def __iter__(self) -> Iterator[Label]:
        return iter(self._all)

    def bearing_on(self, keys: Sequence[str], first: float, last: float) -> tuple[Label, ...]:
        """Return the labels that can affect these sensors' readings between the times `first` and `last`.

        The times are in seconds since 1970. Besides the labels that overlap the period, the result has each column's
        last earlier maintenance, recalibration or drift, because the sensor may read at a new level after it, and an
        alarm about that level is then no fault.
        """
        present = (self._by_key[key] for key in (None, *keys) if key in self._by_key)
        return tuple(label for own in present for label in own.bearing_on(first, last))


class _OfOneKey:
    """The labels that share one sensor key, sorted by their end times for searches by period."""

    def __init__(self, labels: list[Label]) -> None:
        self._labels = labels
        self._starts = np.array([label.start for label in labels])
        self._ends = np.array([label.end for label in labels])
        self._new_levels = [label for label in labels if label.verdict.ends_at_a_new_level]

    def bearing_on(self, first: float, last: float) -> list[Label]:
        """Return the labels that overlap a period, and each column's last earlier label that allows a new level.

        A maintenance, a recalibration or a drift allows the sensor to read at a new level afterward. Such a label
        matters after its end, because an alarm that began with the new level may still go on. `first` and `last` are in
        seconds since 1970.
        """
        latest = {label.column: label for label in self._new_levels if label.end < first}
        overlapping = np.flatnonzero((self._ends >= first) & (self._starts <= last))
        return [*latest.values(), *(self._labels[position] for position in overlapping.tolist())]


NO_LABELS = Labels()
