"""The latest messages of a topic as a sample, for `inspect` and `tune`."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

from kafka import TopicPartition

from cleanlane.errors import InputError
from cleanlane.io.formats import read_body
from cleanlane.io.record_table import RecordTable
from cleanlane.io.table import Record, Table
from cleanlane.schema.inference.schema_search import Hints, find_schema
from service.broker.clients import Broker, records_up_to
from service.broker.cluster import open_registry
from service.jobs.envelopes import KEY_COLUMN, TIME_COLUMN, sensor_of
from service.jobs.records import Message
from service.settings.tables import Settings
from service.sources.messages import incoming_of, unpacked

_MOST_ROWS = 200_000
_MESSAGES_TO_MEASURE = 5  # of each partition, to learn how many rows a message holds


class TopicSample(NamedTuple):
    """Its rows, and what is known of their key and time."""

    table: Table
    hints: Hints
    unreadable: int  # messages that were left out


class _Rows(NamedTuple):
    message: Message
    records: list[Record]


def read_topic(bootstrap: str, topic: str, settings: Settings, hints: Hints) -> TopicSample:
    """About its last 200,000 rows. No offset is committed, and no group is joined."""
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

        def latest(count: int) -> list[_Rows]:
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
    table, hints = _with_envelopes(messages, hints)
    return TopicSample(table, hints, len(reading.errors))


class _Reading:
    """Turns messages into rows, and keeps the errors of those that cannot be read."""

    def __init__(self, settings: Settings) -> None:
        self.errors: list[str] = []
        self._limits = settings.limits
        self._registry = open_registry(settings.kafka)

    def rows_of(self, records: Iterator[Any]) -> Iterator[_Rows]:
        for record in records:
            if record.value is None:
                continue
            try:
                incoming = unpacked(incoming_of(record, record.topic), self._limits, self._registry)
                if incoming.reading is not None:
                    yield _Rows(incoming.message, [incoming.reading])
                else:
                    sent = max(record.timestamp, 0) / 1000
                    table = read_body(incoming.body, incoming.message.format, (), self._limits, sent=sent)
                    yield _Rows(incoming.message, table.to_records())
            except InputError as error:
                self.errors.append(str(error))


def _with_envelopes(messages: list[_Rows], hints: Hints) -> tuple[Table, Hints]:
    """The rows, with their messages' keys and timestamps where they have no key or time of their own."""
    records = [record for rows in messages for record in rows.records]
    of_rows = [rows.message for rows in messages for _ in rows.records]
    as_given = replace(hints, key=None) if hints.key == KEY_COLUMN else hints
    found = find_schema(RecordTable(records), as_given)
    sensors = list(map(sensor_of, of_rows))
    keys_repeat = any(sensors) and len(set(sensors)) <= len(sensors) / 2
    if hints.key == KEY_COLUMN or (found.key is None and keys_repeat) or (found.long and keys_repeat):
        records = [{KEY_COLUMN: sensor} | record for sensor, record in zip(sensors, records, strict=True)]
        hints = as_given if found.long else replace(hints, key=KEY_COLUMN)  # a long table takes it if it needs it
    if found.time is None and all(message.format is None and message.timestamp for message in of_rows):
        times = (datetime.fromtimestamp((message.timestamp or 0) / 1000, UTC) for message in of_rows)
        texts = (time.isoformat(timespec="milliseconds") for time in times)
        records = [{TIME_COLUMN: text} | record for text, record in zip(texts, records, strict=True)]
        hints = replace(hints, time=[TIME_COLUMN])
    return RecordTable(records), hints
