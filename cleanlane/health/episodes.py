"""Which sensors were broken, and when: runs of readings with a lasting fault."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.faults import FAULT_WORDS, FLAG_WORDS, Flag
from cleanlane.steps.series import runs
from cleanlane.tables.schema import Readings, Schema
from cleanlane.tables.table import Record

if TYPE_CHECKING:
    from cleanlane.health.monitor import Judged

EPISODE_FIELDS = ("stream", "key", "column", "state", "fault", "start", "found", "end", "readings", "ongoing")
_SHORTEST = 12  # readings with a verdict; what ends sooner is a short fault, and is only in the change log


@dataclass
class Episode:
    """One lasting fault of one sensor's column. Times are in seconds."""

    key: str
    column: str
    start: float  # when the fault began, as far as health can tell
    found: float  # the first reading with a verdict
    end: float  # the last one
    faults: Counter[int] = field(default_factory=Counter)  # readings by `Fault`
    flags: Counter[int] = field(default_factory=Counter)  # and by `Flag`
    is_ongoing: bool = True

    @property
    def readings(self) -> int:
        """How many have its verdict."""
        return self.faults.total()

    @property
    def fault(self) -> str:
        """What most of them showed."""
        return FAULT_WORDS[self.faults.most_common(1)[0][0]]

    @property
    def state(self) -> str:
        """`bad` if any of them was, and otherwise the flag of most."""
        return FLAG_WORDS[Flag.BAD if self.flags[Flag.BAD] else self.flags.most_common(1)[0][0]]


class Episodes:
    """Gathers the episodes of a stream's batches. One may run on from batch to batch."""

    def __init__(self) -> None:
        self._ended: list[Episode] = []
        self._ongoing: dict[tuple[str, str], Episode] = {}  # by key and column

    def add(self, judged: "Judged", readings: Readings, schema: Schema) -> None:
        """Take note of the next batch."""
        if not (self._ongoing or judged.verdicts.fault.any()):
            return
        order = np.lexsort((judged.times, readings.key_of_row))
        key_of_row = readings.key_of_row[order]
        is_new_key = np.diff(key_of_row, prepend=-1) != 0
        for line, column in enumerate(schema.numbers):
            is_faulty = (judged.verdicts.fault[line, order] > 0) & column.clean
            first, lengths = runs(is_new_key | (is_faulty != np.roll(is_faulty, 1)))
            for start, length in zip(first.tolist(), lengths.tolist(), strict=True):
                name = readings.keys[key_of_row[start]], column.name
                if is_faulty[start]:
                    self._extend(name, judged, line, order[start : start + length])
                elif name in self._ongoing:
                    self._end(name)

    def all(self) -> list[Episode]:
        """Those so far, in the order that they began."""
        episodes = [*self._ended, *self._ongoing.values()]
        return sorted(episodes, key=lambda episode: (episode.start, episode.key, episode.column))

    def to_records(self, stream: str, spell_times: Callable[[Floats], list[str]]) -> list[Record]:
        """The same episodes, as records with the `EPISODE_FIELDS`."""
        records = []
        for episode in self.all():
            start, found, end = spell_times(np.array([episode.start, episode.found, episode.end]))
            record: Record = {
                "stream": stream,
                "key": episode.key or None,
                "column": episode.column,
                "state": episode.state,
                "fault": episode.fault,
                "start": start,
                "found": found,
                "end": end,
                "readings": episode.readings,
                "ongoing": episode.is_ongoing,
            }
            records.append(record)
        return records

    def _end(self, name: tuple[str, str]) -> None:
        episode = self._ongoing.pop(name)
        episode.is_ongoing = False
        if episode.readings >= _SHORTEST:
            self._ended.append(episode)

    def _extend(self, name: tuple[str, str], judged: "Judged", line: int, rows: Ints) -> None:
        if name not in self._ongoing:
            found = float(judged.times[rows[0]])
            self._ongoing[name] = Episode(*name, start=float(judged.since[line, rows[0]]), found=found, end=found)
        episode = self._ongoing[name]
        episode.end = float(judged.times[rows[-1]])
        episode.faults.update(judged.verdicts.fault[line, rows].tolist())
        episode.flags.update(judged.verdicts.flag[line, rows].tolist())
