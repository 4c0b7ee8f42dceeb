"""Runs a real Kafka broker, `serve` or `worker` that can be killed and restarted with the same port and folder."""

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
    """A subprocess with a scratch folder and a port of its own, which can be killed and started again.

    Entering a `with` block starts the process. Leaving the block kills it and its children, and deletes the folder.
    """

    def __init__(self) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="cleanlane-")
        self.folder = Path(self._scratch.name)
        self.port = free_port()
        self.program: object = sys.executable
        self.user: str | None = None  # the user to run the command as, or None for the current user
        self.command: list[object] = []
        self.variables: Mapping[str, str] = {}

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill(*self.children())
        self._scratch.cleanup()

    def start(self) -> None:
        """Start the process and wait until it is ready, or raise RuntimeError with its log's end if it exits."""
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
        """Return whether the process accepts connections on its port."""
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False

    def children(self) -> list[psutil.Process]:
        """Return the direct children of the process, or an empty list if it has ended."""
        return psutil.Process(self.process.pid).children() if self.process.poll() is None else []

    def family(self) -> list[psutil.Process]:
        """Return a list of the running process itself, followed by its children."""
        return [psutil.Process(self.process.pid), *self.children()]

    def kill(self, *others: psutil.Process) -> None:
        """Kill the process and the `others` with SIGKILL, and wait until all of them have ended."""
        self.process.kill()
        for other in others:
            with suppress(psutil.NoSuchProcess):
                other.kill()
        self.process.wait()
        while any(map(_is_still_ending, others)):
            time.sleep(0.02)


def processor_seconds(process: psutil.Process) -> float:
    """Return the processor time that a process has used so far, user and system together, in seconds."""
    times = process.cpu_times()
    return times.user + times.system


def resident_megabytes(process: psutil.Process) -> float:
    """Return the resident memory of a process, in megabytes."""
    return process.memory_info().rss / 1e6


def _is_still_ending(process: psutil.Process) -> bool:
    """Return whether a killed process has yet to end completely.

    A zombie counts too while its other threads are still ending, because it has not yet let go of its ports and locks.
    """
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    return False


class LocalBroker(Restartable):
    """A local Kafka broker, the same one that `make kafka` runs, which can be killed and started again.

    `listener` adds one more listener, and `properties` adds lines to the broker's settings.
    """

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
    """The protocol for a Kafka broker or cluster, whose `address` a client can use as its bootstrap servers."""

    address: str


class LocalServe(Restartable):
    """A local `cleanlane serve` process, by default with two workers, which can be killed and started again.

    `variables` are environment variables that override its settings. `module` names the Python module that is run as
    the `cleanlane` command. Without a `broker`, the service takes batches over HTTP only.
    """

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
    """A local `cleanlane worker` process, which every `serve` reaches through Kafka.

    `variables` are environment variables that override its settings.
    """

    def __init__(self, workspace: Path, broker: Reachable, variables: Mapping[str, str]) -> None:
        super().__init__()
        self.variables = variables
        self.command = ["-m", "service", "worker", workspace, "--kafka", broker.address]

    def start(self) -> None:
        """Start the worker with an empty log, and wait until it has joined the service's workers."""
        (self.folder / "log").write_text("")
        super().start()

    def is_ready(self) -> bool:
        """Return whether the worker's log says that it has joined the service's workers."""
        return "joined the workers" in (self.folder / "log").read_text()
