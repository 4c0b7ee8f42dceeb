"""The socket between a worker process and its parent.

Jobs go to the worker and replies come back, each as one frame of bytes with a length prefix.
"""

import select
import socket
import struct
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

READY = b"ready"
_HEAD = struct.Struct("<QI")  # a frame's length, and its priority
_BUFFER_BYTES = 2**20  # the system may allow less
_READ_BYTES = 2**18
_PARTS_AT_ONCE = 64


@dataclass(frozen=True)
class WorkerSpec:
    """The arguments that a worker process is started with: its name, its workspace, its lane and its Kafka cluster."""

    name: str
    workspace: str
    lane: str | None = None
    bootstrap: str | None = None  # the address of the Kafka cluster that the worker encodes messages for, if any


@dataclass(frozen=True)
class Briefing:
    """The first message that a new worker gets from its parent: the settings, and the heartbeat's file descriptor."""

    settings: str  # the text of the last valid `cleanlane.toml`
    heartbeat: int  # the file descriptor of the worker's `Heartbeat`


class Received(NamedTuple):
    """One frame of bytes that has arrived over a worker's socket, with the priority that it was sent with."""

    priority: int
    frame: bytes


class Link:
    """One end of the socket between a worker and its parent, which sends and receives whole frames of bytes.

    Only `wait` and `send_now` block, so a frozen worker cannot hold up its parent. Any thread may send, but only one
    thread may receive.
    """

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        self._socket = connection
        self._unsent: deque[memoryview] = deque()
        self._sending = threading.Lock()
        self._scratch = memoryview(bytearray(_READ_BYTES))
        self._unread = bytearray()

    def fileno(self) -> int:
        """Return the socket's file descriptor, so that the link can be passed to `select` or `poll`."""
        return self._socket.fileno()

    @property
    def has_unsent(self) -> bool:
        """True if some bytes did not fit into the socket, and are buffered until the next `flush`."""
        return bool(self._unsent)

    @property
    def is_within_a_frame(self) -> bool:
        """True if the start of a frame has been received, and the rest has not arrived yet."""
        return bool(self._unread)

    def send(self, frame: bytes, priority: int = 0) -> None:
        """Send a frame without blocking. Bytes that do not fit into the socket are buffered for `flush`."""
        with self._sending:
            self._unsent += memoryview(_HEAD.pack(len(frame), priority)), memoryview(frame)
        self.flush()

    def send_now(self, frame: bytes) -> None:
        """Send a frame, and block until the socket has accepted all of its bytes."""
        self.send(frame)
        while self._unsent:
            select.select([], [self._socket], [])
            self.flush()

    def flush(self) -> None:
        """Write as many of the buffered bytes as the socket accepts, without blocking.

        If the other end has closed, the buffer is dropped without an error. The next `receive` reports the closure.
        """
        with self._sending:
            try:
                while self._unsent:
                    count = self._socket.sendmsg(islice(self._unsent, _PARTS_AT_ONCE))
                    while self._unsent and count >= len(self._unsent[0]):
                        count -= len(self._unsent.popleft())
                    if count:
                        self._unsent[0] = self._unsent[0][count:]
            except BlockingIOError:
                pass
            except OSError:
                self._unsent.clear()

    def wait(self, seconds: float) -> bool:
        """Wait up to `seconds` for the socket to become readable, and return True if it did."""
        return bool(select.select([self._socket], [], [], seconds)[0])

    def receive(self) -> list[Received]:
        """Read from the socket once without blocking, and return the frames that are now complete.

        Raises `EOFError` if the other end has closed.
        """
        count = 0
        with suppress(ConnectionError):
            try:
                count = self._socket.recv_into(self._scratch)
            except BlockingIOError:
                return []
        if not count:
            raise EOFError
        self._unread += self._scratch[:count]
        received = []
        while len(self._unread) >= _HEAD.size:
            length, priority = _HEAD.unpack_from(self._unread)
            if len(self._unread) < (end := _HEAD.size + length):
                break
            received.append(Received(priority, bytes(memoryview(self._unread)[_HEAD.size : end])))
            del self._unread[:end]
        return received

    def close(self) -> None:
        """Close this end of the socket."""
        with self._sending:
            self._socket.close()
