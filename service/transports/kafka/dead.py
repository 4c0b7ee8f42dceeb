"""The dead letters on Kafka. A group's offsets mark how far they have been replayed."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from kafka import OffsetAndMetadata, TopicPartition
from kafka.errors import MessageSizeTooLargeError, RecordListTooLargeError

from service.errors import UnavailableError
from service.jobs import DeadLetter
from service.transports import Replay
from service.transports.kafka.clients import Broker, records_up_to
from service.transports.kafka.cluster import Names

REPLAY_HEADER = "cleanlane-replay"  # on an input message: the identity that it had the first time


class TopicLetters:
    """A replay goes back to the stream's input topic, byte for byte."""

    def __init__(self, broker: Broker, names: Names) -> None:
        self._broker, self._names, self._replaying = broker, names, threading.Lock()

    def letters(self) -> list[DeadLetter]:
        with self._reading() as (consumer, ends):
            found = {letter.source: letter for letter in map(_letter, records_up_to(consumer, ends))}
        return sorted(found.values(), key=lambda letter: letter.time)

    def replay(self) -> Replay:
        seen, left = set[str](), []
        with self._replaying, self._reading() as (consumer, ends), closing(self._broker.producer()) as producer:
            for record in records_up_to(consumer, ends):
                if (letter := _letter(record)).source not in seen:
                    seen.add(letter.source)
                    if reason := _send_again(producer, record, letter.source):
                        left.append(
                            replace(letter, reason=f"{reason} It stays in {record.topic}, but is not listed again.")
                        )
            consumer.commit({partition: OffsetAndMetadata(end, "", -1) for partition, end in ends.items()}, 10_000)
        return Replay(len(seen) - len(left), left)

    @contextmanager
    def _reading(self) -> Iterator[tuple[Any, dict[Any, int]]]:
        """A consumer at the last replay's end, and where the topic ends now."""
        topic = self._names.dead
        with closing(self._broker.reader(self._names.own("replay"))) as consumer, self._broker.reaching():
            if topic not in consumer.topics():
                remedy = "Give the service's workspace with --using, or set CLEANLANE_KAFKA_PREFIX."
                raise UnavailableError(f"Kafka at {self._broker.address} has no topic {topic}. {remedy}")
            partitions = [TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic)]
            consumer.assign(partitions)
            yield consumer, consumer.end_offsets(partitions)


def _header(record: Any, name: str) -> str:
    return (dict(record.headers).get(f"cleanlane-{name}") or b"").decode(errors="replace")


def _letter(record: Any) -> DeadLetter:
    source = _header(record, "source") or f"{record.topic}:{record.partition}:{record.offset}"
    return DeadLetter(record.timestamp / 1000, _header(record, "stream"), source, _header(record, "reason"))


def _send_again(producer: Any, record: Any, source: str) -> str | None:
    """Returns why not, if it cannot be."""
    if not (topic := _header(record, "input")):
        return "it does not hold a message that could be cleaned."
    headers = [(name, value or b"") for name, value in record.headers if not name.startswith("cleanlane-")]
    try:
        producer.send(topic, record.value, record.key, [*headers, (REPLAY_HEADER, source.encode())]).get()
    except (MessageSizeTooLargeError, RecordListTooLargeError):
        return f"it is too large for {topic}."
    return None
