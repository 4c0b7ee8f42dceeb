"""Reading a stream's input topic into the intake. An offset is committed only when its message is safe."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from kafka import OffsetAndMetadata, TopicPartition
from kafka.errors import CommitFailedError, RebalanceInProgressError

from cleanlane.errors import ForeignError, InputError
from cleanlane.tables.formats import Format, format_of_media_type, open_body, plain_reading, read_body, read_json
from cleanlane.tables.limits import Limits
from cleanlane.tables.records import RecordTable
from cleanlane.tables.table import Record, Table
from service.errors import QueuesFullError, UnavailableError
from service.intake import Offer
from service.jobs import Message
from service.parts import Service
from service.transports.kafka.cluster import Cluster
from service.transports.kafka.dead import REPLAY_HEADER
from service.transports.kafka.outflow import Outflow

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_BATCHES_AT_ONCE = 16
_OF_THE_PACKING = ("content-type", "content-encoding")
_BEFORE_TEXT = b"\xef\xbb\xbf\xff\xfe\0 \t\r\n"


class _Incoming(NamedTuple):
    record: Any
    message: Message
    body: bytes = b""  # out of any gzip or workbook
    reading: Record | None = None  # parsed already, if the message is a single reading


class Inflow:
    """One stream's consumer. Each stream has its own, so that a full queue holds up no more urgent stream."""

    def __init__(self, cluster: Cluster, stream: str, outflow: Outflow, service: Service) -> None:
        self._cluster, self._stream, self._outflow, self._service = cluster, stream, outflow, service
        self._intake, self._control = service.intake, service.control
        self._messages_per_batch = 1.0

    @property
    def _names(self) -> tuple[str, ...]:
        return self._service.schemas.tracker(self._stream).names

    @property
    def _limits(self) -> Limits:
        return self._cluster.config.settings.limits

    @property
    def _batch_rows(self) -> int:
        return self._cluster.config.workspace.streams[self._stream].lanes["fast"].batch_rows

    def run(self, stopping: threading.Event) -> None:
        """Consume until told to stop. After any failure, start again from the last commit."""
        group, topic = self._cluster.names.own(f"intake.{self._stream}"), self._cluster.names.input(self._stream)
        while not stopping.is_set():
            try:
                self._consumer = self._cluster.broker.consumer(group, [topic])
                self._read_ahead: list[Any] = []
                try:
                    while not stopping.is_set():
                        self._take_in(self._gather(), stopping)
                        self._service.troubles.pop(topic, None)
                finally:
                    self._consumer.close(timeout_ms=5000)
            except Exception as error:
                if topic not in self._service.troubles:
                    log.warning("cannot read %s, and trying again: %s", topic, error)
                self._service.troubles[topic] = f"the topic {topic} cannot be read: {error}"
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
        count = 0
        for batches in self._helpings(records):
            count += len(batches)
            for _ in batches:
                self._control.note_demand(self._stream)
            while batches := self._offer(batches):
                if not self._wait_for_room(stopping):
                    return
        self._messages_per_batch += 0.3 * (len(records) / max(count, 1) - self._messages_per_batch)
        last = {record.partition: record for record in records}.values()
        offsets = {TopicPartition(r.topic, r.partition): OffsetAndMetadata(r.offset + 1, "", -1) for r in last}
        try:
            self._consumer.commit(offsets, timeout_ms=10_000)
        except (CommitFailedError, RebalanceInProgressError):
            log.info("a rebalance overtook %d messages of %s; they will come out twice", len(records), records[0].topic)

    def _helpings(self, records: list[Any]) -> Iterator[list[list[_Incoming]]]:
        """The messages as batches, as many at a time as unpack to about one body's worth of bytes.

        Each batch message goes alone, and single readings go together. Those without one known field go only with
        their like, since they may be of another stream.
        """
        batches: list[list[_Incoming]] = []
        gathering: dict[tuple[str, ...], list[_Incoming]] = {}
        known = {name.partition(".")[0] for name in self._names}.union(self._names)
        size, most_rows, most_bytes = 0, self._batch_rows, self._limits.max_body_bytes
        for incoming in filter(None, map(self._open, records)):
            if incoming.reading is None:
                batches.append([incoming])
            else:
                sort = ("", *incoming.reading) if known.isdisjoint(incoming.reading) else ()
                if not 0 < len(singles := gathering.get(sort, [])) < most_rows:
                    batches.append(singles := [])
                    gathering[sort] = singles
                singles.append(incoming)
            if (size := size + len(incoming.body)) > most_bytes / 2:
                yield batches
                batches, gathering, size = [], {}, 0
        yield batches

    def _open(self, record: Any) -> _Incoming | None:
        """Unpack a message and tell its shape. A tombstone, or what cannot be read, is dealt with here."""
        message, declared = _message(record)
        if record.value is None:
            self._outflow.pass_tombstone(self._stream, message)
            return None
        try:
            if declared in (None, Format.JSON) and (plain := plain_reading(record.value, self._limits)) is not None:
                return _Incoming(record, message, record.value, plain)
            body, format = open_body(record.value, declared, self._limits)
            if body is not record.value:  # it leaves as what was inside
                kept = [header for header in message.headers if header[0].lower() not in _OF_THE_PACKING]
                message = replace(message, headers=[*kept, ("content-type", format.value)])
            if format is not Format.JSON or not body[:256].lstrip(_BEFORE_TEXT).startswith(b"{"):
                return _Incoming(record, replace(message, format=format), body)
            reading = read_json(body, format, self._limits)
            assert isinstance(reading, dict)
            return _Incoming(record, message, body, reading)
        except InputError as error:
            self._set_aside(_Incoming(record, message), error)
            return None

    def _offer(self, batches: list[list[_Incoming]]) -> list[list[_Incoming]]:
        """Offer batches to the intake. Returns those that it has no room for."""
        refused = []
        for batch, answer in zip(batches, self._intake.submit_all([*map(self._as_offer, batches)]), strict=True):
            error = answer.exception()
            if isinstance(error, QueuesFullError):
                refused.append(batch)
            elif isinstance(error, UnavailableError):
                raise error
            elif error is not None and len(batch) > 1 and not isinstance(error, ForeignError):
                # One bad reading must not take the others with it: halve until it stands alone.
                refused += self._offer([batch[: len(batch) // 2], batch[len(batch) // 2 :]])
            elif error is not None:
                for incoming in batch:
                    self._set_aside(incoming, error)
        return refused

    def _as_offer(self, batch: list[_Incoming]) -> Offer:
        first = batch[0]
        sent = min(incoming.record.timestamp for incoming in batch) / 1000
        received = min(sent, time.time()) if sent > 0 else time.time()
        read: Callable[[], Table]
        if first.message.format is not None:
            read = partial(read_body, first.body, first.message.format, self._names, self._limits)
        else:
            read = partial(RecordTable, [incoming.reading or {} for incoming in batch], self._limits)
        # A replayed HTTP batch has its id for a source, and its result is fetched.
        messages = tuple(incoming.message for incoming in batch if ":" in first.message.source)
        return Offer(first.message.source, self._stream, read, received, messages=messages)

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


def _is_single(record: Any) -> bool:
    """Whether it looks like one reading, and so is worth waiting for more."""
    return record.value is not None and record.value.startswith(b"{") and b"}\n{" not in record.value


def _message(record: Any) -> tuple[Message, Format | None]:
    """What goes out with a message's result, and the format that it declares."""
    key = None if record.key is None else record.key.decode("latin-1")
    source = f"{record.topic}:{record.partition}:{record.offset}"
    if not record.headers:
        return Message(source, key, [], None), None
    headers = [(name, (value or b"").decode("latin-1")) for name, value in record.headers]
    said = {name.lower(): value for name, value in headers}
    return Message(said.get(REPLAY_HEADER) or source, key, headers, None), format_of_media_type(
        said.get("content-type", "")
    )
