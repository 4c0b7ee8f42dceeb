"""An in-memory cache of the cleaned rows of recent HTTP batches, as their workers encoded them."""

import threading
import time
from typing import NamedTuple

from cleanlane.io.formats import Format
from service.settings.live import LiveConfig
from service.sinks.delivery import Finished

_MOST_BYTES = 32 * 2**20
_LONGEST_SECONDS = 60


class _RecentBody(NamedTuple):
    """One batch's cached rows: their format, their bytes, and the `time.monotonic` at which they expire."""

    format: Format | None
    body: bytes
    expires: float


class RecentRows:
    """A sink that caches the encoded, cleaned rows of HTTP batches until a client fetches them.

    The cache holds up to 32 MiB, and an entry is valid for at most a minute. On a cache miss, the HTTP route renders
    the rows from the log of results.
    """

    def __init__(self, config: LiveConfig) -> None:
        self.wanted: Format | None = None  # the format that a client last asked for, which workers are to write
        self._config = config
        self._rows: dict[str, _RecentBody] = {}  # by the batch's id, oldest first
        self._bytes = 0
        self._lock = threading.Lock()

    def __call__(self, finished: Finished) -> None:
        ticket = finished.job.ticket
        now = time.monotonic()
        with self._lock:
            self._remove(ticket.revises or ticket.id)
            if body := finished.reply.rows:
                seconds = min(self._config.settings.service.retention_seconds, _LONGEST_SECONDS)
                self._rows[ticket.id] = _RecentBody(ticket.rows_as, body, now + seconds)
                self._bytes += len(body)
            while self._rows and (self._bytes > _MOST_BYTES or next(iter(self._rows.values())).expires < now):
                self._remove(next(iter(self._rows)))
                self.wanted = None  # nobody has fetched these, so workers need not write the next

    def has(self, id: str) -> bool:
        """Return True if the rows of the batch with this id are cached, which proves that the batch is finished."""
        return id in self._rows

    def take(self, id: str, format: Format) -> bytes | None:
        """Remove a batch's cleaned rows from the cache, and return their bytes.

        Return None if the rows are not cached, have expired, or were encoded in another format.
        """
        with self._lock:
            rows = self._remove(id)
        return rows.body if rows and rows.format is format and rows.expires > time.monotonic() else None

    def _remove(self, id: str) -> _RecentBody | None:
        if rows := self._rows.pop(id, None):
            self._bytes -= len(rows.body)
        return rows
