"""Reads a Kafka topic's latest messages as a sample, for the commands `inspect` and `tune`."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

from kafka import TopicPartition

from cleanlane.errors import InputError
from cleanlane.io.formats import read_body
from cleanlane.io.record_table import RecordTable
from cleanlane.io.table import Record, Table
from service.broker.clients import Broker, records_up_to
from service.broker.cluster import open_registry
from service.jobs.records import Message
from service.settings.tables import Settings
from service.sources.messages import incoming_of, unpacked

_MOST_ROWS = 200_000
_MESSAGES_TO_MEASURE = 5  # messages read from each partition to learn how many rows a message holds


class TopicSample(NamedTuple):
    """A sample of a Kafka topic's latest rows, with each row's message and a count of the unreadable messages."""

    table: Table
    messages: list[Message]  # one for each row
    unreadable: int  # the number of messages that were left out


class _ParsedMessage(NamedTuple):
    """One Kafka message of a sample, with the rows that were parsed from its value."""

    message: Message
    records: list[Record]


def read_topic(bootstrap: str, topic: str, settings: Settings) -> TopicSample:
    """Return about the last 200,000 rows of a Kafka topic as a sample, ordered by their messages' timestamps.

    No offset is committed, and no consumer group is joined. Raises `InputError` if the topic is missing, or has no
    readable message.
    """
    broker = Broker(bootstrap, settings.kafka)
    reading = _Reading(settings)
    with closing(broker.reader()) as consumer, broker.reaching():
        if not (numbers := consumer.partitions_for_topic(topic)):
            raise InputError(
                f"Kafka at {bootstrap} has no topic {topic} that may be read. Check its name and its ACLs."
            )
        partitions = [TopicPartition(topic, number) for number in sorted(numbers)]
        consumer.assign(partitions)
        starts = consumer.beginning_offsets(partitions)
        ends = consumer.end_offsets(partitions)
        in_use = sum(ends[partition] > starts[partition] for partition in partitions)

        def latest(count: int) -> list[_ParsedMessage]:
            for partition in partitions:
                consumer.seek(partition, max(starts[partition], ends[partition] - count))
            return list(reading.rows_of(records_up_to(consumer, ends)))

        sizes = [len(rows.records) for rows in latest(_MESSAGES_TO_MEASURE)]
        rows_in_a_message = max(sum(sizes) / max(len(sizes), 1), 1)
        reading.errors.clear()
        messages = latest(max(int(_MOST_ROWS / rows_in_a_message / max(in_use, 1)), 1))
    if not messages:
        cause = f"none of its messages can be read: {reading.errors[0]}" if reading.errors else "it is empty."
        raise InputError(f"the topic {topic} gives no sample; {cause}")
    messages.sort(key=lambda rows: rows.message.timestamp or 0)
    table = RecordTable([record for rows in messages for record in rows.records])
    return TopicSample(table, [rows.message for rows in messages for _ in rows.records], len(reading.errors))


class _Reading:
    """Parses Kafka messages into the rows of a sample, and collects the errors of the unreadable messages."""

    def __init__(self, settings: Settings) -> None:
        self.errors: list[str] = []
        self._limits = settings.limits
        self._registry = open_registry(settings.kafka)

    def rows_of(self, records: Iterator[Any]) -> Iterator[_ParsedMessage]:
        for record in records:
            if record.value is None:
                continue
            try:
                incoming = unpacked(incoming_of(record, record.topic), self._limits, self._registry)
                if incoming.reading is not None:
                    yield _ParsedMessage(incoming.message, [incoming.reading])
                else:
                    sent = max(record.timestamp, 0) / 1000
                    table = read_body(incoming.body, incoming.message.format, (), self._limits, sent=sent)
                    yield _ParsedMessage(incoming.message, table.to_records())
            except InputError as error:
                self.errors.append(str(error))
