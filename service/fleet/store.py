"""Stores the sensors' states in `fleet.sqlite`, in the data folder.

The file holds when each sensor last reported, each column's last change of state, the episodes (lasting faults and
silences), and an outbox of the changes that are still to be sent to Kafka.
"""

import math
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from service.fleet.sightings import Sightings
from service.fleet.states import StateChange
from service.storage.database import Database, DatabaseLayout

FLEET = DatabaseLayout(
    "fleet.sqlite",
    "fleet.lock",
    (
        """
        CREATE TABLE sightings (stream TEXT, page INTEGER, frame BLOB NOT NULL, PRIMARY KEY (stream, page));
        -- In these two, the column '' stands for the whole sensor.
        CREATE TABLE states (
            stream TEXT, key TEXT, "column" TEXT, state TEXT NOT NULL, fault TEXT, since REAL NOT NULL,
            last_seen REAL NOT NULL, time REAL NOT NULL, source TEXT, PRIMARY KEY (stream, key, "column")
        ) WITHOUT ROWID;
        CREATE TABLE episodes (
            stream TEXT, key TEXT, "column" TEXT, start REAL, "end" REAL, state TEXT NOT NULL, fault TEXT,
            time REAL NOT NULL, PRIMARY KEY (stream, key, "column", start)
        ) WITHOUT ROWID;
        CREATE TABLE outbox (number INTEGER PRIMARY KEY AUTOINCREMENT, change BLOB NOT NULL);
        CREATE TABLE positions (topic TEXT, part INTEGER, next INTEGER NOT NULL, PRIMARY KEY (topic, part));
        """,
    ),
    "Delete its fleet.sqlite. Only the list of sensors and their past episodes are lost.",
)
_LONGEST_OUTBOX = 500_000
_EPISODES_READ_AT_ONCE = 500
_OF_THE_COLUMN = 'stream = :stream AND key = :key AND "column" = :column'


class PastEpisode(NamedTuple):
    """A stored period in which a sensor's column was broken, or the whole sensor was silent.

    `start` and `end` are timestamps of readings, in seconds since 1970. An episode that is still going on has no end.
    """

    start: float
    end: float | None  # None while it lasts
    state: str
    fault: str | None


class FleetStore:
    """Reads and writes `fleet.sqlite`, the database of the sensors' states.

    It holds when each sensor last reported, the last changes of state, the episodes (lasting faults and silences), and
    the changes that wait to go to Kafka. Any thread may use the store.
    """

    def __init__(self, database: Database) -> None:
        self.database = database

    def sightings(self, stream: str) -> Iterator[Sightings]:
        """Yield a stream's stored sightings (when each sensor last reported), one page of sensors at a time."""
        for (frame,) in self.database.query("SELECT frame FROM sightings WHERE stream = ? ORDER BY page", stream):
            yield Sightings.from_frame(frame)

    def save_sightings(self, pages: Mapping[int, Sightings]) -> None:
        """Store when sensors last reported, in numbered pages of sensors that replace those with the same numbers."""
        rows = [(page.stream, number, page.to_frame()) for number, page in pages.items()]
        with self.database.write() as transaction:
            transaction.executemany("REPLACE INTO sightings VALUES (?, ?, ?)", rows)

    def last_changes(self, stream: str) -> Iterator[StateChange]:
        """Yield the latest stored change of state for each sensor column, and each whole sensor, of a stream."""
        for _, key, column, *others in self.database.query("SELECT * FROM states WHERE stream = ?", stream):
            yield StateChange(stream, key, column or None, *others)

    def record(self, changes: Sequence[StateChange], *, are_to_be_sent: bool) -> None:
        """Store changes of sensor state, and update the episodes (lasting faults and silences) that they begin or end.

        The changes must be in the order in which they happened. With `are_to_be_sent`, they are also put into the
        outbox for Kafka.
        """
        latest = {(change.stream, change.key, change.column or ""): change for change in changes}
        states = [(*subject, *list(vars(change).values())[len(subject) :]) for subject, change in latest.items()]
        with self.database.write() as transaction:
            transaction.executemany("REPLACE INTO states VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", states)
            for change in changes:
                _record_episode(transaction, change)
            if are_to_be_sent:
                transaction.executemany("INSERT INTO outbox (change) VALUES (?)", [(c.to_json(),) for c in changes])

    def episodes(self, stream: str, key: str, column: str) -> list[PastEpisode]:
        """Return the stored lasting faults of one sensor's column, and that sensor's silences, oldest first."""
        sql = """SELECT start, "end", state, fault FROM episodes WHERE stream = ? AND key = ? AND "column" IN (?, '')"""
        return [PastEpisode(*row) for row in self.database.query(f"{sql} ORDER BY start", stream, key, column)]

    def every_episode(self, stream: str, key: str | None) -> Iterator[tuple[str, str, PastEpisode]]:
        """Yield (key, column, episode) for each stored episode of a stream, ordered by key, column and start.

        An episode is one lasting fault of a sensor's column, or one silence of a sensor. `key` selects one sensor, and
        None selects all. An episode of silence has the column "".
        """
        sql = (
            'SELECT key, "column", start, "end", state, fault FROM episodes WHERE stream = ?'
            ' AND (key, "column", start) > (?, ?, ?) ORDER BY key, "column", start LIMIT ?'
        )
        last = key or "", "", -math.inf
        while rows := self.database.query(sql, stream, *last, _EPISODES_READ_AT_ONCE):
            for own_key, column, *episode in rows:
                if key not in (None, own_key):
                    return
                yield own_key, column, PastEpisode(*episode)
            last = rows[-1][:3]

    def alarms(self, stream: str, most: int) -> list[tuple[str, str, PastEpisode]]:
        """Return (key, column, episode) for up to `most` of a stream's lasting faults that are suspect or bad.

        Suspect episodes come before bad ones, and within each state the most recently changed come first. Only what the
        health tests found is returned, and not the episodes that stem from a user's verdict.
        """
        rows = self.database.query(
            """SELECT key, "column", start, "end", state, fault FROM episodes WHERE stream = ?"""
            " AND state IN ('suspect', 'bad') AND fault != 'labelled' ORDER BY state DESC, time DESC LIMIT ?",
            stream,
            most,
        )
        return [(key, column, PastEpisode(*episode)) for key, column, *episode in rows]

    def forget(self, stream: str, keys: Sequence[str]) -> None:
        """Delete these sensors' states and episodes, and the whole stream's records of when its sensors last reported.

        The caller must save those records again for the remaining sensors, in the same transaction.
        """
        with self.database.write() as transaction:
            transaction.execute("DELETE FROM sightings WHERE stream = ?", (stream,))
            for table in ("states", "episodes"):
                sql = f"DELETE FROM {table} WHERE stream = ? AND key = ?"
                transaction.executemany(sql, [(stream, key) for key in keys])

    def expire(self, ended_before: float) -> None:
        """Delete the lasting faults and silences whose end was recorded before a time, and trim the outbox.

        The outbox holds the changes of state that wait to go to Kafka. It keeps its latest 500,000 changes, so it loses
        some only if Kafka has long taken none.
        """
        with self.database.write() as transaction:
            transaction.execute('DELETE FROM episodes WHERE "end" IS NOT NULL AND time < ?', (ended_before,))
            transaction.execute(
                "DELETE FROM outbox WHERE number <= (SELECT max(number) FROM outbox) - ?", (_LONGEST_OUTBOX,)
            )

    def unsent(self, most: int) -> dict[int, bytes]:
        """Return up to `most` of the oldest changes of state that wait to go to Kafka, as JSON by outbox number."""
        return dict(self.database.query("SELECT number, change FROM outbox ORDER BY number LIMIT ?", most))

    def note_sent(self, last_number: int) -> None:
        """Remove the changes of state up to and including this number from the outbox, now that Kafka has them."""
        with self.database.write() as transaction:
            transaction.execute("DELETE FROM outbox WHERE number <= ?", (last_number,))

    def positions(self) -> dict[tuple[str, int], int]:
        """Return the next offset to read for each (topic, partition) on which changes of sensor state are announced."""
        return {(topic, part): offset for topic, part, offset in self.database.query("SELECT * FROM positions")}

    def note_position(self, topic: str, partition: int, offset: int) -> None:
        """Store the offset of the next message to read from one partition of a health topic."""
        with self.database.write() as transaction:
            transaction.execute("REPLACE INTO positions VALUES (?, ?, ?)", (topic, partition, offset))


def _record_episode(transaction: sqlite3.Connection, change: StateChange) -> None:
    """Update the table of episodes (lasting faults and silences) for one change of state.

    Every change ends the ongoing episode of its column. If the new state is a broken one, the change also begins an
    episode. If that episode has the same start as the one just ended, it replaces that one, so the episode goes on with
    the new state and fault.
    """
    fields = vars(change) | {"column": change.column or ""}
    transaction.execute(
        f'UPDATE episodes SET "end" = max(start, :since), time = :time WHERE {_OF_THE_COLUMN} AND "end" IS NULL', fields
    )
    if not change.is_recovery:
        sql = "REPLACE INTO episodes VALUES (:stream, :key, :column, :since, NULL, :state, :fault, :time)"
        transaction.execute(sql, fields)
