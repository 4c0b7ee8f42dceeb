"""What a service on Kafka adds: its topics as inputs, and the way to other machines."""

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
    """The parts of a `serve` that only Kafka needs."""

    cluster: Cluster
    producer: Any  # for the internal topics
    store: ResultStore  # of the topics' results
    workers: RemoteWorkers
    servers: OtherServers


@contextmanager
def joined(bootstrap: str, config: LiveConfig, *, is_shared: bool) -> Iterator[tuple[Cluster, Any]]:
    """Give the cluster with its missing topics created, and a producer for the internal ones.

    The topics through which processes reach each other are created only if the deployment `is_shared` for certain.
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
    """Give the Kafka parts of a `serve`, once the jobs that an earlier release has left in the cluster are done."""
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
