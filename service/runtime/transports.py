"""The two ways in which jobs travel: through SQLite, or through Kafka."""

import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial

from service.broker.cluster import Cluster
from service.broker.lanes import fetch_lanes
from service.control.peers import KafkaPeers
from service.control.plans import NoPeers, Peers
from service.events import Events
from service.jobs import wire
from service.queues import JobQueue
from service.queues.kafka import KafkaQueue
from service.queues.sqlite import SqliteQueue
from service.settings.live import LiveConfig
from service.sinks.completions import CompletionReader
from service.sinks.store import StoreSink
from service.sources import KafkaAccess
from service.storage.results import ResultStore
from service.workers.link import WorkerSpec
from service.workers.pool import WorkerPool


@dataclass(frozen=True)
class Transport:
    """A queue with its workers, which are not started yet."""

    queue: JobQueue
    pool: WorkerPool
    peers: Peers
    completions: CompletionReader | None = None  # to be run once all listeners have subscribed
    kafka: KafkaAccess | None = None


def process_name() -> str:
    """A name that no other process on any machine has."""
    return f"{socket.gethostname()}-{os.getpid()}"


def kafka_workers(config: LiveConfig, bootstrap: str, count: int) -> WorkerPool:
    """A pool of workers that join the consumer group."""
    names = [f"{process_name()}-{number + 1}" for number in range(count)]
    specs = [WorkerSpec(name, str(config.path.absolute()), config.lane, bootstrap=bootstrap) for name in names]
    return WorkerPool(specs, lambda: config.workspace.text)


@contextmanager
def through_sqlite(config: LiveConfig, store: ResultStore, events: Events, workers: int) -> Iterator[Transport]:
    """The embedded service."""

    def hear(frame: bytes) -> None:
        done, _ = wire.decode_completion(frame)
        events.completed.publish(done)

    data = str(store.database.folder.absolute())
    names = [f"worker-{number + 1}" for number in range(workers)]
    specs = [WorkerSpec(name, str(config.path.absolute()), config.lane, data=data) for name in names]
    pool = WorkerPool(specs, lambda: config.workspace.text, hear)
    yield Transport(SqliteQueue(store, StoreSink(store, events.completed.publish), pool), pool, NoPeers())


@contextmanager
def through_kafka(
    config: LiveConfig, store: ResultStore, events: Events, workers: int, bootstrap: str
) -> Iterator[Transport]:
    """The service on a cluster. Missing topics are created."""
    cluster = Cluster(bootstrap, config)
    cluster.create_topics(config.workspace.streams)
    config.fetch = partial(fetch_lanes, cluster)
    with ExitStack() as stack:
        producer = cluster.broker.producer()
        stack.callback(producer.close, timeout=5)
        peers = KafkaPeers(producer, cluster.names.own("control"), process_name(), events.sampled.publish)
        events.completed.subscribe(peers.note_completion)
        yield Transport(
            queue=stack.enter_context(closing(KafkaQueue(cluster, producer, store))),
            pool=kafka_workers(config, bootstrap, workers),
            peers=peers,
            completions=CompletionReader(cluster, store, events.completed.publish, peers.hear),
            kafka=KafkaAccess(cluster, producer),
        )
