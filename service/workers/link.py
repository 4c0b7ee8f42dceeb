"""A worker's connection to its parent: wake-ups come in, reports go out, and its closing means stop."""

import json
import os
import select
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

READY = b"ready"


@dataclass(frozen=True)
class WorkerSpec:
    """What a worker process is started with: its data folder if embedded, or else its broker."""

    name: str
    workspace: str
    lane: str | None = None
    data: str | None = None
    bootstrap: str | None = None


@dataclass(frozen=True)
class Briefing:
    """What a new worker is told."""

    settings: str  # the text of the last valid `cleanlane.toml`
    heartbeat: int  # the descriptor of its `Heartbeat`
    crashes: dict[str, list[str]]  # for each attempt at a job, how it has ended workers so far


class Link:
    """The worker's side."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.is_open = True

    def briefing(self) -> Briefing:
        """The first thing that the parent sends."""
        return Briefing(**json.loads(self._connection.recv_bytes()))

    def wait(self, timeout: float) -> bool:
        """Sleep until woken, or until the parent is gone. Returns whether either happened in time."""
        if not select.select([self._connection], [], [], timeout)[0]:
            return False
        try:
            self.is_open = bool(os.read(self._connection.fileno(), 65536))
        except ConnectionError:
            self.is_open = False
        return True

    def report(self, frame: bytes) -> None:
        """Tell the parent. If it is gone, the next wait finds out."""
        with suppress(ConnectionError):
            self._connection.send_bytes(frame)
