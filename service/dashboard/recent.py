"""The latest readings with their repairs, and the latest dead letters. All of it is bounded."""

import math
import threading
import time
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from cleanlane.lane.changes import Changes
from cleanlane.tables.schema import Readings, Schema
from service.jobs import Completion, Status, Ticket

_CELLS_KEPT = 300_000  # for each stream
_BATCHES_KEPT = 300
_READINGS_SHOWN = 300
_KEYS_LISTED = 200
_DEAD_LETTERS_KEPT = 50


@dataclass(frozen=True)
class DeadLetter:
    """Something that could not be cleaned."""

    time: float
    stream: str
    source: str
    reason: str


@dataclass
class _Batch:
    schema: Schema
    readings: Readings
    changes: Changes | None = None  # until it has finished


class Recent:
    """Holds on to what intake has read anyway, and pairs it with the change log that the worker reports."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._batches: defaultdict[str, OrderedDict[str, _Batch]] = defaultdict(OrderedDict)
        self._cells: Counter[str] = Counter()
        self._repairs: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._dead: deque[DeadLetter] = deque(maxlen=_DEAD_LETTERS_KEPT)

    def note_batch(self, ticket: Ticket, schema: Schema, readings: Readings) -> None:
        """A batch is on its way to a worker."""
        with self._lock:
            held = self._batches[ticket.stream]
            if ticket.id not in held:
                held[ticket.id] = _Batch(schema, readings)
                self._cells[ticket.stream] += readings.values.size
            while len(held) > _BATCHES_KEPT or (self._cells[ticket.stream] > _CELLS_KEPT and len(held) > 1):
                # Under a backlog the oldest is the next to finish, and the only one there is to show.
                waiting = all(batch.changes is None for batch in list(held.values())[1:3])
                self._cells[ticket.stream] -= held.popitem(last=waiting)[1].readings.values.size

    def note_completion(self, done: Completion) -> None:
        """A batch has its change log."""
        stream = done.ticket.stream
        if done.status is Status.FAILED and done.ticket.probe_seed is None:
            self.note_dead_letter(stream, done.ticket.id, done.error or "")
        with self._lock:
            if batch := self._batches[stream].get(done.ticket.id):
                batch.changes = done.changes
            for name, part in done.changes.by_column():
                self._repairs[stream][_folded(name)] += part.stop - part.start

    def note_dead_letter(self, stream: str, source: str, reason: str) -> None:
        """A message or a batch was set aside."""
        with self._lock:
            self._dead.appendleft(DeadLetter(time.time(), stream, source, reason))

    def dead_letters(self) -> list[DeadLetter]:
        """The latest, newest first."""
        with self._lock:
            return list(self._dead)

    def view(self, stream: str, schema: Schema, key: str | None, column: str | None) -> dict[str, Any]:
        """One sensor's latest readings in one column, raw and cleaned; and what else there is to choose."""
        with self._lock:
            batches = [
                b for b in reversed(self._batches[stream].values()) if b.changes is not None and b.schema is schema
            ]
            repairs = {number.name: self._repairs[stream][_folded(number.name)] for number in schema.numbers}
        keys = sorted({key for batch in batches[:20] for key in batch.readings.keys})[:_KEYS_LISTED]
        key = key if key is not None else next(iter(keys), "")
        column = column if column in repairs else next(iter(repairs))
        assert column is not None
        readings: list[dict[str, Any]] = []
        for batch in batches:
            found = _readings_of(batch, key, column)
            if found and readings and not _leads_up_to(found[-1]["time"], readings[0]["time"], schema.interval):
                break
            if len(readings := found + readings) >= _READINGS_SHOWN:
                break
        return {"keys": keys, "key": key, "column": column, "repairs": repairs, "readings": readings[-_READINGS_SHOWN:]}


def _leads_up_to(earlier: float | None, later: float | None, interval: float | None) -> bool:
    """After a replay or a long silence, older batches would be drawn across the newest, or far from it."""
    return earlier is None or later is None or 0 <= later - earlier <= _READINGS_SHOWN * (interval or math.inf) / 2


def _folded(name: str) -> str:
    return name.strip().casefold()


def _readings_of(batch: _Batch, key: str, column: str) -> list[dict[str, Any]]:
    readings, changes = batch.readings, batch.changes
    if key not in readings.keys or changes is None:
        return []
    rows = np.flatnonzero(readings.key_of_row == readings.keys.index(key))
    if readings.times is not None:
        rows = rows[np.argsort(readings.times[rows], kind="stable")]
    line = [number.name for number in batch.schema.numbers].index(column)
    part = next((part for name, part in changes.by_column() if _folded(name) == _folded(column)), slice(0))
    entries = zip(changes.row[part].tolist(), changes.new[part].tolist(), changes.cause[part].tolist(), strict=True)
    repaired = {row: (new, changes.causes[cause][1]) for row, new, cause in entries}
    found = []
    for row in rows[-_READINGS_SHOWN:].tolist():
        raw = float(readings.as_sent[line, row])
        cleaned, reason = repaired.get(row, (raw, None))
        moment = None if readings.times is None else float(readings.times[row])
        found.append({"time": moment, "raw": _number(raw), "cleaned": _number(cleaned), "reason": reason})
    return found


def _number(value: float) -> float | None:
    return None if math.isnan(value) else value
