"""The latest readings with their repairs, and the latest dead letters. All of it is bounded."""

import math
import threading
import time
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cleanlane.lane.changes import Changes
from cleanlane.tables.schema import Readings, Schema
from service.jobs.outcomes import Completion, DeadLetter, Status, dropped_by_checks
from service.jobs.records import Ticket

_CELLS_KEPT = 200_000  # for each stream, and one batch more
_LOST_AFTER_SECONDS = 30
_BATCHES_KEPT = 300
_READINGS_SHOWN = 300
_KEYS_LISTED = 200
_DEAD_LETTERS_KEPT = 50


@dataclass(frozen=True)
class _Batch:
    received: float
    schema: Schema
    readings: Readings
    changes: Changes


class _Batches:
    """Batches by their id, oldest first."""

    def __init__(self) -> None:
        self.batches: dict[str, _Batch] = {}
        self.cells = 0

    @property
    def is_full(self) -> bool:
        return len(self.batches) >= _BATCHES_KEPT or self.cells >= _CELLS_KEPT

    @property
    def oldest(self) -> str:
        return next(iter(self.batches))

    def put(self, id: str, batch: _Batch) -> None:
        self.take(id)
        while self.is_full:
            self.take(self.oldest)
        self.batches[id] = batch
        self.cells += batch.readings.values.size

    def take(self, id: str) -> _Batch | None:
        batch = self.batches.pop(id, None)
        self.cells -= batch.readings.values.size if batch else 0
        return batch


class Recent:
    """Holds on to what intake has read anyway, and pairs it with the change log that the worker reports."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: defaultdict[str, _Batches] = defaultdict(_Batches)
        self._finished: defaultdict[str, _Batches] = defaultdict(_Batches)
        self._repairs: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._dead: deque[DeadLetter] = deque(maxlen=_DEAD_LETTERS_KEPT)

    def note_batch(self, ticket: Ticket, schema: Schema, readings: Readings) -> None:
        """A batch is on its way to a worker."""
        with self._lock:
            waiting = self._waiting[ticket.stream]
            # Under a backlog the oldest are the next to finish, so they keep their place unless they seem lost.
            if not waiting.is_full or ticket.received - waiting.batches[waiting.oldest].received > _LOST_AFTER_SECONDS:
                waiting.put(ticket.id, _Batch(ticket.received, schema, readings, Changes.none()))

    def note_completion(self, done: Completion) -> None:
        """A batch has its change log."""
        stream = done.ticket.stream
        if not done.ticket.is_batch:
            return
        if reasons := {remark.reason for remark in dropped_by_checks(done.changes)}:
            self.note_dead_letter(stream, done.ticket.id, f"some rows were dropped: {'; '.join(sorted(reasons))}")
        if done.status is Status.FAILED:
            self.note_dead_letter(stream, done.ticket.id, done.error or "")
        with self._lock:
            if batch := self._waiting[stream].take(done.ticket.id):
                self._finished[stream].put(done.ticket.id, replace(batch, changes=done.changes.made()))
            ours = {_folded(theirs): _folded(name) for name, theirs in done.ticket.aliases}
            for name, part in done.changes.made().by_column():
                self._repairs[stream][ours.get(_folded(name), _folded(name))] += part.stop - part.start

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
            batches = sorted(self._finished[stream].batches.values(), key=lambda batch: -batch.received)
            schema = batches[0].schema if batches else schema  # it may have columns that came after tuning
            repairs = {number.name: self._repairs[stream][_folded(number.name)] for number in schema.numbers}
        keys = sorted({key for batch in batches[:20] for key in batch.readings.keys})[:_KEYS_LISTED]
        key = key if key is not None else next(iter(keys), "")
        column = column if column is not None and column in repairs else next(iter(repairs), "")
        readings: list[dict[str, Any]] = []
        for batch in batches:
            found = _readings_of(batch, key, column)
            if found and readings and not _leads_up_to(found[-1]["time"], readings[0]["time"], schema.interval):
                break
            readings = found + readings
            if len(readings) >= _READINGS_SHOWN:
                break
        return {"keys": keys, "key": key, "column": column, "repairs": repairs, "readings": readings[-_READINGS_SHOWN:]}


def _leads_up_to(earlier: float | None, later: float | None, interval: float | None) -> bool:
    """After a replay or a long silence, older batches would be drawn across the newest, or far from it."""
    return earlier is None or later is None or 0 <= later - earlier <= _READINGS_SHOWN * (interval or math.inf) / 2


def _folded(name: str) -> str:
    return name.strip().casefold()


def _readings_of(batch: _Batch, key: str, column: str) -> list[dict[str, Any]]:
    readings = batch.readings
    changes = batch.changes
    names = [number.name for number in batch.schema.numbers]
    sent = {ours: theirs for ours, theirs in batch.schema.aliases}  # noqa: C416 (they are not typed as pairs)
    if key not in readings.keys or column not in names:
        return []
    rows = np.flatnonzero(readings.key_of_row == readings.keys.index(key))
    if readings.times is not None:
        rows = rows[np.argsort(readings.times[rows], kind="stable")]
    line = names.index(column)
    part = next(
        (part for name, part in changes.by_column() if _folded(name) == _folded(sent.get(column, column))), slice(0)
    )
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
