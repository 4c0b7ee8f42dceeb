"""Shares fitted lanes through a Kafka topic, so that a remote worker can load the lanes that a job names."""

from contextlib import closing
from typing import Any

from kafka import TopicPartition

from cleanlane.workspace.state import TunedStream
from service.broker.clients import confirm, records_up_to
from service.broker.cluster import Cluster
from service.broker.pieces import fitted, whole
from service.jobs import frames


def publish_lanes(cluster: Cluster, producer: Any, tuned: TunedStream, version: str) -> None:
    """Send the files of a tuning or a refit to the Kafka topic of lanes, and wait until the broker has them.

    The message's key is `version`. Nothing is sent if the files are gone because those lanes have just been replaced.
    """
    try:
        files = tuned.files(version)
    except FileNotFoundError:
        return
    frame = frames.pack({"files": list(files)}, *files.values())
    topic = cluster.names.own("lanes")
    with cluster.broker.reaching():
        confirm([producer.send(topic, fitted(cluster, producer, topic, frame), version.encode(), partition=0)])


def fetch_lanes(cluster: Cluster, version: str) -> dict[str, bytes] | None:
    """Return the files of the tuning or refit `version` from the Kafka topic of lanes, as bytes by file name.

    Returns None if the topic does not have that version, or no longer has it.
    """
    partition = TopicPartition(cluster.names.own("lanes"), 0)
    with closing(cluster.broker.reader()) as consumer, cluster.broker.reaching():
        if not consumer.partitions_for_topic(partition.topic):  # no worker on another machine has needed any
            return None
        consumer.assign([partition])
        records = records_up_to(consumer, consumer.end_offsets([partition]))
        values = [record.value for record in records if record.key == version.encode()]
    if not values:
        return None
    header, _, parts = frames.unpack(whole(cluster, values[-1]))
    return dict(zip(header["files"], parts, strict=True))
