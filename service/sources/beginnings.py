"""Where an owner begins to read an input partition, and what its messages are called."""

import time
from collections.abc import Collection
from contextlib import closing
from typing import Any, NamedTuple

from kafka import TopicPartition

from service.broker.clients import known_topic_id
from service.broker.cluster import Cluster
from service.broker.marks import Marks
from service.errors import UnavailableError
from service.sources.checkpoints import Checkpoint

_TIMEOUT_MS = 30_000  # longer than the transaction of an earlier owner can stay open
_ID_DIGITS = 8


class InputTopic(NamedTuple):
    """An input topic as it is now. One that is deleted and created again is another, under the same name."""

    id: str | None
    label: str  # what its messages' identities start with
    first_offsets: dict[int, int]  # by partition, where `start = "end"` has set them


class Beginning(NamedTuple):
    """Where an owner takes up a partition."""

    offset: int  # of the first message that has not been published
    checkpoint: Checkpoint


def look_up_input(cluster: Cluster, producer: Any, stream: str) -> InputTopic:
    """The first time, this marks the topic's id, and where `start` says to begin."""
    topic = cluster.names.input(stream)
    marks = Marks(cluster.broker, cluster.names)
    name = f"input {topic} of {stream}"
    first = marks.read(name)
    with closing(cluster.broker.reader()) as consumer, cluster.broker.reaching():
        if not (numbers := consumer.partitions_for_topic(topic)):
            raise UnavailableError("it is missing, or hidden by an ACL. Create it, or see: cleanlane topics")
        id = known_topic_id(consumer, topic)
        if first is None:
            ends = {}
            if cluster.settings.kafka.start == "end":
                ends = consumer.end_offsets([TopicPartition(topic, number) for number in numbers])
            first = {"id": id, "offsets": [(partition.partition, end) for partition, end in ends.items()]}
            marks.write(producer, name, first)
    if id and first["id"] and id != first["id"]:
        return InputTopic(id, f"{topic}@{id[:_ID_DIGITS]}", {})
    return InputTopic(id, topic, dict(first["offsets"]))


def find_beginnings(consumer: Any, partitions: Collection[Any], topic: InputTopic) -> dict[int, Beginning]:
    """By partition. A commit for a deleted topic of the same name does not count."""
    beginnings = {}
    for partition in partitions:
        committed = consumer.committed(partition, metadata=True, timeout_ms=_TIMEOUT_MS)
        offset = committed.offset if committed else topic.first_offsets.get(partition.partition, 0)
        checkpoint = Checkpoint.from_text(committed and committed.metadata)
        if checkpoint and checkpoint.topic_id != topic.id:
            offset = 0
            checkpoint = None
        if checkpoint is None or checkpoint.offset > offset:
            checkpoint = Checkpoint(topic.id, offset, time.time())
        beginnings[partition.partition] = Beginning(offset, checkpoint)
    return beginnings
