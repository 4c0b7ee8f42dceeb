"""`cleanlane serve` and `cleanlane worker`."""

import gc
import logging
import signal
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

from cleanlane.errors import InputError
from service.broker.cluster import Cluster
from service.http.server import make_server
from service.runtime.transports import kafka_workers
from service.runtime.wiring import running
from service.settings.live import LiveConfig
from service.settings.logs import set_up_logging
from service.settings.secrets import TOKEN, read_token

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Address:
    """Where to listen, and whether that may be beyond this machine without a token."""

    host: str
    port: int
    allow_anonymous: bool


def run_serve(
    path: Path, address: Address, workers: int | None, lane: str | None, data: Path | None, kafka: str | None
) -> None:
    """Serve until SIGINT or SIGTERM. The address is printed once batches can be sent."""
    config = LiveConfig(path, lane)
    set_up_logging(config.settings.service.log_format)
    workers = config.settings.service.workers if workers is None else workers
    if not workers and not kafka:
        raise InputError("with --workers 0 nothing would clean the batches. Give 1 or more, or use --kafka.")
    # On Kafka several servers may share a workspace, and each needs a result store of its own.
    data = data or path / "data" / (f"kafka-{address.port}" if kafka else "")
    # A thread that wakes with a finished job or a request otherwise waits up to 5 ms for the interpreter.
    sys.setswitchinterval(0.002)
    with (
        _until_stopped(),
        _bound(address) as listener,
        running(config, workers, data, kafka) as app,
    ):
        server = make_server(app)
        gc.freeze()
        listener.listen(2048)
        host, port = listener.getsockname()[:2]
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        log.info("serving %s; the dashboard is at %s", ", ".join(config.workspace.streams), url)
        print(url, flush=True)
        server.run([listener])


def run_worker(path: Path, kafka: str) -> None:
    """Keep one worker in the consumer group until SIGINT or SIGTERM."""
    config = LiveConfig(path)
    set_up_logging(config.settings.service.log_format)
    Cluster(kafka, config).create_topics(config.workspace.streams)
    pool = kafka_workers(config, kafka, 1)
    with _until_stopped():
        try:
            pool.start()
            log.info("joined the workers at %s", kafka)
            while True:
                time.sleep(1)
                config.refresh()  # so that a restarted worker gets the last valid settings
        finally:
            pool.stop()


@contextmanager
def _until_stopped() -> Iterator[None]:
    """Both signals unwind the stack, so that everything stops in order, and then end the command without an error."""
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield


def _bound(address: Address) -> socket.socket:
    """Take the port before the slow part of starting, but refuse connections until ready."""
    host, port = address.host, address.port
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror}. Give another --port or --host.") from None
    if not (ip_address(listener.getsockname()[0]).is_loopback or address.allow_anonymous or read_token()):
        listener.close()
        raise InputError(
            f"on {host}, anyone who can reach this machine could send and read batches. "
            f"Set {TOKEN}, or pass --allow-anonymous if the network itself is trusted."
        )
    return listener
