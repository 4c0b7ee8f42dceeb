"""Groups health's judgements into episodes, which say which sensor's column had a lasting fault, and when."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from cleanlane.arrays import Bytes, Floats, Ints, Mask
from cleanlane.compiled import compiled_brief, contiguous
from cleanlane.faults import FAULT_WORDS, FLAG_WORDS, Flag
from cleanlane.health.judgements import Judgements
from cleanlane.health.records import BRIEF
from cleanlane.io.table import Record
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings

EPISODE_FIELDS = ("stream", "key", "column", "state", "fault", "start", "found", "end", "readings", "ongoing")
SHORTEST_EPISODE = BRIEF  # faulty readings. A run that ends sooner is a short fault, and is only in the change log


@dataclass
class Episode:
    """A record of one lasting fault in one column of one sensor.

    Its times are in seconds.
    """

    key: str
    column: str
    start: float  # when the fault began, as far as health can tell
    found: float  # the time of the reading at which health recognised the fault
    end: float  # the time of the last faulty reading
    faults: Counter[int] = field(default_factory=Counter)  # the number of readings with each `Fault`
    flags: Counter[int] = field(default_factory=Counter)  # the number of readings with each `Flag`
    recovered: float | None = None  # the time of the first reading after the fault; None while the fault goes on

    @property
    def is_ongoing(self) -> bool:
        """True if the fault has not ended, because the column's latest reading still had it."""
        return self.recovered is None

    @property
    def readings(self) -> int:
        """The number of faulty readings in the episode, counted from the one at which the fault was found."""
        return self.faults.total()

    @property
    def fault(self) -> str:
        """The name of the fault that most of the episode's readings have, such as `frozen`."""
        return FAULT_WORDS[self.faults.most_common(1)[0][0]]

    @property
    def state(self) -> str:
        """The episode's flag as a word: `bad` if any of its readings was bad, and otherwise their commonest flag."""
        return FLAG_WORDS[Flag.BAD if self.flags[Flag.BAD] else self.flags.most_common(1)[0][0]]


class EpisodeTracker:
    """Follows each sensor's runs of faulty readings (episodes) from batch to batch.

    The tracker keeps only the episodes that have not ended. `Episodes` also keeps the ended ones.
    """

    def __init__(self) -> None:
        self._ongoing: dict[str, dict[str, Episode]] = {}  # by key and column

    @property
    def ongoing(self) -> list[Episode]:
        """The episodes that have not ended, including those that are still too short to report."""
        return [episode for by_column in self._ongoing.values() for episode in by_column.values()]

    def add(
        self, judgements: Judgements, times: Floats, readings: Readings, schema: Schema, counts: Mask | None = None
    ) -> list[Episode]:
        """Take in health's judgements on the next batch, and return the episodes that the batch extended or ended.

        `times` has each row's time in seconds. If the mask `counts` is given, only the rows that it marks are used.
        Episodes of fewer than `SHORTEST_EPISODE` (12) readings are not returned. The episodes of one sensor's column
        come in time order.
        """
        if not (judgements.fault.any() or any(key in self._ongoing for key in readings.keys)):
            return []
        order = np.lexsort((times, readings.key_of_row))
        if counts is not None:
            order = order[counts[order]]
        bounds = readings.key_of_row[order].searchsorted(np.arange(len(readings.keys) + 1)).tolist()
        touched: list[Episode] = []
        for position, column, line in self._followed(judgements, readings, schema, order):
            key = readings.keys[position]
            rows = order[bounds[position] : bounds[position + 1]]
            if line is not None and judgements.is_aside is not None:
                rows = rows[~judgements.is_aside[line, rows]]
            if len(rows):
                touched += self._follow(key, column, judgements, times, line, rows)
        return [episode for episode in touched if episode.readings >= SHORTEST_EPISODE]

    def resume(self, episode: Episode) -> None:
        """Continue to follow a lasting fault (an episode) that was found before a restart or by another process."""
        self._ongoing.setdefault(episode.key, {})[episode.column] = episode

    def remove(self, key: str, column: str) -> Episode | None:
        """Stop following the episode of a sensor's column, and return it, or None if there is none."""
        episode = self._ongoing.get(key, {}).pop(column, None)
        if episode and not self._ongoing[key]:
            del self._ongoing[key]
        return episode

    def _followed(
        self, judgements: Judgements, readings: Readings, schema: Schema, order: Ints
    ) -> list[tuple[int, str, int | None]]:
        """Return the sensors and columns that have an ongoing episode, or that may get one from this batch.

        Each item holds the sensor's index in `readings.keys`, the column's name, and the column's index in
        `schema.numbers`. The last is None if the column is no longer cleaned.
        """
        lines = {column.name: line for line, column in enumerate(schema.numbers) if column.clean}
        is_aside = np.zeros(judgements.fault.shape, dtype=bool) if judgements.is_aside is None else judgements.is_aside
        runs = np.zeros((len(readings.keys), len(schema.numbers)), dtype=np.int64)
        _count_runs(contiguous(judgements.fault), contiguous(is_aside), order, readings.key_of_row[order], runs)
        found = {(position, schema.numbers[line].name) for position, line in np.argwhere(runs).tolist()}
        pairs = {(position, column) for position, column in found if column in lines}
        for position, key in enumerate(readings.keys):
            if key in self._ongoing:
                pairs.update((position, column) for column in self._ongoing[key])
        return [(position, column, lines.get(column)) for position, column in sorted(pairs)]

    def _follow(
        self, key: str, column: str, judgements: Judgements, times: Floats, line: int | None, rows: Ints
    ) -> Iterator[Episode]:
        """Update the episodes of one sensor's column from a batch, and yield each that has ended or is still going on.

        An episode is the record of one lasting fault. `rows` are the sensor's rows in time order. `line` is the
        column's index in `judgements`, or None if the column is no longer cleaned, which ends its episode.
        """
        is_faulty = np.zeros(len(rows), dtype=bool) if line is None else judgements.fault[line, rows] > 0
        turns = (np.flatnonzero(is_faulty[1:] != is_faulty[:-1]) + 1).tolist()
        for start, stop in pairwise([0, *turns, len(rows)]):
            if line is not None and is_faulty[start]:
                self._extend(key, column, judgements, times, line, rows[start:stop])
            elif ended := self.remove(key, column):
                ended.recovered = float(times[rows[start]])
                yield ended
        if is_faulty[-1]:
            yield self._ongoing[key][column]

    def _extend(self, key: str, column: str, judgements: Judgements, times: Floats, line: int, rows: Ints) -> None:
        episode = self._ongoing.get(key, {}).get(column)
        if episode is None:
            found = float(times[rows[0]])
            start = found if judgements.since is None else float(judgements.since[line, rows[0]])
            episode = Episode(key, column, start=start, found=found, end=found)
            self.resume(episode)
        episode.end = max(episode.end, float(times[rows[-1]]))
        episode.faults.update(judgements.fault[line, rows].tolist())
        episode.flags.update(judgements.flag[line, rows].tolist())


@compiled_brief
def _count_runs(fault: Bytes, is_aside: Mask, rows: Ints, keys: Ints, runs: Ints) -> None:
    """Write into `runs[sensor, column]` whether a batch has enough faulty readings in a row to begin an episode.

    An episode is the record of one lasting fault. The entry becomes `SHORTEST_EPISODE` (12) if that many consecutive
    readings are faulty. Otherwise it is the number of faulty readings with which the batch ends, which may be 0.

    `rows` are in order of sensor and time, and `keys` has each one's sensor. Cells that `is_aside` marks, such as those
    out of time order, are skipped.
    """
    for line in range(len(fault)):
        for place in range(len(rows)):
            if not is_aside[line, rows[place]] and runs[keys[place], line] < SHORTEST_EPISODE:
                runs[keys[place], line] = runs[keys[place], line] + 1 if fault[line, rows[place]] else 0


class Episodes:
    """Collects all the episodes (lasting faults) in a stream's batches, both ended and ongoing."""

    def __init__(self) -> None:
        self._tracker = EpisodeTracker()
        self._ended: list[Episode] = []

    def add(self, judgements: Judgements, times: Floats, readings: Readings, schema: Schema) -> None:
        """Update the episodes with health's judgements on the next batch.

        `times` has each row's time in seconds.
        """
        touched = self._tracker.add(judgements, times, readings, schema)
        self._ended += [episode for episode in touched if not episode.is_ongoing]

    def so_far(self) -> list[Episode]:
        """Return a snapshot of the ended and the ongoing episodes, which later batches do not change."""
        ongoing = (replace(one, faults=one.faults.copy(), flags=one.flags.copy()) for one in self._tracker.ongoing)
        return [*self._ended, *ongoing]

    def all(self) -> list[Episode]:
        """Return all episodes so far, sorted by the time at which they began."""
        return _in_order(self.so_far())

    def to_records(self, stream: str, spell_times: Callable[[Floats], list[str]]) -> list[Record]:
        """Return all episodes so far as dictionaries with the `EPISODE_FIELDS`, sorted by their start.

        `spell_times` formats an array of times in seconds as text.
        """
        return records_of(self.so_far(), stream, spell_times)


def records_of(episodes: Iterable[Episode], stream: str, spell_times: Callable[[Floats], list[str]]) -> list[Record]:
    """Return episodes as dictionaries with the `EPISODE_FIELDS`, sorted by their start.

    `spell_times` formats an array of times in seconds as text.
    """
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
