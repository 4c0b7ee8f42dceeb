"""The main program of a worker process. Its standard input is the link to its parent."""

import gc
import json
import logging
import signal
import sys
import threading
from contextlib import ExitStack, closing, suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from cleanlane.errors import CleanlaneError
from cleanlane.machine_code import load_for_lanes
from cleanlane.processes import belong_to_parent
from service.errors import UnavailableError
from service.jobs import wire
from service.queues import JobConsumer
from service.queues.sqlite import SqliteConsumer
from service.settings.live import LiveConfig
from service.settings.logs import set_up_logging
from service.sinks import Sink
from service.sinks.store import StoreSink
from service.storage.database import Database
from service.storage.results import ResultStore
from service.workers.heartbeat import Heartbeat
from service.workers.link import READY, Link, WorkerSpec
from service.workers.loop import Worker
from service.workers.work import warm_up

log = logging.getLogger("service.worker")

_CHECK_SECONDS = 0.5  # how soon an idle worker notices that it is to stop
_SWITCH_SECONDS = 0.0005  # so that the Kafka client's thread, which brings urgent jobs, soon gets its turn


def run(spec: WorkerSpec, link: Link) -> None:
    """Do jobs until the parent is gone, or until SIGTERM. While the queue cannot be used, wait for it."""
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    briefing = link.briefing()
    heartbeat = Heartbeat(briefing.heartbeat)
    heartbeat.keep_beating()
    config = _load_config(spec, briefing.settings)
    set_up_logging(config.settings.service.log_format)
    sys.setswitchinterval(_SWITCH_SECONDS)
    load_for_lanes()
    warm_up(config.workspace)
    with ExitStack() as stack:
        queue, sink = _open_kafka(spec, config, stack) if spec.bootstrap else _open_sqlite(spec, link)
        stack.enter_context(closing(queue))
        worker = Worker(spec.name, config, queue, sink, heartbeat, briefing.crashes)
        gc.freeze()  # or every full collection walks all that the imports made, in the middle of some job
        link.report(READY)
        is_cut_off = False
        while link.is_open and not stopping.is_set():
            try:
                worker.take_turn(_CHECK_SECONDS)
                is_cut_off = False
            except UnavailableError as error:
                if not is_cut_off:
                    log.warning("%s waits for its queue: %s", spec.name, error)
                is_cut_off = True
                stopping.wait(_CHECK_SECONDS)
            link.wait(0)
        with suppress(UnavailableError):  # then their jobs stay in the queue
            worker.flush()


def _load_config(spec: WorkerSpec, last_valid: str) -> LiveConfig:
    try:
        return LiveConfig(Path(spec.workspace), spec.lane)
    except CleanlaneError:
        return LiveConfig(Path(spec.workspace), spec.lane, last_valid)


def _open_sqlite(spec: WorkerSpec, link: Link) -> tuple[JobConsumer, Sink[Any]]:
    assert spec.data is not None
    store = ResultStore(Database(Path(spec.data)))
    sink = StoreSink(store, lambda done: link.report(wire.encode_completion(done)))
    return SqliteConsumer(store, spec.name, link.wait), sink


def _open_kafka(spec: WorkerSpec, config: LiveConfig, stack: ExitStack) -> tuple[JobConsumer, Sink[Any]]:
    # Imported here, so that an embedded worker does not carry the Kafka client.
    from service.broker.cluster import Cluster
    from service.broker.lanes import fetch_lanes
    from service.queues.kafka_consumer import KafkaJobConsumer
    from service.sinks.topics import TopicSink

    assert spec.bootstrap is not None
    cluster = Cluster(spec.bootstrap, config)
    config.fetch = partial(fetch_lanes, cluster)
    producer = cluster.broker.producer()
    stack.callback(producer.close, timeout=5)
    return KafkaJobConsumer(cluster, spec.name), stack.enter_context(closing(TopicSink(cluster, producer)))


if __name__ == "__main__":
    belong_to_parent()
    try:
        run(WorkerSpec(**json.loads(sys.argv[1])), Link(Connection(sys.stdin.fileno())))
    except CleanlaneError as error:
        sys.exit(f"worker: {error}")
    except EOFError:
        pass  # the parent ended before its briefing
