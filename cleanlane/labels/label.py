"""One row of `labels.csv`, and a stream's rows together."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np

FOREVER = 1e18  # seconds; the end of a period that has none


class Verdict(StrEnum):
    """What a user says of a period."""

    SOUND = "sound"
    FAULTY = "faulty"
    MAINTENANCE = "maintenance"
    RECALIBRATED = "recalibrated"
    DRIFT = "drift"

    @property
    def ends_at_a_new_level(self) -> bool:
        """Whether the sensor may read otherwise afterward, without being at fault."""
        return self in (Verdict.MAINTENANCE, Verdict.RECALIBRATED, Verdict.DRIFT)


@dataclass(frozen=True)
class Label:
    """A verdict on a sensor and a period. The period includes both its ends, in seconds since 1970."""

    verdict: Verdict
    key: str | None = None  # None for every sensor
    column: str | None = None  # None for every column
    start: float = -FOREVER
    end: float = FOREVER
    note: str = ""
    start_offset: float = 0.0  # this and the next: of a drift; what must be added to a reading at either end
    end_offset: float = 0.0

    @property
    def is_timeless(self) -> bool:
        """Whether it holds at any time, and so also for a reading that has none."""
        return self.start == -FOREVER and self.end == FOREVER

    def is_about(self, key: str | None, column: str | None) -> bool:
        """Whether it covers this sensor and this column. None stands for any."""
        return (None in (key, self.key) or key == self.key) and (None in (column, self.column) or column == self.column)


class Labels:
    """A stream's labels, arranged so that a batch finds its own quickly."""

    def __init__(self, labels: Iterable[Label] = ()) -> None:
        self._all = tuple(labels)
        by_key = defaultdict(list)
        for label in sorted(self._all, key=lambda label: label.end):
            by_key[label.key].append(label)
        self._by_key = {key: _OfOneKey(own) for key, own in by_key.items()}

    @cached_property
    def digest(self) -> str:
        """The same for the same labels in any order; "" for none."""
        if not self._all:
            return ""
        return hashlib.sha256(json.dumps(sorted(map(repr, set(self._all)))).encode()).hexdigest()[:16]

    def __len__(self) -> int:
        return len(self._all)

    def __iter__(self) -> Iterator[Label]:
        return iter(self._all)

    def bearing_on(self, keys: Sequence[str], first: float, last: float) -> tuple[Label, ...]:
        """Those that can matter to these sensors' readings between two times."""
        present = (self._by_key[key] for key in (None, *keys) if key in self._by_key)
        return tuple(label for own in present for label in own.bearing_on(first, last))


class _OfOneKey:
    """Labels in the order of their ends."""

    def __init__(self, labels: list[Label]) -> None:
        self._labels = labels
        self._starts = np.array([label.start for label in labels])
        self._ends = np.array([label.end for label in labels])
        self._new_levels = [label for label in labels if label.verdict.ends_at_a_new_level]

    def bearing_on(self, first: float, last: float) -> list[Label]:
        """Each column's last new level counts too: an alarm that began with it may still go on."""
        latest = {label.column: label for label in self._new_levels if label.end < first}
        overlapping = np.flatnonzero((self._ends >= first) & (self._starts <= last))
        return [*latest.values(), *(self._labels[position] for position in overlapping.tolist())]


NO_LABELS = Labels()
