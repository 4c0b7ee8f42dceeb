"""Fitted lanes on a topic, so that a worker on another machine has those that a job names."""

import logging
from contextlib import closing
from typing import Any

from kafka import TopicPartition

from cleanlane.workspace.state import TunedStream
from service.broker.clients import MAX_MESSAGE_BYTES, confirm, records_up_to
from service.broker.cluster import Cluster
from service.jobs import frames

log = logging.getLogger(__name__)


def publish_lanes(cluster: Cluster, producer: Any, tuned: TunedStream, version: str) -> None:
    """They are at the broker when this returns, unless they are too large for it or have just been replaced."""
    try:
        files = tuned.files(version)
    except FileNotFoundError:
        return
    frame = frames.pack({"files": list(files)}, *files.values())
    if len(frame) > MAX_MESSAGE_BYTES - 2**16:
        log.warning("the lanes %s are too large for Kafka. Copy the workspace to each worker's machine.", version)
        return
    with cluster.broker.reaching():
        confirm([producer.send(cluster.names.own("lanes"), frame, version.encode())])


def fetch_lanes(cluster: Cluster, version: str) -> dict[str, bytes] | None:
    """The files of these lanes, if the broker still has them."""
    partition = TopicPartition(cluster.names.own("lanes"), 0)
    with closing(cluster.broker.reader()) as consumer, cluster.broker.reaching():
        consumer.assign([partition])
        for record in records_up_to(consumer, consumer.end_offsets([partition])):
            if record.key == version.encode():
                header, _, parts = frames.unpack(record.value)
                return dict(zip(header["files"], parts, strict=True))
    return None
