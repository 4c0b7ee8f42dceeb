"""Reading a stream's input topic. An offset is committed only when its message is in a queue or a dead letter."""

import logging
import threading
import time
from collections.abc import Iterator
from typing import Any

from kafka import OffsetAndMetadata, TopicPartition
from kafka.errors import CommitFailedError, RebalanceInProgressError

from cleanlane.errors import ForeignError, InputError
from service.errors import QueuesFullError, UnavailableError
from service.jobs.outcomes import DeadLetter
from service.sinks.messages import dead_letter, tombstone
from service.sources import KafkaAccess, Source, SourceParts
from service.sources.messages import Incoming, chunks_of_batches, incoming_of, looks_single, offer_of, unpacked

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_PAUSED_POLL_SECONDS = 0.02
_BATCHES_AT_ONCE = 16
_FULL_BATCHES_AT_ONCE = 4  # of single readings
_SMOOTHING = 0.3  # of the running mean of messages in a batch


def open_topic(stream: str, parts: SourceParts) -> Source | None:
    """A stream's input topic, if the service runs on Kafka."""
    return TopicSource(stream, parts, parts.kafka) if parts.kafka else None


class TopicSource:
    """Each stream has its own consumer, so that a full queue holds up no more urgent stream."""

    def __init__(self, stream: str, parts: SourceParts, kafka: KafkaAccess) -> None:
        self.trouble: str | None = None
        self._stream = stream
        self._parts = parts
        self._cluster = kafka.cluster
        self._sink = kafka.sink
        self._topic = kafka.cluster.names.input(stream)
        self._consumer: Any = None
        self._read_ahead: list[Any] = []  # records that came while the topic was paused
        self._messages_per_batch = 1.0

    @property
    def _batch_rows(self) -> int:
        return self._parts.config.workspace.streams[self._stream].lanes["fast"].batch_rows

    def run(self, stopping: threading.Event) -> None:
        """Consume until told to stop. After any failure, start again from the last commit."""
        while not stopping.is_set():
            try:
                self._consume(stopping)
            except Exception as error:
                if self.trouble is None:
                    log.warning("cannot read %s, and trying again: %s", self._topic, error)
                self.trouble = f"the topic {self._topic} cannot be read: {error}"
                stopping.wait(1)

    def _consume(self, stopping: threading.Event) -> None:
        group = self._cluster.names.own(f"intake.{self._stream}")
        self._consumer = self._cluster.broker.consumer(group, [self._topic])
        self._read_ahead = []
        try:
            while not stopping.is_set():
                records = self._gather()
                if records and self._take_in(records, stopping):
                    self._commit(records)
                self.trouble = None
        finally:
            self._consumer.close(timeout_ms=5000)

    def _gather(self) -> list[Any]:
        """Some messages. Single readings are waited for until they make a batch, or for the linger."""
        records = self._read_ahead or self._poll(_POLL_SECONDS)
        self._read_ahead = []
        deadline = time.monotonic() + self._cluster.settings.kafka.linger_seconds
        while 0 < len(records) < self._batch_rows and looks_single(records[-1]) and time.monotonic() < deadline:
            records += self._poll(deadline - time.monotonic(), self._batch_rows - len(records))
        self._note_lag()
        return records

    def _poll(self, seconds: float, most: int | None = None) -> list[Any]:
        if most is None:
            most = int(min(_BATCHES_AT_ONCE * self._messages_per_batch, _FULL_BATCHES_AT_ONCE * self._batch_rows))
        fetched = self._consumer.poll(max(1000 * seconds, 0), most)
        return [record for records in fetched.values() for record in records]

    def _take_in(self, records: list[Any], stopping: threading.Event) -> bool:
        """Offer the messages until all are taken or set aside. Returns False if told to stop before that."""
        names = self._parts.schemas.tracker(self._stream).names
        max_bytes = self._parts.config.settings.limits.max_body_bytes / 2
        count = 0
        for batches in chunks_of_batches(self._unpacked(records), names, self._batch_rows, max_bytes):
            count += len(batches)
            for _ in batches:
                self._parts.dispatcher.note_demand(self._stream)
            while batches := self._offer(batches):
                if not self._wait_for_room(stopping):
                    return False
        self._messages_per_batch += _SMOOTHING * (len(records) / max(count, 1) - self._messages_per_batch)
        return True

    def _commit(self, records: list[Any]) -> None:
        last = {record.partition: record.offset for record in records}
        offsets = {TopicPartition(self._topic, n): OffsetAndMetadata(offset + 1, "", -1) for n, offset in last.items()}
        try:
            self._consumer.commit(offsets, timeout_ms=10_000)
        except (CommitFailedError, RebalanceInProgressError):
            log.info("a rebalance overtook %d messages of %s; they will come out twice", len(records), self._topic)

    def _unpacked(self, records: list[Any]) -> Iterator[Incoming]:
        """A tombstone, or a message that cannot be read, is dealt with here and left out."""
        limits = self._parts.config.settings.limits
        for incoming in map(incoming_of, records):
            if incoming.record.value is None:
                self._sink.send(tombstone(self._cluster.names, self._stream, incoming.message), self._stream)
                continue
            try:
                yield unpacked(incoming, limits)
            except InputError as error:
                self._set_aside(incoming, error)

    def _offer(self, batches: list[list[Incoming]]) -> list[list[Incoming]]:
        """Offer batches to the intake. Returns those that it has no room for."""
        answers = [self._parts.intake.submit(offer_of(batch, self._stream)) for batch in batches]
        refused = []
        for batch, answer in zip(batches, answers, strict=True):
            error = answer.exception()
            if error is None:
                continue
            if isinstance(error, UnavailableError):
                raise error
            if isinstance(error, QueuesFullError):
                refused.append(batch)
            elif len(batch) > 1 and not isinstance(error, ForeignError):
                # One bad reading must not take the others with it: halve until it stands alone.
                middle = len(batch) // 2
                refused += self._offer([batch[:middle], batch[middle:]])
            else:
                for incoming in batch:
                    self._set_aside(incoming, error)
        return refused

    def _wait_for_room(self, stopping: threading.Event) -> bool:
        """Pause the topic until a queue has room; polling on keeps us in the group. False if told to stop."""
        next_note = 0.0
        while not stopping.is_set():
            self._consumer.pause(*self._consumer.assignment())
            self._read_ahead += self._poll(_PAUSED_POLL_SECONDS)  # from partitions that a rebalance has just brought
            if self._parts.dispatcher.has_room(self._stream):
                self._consumer.resume(*self._consumer.paused())
                return True
            if time.monotonic() > next_note:
                self._note_lag(self._consumer.end_offsets(list(self._consumer.assignment())))
                next_note = time.monotonic() + 1
        return False

    def _note_lag(self, ends: dict[Any, int] | None = None) -> None:
        lag = 0
        for partition in self._consumer.assignment():
            end = ends.get(partition) if ends else self._consumer.highwater(partition)
            if end and (position := self._consumer.position(partition, timeout_ms=0)) is not None:
                lag += max(end - position, 0)
        # A backlog of single readings will be read in full batches, however small the batches are now.
        per_batch = self._batch_rows if self._messages_per_batch > 1.5 else 1
        self._parts.dispatcher.note_lag(self._stream, lag / per_batch)

    def _set_aside(self, incoming: Incoming, error: BaseException) -> None:
        record, message, destination, *_ = incoming
        log.warning("%s goes to the dead letters: %s", message.source, error)
        letter = dead_letter(self._cluster.names, self._stream, message, record.value, str(error), destination)
        self._sink.send(letter, self._stream)
        self._parts.events.unreadable.publish(DeadLetter(time.time(), self._stream, message.source, str(error)))
