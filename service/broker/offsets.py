"""Keeps a lasting copy of a stream's committed input offsets on a Kafka topic.

The copy is needed because Kafka forgets the offsets of a consumer group that is idle for a week.
"""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import orjson
from kafka import OffsetAndMetadata, TopicPartition

from service.broker.clients import records_up_to
from service.broker.cluster import Cluster
from service.broker.records import encode_body
from service.jobs.replies import Record

Commits = Mapping[int, tuple[int, str]]  # by input partition: the next offset, and the text of its checkpoint


class OffsetCopies:
    """Copies a stream's committed input offsets to a compacted Kafka topic, and reads them back.

    The copies outlast the consumer group's own offsets, which expire. For each input partition, the latest copy counts.
    """

    def __init__(self, cluster: Cluster, stream: str) -> None:
        self._broker = cluster.broker
        self._topic = cluster.names.own("offsets")
        self._key_prefix = f"{stream}:{cluster.names.input(stream)}:"

    def read(self) -> dict[int, Any]:
        """Return the last copied commit of each input partition that has one, by partition number.

        Each commit is an `OffsetAndMetadata`, as the consumer group itself would give it.
        """
        partition = TopicPartition(self._topic, 0)
        prefix = self._key_prefix.encode()
        with closing(self._broker.reader()) as consumer, self._broker.reaching():
            consumer.assign([partition])
            records = records_up_to(consumer, consumer.end_offsets([partition]))
            latest = {record.key: record.value for record in records if record.key.startswith(prefix)}
        return {
            int(key.removeprefix(prefix)): OffsetAndMetadata(*orjson.loads(value), -1)
            for key, value in latest.items()
            if value
        }

    def send(self, producer: Any, commits: Commits) -> list[Any]:
        """Send copies of these offset commits to the compacted topic, and return the futures of the sends."""
        return [producer.send(self._topic, value, key, partition=0) for key, value in self._encoded(commits)]

    def as_records(self, commits: Commits) -> list[Record]:
        """Return copies of these offset commits as encoded records, without sending them.

        The caller publishes the records in the same Kafka transaction that commits the offsets.
        """
        return [Record(self._topic, 0, None, encode_body(key, value, [])) for key, value in self._encoded(commits)]

    def _encoded(self, commits: Commits) -> list[tuple[bytes, bytes]]:
        return [(f"{self._key_prefix}{number}".encode(), orjson.dumps(commit)) for number, commit in commits.items()]
