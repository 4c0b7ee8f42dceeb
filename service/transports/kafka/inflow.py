"""Reading a stream's input topic into the intake. An offset is committed only when its message is safe."""

import logging
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any

from kafka import OffsetAndMetadata, TopicPartition
from kafka.errors import CommitFailedError, RebalanceInProgressError

from cleanlane.errors import InputError
from cleanlane.tables.formats import Format, format_of_media_type, read_json, read_table, sniff_format
from cleanlane.tables.records import RecordTable
from cleanlane.tables.schema import Schema
from cleanlane.tables.table import Record
from service.errors import QueuesFullError, UnavailableError
from service.intake import Offer
from service.jobs import Message
from service.parts import Service
from service.transports.kafka import clients
from service.transports.kafka.cluster import Cluster
from service.transports.kafka.outflow import Outflow

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_BATCHES_AT_ONCE = 32


@dataclass(frozen=True)
class _Incoming:
    record: Any
    message: Message
    reading: Record | None = None  # parsed already, if the message is a single reading


class Inflow:
    """One stream's consumer. Each stream has its own, so that a full queue holds up no more urgent stream."""

    def __init__(self, cluster: Cluster, stream: str, outflow: Outflow, service: Service) -> None:
        self._cluster, self._stream, self._outflow, self._service = cluster, stream, outflow, service
        self._intake, self._control = service.intake, service.control
        self._messages_per_batch = 1.0

    @property
    def _schema(self) -> Schema:
        return self._cluster.config.workspace.streams[self._stream].schema

    @property
    def _batch_rows(self) -> int:
        return self._cluster.config.workspace.streams[self._stream].lanes["fast"].batch_rows

    def run(self, stopping: threading.Event) -> None:
        """Consume until told to stop. After any failure, start again from the last commit."""
        while not stopping.is_set():
            try:
                group, topic = self._cluster.name(f"intake.{self._stream}"), self._cluster.input(self._stream)
                self._consumer = clients.consumer(self._cluster.bootstrap, group, [topic])
                self._read_ahead: list[Any] = []
                try:
                    while not stopping.is_set():
                        self._take_in(self._gather(), stopping)
                finally:
                    self._consumer.close(timeout_ms=5000)
            except Exception as error:
                log.warning("cannot read %s, and trying again: %s", self._cluster.input(self._stream), error)
                stopping.wait(1)

    def _gather(self) -> list[Any]:
        """Some messages. Single readings are waited for until they make a batch, or for the linger."""
        records, self._read_ahead = self._read_ahead or self._poll(_POLL_SECONDS), []
        deadline = time.monotonic() + self._cluster.settings.kafka.linger_seconds
        while 0 < len(records) < self._batch_rows and _is_single(records[-1]) and time.monotonic() < deadline:
            records += self._poll(deadline - time.monotonic(), self._batch_rows - len(records))
        self._note_lag()
        return records

    def _poll(self, seconds: float, most: int | None = None) -> list[Any]:
        most = most or int(min(_BATCHES_AT_ONCE * self._messages_per_batch, 4 * self._batch_rows))
        return [record for records in self._consumer.poll(max(1000 * seconds, 0), most).values() for record in records]

    def _take_in(self, records: list[Any], stopping: threading.Event) -> None:
        if not records:
            return
        batches = list(self._batches(records))
        self._messages_per_batch += 0.3 * (len(records) / max(len(batches), 1) - self._messages_per_batch)
        for _ in batches:
            self._control.note_demand(self._stream)
        while batches := self._offer(batches):
            if not self._wait_for_room(stopping):
                return
        offsets = {TopicPartition(r.topic, r.partition): OffsetAndMetadata(r.offset + 1, "", -1) for r in records}
        try:
            self._consumer.commit(offsets, timeout_ms=10_000)
        except (CommitFailedError, RebalanceInProgressError):
            log.info("a rebalance overtook %d messages of %s; they will come out twice", len(records), records[0].topic)

    def _batches(self, records: list[Any]) -> Iterator[list[_Incoming]]:
        """Each batch message alone, and single readings together. What is neither is dealt with here."""
        singles: list[_Incoming] = []
        for record in records:
            message = _message(record)
            if record.value is None:
                self._outflow.pass_tombstone(self._stream, message)
            elif message.format is not None:
                yield [_Incoming(record, message)]
            else:
                try:
                    reading = read_json(record.value, Format.JSON)
                    assert isinstance(reading, dict)
                    self._schema.check_belongs(reading)
                    singles.append(_Incoming(record, message, reading))
                except InputError as error:
                    self._set_aside(_Incoming(record, message), error)
        for start in range(0, len(singles), self._batch_rows):
            yield singles[start : start + self._batch_rows]

    def _offer(self, batches: list[list[_Incoming]]) -> list[list[_Incoming]]:
        """Offer batches to the intake. Returns those that it has no room for."""
        refused = []
        for batch, answer in [(batch, self._submit(batch)) for batch in batches]:
            error = answer.exception()
            if isinstance(error, QueuesFullError):
                refused.append(batch)
            elif isinstance(error, UnavailableError):
                raise error
            elif error is not None and len(batch) > 1:
                # One bad reading must not take the others with it: halve until it stands alone.
                refused += self._offer([batch[: len(batch) // 2], batch[len(batch) // 2 :]])
            elif error is not None:
                self._set_aside(batch[0], error)
        return refused

    def _submit(self, batch: list[_Incoming]) -> Future[bool]:
        first = batch[0]
        sent = min(incoming.record.timestamp for incoming in batch) / 1000
        received = min(sent, time.time()) if sent > 0 else time.time()
        offer = partial(
            Offer, first.message.source, self._stream, received=received, messages=tuple(i.message for i in batch)
        )
        if first.message.format is not None:
            return self._intake.submit(
                offer(partial(read_table, first.record.value, first.message.format, self._schema.names))
            )
        readings = [incoming.reading or {} for incoming in batch]
        return self._intake.submit(
            offer(partial(RecordTable, readings, [column.name for column in self._schema.measurements]))
        )

    def _wait_for_room(self, stopping: threading.Event) -> bool:
        """Pause the topic until a queue has room; polling on keeps us in the group. False if told to stop."""
        noted = 0.0
        while not stopping.is_set():
            self._consumer.pause(*self._consumer.assignment())
            self._read_ahead += self._poll(0.02)  # from partitions that a rebalance has just brought
            if self._control.has_room(self._stream):
                self._consumer.resume(*self._consumer.paused())
                return True
            if time.monotonic() - noted > 1:
                self._note_lag(self._consumer.end_offsets(list(self._consumer.assignment())))
                noted = time.monotonic()
        return False

    def _note_lag(self, ends: dict[Any, int] | None = None) -> None:
        lag = 0
        for partition in self._consumer.assignment():
            end = ends.get(partition) if ends else self._consumer.highwater(partition)
            if end and (position := self._consumer.position(partition, timeout_ms=0)) is not None:
                lag += max(end - position, 0)
        # A backlog of single readings will be read in full batches, however small the batches are now.
        per_batch = self._batch_rows if self._messages_per_batch > 1.5 else 1
        self._control.note_lag(self._stream, lag / per_batch)

    def _set_aside(self, incoming: _Incoming, error: BaseException) -> None:
        log.warning("%s goes to the dead letters: %s", incoming.message.source, error)
        self._outflow.set_aside(self._stream, incoming.message, incoming.record.value, str(error))
        self._service.metrics.dead_letters.labels(self._stream).inc()
        self._service.recent.note_dead_letter(self._stream, incoming.message.source, str(error))


def _format(record: Any) -> Format | None:
    """The format of a batch; None for a single reading."""
    declared = (value for name, value in record.headers if name.lower() == "content-type" and value)
    format = format_of_media_type(next(declared, b"").decode("latin-1")) or sniff_format(record.value)
    return None if format is Format.JSON and record.value.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{") else format


def _is_single(record: Any) -> bool:
    return record.value is not None and _format(record) is None


def _message(record: Any) -> Message:
    key = None if record.key is None else record.key.decode("latin-1")
    headers = [(name, (value or b"").decode("latin-1")) for name, value in record.headers]
    format = None if record.value is None else _format(record)
    return Message(f"{record.topic}:{record.partition}:{record.offset}", key, headers, format)
