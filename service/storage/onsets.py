"""The faults that began before the batch in which they were found, until the earlier results are corrected."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cleanlane.pipeline.revision.hindsight import Onset
from service.storage.database import Database

_MOST_AT_ONCE = 10_000


class StoredOnset(NamedTuple):
    """An onset, with the batch that showed it."""

    id: int
    stream: str
    number: int  # of that batch
    onset: Onset


class OnsetStore:
    """The onsets that one store's results have shown."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, onsets: Iterable[tuple[str, int, Onset]]) -> None:
        """Store some onsets, each with its stream and the number of its batch."""
        with self._database.write() as transaction:
            rows = [(stream, number, *onset) for stream, number, onset in onsets]
            transaction.executemany("INSERT INTO onsets VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def due(self) -> list[StoredOnset]:
        """Return the oldest onsets. One waits while an earlier result of its stream is still to be published."""
        rows = self._database.query(
            "SELECT * FROM onsets WHERE NOT EXISTS (SELECT 1 FROM batches WHERE NOT is_delivered AND NOT is_copy"
            " AND batches.stream = onsets.stream AND batches.number < onsets.number) ORDER BY id LIMIT ?",
            _MOST_AT_ONCE,
        )
        return [StoredOnset(id, stream, number, Onset(*fields)) for id, stream, number, *fields in rows]

    def count(self) -> int:
        """Return how many onsets there are."""
        return self._database.query("SELECT count(*) FROM onsets")[0][0]

    def remove(self, onsets: Sequence[StoredOnset]) -> None:
        """Forget some onsets, whose corrections are stored."""
        with self._database.write() as transaction:
            transaction.executemany("DELETE FROM onsets WHERE id = ?", [(onset.id,) for onset in onsets])
