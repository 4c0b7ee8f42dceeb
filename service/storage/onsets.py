"""Stores onsets until the earlier results that they affect have been corrected.

An onset is the start of a fault that began before the batch in which the fault was found.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cleanlane.pipeline.revision.hindsight import Onset
from service.storage.database import Database

_MOST_AT_ONCE = 10_000


class StoredOnset(NamedTuple):
    """A stored record of a fault that began before the batch which showed it, with that batch's stream and number."""

    id: int
    stream: str
    number: int  # the number of the batch that showed the onset
    onset: Onset


class OnsetStore:
    """A durable queue of the onsets that were found in one log of results, and that still need corrections.

    An onset is the start of a fault that began before the batch which shows the fault.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, onsets: Iterable[tuple[str, int, Onset]]) -> None:
        """Store some onsets, which are the starts of faults that began before the batch which showed them.

        Each is given as its stream, the number of the batch that showed it, and the onset.
        """
        with self._database.write() as transaction:
            rows = [(stream, number, *onset) for stream, number, onset in onsets]
            transaction.executemany("INSERT INTO onsets VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def due(self) -> list[StoredOnset]:
        """Return up to 10,000 stored onsets whose corrections can be made now, oldest first.

        An onset is the start of a fault that a later batch showed. It is held back while an earlier result of its
        stream is still to be published.
        """
        rows = self._database.query(
            "SELECT * FROM onsets WHERE NOT EXISTS (SELECT 1 FROM batches WHERE NOT is_delivered AND NOT is_copy"
            " AND batches.stream = onsets.stream AND batches.number < onsets.number) ORDER BY id LIMIT ?",
            _MOST_AT_ONCE,
        )
        return [StoredOnset(id, stream, number, Onset(*fields)) for id, stream, number, *fields in rows]

    def count(self) -> int:
        """Return how many faults that were found late still wait for their earlier results to be corrected."""
        return self._database.query("SELECT count(*) FROM onsets")[0][0]

    def remove(self, onsets: Sequence[StoredOnset]) -> None:
        """Delete these records of faults that were found late, once the corrected earlier results have been stored."""
        with self._database.write() as transaction:
            transaction.executemany("DELETE FROM onsets WHERE id = ?", [(onset.id,) for onset in onsets])
