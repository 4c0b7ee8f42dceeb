"""A real broker, `serve` and `worker` that can be killed and started again in the same place."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol, Self

import psutil

from service.loadtest.client import Client, free_port

_BROKER = Path(__file__).resolve().parents[1] / "deploy/kafka/broker.py"


class Restartable:
    """A command with a scratch folder. Leaving the block ends it, and whatever it started."""

    def __init__(self) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="cleanlane-")
        self.folder = Path(self._scratch.name)
        self.port = free_port()
        self.program: object = sys.executable
        self.user: str | None = None  # that it runs as, if not as this process's
        self.command: list[object] = []
        self.variables: Mapping[str, str] = {}

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill(*self.children())
        self._scratch.cleanup()

    def start(self) -> None:
        """Start it, and wait until it is ready."""
        with (self.folder / "log").open("a") as log:
            command = list(map(str, [self.program, *self.command]))
            variables = {**os.environ, **self.variables}
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=variables, user=self.user)
        while self.process.poll() is None:
            if self.is_ready():
                return
            time.sleep(0.05)
        raise RuntimeError((self.folder / "log").read_text()[-3000:])

    def is_ready(self) -> bool:
        """Return whether it listens on its port."""
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False

    def children(self) -> list[psutil.Process]:
        """The processes that it has started."""
        return psutil.Process(self.process.pid).children() if self.process.poll() is None else []

    def family(self) -> list[psutil.Process]:
        """Its own process, and then its children."""
        return [psutil.Process(self.process.pid), *self.children()]

    def kill(self, *others: psutil.Process) -> None:
        """Kill -9 of it, and of these with it."""
        self.process.kill()
        for other in others:
            with suppress(psutil.NoSuchProcess):
                other.kill()
        self.process.wait()
        while any(map(_is_still_ending, others)):
            time.sleep(0.02)


def processor_seconds(process: psutil.Process) -> float:
    """The user and system time that a process has had so far."""
    times = process.cpu_times()
    return times.user + times.system


def resident_megabytes(process: psutil.Process) -> float:
    """A process's resident memory."""
    return process.memory_info().rss / 1e6


def _is_still_ending(process: psutil.Process) -> bool:
    """A zombie whose other threads are still ending has not yet let go of its ports and locks."""
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    return False


class LocalBroker(Restartable):
    """The broker of `make kafka`, with one more listener and more settings if they are given."""

    def __init__(self, listener: str | None = None, properties: Sequence[str] = (), controller_port: int = 0) -> None:
        super().__init__()
        self.address = f"127.0.0.1:{self.port}"
        controller = f"127.0.0.1:{controller_port or free_port()}"
        listeners = f"PLAINTEXT://{self.address}"
        if listener:
            listeners += f",{listener}"
        lines = [
            f"listeners={listeners},CONTROLLER://{controller}",
            f"advertised.listeners={listeners}",
            f"controller.quorum.voters=1@{controller}",
            *properties,
        ]
        overrides = self.folder / "overrides.properties"
        overrides.write_text("\n".join(lines))
        self.command = [_BROKER, "--port", self.port, "--data", self.folder, "--properties", overrides]


class Reachable(Protocol):
    """A broker or a cluster."""

    address: str


class LocalServe(Restartable):
    """`cleanlane serve` with two workers. `variables` are settings, and `module` runs the command line."""

    def __init__(
        self, workspace: Path, broker: Reachable | None, variables: Mapping[str, str], module: str = "service"
    ) -> None:
        super().__init__()
        self.client = Client(f"http://127.0.0.1:{self.port}")
        self.variables = variables
        self.command = ["-m", module, "serve", workspace, "--port", self.port, "--data", self.folder / "data"]
        if broker:
            self.command += ["--kafka", broker.address]


class LocalWorker(Restartable):
    """`cleanlane worker`, which every `serve` reaches through Kafka. `variables` are settings."""

    def __init__(self, workspace: Path, broker: Reachable, variables: Mapping[str, str]) -> None:
        super().__init__()
        self.variables = variables
        self.command = ["-m", "service", "worker", workspace, "--kafka", broker.address]

    def start(self) -> None:
        """Start it with an empty log, and wait until it has joined."""
        (self.folder / "log").write_text("")
        super().start()

    def is_ready(self) -> bool:
        """Return whether its log says that it has joined."""
        return "joined the workers" in (self.folder / "log").read_text()
