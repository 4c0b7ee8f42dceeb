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
from cleanlane.workspace.folder import Workspace, open_workspace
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
    workspace = open_workspace(Path(spec.workspace))
    warm_up(workspace)
    with closing(_source(spec, workspace, link)) as source:
        gc.freeze()  # or every full collection walks all that the imports made, in the middle of some job
        link.report(READY)
        while link.is_open and not stopping.is_set():
            if taken := source.take(_CHECK_SECONDS):
                job, stopwatch = taken
                source.finish(job, perform(job, workspace, stopwatch.started - job.ticket.enqueued), stopwatch)
            link.wait(0)


def _source(spec: WorkerSpec, workspace: Workspace, link: Link) -> JobSource:
    if spec.data is not None:
        return EmbeddedSource(Database(Path(spec.data)), spec.name, link)
    from service.settings import load_settings
    from service.transports.kafka.cluster import Cluster
    from service.transports.kafka.source import KafkaSource

    assert spec.bootstrap is not None
    return KafkaSource(Cluster(spec.bootstrap, workspace, load_settings(workspace)), spec.name)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    set_up_logging()
    try:
        run(WorkerSpec(**json.loads(sys.argv[1])), Link(Connection(sys.stdin.fileno())))
    except CleanlaneError as error:
        sys.exit(f"worker: {error}")
