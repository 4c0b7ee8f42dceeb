"""The socket between a worker and its parent. Jobs go one way and replies the other, each as one frame."""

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
    """What a worker process is started with."""

    name: str
    workspace: str
    lane: str | None = None
    bootstrap: str | None = None  # of the cluster whose messages it writes, if the service runs on Kafka


@dataclass(frozen=True)
class Briefing:
    """What a new worker is told, as the first frame on its link."""

    settings: str  # the text of the last valid `cleanlane.toml`
    heartbeat: int  # the descriptor of its `Heartbeat`


class Received(NamedTuple):
    """A frame that has come over a link."""

    priority: int
    frame: bytes


class Link:
    """One end of the socket. Only `wait` and `send_now` block, so a frozen worker cannot hold up its parent.

    Any thread may send, and one thread receives.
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
        """Return the socket's descriptor, so that a link can be polled."""
        return self._socket.fileno()

    @property
    def has_unsent(self) -> bool:
        """Whether the socket was too full for something, which then waits for `flush`."""
        return bool(self._unsent)

    @property
    def is_within_a_frame(self) -> bool:
        """Whether a part of the next frame has come."""
        return bool(self._unread)

    def send(self, frame: bytes, priority: int = 0) -> None:
        """Send a frame, as far as the socket has room."""
        with self._sending:
            self._unsent += memoryview(_HEAD.pack(len(frame), priority)), memoryview(frame)
        self.flush()

    def send_now(self, frame: bytes) -> None:
        """Send a frame, and wait until the socket has taken all of it."""
        self.send(frame)
        while self._unsent:
            select.select([], [self._socket], [])
            self.flush()

    def flush(self) -> None:
        """Send more of what waits. If the other end is gone it is dropped, and `receive` finds that out."""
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
        """Wait until something has come, and return whether that was in time."""
        return bool(select.select([self._socket], [], [], seconds)[0])

    def receive(self) -> list[Received]:
        """Read some of what has come, and return the frames that are whole. Raises `EOFError` at the link's end."""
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
        """Close the socket."""
        with self._sending:
            self._socket.close()
