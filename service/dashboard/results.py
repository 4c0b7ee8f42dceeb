"""Pairing the readings that the intake has read anyway with the change log that their worker reports."""

import threading
import time
from collections import OrderedDict
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np

from cleanlane.arrays import Bytes, Ints
from cleanlane.faults import Flag
from cleanlane.pipeline.changelog.changes import Changes
from cleanlane.pipeline.changelog.long_tables import by_quantity
from cleanlane.schema.model import Schema, match_names
from cleanlane.schema.readings import Readings
from service.events import Events, Requeued, Sequenced
from service.jobs.outcomes import Completion, Status
from service.jobs.records import Job

_MOST_BYTES = 128 * 2**20  # of the batches that wait for their log
_BYTES_FOR_A_CELL = 17
_BYTES_FOR_A_BATCH = 2000
_LOST_AFTER_SECONDS = 300


@dataclass(frozen=True)
class Result:
    """A finished batch."""

    stream: str
    received: float
    schema: Schema
    readings: Readings
    status: Status
    changes: Changes
    is_first: bool  # or else it replaces an earlier result, and is not counted

    @cached_property
    def names(self) -> list[str]:
        """The workspace's name for each column of the log."""
        if not self.schema.aliases and self.schema.number_names.issuperset(self.changes.names):
            return self.changes.names
        sent = {alias[1]: alias[0] for alias in self.schema.aliases}
        spelled = match_names(
            [*sent, *(name for name in self.schema.names if name not in sent.values())], self.changes.names
        )
        ours = {spelling: sent.get(name, name) for name, spelling in spelled.items()}
        return [ours.get(name, name) for name in self.changes.names]

    def flag_counts(self) -> Ints:
        """How many of its numbers came out with each `Flag`. Dropped rows and failed batches do not come out."""
        if self.status is Status.FAILED:
            return np.zeros(len(Flag), dtype=np.int64)
        flags, lines = self._flags()
        if self.readings.sources is None and not self.changes.remarks:
            return np.array([np.count_nonzero(flags == flag) for flag in range(len(Flag))])
        comes_out = self.readings.table_rows[lines] >= 0
        comes_out[:, self.changes.dropped] = False
        return np.bincount(flags[comes_out], minlength=len(Flag))

    def _flags(self) -> tuple[Bytes, list[int]]:
        """[column, row] for the numbers that are cleaned, and their lines."""
        changes = self.changes
        lines = {column.name: line for line, column in enumerate(self.schema.numbers)}
        if self.status is Status.DISCARDED:
            cleaned = [line for line, column in enumerate(self.schema.numbers) if column.clean]
            is_empty = np.isnan(self.readings.as_sent[cleaned])
            return np.where(is_empty, Flag.MISSING, Flag.UNCHECKED).astype(np.uint8), cleaned
        own = [lines[name] for name in self.names if name in lines]
        shape = len(own), len(self.readings)
        flags = np.full(shape, Flag.GOOD, np.uint8)
        if changes.unchecked:
            bits = np.unpackbits(np.frombuffer(changes.unchecked, np.uint8), count=flags.size)
            flags[bits.reshape(shape) == 1] = Flag.UNCHECKED
        flags[np.isnan(self.readings.values)[own]] = Flag.MISSING
        is_number = changes.column < len(own)
        flags[changes.column[is_number], changes.row[is_number]] = changes.flag[is_number]
        is_cleaned = [self.schema.numbers[line].clean for line in own]
        return flags[is_cleaned], list(compress(own, is_cleaned))


class Results:
    """Gathers finished batches until they are taken. One that was queued before a restart is not among them."""

    def __init__(self, events: Events) -> None:
        self._lock = threading.Lock()
        self._waiting: OrderedDict[str, tuple[float, Schema, Readings]] = OrderedDict()  # by attempt, oldest first
        self._bytes = 0
        self._finished: list[Result] = []
        events.sequenced.subscribe(self._note_sequenced)
        events.requeued.subscribe(self._note_requeued)
        events.completed.subscribe(self._note_completion)

    def take(self) -> list[Result]:
        """Those since the last call."""
        lost_before = time.monotonic() - _LOST_AFTER_SECONDS
        with self._lock:
            while self._waiting and next(iter(self._waiting.values()))[0] < lost_before:
                self._bytes -= _size_of(self._waiting.popitem(last=False)[1][2])
            finished = self._finished
            self._finished = []
        return finished

    def _note_sequenced(self, event: Sequenced) -> None:
        self._await(event.job, event.stream.schema)

    def _note_requeued(self, event: Requeued) -> None:
        """Only by their times can readings be told to be the same again."""
        job = event.job
        if job.schema and job.readings is not None and job.readings.times is not None:
            self._await(job, job.schema)

    def _await(self, job: Job, schema: Schema) -> None:
        readings = job.readings
        with self._lock:
            # Under a backlog the oldest are the next to finish, so they keep their place.
            if readings is not None and self._bytes < _MOST_BYTES:
                self._waiting[job.ticket.attempt] = time.monotonic(), schema, readings
                self._bytes += _size_of(readings)

    def _note_completion(self, done: Completion) -> None:
        ticket = done.ticket
        with self._lock:
            if waiting := self._waiting.pop(ticket.attempt, None):
                _, schema, readings = waiting
                self._bytes -= _size_of(readings)
                changes = by_quantity(done.changes, readings, schema)
                result = Result(ticket.stream, ticket.received, schema, readings, done.status, changes, ticket.is_batch)
                if result.is_first or done.status is Status.CLEANED:
                    self._finished.append(result)


def _size_of(readings: Readings) -> int:
    return _BYTES_FOR_A_CELL * (readings.values.size + len(readings)) + _BYTES_FOR_A_BATCH
