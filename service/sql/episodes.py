"""Keeps the table `cleanlane_episodes` in the user's database up to date.

An episode is one lasting fault of a sensor's column, or one silence of a sensor. The table itself holds the state of
the ongoing episodes, so any `serve` process can continue an episode.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple, Self

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.faults import FAULT_WORDS, FLAG_WORDS
from cleanlane.health.episodes import SHORTEST_EPISODE, Episode, EpisodeTracker
from cleanlane.health.judgements import Judgements
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings
from service.sql.connection import Connection
from service.sql.rows import stored_name, stored_times
from service.sql.tables import EPISODES, READINGS, WITHDRAWN, TableShape, insert_into, listed

_OF_A_COLUMN = 'stream = ? AND "key" = ? AND "column" = ?'
_OVERLAPS = '"end" >= ? AND start <= ?'
_ITS_READINGS = (
    f'SELECT 1 FROM {READINGS.name} AS r WHERE r.stream = e.stream AND r.sensor = e."key" AND r.name = e."column"'
    ' AND r.time >= e.start AND r.time <= e."end"'
)
_IS_WITHDRAWN = (
    f"e.fault != 'missing' AND EXISTS ({_ITS_READINGS})"
    f" AND NOT EXISTS ({_ITS_READINGS} AND (r.flag IN ('suspect', 'bad') OR r.fault = e.fault))"
)


class EpisodeRow(NamedTuple):
    """One row of the table `cleanlane_episodes`: a lasting fault of a sensor's column, or a silence of a sensor.

    The times are ISO 8601 text of a fixed width, as `stored_times` gives them, so they can be compared as text.
    """

    stream: str
    key: str
    column: str
    state: str
    fault: str
    start: str
    found: str
    end: str
    readings: int
    ongoing: bool

    @classmethod
    def of(cls, stream: str, episode: Episode) -> Self:
        """Return the database row for an episode, such as a lasting fault of a sensor's column, in this stream."""
        start, found, end = stored_times(np.array([episode.start, episode.found, episode.end])).to_pylist()
        key, column = stored_name(episode.key), stored_name(episode.column)
        return cls(
            stream, key, column, episode.state, episode.fault, start, found, end, episode.readings, episode.is_ongoing
        )

    def as_episode(self) -> Episode:
        """Return the row as an ongoing `Episode`, which an `EpisodeTracker` can resume."""
        start, found, end = (datetime.fromisoformat(time).timestamp() for time in (self.start, self.found, self.end))
        faults = Counter({FAULT_WORDS.index(self.fault): self.readings})
        flags = Counter({FLAG_WORDS.index(self.state): self.readings})
        return Episode(self.key, self.column, start, found, end, faults, flags)


class JudgedBatch(NamedTuple):
    """A batch's readings with the health tests' judgements on them, from which lasting faults are tracked.

    `times` has each row's time in seconds since 1970.
    """

    judgements: Judgements
    times: Floats
    readings: Readings
    schema: Schema


class EpisodeFollower:
    """Tracks one stream's episodes (its lasting faults) from batch to batch, and writes them into the user's database.

    The batches must come in order. After a failed transaction, discard the follower and make a new one. The table
    `cleanlane_episodes` holds all of the follower's state, except the faults that have so far lasted too few readings
    to count as an episode.
    """

    def __init__(self, stream: str) -> None:
        self._stream = stream
        self._tracker = EpisodeTracker()

    def write(self, connection: Connection, batches: Iterable[JudgedBatch]) -> None:
        """Begin, extend and end the lasting faults in `cleanlane_episodes`, as health judged the next batches."""
        self._take_up(_select(connection, EPISODES, "stream = ? AND ongoing", self._stream))
        stored = {id(one): one for one in self._tracker.ongoing if one.readings >= SHORTEST_EPISODE}
        touched: dict[int, Episode] = {}  # keyed by each episode's `id()`, as `stored` is
        for judgements, times, readings, schema in batches:
            readings = replace(readings, keys=list(map(stored_name, readings.keys)))
            judgements = self._without_repeats(JudgedBatch(judgements, times, readings, schema))
            touched |= {id(one): one for one in self._tracker.add(judgements, times, readings, schema)}
        rows = {identity: EpisodeRow.of(self._stream, episode) for identity, episode in touched.items()}
        connection.execute_many(
            f'UPDATE {EPISODES.name} SET state = ?, fault = ?, "end" = ?, readings = ?, ongoing = ?'
            f" WHERE {_OF_A_COLUMN} AND start = ?",
            [
                (row.state, row.fault, row.end, row.readings, row.ongoing, *row[:3], row.start)
                for identity, row in rows.items()
                if identity in stored
            ],
        )
        for identity, row in rows.items():
            if identity not in stored:
                _merge(connection, row, EPISODES)

    def _take_up(self, ongoing: Sequence[EpisodeRow]) -> None:
        """Bring the episodes that are tracked in memory into line with the `ongoing` rows of the episodes table.

        The table may be ahead because of a restart, another `serve` process, a user's verdict or a back-fill.
        """
        stored = {(row.key, row.column): row.as_episode() for row in ongoing}
        for own in self._tracker.ongoing:
            other = stored.get((own.key, own.column))
            if other and (other.readings, round(other.start - own.start, 5)) == (own.readings, 0):
                del stored[own.key, own.column]
            elif own.readings >= SHORTEST_EPISODE:
                self._tracker.remove(own.key, own.column)
        for episode in stored.values():
            self._tracker.resume(episode)

    def _without_repeats(self, batch: JudgedBatch) -> Judgements:
        """Return a batch's health judgements, marked so that readings which an ongoing fault has counted are skipped.

        After a crash, messages are cleaned again, and their readings must not count twice.
        """
        judgements, times, readings, schema = batch
        first = times.min()
        is_aside = np.zeros(judgements.fault.shape, bool) if judgements.is_aside is None else judgements.is_aside.copy()
        for episode in self._tracker.ongoing:
            if episode.end >= first and episode.column in schema.lines and episode.key in readings.keys:
                is_own = readings.key_of_row == readings.keys.index(episode.key)
                is_aside[schema.lines[episode.column]] |= is_own & (times <= episode.end)
        return replace(judgements, is_aside=is_aside)


class RetunedEpisodes:
    """Tracks and stores the lasting faults in one stream's batches as they are cleaned again with a new tuning.

    The batches must come in their original order.
    """

    def __init__(self, stream: str) -> None:
        self.stream = stream
        self._tracker = EpisodeTracker()

    def write(self, connection: Connection, batches: Iterable[JudgedBatch]) -> None:
        """Add the episodes (the lasting faults) in the next batches that were cleaned again to `cleanlane_episodes`.

        Each is merged with any stored episodes that it overlaps.
        """
        touched = {id(one): one for batch in batches for one in self._tracker.add(*batch)}
        add_past_episodes(connection, self.stream, touched.values())


def add_past_episodes(connection: Connection, stream: str, episodes: Iterable[Episode]) -> None:
    """Add the episodes (the lasting faults) found in past data, such as a back-filled file, to `cleanlane_episodes`.

    Each is merged with any stored episodes that it overlaps. An episode that lasts to the end of that data is stored as
    ended if the database has later readings of its sensor and column.
    """
    later = f"SELECT 1 FROM {READINGS.name} WHERE stream = ? AND sensor = ? AND name = ? AND time > ? LIMIT 1"
    for episode in episodes:
        row = EpisodeRow.of(stream, episode)
        is_ongoing = row.ongoing and not connection.execute(later, *row[:3], row.end)
        _merge(connection, row._replace(ongoing=is_ongoing), EPISODES)


def follow_revised_readings(connection: Connection, stream: str, first: float, last: float) -> None:
    """Withdraw or restore a stream's stored episodes in a period, after their readings have been revised.

    An episode is one lasting fault of a sensor's column. It moves to `cleanlane_withdrawn_episodes` if none of its
    stored readings is still flagged `suspect` or `bad`, or has its fault. It moves back once that no longer holds. An
    episode of missing readings is never withdrawn. `first` and `last` bound the period, in seconds since 1970.
    """
    period = stored_times(np.array([first, last])).to_pylist()
    for source, target, condition in ((EPISODES, WITHDRAWN, ""), (WITHDRAWN, EPISODES, "NOT")):
        where = f"stream = ? AND {_OVERLAPS} AND {condition} ({_IS_WITHDRAWN})"
        for row in _select(connection, source, where, stream, *period):
            connection.execute(f"DELETE FROM {source.name} WHERE {_OF_A_COLUMN} AND start = ?", *row[:3], row.start)
            _merge(connection, row, target)


def _merge(connection: Connection, new: EpisodeRow, table: TableShape) -> None:
    """Insert an episode into a table, and merge it with any stored episodes that it overlaps.

    So the episodes of one sensor's column never overlap. The merged episode spans all its parts, and takes its state,
    its fault and its count of readings from the part with the most readings.
    """
    where = f"{_OF_A_COLUMN} AND {_OVERLAPS}"
    parameters = *new[:3], new.start, new.end
    parts = [new, *_select(connection, table, where, *parameters)]
    if len(parts) > 1:
        connection.execute(f"DELETE FROM {table.name} WHERE {where}", *parameters)
    latest = max(parts, key=lambda part: (part.end, not part.ongoing))
    merged = max(parts, key=lambda part: part.readings)._replace(
        start=min(part.start for part in parts),
        found=min(part.found for part in parts),
        end=latest.end,
        ongoing=latest.ongoing,
    )
    connection.execute(insert_into(table), *merged)


def _select(connection: Connection, table: TableShape, where: str, *parameters: object) -> list[EpisodeRow]:
    statement = f"SELECT {listed(table.columns)} FROM {table.name} AS e WHERE {where} ORDER BY start"
    return [EpisodeRow._make(map(_as_stored, row)) for row in connection.execute(statement, *parameters)]


def _as_stored(cell: object) -> object:
    """Return a `datetime` from PostgreSQL as the ISO 8601 text that SQLite gives, and any other cell unchanged."""
    return cell.isoformat(timespec="microseconds").replace("+00:00", "Z") if isinstance(cell, datetime) else cell
