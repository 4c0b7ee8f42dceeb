"""Finds the offset at which to start reading each Kafka input partition, and tells a re-created topic from the old."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from typing import Any, NamedTuple

from kafka import TopicPartition

from service.broker.cluster import Cluster
from service.broker.internals import known_topic_id
from service.broker.marks import BrokerMarks
from service.broker.offsets import OffsetCopies
from service.errors import UnavailableError
from service.sources.checkpoints import Checkpoint

log = logging.getLogger(__name__)

_TIMEOUT_MS = 30_000  # longer than the transaction of an earlier owner can stay open
_ID_DIGITS = 8


class InputTopic(NamedTuple):
    """The identity of a Kafka input topic, and the offsets at which the setting `start = "end"` has its reading begin.

    `id` is Kafka's id for the topic. `label` stands for the topic in its messages' identities, which have the form
    `label:partition:offset`. A topic that is deleted and created again under the same name counts as a different topic,
    and gets a different label.
    """

    id: str | None
    label: str  # stands for the topic in its messages' identities, which are label:partition:offset
    first_offsets: dict[int, int]  # by partition, where `start = "end"` has set them


class Beginning(NamedTuple):
    """The starting point in a Kafka input partition, for publishing results and for restoring the sensors' state.

    `offset` is that of the first message whose result is not published yet. `checkpoint` points to the last snapshot of
    the sensors' state, if there is one, and gives the offset from which to read to bring that state up to date.
    """

    offset: int  # the offset of the first message whose result has not been published
    checkpoint: Checkpoint


def look_up_input(cluster: Cluster, producer: Any, stream: str) -> InputTopic:
    """Look up a stream's Kafka input topic, and return its id, its name in message identities and any first offsets.

    The first look-up of a topic stores its id on the broker, so that a later one can tell that the topic was created
    again. With `start = "end"`, the partitions' current end offsets are stored too, and those are the first offsets to
    read.

    Raises `UnavailableError` if the topic is missing, or hidden by an ACL.
    """
    topic = cluster.names.input(stream)
    marks = BrokerMarks(cluster.broker, cluster.names)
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


def find_beginnings(cluster: Cluster, consumer: Any, topic: InputTopic, copies: OffsetCopies) -> dict[int, Beginning]:
    """Return the starting point in each partition that is assigned to the consumer, by partition number.

    The consumer group's committed offset is tried first, so that a user's reset of the offsets works. If that offset is
    gone or lies past the partition's end, cleanlane's own copy of the last commit is tried. Next comes the offset that
    `start = "end"` has set. If all fail, nothing shows what has been published, so the partition is read from its
    start.
    """
    partitions = list(consumer.assignment())
    committed = {one: consumer.committed(one, metadata=True, timeout_ms=_TIMEOUT_MS) for one in partitions}
    # The ends are asked for after the commits, and count open transactions, so that no sound commit lies past them.
    with closing(cluster.broker.reader(isolation_level="read_uncommitted")) as reader:
        starts = reader.beginning_offsets(partitions)
        ends = reader.end_offsets(partitions)
    read_copies = cache(copies.read)

    def candidates(partition: Any) -> Iterator[Beginning | None]:
        yield _beginning_at(committed[partition], topic)
        yield _beginning_at(read_copies().get(partition.partition), topic)
        if partition.partition in topic.first_offsets:
            yield _fresh_beginning(topic.first_offsets[partition.partition], topic)

    beginnings = {}
    for partition in partitions:
        possible = (one for one in candidates(partition) if one and one.offset <= ends[partition])
        beginning = next(possible, _fresh_beginning(starts[partition], topic))
        place = f"partition {partition.partition} of {partition.topic}"
        if (commit := committed[partition]) and commit.offset > ends[partition]:
            problem = f"the committed offset {commit.offset} lies past the end of {place}, which is {ends[partition]}"
            log.warning("%s. Reading goes on at %d, so that nothing is skipped.", problem, beginning.offset)
        elif not commit and partition.partition in read_copies():
            log.info("the group has no offset for %s. Reading goes on at %d.", place, beginning.offset)
        beginnings[partition.partition] = beginning
    return beginnings


def _beginning_at(commit: Any, topic: InputTopic) -> Beginning | None:
    """Return the starting point in a partition that a committed offset gives, or None if there is no commit.

    A commit that was made for a deleted topic of the same name gives offset 0. A commit without a usable checkpoint
    gives its own offset, with no sensor state to restore.
    """
    if commit is None:
        return None
    checkpoint = Checkpoint.from_text(commit.metadata)
    if checkpoint and checkpoint.topic_id != topic.id:
        return _fresh_beginning(0, topic)
    if checkpoint is None or checkpoint.offset > commit.offset:
        return _fresh_beginning(commit.offset, topic)
    return Beginning(commit.offset, checkpoint)


def _fresh_beginning(offset: int, topic: InputTopic) -> Beginning:
    return Beginning(offset, Checkpoint(topic.id, offset, time.time()))
