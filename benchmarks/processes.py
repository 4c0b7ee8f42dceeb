"""A real broker and a real `serve` that can be killed and started again in the same place."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

from service.loadtest.client import Client, free_port

_BROKER = Path(__file__).resolve().parents[1] / "deploy/kafka/broker.py"


class Restartable:
    """A command with a scratch folder. Leaving the block ends it, and whatever it started."""

    def __init__(self) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="cleanlane-")
        self.folder, self.port = Path(self._scratch.name), free_port()
        self.command: list[object] = []
        self.variables: Mapping[str, str] = {}

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill(*self.children())
        self._scratch.cleanup()

    def start(self) -> None:
        """Start it, and wait until it listens."""
        with (self.folder / "log").open("a") as log:
            command, variables = [sys.executable, *map(str, self.command)], {**os.environ, **self.variables}
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=variables)
        while self.process.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.05)
        raise RuntimeError((self.folder / "log").read_text()[-3000:])

    def children(self) -> list[psutil.Process]:
        """The processes that it has started."""
        return psutil.Process(self.process.pid).children() if self.process.poll() is None else []

    def kill(self, *others: psutil.Process) -> None:
        """kill -9 of it, and of these with it."""
        self.process.kill()
        for other in others:
            with suppress(psutil.NoSuchProcess):
                other.kill()
        self.process.wait()
        while any(map(_holds_on, others)):
            time.sleep(0.02)


def _holds_on(process: psutil.Process) -> bool:
    """A zombie whose other threads are still ending has not yet let go of its ports and locks."""
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    return False


class LocalBroker(Restartable):
    """The broker of `make kafka`, with one more listener and more settings if they are given."""

    def __init__(self, listener: str | None = None, properties: Sequence[str] = ()) -> None:
        super().__init__()
        self.address, controller = f"127.0.0.1:{self.port}", f"127.0.0.1:{free_port()}"
        listeners = ",".join(filter(None, (f"PLAINTEXT://{self.address}", listener)))
        own = f"listeners={listeners},CONTROLLER://{controller}", f"advertised.listeners={listeners}"
        (self.folder / "more").write_text("\n".join([*own, f"controller.quorum.voters=1@{controller}", *properties]))
        self.command = [_BROKER, "--port", self.port, "--data", self.folder, "--properties", self.folder / "more"]


class LocalServe(Restartable):
    """`cleanlane serve` with two workers. `variables` are settings."""

    def __init__(self, workspace: Path, broker: LocalBroker | None, variables: Mapping[str, str]) -> None:
        super().__init__()
        self.client, self.variables = Client(f"http://127.0.0.1:{self.port}"), variables
        self.command = ["-m", "service", "serve", workspace, "--port", self.port, "--data", self.folder / "data"]
        self.command += ["--kafka", broker.address] if broker else []
