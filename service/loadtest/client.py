"""A client of the HTTP API, for the commands that send batches, and a service of their own to send them to."""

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
    """Requests to one service, over a connection that is kept open."""

    def __init__(self, url: str) -> None:
        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        self._pool = urllib3.PoolManager(retries=False, timeout=urllib3.Timeout(connect=5, read=120), maxsize=10)
        token = read_token()
        self._credentials = {"Authorization": f"Bearer {token}"} if token else {}

    def get(self, path: str) -> Any:
        """The JSON at a path."""
        return self.request("GET", path)

    def post(self, stream: str, body: bytes, format: Format, key: str | None = None, wait: float = 0) -> dict[str, Any]:
        """Offer a batch. Returns its id and status, and its rows if it is done within `wait` seconds."""
        headers = {"Content-Type": format.value}
        if key:
            headers["Idempotency-Key"] = key
        path = f"/v1/streams/{quote(stream, safe='')}/batches"
        if wait:
            path += f"?wait={wait}"
        return self.request("POST", path, body, headers)

    def finished(self, id: str) -> dict[str, Any]:
        """A batch's record, once it is no longer queued."""
        while True:
            record = self.get(f"/v1/batches/{id}")
            if record["status"] != "queued":
                return record
            time.sleep(0.02)

    def request(
        self, method: str, path: str, body: bytes | None = None, headers: Mapping[str, str] | None = None
    ) -> Any:
        """The JSON that a request is answered with."""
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
    """The variables for a service that measures: it routes by its own plan, and keeps out of the user's topics."""
    settings = {
        "CLEANLANE_ROUTING_LANES": "[]",
        "CLEANLANE_ROUTING_P": "{}",
        "CLEANLANE_SERVICE_SECOND_PASSES": "false",
    }
    own_topics = {"PREFIX": f'"{prefix}-validate"', "STREAMS": "{}", "DEAD": f'"{prefix}-validate.dead"'}
    settings |= {f"CLEANLANE_KAFKA_{key}": value for key, value in own_topics.items()}
    return settings | {"CLEANLANE_KAFKA_BOOTSTRAP": f'"{bootstrap or ""}"'}


def free_port() -> int:
    """A port on 127.0.0.1 that nothing listens on now."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return int(spare.getsockname()[1])


@contextmanager
def local_service(
    workspace: Path, port: int = 0, workers: int = 2, settings: Mapping[str, str] | None = None
) -> Iterator[Client]:
    """Run `cleanlane serve` as a child process with a throwaway data folder. `settings` are `CLEANLANE_*` variables.

    If they name a cluster, each worker is a `cleanlane worker`, so that its jobs take the way through Kafka.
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
        # It prints its address once it is ready. Asking the port instead might reach some other program.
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
    except UnavailableError:  # there is no plan before the first has joined
        return 0


def _failure_of(process: subprocess.Popen[bytes], log: IO[str]) -> UnavailableError:
    process.wait()
    log.seek(0)
    return UnavailableError(log.read().strip().removeprefix("cleanlane: "))
