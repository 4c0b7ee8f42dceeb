"""The main program of a worker process. The process's standard input is the socket to its parent."""

import gc
import json
import signal
import socket
import sys
import threading
from functools import partial
from pathlib import Path

from cleanlane.errors import CleanlaneError
from cleanlane.machine_code import load_for_lanes
from cleanlane.processes import belong_to_parent
from service.settings.live import LiveConfig
from service.settings.logs import set_up_logging
from service.sinks.writing import MessageWriter
from service.workers.heartbeat import Heartbeat
from service.workers.link import READY, Briefing, Link, WorkerSpec
from service.workers.loop import Worker
from service.workers.work import warm_up

_CHECK_SECONDS = 0.5  # how soon an idle worker notices that it is to stop


def run(spec: WorkerSpec, link: Link) -> None:
    """Load the workspace, tell the parent that this worker is ready, and do jobs until SIGTERM.

    Raises `EOFError` once the parent is gone.
    """
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    briefing = _briefing_from(link)
    heartbeat = Heartbeat(briefing.heartbeat)
    heartbeat.keep_beating()
    config = _load_config(spec, briefing.settings)
    set_up_logging(config.settings.service.log_format)
    load_for_lanes()
    warm_up(config.workspace)
    worker = Worker(spec.name, config, link, heartbeat, _join(spec.bootstrap, config) if spec.bootstrap else None)
    gc.freeze()  # or every full collection walks all that the imports made, in the middle of some job
    link.send_now(READY)
    while not stopping.is_set():
        worker.take_turn(_CHECK_SECONDS)
    heartbeat.announce(_CHECK_SECONDS)  # so that its last job is not blamed for its end


def _briefing_from(link: Link) -> Briefing:
    while not (received := link.receive()):
        link.wait(_CHECK_SECONDS)
    return Briefing(**json.loads(received[0].frame))


def _load_config(spec: WorkerSpec, last_valid: str) -> LiveConfig:
    try:
        return LiveConfig(Path(spec.workspace), spec.lane)
    except CleanlaneError:
        return LiveConfig(Path(spec.workspace), spec.lane, last_valid)


def _join(bootstrap: str, config: LiveConfig) -> MessageWriter:
    """Set the worker up for a Kafka cluster, and return the function that encodes results as Kafka messages.

    The worker publishes nothing itself. It connects to the cluster only to fetch tuned lanes that it lacks.
    """
    # Imported here, so that a worker without Kafka does not carry its client.
    from service.broker.cluster import Cluster
    from service.broker.lanes import fetch_lanes
    from service.sinks.results import reply_with_messages

    cluster = Cluster(bootstrap, config)
    config.fetch = partial(fetch_lanes, cluster)
    return partial(reply_with_messages, cluster)


if __name__ == "__main__":
    belong_to_parent()
    try:
        run(WorkerSpec(**json.loads(sys.argv[1])), Link(socket.socket(fileno=sys.stdin.fileno())))
    except CleanlaneError as error:
        sys.exit(f"worker: {error}")
    except EOFError:
        pass
