"""Sending messages to the users' topics, in order. What a topic refuses for good becomes a dead letter."""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from kafka.errors import InvalidRecordError, InvalidTimestampError, KafkaError, KafkaTimeoutError

from service.broker import clients, headers
from service.broker.cluster import Cluster
from service.errors import UnavailableError
from service.jobs.records import Destination
from service.sinks.messages import Outgoing, bare, dead_letter

# A round is at most one batch for each partition. So a batch that fails is never overtaken by a later one.
_ROUND_BYTES = clients.BATCH_BYTES * 7 // 8
_BYTES_BESIDE_THE_VALUE = 250  # our headers, and the record's own fields
_BYTES_BESIDE_A_HEADER = 6
_TRANSACTION_SECONDS = 15  # after which the broker aborts it; until then, a killed `serve` holds up consumers
_IN_ORDER = {"linger_ms": 5000, "max_in_flight_requests_per_connection": 1}  # only `flush` sends
_TRANSACTIONAL = {
    "enable_idempotence": True,
    "transaction_timeout_ms": 1000 * _TRANSACTION_SECONDS,
    "retry_backoff_ms": 10,  # a transaction that follows another at once sleeps this long
}


class Commit(NamedTuple):
    """The input offsets that go into a transaction, and the group membership that may commit them."""

    offsets: Mapping[Any, Any]
    membership: Any


class Refused(NamedTuple):
    """A message that became a dead letter."""

    source: str
    reason: str


class Publisher:
    """For one thread at a time. After `UnavailableError`, some of the messages may have been sent."""

    def __init__(
        self, cluster: Cluster, transactional_id: str | None = None, refusals: tuple[type, ...] = clients.REFUSALS
    ) -> None:
        """`refusals` are the errors that make a dead letter. Any other stops the publishing."""
        self._cluster = cluster
        self._transactional_id = transactional_id
        self._refusals = refusals
        self._producer: Any = None
        self._is_compressing = False
        self._round_bytes = _ROUND_BYTES  # less, once a topic has refused a batch for its size

    def open(self) -> None:
        """Connect, unless that is done. This ends any transaction that was left open under our id."""
        if self._producer is not None:
            return
        options: dict[str, object] = {**_IN_ORDER, "compression_type": "gzip" if self._is_compressing else None}
        if self._transactional_id:
            options |= {**_TRANSACTIONAL, "transactional_id": self._transactional_id}
        self._producer = self._cluster.broker.producer(**options)
        clients.never_split_batches(self._producer)
        if self._transactional_id:
            with self._cluster.broker.reaching():
                self._producer.init_transactions()

    def publish(self, messages: Sequence[Outgoing], stream: str, commit: Commit | None = None) -> list[Refused]:
        """The messages are at the broker when this returns. With a `commit`, all is one transaction."""
        refused: list[Refused] = []
        try:
            with self._cluster.broker.reaching():
                if commit:
                    self._in_one_transaction(list(messages), stream, commit, refused)
                else:
                    self._round_by_round(list(messages), stream, refused)
        except Exception:
            self.close()  # kafka-python's producer cannot be trusted after an error in a transaction
            raise
        if self._is_compressing:
            self.close()
        return refused

    def close(self) -> None:
        """Let go of connections. The next `publish` makes new ones."""
        self._disconnect()
        self._is_compressing = False

    def _round_by_round(self, waiting: list[Outgoing], stream: str, refused: list[Refused]) -> None:
        while waiting:
            self.open()
            sent = self._round_at(waiting, 0)
            again = self._send(sent, stream, refused)
            waiting[: len(sent)] = again.values()

    def _in_one_transaction(
        self, messages: list[Outgoing], stream: str, commit: Commit, refused: list[Refused]
    ) -> None:
        """A refusal spoils the transaction, which then starts again on a new producer."""
        self.open()
        self._producer.begin_transaction()
        start = 0
        while start < len(messages):
            sent = self._round_at(messages, start)
            if again := self._send(sent, stream, refused):
                for position, message in again.items():
                    messages[start + position] = message
                self._disconnect()
                self.open()
                self._producer.begin_transaction()
                start = 0
            else:
                start += len(sent)
        producer = self._producer
        _in_time(lambda: producer.send_offsets_to_transaction(commit.offsets, commit.membership))
        _in_time(producer.commit_transaction)

    def _round_at(self, messages: list[Outgoing], start: int) -> list[Outgoing]:
        """The messages from this position on that go together. A large one goes alone."""
        size = 0
        for position in range(start, len(messages)):
            size += _size_of(messages[position])
            if size > self._round_bytes:
                return messages[start : max(position, start + 1)]
        return messages[start:]

    def _send(self, messages: Sequence[Outgoing], stream: str, refused: list[Refused]) -> dict[int, Outgoing]:
        """One round. Returns what is to be sent in place of each message that failed, by its position."""
        errors = self._errors_of(messages)
        if len(messages) > 1 and any(isinstance(error, clients.TOO_LARGE) for error in errors.values()):
            # The limit is on a whole batch. Halve the round, until it fits or one message stands alone.
            self._round_bytes = sum(map(_size_of, messages)) // 2
            return {position: messages[position] for position in errors}
        return {
            position: self._instead_of(messages[position], error, stream, refused) for position, error in errors.items()
        }

    def _errors_of(self, messages: Sequence[Outgoing]) -> dict[int, KafkaError]:
        """Send them. The errors are refusals, and those of messages that failed along with a refused one."""
        sends = [self._start_sending(message) for message in messages]
        clients.flush(self._producer)
        errors = {}
        for position, sent in enumerate(sends):
            if isinstance(sent, KafkaError):
                errors[position] = sent
            elif not sent.succeeded():
                try:
                    clients.confirm([sent])
                except KafkaError as error:
                    errors[position] = error
        if errors and not any(isinstance(error, self._refusals) for error in errors.values()):
            raise next(iter(errors.values()))
        return errors

    def _start_sending(self, outgoing: Outgoing) -> Any:
        """The future of a send, or the refusal that the client itself gives."""
        topic, value, original, own = outgoing
        all_headers = [
            (name, text.encode("latin-1")) for name, text in original.headers if not name.startswith(headers.PREFIX)
        ]
        all_headers.append((headers.SOURCE, original.source.encode()))
        all_headers += [(headers.PREFIX + name, str(text).encode()) for name, text in own.items()]
        key = None if original.key is None else original.key.encode("latin-1")
        timestamp = None if topic == self._cluster.names.dead else original.timestamp
        try:
            partition = None
            if key is None and original.partition is not None:
                partition = original.partition % len(self._producer.partitions_for(topic))
            value = clients.NULL if value is None else value
            return self._producer.send(topic, value, key, all_headers, partition, timestamp)
        except KafkaError as error:
            if isinstance(error, self._refusals):
                return error
            raise

    def _instead_of(self, message: Outgoing, error: KafkaError, stream: str, refused: list[Refused]) -> Outgoing:
        """What to send after an error. For a refusal that is another message, or the same one compressed."""
        names = self._cluster.names
        if not isinstance(error, self._refusals):
            return message
        is_too_large = isinstance(error, clients.TOO_LARGE)
        if is_too_large and not self._is_compressing:
            self._disconnect()
            self._is_compressing = True
            return message
        if message.topic != names.dead:
            reason = _reason_for(error, message)
            refused.append(Refused(message.answers.source, reason))
            replay_to = Destination.TOPIC if message.topic == names.output(stream) else None
            return dead_letter(names, stream, message.answers, message.value, reason, replay_to)
        if is_too_large and (message.value is not None or message.answers.headers or message.answers.key):
            reason = f"{message.headers['reason']} Its value is too large for this topic; read it at its source."
            return dead_letter(names, stream, bare(message.answers.source), None, reason, None)
        raise UnavailableError(f"a dead letter cannot be written: {_reason_for(error, message)}")

    def _disconnect(self) -> None:
        if self._producer is not None:
            clients.discard(self._producer)
            self._producer = None


def _size_of(message: Outgoing) -> int:
    """At least the bytes that it takes in a batch."""
    _, value, original, own = message
    size = len(value or b"") + len(original.key or "") + len(original.source) + _BYTES_BESIDE_THE_VALUE
    size += sum(len(name) + len(text) + _BYTES_BESIDE_A_HEADER for name, text in original.headers)
    if "reason" in own:  # a dead letter has more headers
        size += sum(len(name) + len(str(text).encode()) for name, text in own.items())
    return size


def _reason_for(error: KafkaError, message: Outgoing) -> str:
    topic = message.topic
    if isinstance(error, clients.TOO_LARGE):
        return f"the result is too large for {topic}. Raise that topic's max.message.bytes."
    if isinstance(error, InvalidTimestampError):
        return f"{topic} refuses its timestamp. Mend the producer's clock, or the topic's message.timestamp settings."
    if isinstance(error, InvalidRecordError) and message.answers.key is None:
        return f"{topic} refuses a message with no key, as a compacted topic does. Give it a key, or do not compact."
    return f"{topic} refuses it ({error}). Check that topic's settings and ACLs with: cleanlane topics"


def _in_time(step: Callable[[], object]) -> None:
    """kafka-python waits for a step of a transaction for ever, so the waiting is left to a thread."""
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
