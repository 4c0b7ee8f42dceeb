"""The main loop of a worker process. Its standard input is the link to its parent."""

import gc
import json
import signal
import sys
import threading
from contextlib import closing
from multiprocessing.connection import Connection
from pathlib import Path

from cleanlane.errors import CleanlaneError
from service.config import LiveConfig
from service.database import Database
from service.logs import set_up_logging
from service.transports import JobSource
from service.transports.embedded import EmbeddedSource
from service.workers.link import READY, Link
from service.workers.pool import WorkerSpec
from service.workers.work import perform, warm_up

_CHECK_SECONDS = 0.5  # how soon an idle worker notices that it is to stop


def run(spec: WorkerSpec, link: Link) -> None:
    """Do jobs until the parent is gone, or until SIGTERM."""
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    config = _config(spec, link.settings())
    set_up_logging(config.settings.service.log_format)
    warm_up(config.workspace)
    with closing(_source(spec, config, link)) as source:
        gc.freeze()  # or every full collection walks all that the imports made, in the middle of some job
        link.report(READY)
        while link.is_open and not stopping.is_set():
            if taken := source.take(_CHECK_SECONDS):
                job, stopwatch = taken
                config.refresh(at_once=True)  # the job may be the first of a new tuning
                source.finish(job, perform(job, config, stopwatch.started - job.ticket.enqueued), stopwatch)
            link.wait(0)


def _config(spec: WorkerSpec, last_valid: str) -> LiveConfig:
    try:
        return LiveConfig(Path(spec.workspace), spec.lane)
    except CleanlaneError:
        return LiveConfig(Path(spec.workspace), spec.lane, last_valid)


def _source(spec: WorkerSpec, config: LiveConfig, link: Link) -> JobSource:
    if spec.data is not None:
        return EmbeddedSource(Database(Path(spec.data)), spec.name, link)
    from service.transports.kafka.cluster import Cluster
    from service.transports.kafka.source import KafkaSource

    assert spec.bootstrap is not None
    return KafkaSource(Cluster(spec.bootstrap, config), spec.name)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    try:
        run(WorkerSpec(**json.loads(sys.argv[1])), Link(Connection(sys.stdin.fileno())))
    except CleanlaneError as error:
        sys.exit(f"worker: {error}")
