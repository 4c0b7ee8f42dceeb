"""Fitted lanes on a topic, so that a worker on another machine has those that a job names."""

from contextlib import closing
from typing import Any

from kafka import TopicPartition

from cleanlane.workspace.state import TunedStream
from service.broker.clients import confirm, records_up_to
from service.broker.cluster import Cluster
from service.broker.pieces import fitted, whole
from service.jobs import frames


def publish_lanes(cluster: Cluster, producer: Any, tuned: TunedStream, version: str) -> None:
    """They are at the broker when this returns, unless they have just been replaced."""
    try:
        files = tuned.files(version)
    except FileNotFoundError:
        return
    frame = frames.pack({"files": list(files)}, *files.values())
    topic = cluster.names.own("lanes")
    with cluster.broker.reaching():
        confirm([producer.send(topic, fitted(cluster, producer, topic, frame), version.encode(), partition=0)])


def fetch_lanes(cluster: Cluster, version: str) -> dict[str, bytes] | None:
    """The files of these lanes, if the broker still has them."""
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
