"""Stores the journal of a stream's HTTP batches, and the snapshots of its sensors' state.

The journal holds each batch as the bytes that came. It is to HTTP what an input topic is to Kafka. An entry is deleted
once its batch has a result, and a later snapshot includes the batch.
"""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from service.storage.database import Database

_SUFFIX = ".snapshot"


class Entry(NamedTuple):
    """One raw HTTP batch in a stream's journal, with its number and whether it has finished."""

    number: int  # the number of the batch's record in the log of results
    frame: bytes
    is_finished: bool


class Journal:
    """Stores one stream's raw HTTP batches and snapshots of its sensors' state, for recovery after a restart.

    Each batch is a numbered entry. A snapshot's file is named after the number of the first entry that the snapshot
    does not include.
    """

    def __init__(self, database: Database, stream: str) -> None:
        self._database = database
        self._stream = stream
        self._folder = database.folder / "state" / stream

    def append(self, number: int, frame: bytes) -> None:
        """Add a raw batch to the journal under this number, within the thread's transaction if one is open."""
        with self._database.write() as transaction:
            transaction.execute("INSERT INTO journal VALUES (?, ?, ?)", (number, self._stream, frame))

    def entries(self, first: int) -> Iterator[Entry]:
        """Yield the stream's journal entries whose number is `first` or higher, oldest first."""
        sql = (
            "SELECT number, frame, status IS NOT 'queued' FROM journal LEFT JOIN batches USING (number)"
            " WHERE journal.stream = ? AND number >= ? ORDER BY number LIMIT 1"
        )
        while rows := self._database.query(sql, self._stream, first):
            yield Entry(*rows[0])
            first = rows[0][0] + 1

    def last_usable_snapshot(self) -> tuple[int, Path] | None:
        """Return the number and the file of the newest snapshot of sensor state that a restart can begin from.

        A snapshot is usable if it was taken before every batch that is still unfinished. Its number is that of the
        first journal entry which it does not include. Returns None if no snapshot is usable.
        """
        [(first_queued,)] = self._database.query(
            "SELECT min(number) FROM batches WHERE watched < revision AND status = 'queued'"
            " AND number IN (SELECT number FROM journal WHERE stream = ?)",
            self._stream,
        )
        usable = (one for one in self._snapshots() if first_queued is None or one[0] <= first_queued)
        return max(usable, default=None)

    def write_snapshot(self, number: int, chunks: Iterable[bytes]) -> None:
        """Durably write a snapshot of the sensors' state, which includes all journal entries before `number`.

        `chunks` are the snapshot's bytes. The file appears atomically.
        """
        self._folder.mkdir(parents=True, exist_ok=True)
        partial = self._folder / "partial"
        try:
            with partial.open("wb") as file:
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self._folder / f"{number}{_SUFFIX}")
        finally:
            partial.unlink(missing_ok=True)
        _sync(self._folder)

    def trim(self) -> bool:
        """Delete the journal entries and the snapshots that lie before the last usable snapshot.

        A snapshot is usable if it was taken before every unfinished batch. Returns True if there is no newer snapshot,
        which is still waiting to become usable.
        """
        first, _ = self.last_usable_snapshot() or (0, None)
        # The commit is flushed, so that no power cut can undo the results of the batches whose entries go.
        with self._database.write(flushed=True) as transaction:
            transaction.execute("DELETE FROM journal WHERE stream = ? AND number < ?", (self._stream, first))
        snapshots = self._snapshots()
        for number, file in snapshots:
            if number < first:
                file.unlink()
        return all(number <= first for number, _ in snapshots)

    def _snapshots(self) -> list[tuple[int, Path]]:
        return [(int(file.stem), file) for file in self._folder.glob(f"[0-9]*{_SUFFIX}") if file.stem.isdecimal()]


def streams_with_queued_batches(database: Database) -> set[str]:
    """Return the names of the streams that have queued, unfinished batches in this database.

    A stream that has been removed from the workspace may be among them.
    """
    rows = database.query("SELECT DISTINCT stream FROM batches WHERE watched < revision AND status = 'queued'")
    return {stream for (stream,) in rows}


def _sync(folder: Path) -> None:
    """Flush a folder to disk, so that a rename in that folder survives a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
