"""The `cleanlane serve` command, which runs the cleaning service and its dashboard."""

import gc
import logging
import os
import socket
import sys
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

from typer import Option

from cleanlane.errors import InputError, quoted
from cleanlane.workspace.folder import DEFAULT_STREAM, SETTINGS_FILE, add_untuned_stream, open_workspace, stream_names
from service.cli.options import Directory, database_url
from service.cli.samples import TopicAddress, remember_topic, topic_address
from service.cli.signals import until_stopped
from service.http.server import make_server
from service.runtime.wiring import running
from service.settings.live import LiveConfig
from service.settings.loading import read_settings
from service.settings.logs import set_up_logging
from service.settings.secrets import TOKEN, read_token

log = logging.getLogger(__name__)


_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # with the usual 700, the messages in flight are walked again and again
# With Python's default, a thread that wakes with a finished job or a request waits up to 5 ms for the interpreter.
_SWITCH_SECONDS = 0.002
_LISTEN_BACKLOG = 2048  # connections that wait to be accepted; uvicorn's own default


def serve(
    workspace: Directory,
    host: Annotated[str, Option(metavar="H", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes any free port.")] = 8000,
    workers: Annotated[
        int | None, Option(metavar="N", min=0, max=1024, help="Worker processes; may be 0 with --kafka.  [default: 2]")
    ] = None,
    lane: Annotated[str | None, Option(metavar="NAME", help="Pin every worker to this lane.")] = None,
    data: Annotated[
        Path | None,
        Option(
            metavar="FOLDER",
            help="The folder for the journal and the results.  [default: DIR/data, or DIR/data/kafka-PORT on Kafka]",
        ),
    ] = None,
    kafka: Annotated[
        str | None, Option(metavar="BOOTSTRAP", help="Clean the topics of this Kafka cluster too.")
    ] = None,
    source: Annotated[
        str | None, Option("--from", metavar="kafka://BOOTSTRAP/TOPIC", help="Clean this topic too.")
    ] = None,
    learn: Annotated[
        bool, Option("--learn", help="Tune in the background: at first, and for new devices and seasons.")
    ] = False,
    into: Annotated[
        str | None, Option(metavar="URL", help="Write all readings into sqlite:///PATH or postgresql://USER@HOST/DB.")
    ] = None,
    start: Annotated[
        str | None, Option(metavar="beginning|end", help="Where to begin in a topic that it has never read.")
    ] = None,
    allow_anonymous: Annotated[
        bool, Option("--allow-anonymous", help="Listen beyond this machine though CLEANLANE_TOKEN is not set.")
    ] = False,
) -> None:
    """Clean batches as they arrive, over HTTP and from Kafka.

    The service prints its address once it is ready, and serves the dashboard there. It runs until it is stopped.
    """
    if start:
        os.environ["CLEANLANE_KAFKA_START"] = start
    url = None if into is None else database_url(into)
    address = None if source is None else _address_of(source)
    if learn:
        os.environ["CLEANLANE_SERVICE_LEARN"] = "true"
        if not stream_names(workspace):
            add_untuned_stream(workspace, DEFAULT_STREAM)
    if address:
        _read_from(address, workspace)
        kafka = kafka or address.bootstrap
    config = LiveConfig(workspace, lane, into=url)
    kafka = kafka or config.settings.kafka.bootstrap or None
    set_up_logging(config.settings.service.log_format)
    if workers is None:
        workers = config.settings.service.workers
    if not workers and not kafka:
        raise InputError("with --workers 0 nothing would clean the batches. Give 1 or more, or use --kafka.")
    if data is None:
        # On Kafka several servers may share a workspace, and each needs a result store of its own.
        data = workspace / "data" / f"kafka-{port}" if kafka else workspace / "data"
    sys.setswitchinterval(_SWITCH_SECONDS)
    with (
        until_stopped(),
        _bind(host, port, allow_anonymous) as listener,
        running(config, workers, data, kafka) as app,
    ):
        server = make_server(app)
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        listener.listen(_LISTEN_BACKLOG)
        url = _url_of(listener)
        log.info("serving %s; the dashboard is at %s", ", ".join(config.workspace.streams), url)
        for database in sorted(set(filter(None, map(config.database_of, config.workspace.streams)))):
            log.info("writing every value into %s", database)
        print(url, flush=True)  # tells a parent process that batches can be sent
        server.run([listener])


def _address_of(source: str) -> TopicAddress:
    if address := topic_address(source):
        return address
    raise InputError(f"--from {quoted(source)} names no topic. Write it as kafka://HOST:PORT/TOPIC.")


def _read_from(address: TopicAddress, path: Path) -> None:
    """Save a Kafka topic in the settings as the input of the workspace's default stream.

    The other commands then find the topic too. Raises `InputError` if the stream already has another input topic.
    """
    workspace = open_workspace(path)
    stream = workspace.stream().name
    known = read_settings(workspace).kafka.streams.get(stream)
    if known and known.input not in (None, "", address.topic):
        place = f"[kafka.streams.{stream}] in {path / SETTINGS_FILE}"
        raise InputError(f"{stream} is read from the topic {known.input}. Give that, or change it under {place}.")
    if not (known and known.input):
        remember_topic(path, stream, address, None)


def _url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _bind(host: str, port: int, allow_anonymous: bool) -> socket.socket:
    """Return a socket that is bound to the service's address, but is not listening yet.

    That reserves the port before the slow part of starting, and refuses connections until the service is ready. Raises
    `InputError` if the address cannot be bound. A non-loopback address also needs a token or `allow_anonymous`.
    """
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror}. Give another --port or --host.") from None
    is_loopback = ip_address(listener.getsockname()[0]).is_loopback
    if not (is_loopback or allow_anonymous or read_token()):
        listener.close()
        raise InputError(
            f"on {host}, anyone who can reach this machine could send and read batches. "
            f"Set {TOKEN}, or pass --allow-anonymous if the network itself is trusted."
        )
    return listener
