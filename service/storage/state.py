"""The sensors' state on disk: a snapshot for each set of fitted lanes, and a journal of the batches since.

The state follows from the readings alone, so a batch costs one small row, however many sensors there are.
"""

import os
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cleanlane.schema.readings import Readings, Sources
from cleanlane.slots import Saved
from service.jobs import frames
from service.storage.database import Database

DAMAGE = (*frames.DAMAGE, EOFError, zipfile.BadZipFile)


@dataclass(frozen=True)
class JournalEntry:
    """One batch, as far as the state depends on it."""

    number: int
    batch: str | None  # its id, if a retry would have the same one
    readings: Readings
    size: int  # in bytes


def encode_entry(readings: Readings, batch: str | None) -> bytes:
    """A journal entry as a frame."""
    arrays: dict[str, Any] = {"values": readings.values, "times": readings.times, "key_of_row": readings.key_of_row}
    ruled_out = np.flatnonzero(np.isnan(readings.values) & ~np.isnan(readings.as_sent))
    arrays |= {"ruled_out": ruled_out, "ruled_out_values": readings.as_sent.take(ruled_out)}
    arrays["sources"] = readings.sources and np.array(readings.sources, dtype=np.int32)
    return frames.pack({"keys": readings.keys, "batch": batch}, arrays=arrays)


def _decode_entry(number: int, frame: bytes) -> JournalEntry:
    header, arrays, _ = frames.unpack(frame)
    values = arrays["values"]
    as_sent = values.copy()
    as_sent.put(arrays.get("ruled_out", []), arrays.get("ruled_out_values", []))
    readings = Readings(
        values=values,
        as_sent=as_sent,
        unreadable=np.zeros(values.shape, dtype=bool),
        times=arrays.get("times"),
        key_of_row=arrays["key_of_row"],
        keys=header["keys"],
        sources=Sources(*arrays["sources"]) if "sources" in arrays else None,
    )
    return JournalEntry(number, header.get("batch"), readings, len(frame))


class StateStore:
    """The stored state of one stream. A `version` is that of its fitted lanes."""

    def __init__(self, database: Database, stream: str) -> None:
        self._database = database
        self._stream = stream
        self._folder = database.folder / "state" / stream

    def append(self, version: str, frame: bytes) -> int:
        """Add an entry to the journal, in the thread's transaction if it has one. Returns its number."""
        with self._database.write() as transaction:
            sql = "INSERT INTO journal (stream, version, frame) VALUES (?, ?, ?)"
            return transaction.execute(sql, (self._stream, version, frame)).lastrowid or 0

    def entries(self, version: str, after: int) -> Iterator[JournalEntry]:
        """The journal after the entry of this number, oldest first."""
        sql = "SELECT number, frame FROM journal WHERE version = ? AND number > ? ORDER BY number LIMIT 1"
        while rows := self._database.query(sql, version, after):
            after, frame = rows[0]
            yield _decode_entry(after, frame)

    def remove(self, numbers: Collection[int]) -> None:
        """Take entries out of the journal."""
        with self._database.write() as transaction:
            sql = "DELETE FROM journal WHERE number = ? AND stream = ?"
            transaction.executemany(sql, [(number, self._stream) for number in numbers])

    @contextmanager
    def snapshot(self, version: str) -> Iterator[tuple[Saved | None, int]]:
        """The last snapshot, if there is one, and the number of the last entry that it includes."""
        if not self._path(version).exists():
            yield None, 0
            return
        with np.load(self._path(version), allow_pickle=False) as saved:
            yield saved, int(saved["last_entry"])

    def write_snapshot(self, version: str, saved: Saved, last_entry: int) -> None:
        """Replace the snapshot in one step, then drop the entries that it includes."""
        self._folder.mkdir(parents=True, exist_ok=True)
        partial = self._folder / "partial"
        try:
            with partial.open("wb") as file:
                np.savez(file, allow_pickle=False, last_entry=last_entry, **saved)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self._path(version))
        finally:
            partial.unlink(missing_ok=True)
        _sync(self._folder)
        with self._database.write() as transaction:
            transaction.execute("DELETE FROM journal WHERE version = ? AND number <= ?", (version, last_entry))

    def clear(self, version: str) -> None:
        """Delete the state under these lanes."""
        with self._database.write() as transaction:
            transaction.execute("DELETE FROM journal WHERE version = ?", (version,))
        self._path(version).unlink(missing_ok=True)

    def versions(self) -> set[str]:
        """The lanes that have a stored state."""
        rows = self._database.query("SELECT DISTINCT version FROM journal WHERE stream = ?", self._stream)
        return {version for (version,) in rows} | {file.stem for file in self._folder.glob("*.npz")}

    def _path(self, version: str) -> Path:
        return self._folder / f"{version}.npz"


def _sync(folder: Path) -> None:
    """Make a rename in this folder survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
