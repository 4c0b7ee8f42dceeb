"""Provides a client of the service's HTTP API, and starts temporary local services for commands to test."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

import orjson
import urllib3

from cleanlane.errors import InputError, quoted
from cleanlane.io.formats import Format
from service.errors import QueuesFullError, UnavailableError
from service.settings.secrets import read_token


class Client:
    """An HTTP client for one cleanlane service, which keeps its connections open between requests.

    If an API token is configured, the client sends the token with every request.
    """

    def __init__(self, url: str) -> None:
        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        self._pool = urllib3.PoolManager(retries=False, timeout=urllib3.Timeout(connect=5, read=120), maxsize=10)
        token = read_token()
        self._credentials = {"Authorization": f"Bearer {token}"} if token else {}

    def get(self, path: str) -> Any:
        """Send a GET request for a path of the service, and return the parsed JSON of the response."""
        return self.request("GET", path)

    def post(self, stream: str, body: bytes, format: Format, key: str | None = None, wait: float = 0) -> dict[str, Any]:
        """Send a batch to a stream of the service, and return the response with the batch's id and status.

        The response also has the cleaned rows if the batch is done within `wait` seconds. `key` is sent as the
        request's idempotency key.
        """
        headers = {"Content-Type": format.value}
        if key:
            headers["Idempotency-Key"] = key
        path = f"/v1/streams/{quote(stream, safe='')}/batches"
        if wait:
            path += f"?wait={wait}"
        return self.request("POST", path, body, headers)

    def finished(self, id: str) -> dict[str, Any]:
        """Poll the service until the batch with this id is no longer queued, and return the batch's record."""
        while True:
            record = self.get(f"/v1/batches/{id}")
            if record["status"] != "queued":
                return record
            time.sleep(0.02)

    def request(
        self, method: str, path: str, body: bytes | None = None, headers: Mapping[str, str] | None = None
    ) -> Any:
        """Send an HTTP request to the service, and return the parsed JSON of the response.

        A 429 response raises `QueuesFullError`, and any other 4xx response raises `InputError`. A 5xx response, a
        failed connection or a body that is not JSON raises `UnavailableError`.
        """
        headers = {**self._credentials, **(headers or {})}
        try:
            response = self._pool.request(method, self.url + path, body=body, headers=headers)
            content = orjson.loads(response.data)
        except (urllib3.exceptions.HTTPError, orjson.JSONDecodeError) as error:
            cause = quoted(str(error).rpartition(": ")[2], 100)
            raise UnavailableError(
                f"no cleanlane answers at {self.url} ({cause}). Check the URL, and that serve runs."
            ) from None
        if response.status < HTTPStatus.BAD_REQUEST:
            return content
        detail = str(content.get("detail", content) if isinstance(content, dict) else content)
        if response.status == HTTPStatus.TOO_MANY_REQUESTS:
            raise QueuesFullError(detail)
        if response.status < HTTPStatus.INTERNAL_SERVER_ERROR:
            raise InputError(detail)
        raise UnavailableError(detail)


def for_measuring(bootstrap: str | None, prefix: str) -> dict[str, str]:
    """Return the `CLEANLANE_*` environment variables for a temporary service that is started to be measured.

    The variables leave the service free to choose its workers' lanes and shares, and stop it from cleaning finished
    batches a second time on the thorough lane. They also keep the service out of the user's Kafka topics: its own
    topics start with `<prefix>-validate`. `bootstrap` is the address of the Kafka cluster to use, or None for no Kafka.
    """
    settings = {
        "CLEANLANE_ROUTING_LANES": "[]",
        "CLEANLANE_ROUTING_P": "{}",
        "CLEANLANE_SERVICE_SECOND_PASSES": "false",
    }
    own_topics = {"PREFIX": f'"{prefix}-validate"', "STREAMS": "{}", "DEAD": f'"{prefix}-validate.dead"'}
    settings |= {f"CLEANLANE_KAFKA_{key}": value for key, value in own_topics.items()}
    return settings | {"CLEANLANE_KAFKA_BOOTSTRAP": f'"{bootstrap or ""}"'}


def free_port() -> int:
    """Return a TCP port on 127.0.0.1 that nothing listens on at the moment."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return int(spare.getsockname()[1])


@contextmanager
def local_service(
    workspace: Path, port: int = 0, workers: int = 2, settings: Mapping[str, str] | None = None
) -> Iterator[Client]:
    """Run `cleanlane serve` as a child process, and yield a client for that service once it is ready.

    The service gets a temporary data folder, and is stopped when the context ends. A `port` of 0 picks a free port.
    `settings` holds `CLEANLANE_*` environment variables. If they name a Kafka cluster, each worker is a separate
    `cleanlane worker` process, so that its jobs travel through Kafka.
    """
    settings = settings or {}
    remote = workers if settings.get("CLEANLANE_KAFKA_BOOTSTRAP", "").strip('"') else 0
    port = port or free_port()
    client = Client(f"http://127.0.0.1:{port}")
    with ExitStack() as stack:
        data = stack.enter_context(tempfile.TemporaryDirectory(prefix="cleanlane-"))
        log = stack.enter_context(tempfile.TemporaryFile("a+"))
        options = ["--port", str(port), "--workers", str(workers - remote), "--data", data]
        serve = stack.enter_context(_running(["serve", str(workspace), *options], settings, log))
        assert serve.stdout is not None
        # `serve` prints its address once it is ready. Polling the port instead might reach some other program.
        if not serve.stdout.readline():
            raise _failure_of(serve, log)
        joining = [stack.enter_context(_running(["worker", str(workspace)], settings, log)) for _ in range(remote)]
        while joining and _count_workers(client) < remote:
            if ended := next((process for process in (serve, *joining) if process.poll() is not None), None):
                raise _failure_of(ended, log)
            time.sleep(0.1)
        yield client


@contextmanager
def _running(arguments: list[str], settings: Mapping[str, str], log: IO[str]) -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, "-P", "-m", "service", *arguments]
    variables = {**os.environ, **settings}
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log, env=variables)
    try:
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=30)
        process.kill()


def _count_workers(client: Client) -> int:
    try:
        return len(client.get("/v1/routing")["workers"])
    except UnavailableError:  # There is no plan before the first worker has joined.
        return 0


def _failure_of(process: subprocess.Popen[bytes], log: IO[str]) -> UnavailableError:
    process.wait()
    log.seek(0)
    return UnavailableError(log.read().strip().removeprefix("cleanlane: "))
