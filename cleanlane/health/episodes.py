"""Which sensors were broken, and when: runs of readings with a lasting fault."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from cleanlane.arrays import Bytes, Floats, Ints, Mask
from cleanlane.compiled import compiled_brief, contiguous
from cleanlane.faults import FAULT_WORDS, FLAG_WORDS, Flag
from cleanlane.health.records import BRIEF
from cleanlane.health.verdicts import Verdicts
from cleanlane.io.table import Record
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings

EPISODE_FIELDS = ("stream", "key", "column", "state", "fault", "start", "found", "end", "readings", "ongoing")
SHORTEST_EPISODE = BRIEF  # readings with a verdict; what ends sooner is a short fault, and is only in the change log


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
    recovered: float | None = None  # the first reading after it

    @property
    def is_ongoing(self) -> bool:
        """Whether its sensor's last reading still had a verdict."""
        return self.recovered is None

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


class EpisodeTracker:
    """Follows each sensor's runs of verdicts from batch to batch. It keeps only those that go on."""

    def __init__(self) -> None:
        self._ongoing: dict[str, dict[str, Episode]] = {}  # by key and column

    @property
    def ongoing(self) -> list[Episode]:
        """However short they are so far."""
        return [episode for by_column in self._ongoing.values() for episode in by_column.values()]

    def add(
        self, verdicts: Verdicts, times: Floats, readings: Readings, schema: Schema, counts: Mask | None = None
    ) -> list[Episode]:
        """Take note of the next batch, or of its rows that `counts` marks.

        Returns the episodes that it has extended or ended, if they are long enough. Those of a column are in order.
        """
        if not (verdicts.fault.any() or any(key in self._ongoing for key in readings.keys)):
            return []
        order = np.lexsort((times, readings.key_of_row))
        if counts is not None:
            order = order[counts[order]]
        bounds = readings.key_of_row[order].searchsorted(np.arange(len(readings.keys) + 1)).tolist()
        touched: list[Episode] = []
        for position, column, line in self._followed(verdicts, readings, schema, order):
            key = readings.keys[position]
            rows = order[bounds[position] : bounds[position + 1]]
            if line is not None and verdicts.is_aside is not None:
                rows = rows[~verdicts.is_aside[line, rows]]
            if len(rows):
                touched += self._follow(key, column, verdicts, times, line, rows)
        return [episode for episode in touched if episode.readings >= SHORTEST_EPISODE]

    def resume(self, episode: Episode) -> None:
        """Go on with one that was found before a restart, or by another process."""
        self._ongoing.setdefault(episode.key, {})[episode.column] = episode

    def remove(self, key: str, column: str) -> Episode | None:
        """Stop following a column's episode, and return it if there is one."""
        episode = self._ongoing.get(key, {}).pop(column, None)
        if episode and not self._ongoing[key]:
            del self._ongoing[key]
        return episode

    def _followed(
        self, verdicts: Verdicts, readings: Readings, schema: Schema, order: Ints
    ) -> list[tuple[int, str, int | None]]:
        """Each key's position and column that has an episode or may get one, with its line if it is still cleaned."""
        lines = {column.name: line for line, column in enumerate(schema.numbers) if column.clean}
        is_aside = np.zeros(verdicts.fault.shape, dtype=bool) if verdicts.is_aside is None else verdicts.is_aside
        runs = np.zeros((len(readings.keys), len(schema.numbers)), dtype=np.int64)
        _count_runs(contiguous(verdicts.fault), contiguous(is_aside), order, readings.key_of_row[order], runs)
        found = {(position, schema.numbers[line].name) for position, line in np.argwhere(runs).tolist()}
        pairs = {(position, column) for position, column in found if column in lines}
        for position, key in enumerate(readings.keys):
            if key in self._ongoing:
                pairs.update((position, column) for column in self._ongoing[key])
        return [(position, column, lines.get(column)) for position, column in sorted(pairs)]

    def _follow(
        self, key: str, column: str, verdicts: Verdicts, times: Floats, line: int | None, rows: Ints
    ) -> Iterator[Episode]:
        """`rows` are the key's, in time order."""
        is_faulty = np.zeros(len(rows), dtype=bool) if line is None else verdicts.fault[line, rows] > 0
        turns = (np.flatnonzero(is_faulty[1:] != is_faulty[:-1]) + 1).tolist()
        for start, stop in pairwise([0, *turns, len(rows)]):
            if line is not None and is_faulty[start]:
                self._extend(key, column, verdicts, times, line, rows[start:stop])
            elif ended := self.remove(key, column):
                ended.recovered = float(times[rows[start]])
                yield ended
        if is_faulty[-1]:
            yield self._ongoing[key][column]

    def _extend(self, key: str, column: str, verdicts: Verdicts, times: Floats, line: int, rows: Ints) -> None:
        episode = self._ongoing.get(key, {}).get(column)
        if episode is None:
            found = float(times[rows[0]])
            start = found if verdicts.since is None else float(verdicts.since[line, rows[0]])
            episode = Episode(key, column, start=start, found=found, end=found)
            self.resume(episode)
        episode.end = max(episode.end, float(times[rows[-1]]))
        episode.faults.update(verdicts.fault[line, rows].tolist())
        episode.flags.update(verdicts.flag[line, rows].tolist())


@compiled_brief
def _count_runs(fault: Bytes, is_aside: Mask, rows: Ints, keys: Ints, runs: Ints) -> None:
    """Leave 0 in `runs` for each key and line whose verdicts have all ended, and too soon for an episode."""
    for line in range(len(fault)):
        for place in range(len(rows)):
            if not is_aside[line, rows[place]] and runs[keys[place], line] < SHORTEST_EPISODE:
                runs[keys[place], line] = runs[keys[place], line] + 1 if fault[line, rows[place]] else 0


class Episodes:
    """Gathers all the episodes of a stream's batches."""

    def __init__(self) -> None:
        self._tracker = EpisodeTracker()
        self._ended: list[Episode] = []

    def add(self, verdicts: Verdicts, times: Floats, readings: Readings, schema: Schema) -> None:
        """Take note of the next batch."""
        touched = self._tracker.add(verdicts, times, readings, schema)
        self._ended += [episode for episode in touched if not episode.is_ongoing]

    def so_far(self) -> list[Episode]:
        """Return the episodes as they stand. Later batches do not change the ones that are returned."""
        ongoing = (replace(one, faults=one.faults.copy(), flags=one.flags.copy()) for one in self._tracker.ongoing)
        return [*self._ended, *ongoing]

    def all(self) -> list[Episode]:
        """Those so far, in the order that they began."""
        return _in_order(self.so_far())

    def to_records(self, stream: str, spell_times: Callable[[Floats], list[str]]) -> list[Record]:
        """The same episodes, as records with the `EPISODE_FIELDS`."""
        return records_of(self.so_far(), stream, spell_times)


def records_of(episodes: Iterable[Episode], stream: str, spell_times: Callable[[Floats], list[str]]) -> list[Record]:
    """Return episodes as records with the `EPISODE_FIELDS`, in the order that they began."""
    episodes = _in_order(episodes)
    times = spell_times(np.array([(episode.start, episode.found, episode.end) for episode in episodes]).ravel())
    return [
        {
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
        for episode, start, found, end in zip(episodes, times[::3], times[1::3], times[2::3], strict=True)
    ]


def _in_order(episodes: Iterable[Episode]) -> list[Episode]:
    return sorted(episodes, key=lambda episode: (episode.start, episode.key, episode.column))
