"""Configures the Uvicorn server that serves the HTTP API, with its timeouts."""

import asyncio
from typing import Any

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_HEADER_SECONDS = 10
# A request fails if it is sent just as its connection is closed. Proxies drop an idle one first, mostly after a minute.
_IDLE_SECONDS = 75
_SHUTDOWN_SECONDS = 10


class _TimedProtocol(HttpToolsProtocol):
    """A Uvicorn HTTP protocol that closes a connection if a request's headers are not complete within 10 seconds.

    Uvicorn by itself times out only a connection that is idle after a response.
    """

    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._deadline = self.loop.call_later(_HEADER_SECONDS, transport.close)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self.cycle is not None and not self.cycle.response_complete:
            self._cancel_deadline()
        elif self._deadline is None:
            self._deadline = self.loop.call_later(_HEADER_SECONDS, self.transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_deadline()
        super().connection_lost(exc)

    def _cancel_deadline(self) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
            self._deadline = None


def make_server(app: FastAPI) -> uvicorn.Server:
    """Return a Uvicorn server for the application, with its configuration loaded and ready to run on a socket."""
    config = uvicorn.Config(
        app,
        http=_TimedProtocol,
        log_config=None,
        access_log=False,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        ws="none",
        proxy_headers=False,
    )
    config.load()
    return uvicorn.Server(config)
