"""Stores small named values in Kafka that must outlast a consumer group's offsets, which expire.

The values are called marks, and are kept as JSON on a compacted topic. One example is the offsets at which cleanlane
began to read an input topic.
"""

from contextlib import closing
from typing import Any

import orjson
from kafka import TopicPartition

from service.broker.clients import Broker, confirm, flush, records_up_to
from service.broker.names import TopicNames


class BrokerMarks:
    """A small key-value store on a compacted Kafka topic, for facts that must outlast a consumer group's offsets.

    Such facts are where cleanlane began to read an input topic, and how far it has resent the dead letters. Each value,
    or mark, is stored as JSON under a name. The latest value of a name counts.
    """

    def __init__(self, broker: Broker, names: TopicNames) -> None:
        self._broker = broker
        self._partition = TopicPartition(names.own("marks"), 0)

    def read(self, name: str) -> Any:
        """Return the latest value that was stored in Kafka under this name, or None if none was ever written."""
        value = None
        with closing(self._broker.reader()) as consumer, self._broker.reaching():
            if not consumer.partitions_for_topic(self._partition.topic):  # no `serve` of this release has run yet
                return None
            consumer.assign([self._partition])
            for record in records_up_to(consumer, consumer.end_offsets([self._partition])):
                if record.key == name.encode():
                    value = orjson.loads(record.value)
        return value

    def write(self, producer: Any, name: str, value: object) -> None:
        """Store a value as JSON under this name in Kafka, and wait until the broker has acknowledged it."""
        topic, partition = self._partition
        with self._broker.reaching():
            sent = producer.send(topic, orjson.dumps(value), name.encode(), partition=partition)
            flush(producer)
            confirm([sent])
