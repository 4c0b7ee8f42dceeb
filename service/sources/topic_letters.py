"""Lists and replays the dead letters in Kafka's dead-letter topic.

A record on a compacted topic (see `BrokerMarks`) stores the offsets up to which the letters have been replayed.
"""

import re
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import orjson
from kafka import OffsetAndMetadata, TopicPartition

from cleanlane.errors import WorkspaceError
from service.broker import headers
from service.broker.clients import NULL, REFUSALS, TOO_LARGE, Broker, records_up_to
from service.broker.internals import known_topic_id
from service.broker.marks import BrokerMarks
from service.broker.names import TopicNames
from service.broker.pieces import Pieces, fetch_pieces
from service.broker.records import RecordBody, decode_body
from service.errors import UnavailableError
from service.jobs.outcomes import DeadLetter
from service.sources.letters import Replay

# Up to wire format 6, a dead letter with one of these reasons held the cleaned result, and not the input.
_HOLDS_A_RESULT = re.compile(r"the result is too large for |[\w.-]+ refuses ")


class TopicLetters:
    """Lists and replays the dead letters of a service that runs on Kafka.

    A replay sends the original message back to its stream's input topic, byte for byte.
    """

    def __init__(self, broker: Broker, names: TopicNames) -> None:
        self._broker = broker
        self._names = names
        self._marks = BrokerMarks(broker, names)
        self._replaying = threading.Lock()

    def letters(self) -> list[DeadLetter]:
        with self._reading() as (consumer, ends):
            found = {letter.source: letter for letter in map(_letter, records_up_to(consumer, ends))}
        return sorted(found.values(), key=lambda letter: letter.time)

    def replay(self) -> Replay:
        seen: set[str] = set()
        left = []
        with (
            self._replaying,
            self._reading() as (consumer, ends),
            closing(self._broker.producer(compression_type="gzip")) as producer,
        ):
            for record in records_up_to(consumer, ends):
                letter = _letter(record)
                if letter.source in seen:
                    continue
                seen.add(letter.source)
                if cause := _why_never(record):
                    left.append(replace(letter, reason=f"{cause} It stays in {record.topic}, but is not listed again."))
                elif cause := self._send_again(producer, record, letter.source):
                    left.append(replace(letter, reason=f"{cause} It is listed again, for a later replay."))
                    producer.send(record.topic, _value_of(record), record.key, _headers_of(record)).get()
            consumer.commit({partition: OffsetAndMetadata(end, "", -1) for partition, end in ends.items()}, 10_000)
            # The group's offsets expire after a week, and the letters last longer.
            offsets = [(partition.partition, end) for partition, end in ends.items()]
            self._marks.write(producer, self._mark_name(consumer), offsets)
        return Replay(len(seen) - len(left), left)

    def _send_again(self, producer: Any, record: Any, source: str) -> str | None:
        """Send a dead letter's original message back to its input topic.

        Return None on success, or the reason if the topic refuses the message or the message cannot be recovered.
        """
        topic = _header(record, "input")
        timestamp = _header(record, "timestamp")
        body = RecordBody(record.key, record.value, _headers_of(record))
        try:
            if pointer := _header(record, "pieces"):
                body = decode_body(fetch_pieces(self._broker, Pieces(**orjson.loads(pointer))))
            kept = [
                one for one in body.headers if one[0] == headers.DESTINATION or not one[0].startswith(headers.PREFIX)
            ]
            kept.append((headers.REPLAY, source.encode()))
            producer.send(
                topic, _value_of(body), body.key, kept, timestamp_ms=int(timestamp) if timestamp.isdigit() else None
            ).get()
        except TOO_LARGE:
            return f"it is too large for {topic}. Raise that topic's max.message.bytes."
        except REFUSALS as error:
            return f"{topic} refuses it ({type(error).__name__}). Check that topic's settings."
        except WorkspaceError as error:
            return str(error)
        return None

    @contextmanager
    def _reading(self) -> Iterator[tuple[Any, dict[Any, int]]]:
        """Yield a consumer of the dead-letter topic, and the current end offset of each of the topic's partitions.

        The consumer starts where the last replay ended. Raises `UnavailableError` if the topic does not exist.
        """
        topic = self._names.dead
        with closing(self._broker.reader(self._names.replay_group)) as consumer, self._broker.reaching():
            if topic not in consumer.topics():
                remedy = "Give the service's workspace with --using, or set CLEANLANE_KAFKA_PREFIX."
                raise UnavailableError(f"Kafka at {self._broker.address} has no topic {topic}. {remedy}")
            partitions = [TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic)]
            consumer.assign(partitions)
            for number, offset in self._marks.read(self._mark_name(consumer)) or ():
                consumer.seek(TopicPartition(topic, number), offset)
            yield consumer, consumer.end_offsets(partitions)

    def _mark_name(self, consumer: Any) -> str:
        return f"replay of {self._names.dead} {known_topic_id(consumer, self._names.dead)}"


def _header(record: Any, name: str) -> str:
    return (dict(record.headers).get(headers.PREFIX + name) or b"").decode(errors="replace")


def _letter(record: Any) -> DeadLetter:
    source = _header(record, "source") or headers.position_of(record)
    return DeadLetter(record.timestamp / 1000, _header(record, "stream"), source, _header(record, "reason"))


def _value_of(record: Any) -> bytes:
    return NULL if record.value is None else record.value


def _headers_of(record: Any) -> list[tuple[str, bytes]]:
    return [(name, value or b"") for name, value in record.headers]


def _why_never(record: Any) -> str | None:
    """Return the reason why a dead letter can never be replayed, or None if it holds an input that can be."""
    if not _header(record, "input"):
        return "it does not hold a message that could be cleaned."
    if _HOLDS_A_RESULT.match(_header(record, "reason")):
        source = _header(record, "source")
        return f"an earlier release put its cleaned result here, estimates included. Send {source} again instead."
    return None
