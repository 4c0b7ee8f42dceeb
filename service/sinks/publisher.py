"""Sends messages to the users' Kafka topics, in order.

If a topic refuses a message, the input message that it was made for becomes a dead letter.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from kafka import TopicPartition
from kafka.errors import InvalidRecordError, InvalidTimestampError, KafkaError, KafkaTimeoutError

from service.broker import clients, internals
from service.broker.cluster import Cluster
from service.broker.records import BYTES_BESIDE_THE_BODY, decode_body
from service.errors import UnavailableError
from service.jobs.records import Destination, Message
from service.jobs.replies import Record
from service.sinks.encoding import own_headers, to_record
from service.sinks.large_letters import letter_in_pieces
from service.sinks.letter_log import letter_log, log_dead_letter
from service.sinks.messages import dead_letter, original_of

# A round is at most one batch for each partition. So a batch that fails is never overtaken by a later one.
_Batches: TypeAlias = dict[tuple[str, int], list[int]]  # by topic and partition: the positions of its records

_BATCH_BYTES = 2**19
# The broker aborts a transaction after this long. Until then, the transaction of a killed `serve` holds up consumers.
_TRANSACTION_SECONDS = 15
_IN_ORDER = {"linger_ms": 5000, "max_in_flight_requests_per_connection": 1}  # only `flush` sends
_TRANSACTIONAL = {
    "enable_idempotence": True,
    "transaction_timeout_ms": 1000 * _TRANSACTION_SECONDS,
    "retry_backoff_ms": 10,  # a transaction that follows another at once sleeps this long
}


class Commit(NamedTuple):
    """The input offsets to commit inside a Kafka transaction, and the consumer group membership that commits them."""

    offsets: Mapping[Any, Any]
    membership: Any


class Refused(NamedTuple):
    """The identity of an input message whose result a Kafka topic has refused, with the reason."""

    source: str
    reason: str


@dataclass
class _Call:
    """The state of one call of `Publisher.publish`: the input messages, and those whose results were refused."""

    stream: str
    inputs: Sequence[Message]
    refused: dict[str, str] = field(default_factory=dict)  # the reason for each refusal, by the input's identity

    @cached_property
    def input_by_source(self) -> dict[str, Message]:
        return {message.source: message for message in self.inputs}


class Publisher:
    """Sends encoded records to the users' Kafka topics in order, and replaces refused records with dead letters.

    Only one thread may use a publisher at a time. After an `UnavailableError`, some of the records may already have
    been sent.
    """

    def __init__(
        self,
        cluster: Cluster,
        transactional_id: str | None = None,
        refusals: tuple[type[KafkaError], ...] = clients.REFUSALS,
    ) -> None:
        """Set up the publisher, without connecting yet.

        `transactional_id` is needed to publish in Kafka transactions. `refusals` are the Kafka errors that turn a
        record's input into a dead letter. Any other error is raised, and stops the publishing.
        """
        self._cluster = cluster
        self._transactional_id = transactional_id
        self._refusals = refusals
        self._producer: Any = None
        self._is_compressing = False
        self._batch_bytes = _BATCH_BYTES  # lowered once a topic has refused a batch for its size

    def open(self) -> None:
        """Create the Kafka producer, unless one is already open.

        With a transactional id, this also ends any transaction that an earlier producer left open under that id.
        """
        if self._producer is not None:
            return
        options: dict[str, object] = {**_IN_ORDER, "compression_type": "gzip" if self._is_compressing else None}
        if self._transactional_id:
            options |= {**_TRANSACTIONAL, "transactional_id": self._transactional_id}
        self._producer = self._cluster.broker.producer(**options)
        internals.never_split_batches(self._producer)
        if self._transactional_id:
            with self._cluster.broker.reaching():
                self._producer.init_transactions()

    def publish(
        self, records: Sequence[Record], inputs: Sequence[Message], stream: str, commit: Commit | None = None
    ) -> list[Refused]:
        """Send the records, wait until the broker has them, and return the inputs whose results were refused.

        If a topic refuses a record, the message in `inputs` that the record was made for becomes a dead letter. With
        `commit`, the records and the input offsets go into one Kafka transaction.
        """
        call = _Call(stream, inputs)
        try:
            with self._cluster.broker.reaching():
                if commit:
                    self._in_one_transaction(list(records), call, commit)
                else:
                    self._round_by_round(list(records), call)
        except Exception:
            self.close()  # kafka-python's producer cannot be trusted after an error in a transaction
            raise
        if self._is_compressing:
            self.close()
        dead = self._cluster.names.dead
        for letter in (own_headers(record) for record in records if record.topic == dead):
            log_dead_letter(letter["source"], letter["reason"])
        return [Refused(source, reason) for source, reason in call.refused.items()]

    def close(self) -> None:
        """Close the producer's connections to Kafka. The next call of `publish` connects again."""
        self._disconnect()
        self._is_compressing = False

    def _round_by_round(self, waiting: list[Record], call: _Call) -> None:
        while waiting:
            self.open()
            count, again = self._send_round(waiting, 0, call)
            waiting[:count] = filter(None, again.values())

    def _in_one_transaction(self, records: list[Record], call: _Call, commit: Commit) -> None:
        """Send the records and commit the input offsets in one Kafka transaction.

        A refused record spoils the transaction. The whole transaction then starts again on a new producer, with a dead
        letter in place of any record that is refused for good.
        """
        self.open()
        self._producer.begin_transaction()
        start = 0
        while start < len(records):
            count, again = self._send_round(records, start, call)
            start += count
            if again:
                records = list(filter(None, (again.get(position, old) for position, old in enumerate(records))))
                self._disconnect()
                self.open()
                self._producer.begin_transaction()
                start = 0
        producer = self._producer
        _in_time(lambda: producer.send_offsets_to_transaction(commit.offsets, commit.membership))
        _in_time(producer.commit_transaction)

    def _send_round(self, records: list[Record], start: int, call: _Call) -> tuple[int, dict[int, Record | None]]:
        """Send one round of records from index `start` on. A round is at most one Kafka batch for each partition.

        Return the number of records tried, and a replacement for each failed record by its index. The replacement is
        the same record for a retry, a dead letter, or None if nothing is to be sent.
        """
        batches = self._batches_at(records, start)
        errors = self._errors_of(batches, records)
        again: dict[int, Record | None] = {position: records[position] for position in sorted(errors)}
        too_large = [
            positions
            for positions in batches.values()
            if len(positions) > 1 and isinstance(errors.get(positions[0]), clients.TOO_LARGE)
        ]
        if too_large:
            # The limit is on a whole batch. Halve it, until it fits or one message stands alone.
            self._batch_bytes = min(sum(_size_of(records[one]) for one in positions) for positions in too_large) // 2
        else:
            is_compressed = self._is_compressing
            for position in again:
                if not isinstance(error := errors[position], self._refusals):
                    continue
                if isinstance(error, clients.TOO_LARGE) and not is_compressed:
                    self._disconnect()  # the next round sends it again, in a gzip batch
                    self._is_compressing = True
                else:
                    again[position] = self._instead_of(records[position], error, call)
        return sum(map(len, batches.values())), again

    def _batches_at(self, records: list[Record], start: int) -> _Batches:
        """Return the indexes of the next records to send together, from `start` on, grouped by topic and partition.

        Each group is one Kafka batch. The selection ends at the first record that would make a batch too large. A
        record that exceeds the size limit by itself gets a batch of its own.
        """
        counts: dict[str, int] = {}  # of partitions, by topic
        batches: _Batches = defaultdict(list)
        sizes: dict[tuple[str, int], int] = defaultdict(int)
        for position in range(start, len(records)):
            record = records[position]
            if record.topic not in counts:
                counts[record.topic] = self._count_partitions(record.topic)
            partition = record.topic, record.spread % counts[record.topic]
            sizes[partition] += _size_of(record)
            if sizes[partition] > self._batch_bytes and partition in batches:
                break
            batches[partition].append(position)
        return batches

    def _count_partitions(self, topic: str) -> int:
        """Return the number of a topic's partitions, or 1 if the broker refuses access to the topic.

        The refusal then comes up again when the topic's batch is sent, and is handled there.
        """
        try:
            return len(self._producer.partitions_for(topic))
        except self._refusals:
            return 1

    def _errors_of(self, batches: _Batches, records: list[Record]) -> dict[int, KafkaError]:
        """Send the batches, wait for the broker, and return the error of each failed record by its index.

        A refusal is one of the Kafka errors that turn a record's input into a dead letter. If there is any refusal, the
        errors of the other failed records are returned too. If records fail and none was refused, the first error is
        raised.
        """
        errors: dict[int, KafkaError] = {}
        sent = []
        for (topic, number), positions in batches.items():
            try:
                self._producer.partitions_for(topic)
                own = [records[position] for position in positions]
                sent.append((positions, internals.send_batch(self._producer, TopicPartition(topic, number), own)))
            except self._refusals as error:
                errors |= dict.fromkeys(positions, error)
        clients.flush(self._producer)
        for positions, batch in sent:
            errors.update(zip(positions, internals.errors_of(batch), strict=False))
        if errors and not any(isinstance(error, self._refusals) for error in errors.values()):
            raise next(iter(errors.values()))
        return errors

    def _instead_of(self, record: Record, error: KafkaError, call: _Call) -> Record | None:
        """Return the dead letter to send in place of a record that a topic has refused for good.

        Return None if the record's input already has a dead letter, or if no input message is known for the record. A
        dead letter that is itself too large is stored in pieces, and a pointer to them is returned. Any other refusal
        of a dead letter raises `UnavailableError`.
        """
        names = self._cluster.names
        reason = _reason_for(error, record)
        if record.topic == names.dead:
            if isinstance(error, clients.TOO_LARGE) and (pointer := letter_in_pieces(self._cluster, record)):
                return pointer
            raise UnavailableError(f"a dead letter cannot be written: {reason}")
        source = own_headers(record)["source"]
        if source in call.refused:  # its result and its change log have both been refused
            return None
        call.refused[source] = reason = f"a message about it cannot be published: {reason}"
        if (message := call.input_by_source.get(source)) is None:
            # It is a revision, whose earlier result stands, or an inserted reading, which nobody has sent.
            letter_log.warning("%s: %s", source, reason)
            return None
        log_dead_letter(source, reason)
        letter = dead_letter(names, call.stream, message, original_of(message), reason, Destination.TOPIC)
        return to_record(letter, names)

    def _disconnect(self) -> None:
        if self._producer is not None:
            clients.discard(self._producer)
            self._producer = None


def _size_of(record: Record) -> int:
    return len(record.body) + BYTES_BESIDE_THE_BODY


def _reason_for(error: KafkaError, record: Record) -> str:
    topic = record.topic
    if isinstance(error, clients.TOO_LARGE):
        return f"it is too large for {topic}. Raise that topic's max.message.bytes."
    if isinstance(error, InvalidTimestampError):
        return f"{topic} refuses its timestamp. Mend the producer's clock, or the topic's message.timestamp settings."
    if isinstance(error, InvalidRecordError) and decode_body(record.body).key is None:
        return f"{topic} refuses a message with no key, as a compacted topic does. Give it a key, or do not compact."
    return f"{topic} refuses it ({error}). Check that topic's settings and ACLs with: cleanlane topics"


def _in_time(step: Callable[[], object]) -> None:
    """Run one step of a Kafka transaction, and raise `KafkaTimeoutError` if it takes over 15 seconds.

    kafka-python has no timeout for these steps, so the step runs on a separate thread.
    """
    outcome: Future[object] = Future()

    def run() -> None:
        try:
            outcome.set_result(step())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="transaction", daemon=True).start()
    try:
        outcome.result(_TRANSACTION_SECONDS)
    except TimeoutError:
        raise KafkaTimeoutError("a transaction did not end in time") from None
