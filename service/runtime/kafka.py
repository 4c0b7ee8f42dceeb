"""Sets up the parts that a service needs only on Kafka: its topics, its producer, and its links to other machines."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from service.broker.clients import records_up_to
from service.broker.cluster import Cluster
from service.broker.lanes import fetch_lanes
from service.remote.servers import OtherServers
from service.remote.workers import RemoteWorkers
from service.settings.live import LiveConfig
from service.storage.database import TOPIC_RESULTS, Database
from service.storage.results import ResultStore
from service.upgrade.data_folder import is_outdated
from service.upgrade.work_topics import finish_old_jobs

_CLOSE_SECONDS = 5


@dataclass(frozen=True)
class KafkaParts:
    """The parts of a `serve` process that exist only when it runs on Kafka."""

    cluster: Cluster
    producer: Any  # for the internal topics
    store: ResultStore  # keeps the results of the batches that came from topics
    workers: RemoteWorkers
    servers: OtherServers


@contextmanager
def joined(bootstrap: str, config: LiveConfig, *, is_shared: bool) -> Iterator[tuple[Cluster, Any]]:
    """Connect to a Kafka cluster, create its missing topics, and yield the cluster and a producer.

    The producer is for cleanlane's internal topics, and is closed when the `with` block ends. The topics through which
    `serve` processes and remote workers reach each other are created only if `is_shared`. Pass True only if the
    deployment certainly has several processes.
    """
    cluster = Cluster(bootstrap, config)
    cluster.create_topics(config.workspace.inputs)
    if is_shared:
        cluster.create_shared_topics()
    config.fetch = partial(fetch_lanes, cluster)
    producer = cluster.broker.producer(linger_ms=0)
    try:
        yield cluster, producer
    finally:
        producer.close(timeout=_CLOSE_SECONDS)


@contextmanager
def on_kafka(
    bootstrap: str, config: LiveConfig, http_store: ResultStore, origin: str, *, has_workers: bool
) -> Iterator[KafkaParts]:
    """Connect a `serve` process to Kafka, and yield its `KafkaParts` for the duration of the `with` block.

    If the data folder needs an upgrade, first finish the jobs that an earlier release has left in the cluster.
    """
    data: Path = http_store.database.folder
    with ExitStack() as stack:
        cluster, producer = stack.enter_context(joined(bootstrap, config, is_shared=not has_workers))
        store = ResultStore(stack.enter_context(closing(Database(data, TOPIC_RESULTS))))
        servers = OtherServers(cluster, producer, http_store, origin)
        if is_outdated(http_store.database):
            _read_results(cluster, servers)  # so that a new data folder has its place before the old jobs' results
            finish_old_jobs(cluster, producer)
            _read_results(cluster, servers)
        yield KafkaParts(cluster, producer, store, RemoteWorkers(cluster, producer, origin), servers)


def _read_results(cluster: Cluster, servers: OtherServers) -> None:
    with closing(cluster.broker.reader()) as consumer, cluster.broker.reaching():
        if consumer.partitions_for_topic(servers.results.topic):
            consumer.assign([servers.results])
            consumer.seek(servers.results, servers.position(consumer))
            servers.keep_results(records_up_to(consumer, consumer.end_offsets([servers.results])))
